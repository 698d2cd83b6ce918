"""Everything that leaves a site in federated averaging with epsilon.

A person is either trained on or held out, by that person's own rows. So nobody is in both a
round's gradient and its histogram, and each of the two may use the round's whole budget.
"""

from collections.abc import Callable

import numpy as np

from veilfit.arrays import Bools, Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Array, Desk, Memory, OutsidePlan, Query, require, require_reals
from veilfit.models.fedavg import private_scaling, scores
from veilfit.models.fedavg.base import FedAvg
from veilfit.models.fedavg.rows import Examples, Sample, Scaling
from veilfit.models.private.base import PrivateFormulaModel, Stage
from veilfit.plan.analyses.fedavg import FedAvgAnalysis
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import People, Release
from veilfit.sums.fixed import Slots

MOST_EDGES = 255
# A held-out row's loss counts up to this. The key is whether the model is a classifier.
MOST_LOSS = {True: 4.0, False: 9.0}
# The weights of a held-out row's bin and of its loss; their squares add up to 1.
EVALUATION_WEIGHTS = {True: (0.96, 0.28), False: (0.28, 0.96)}


class Magnitudes(Query, frozen=True):
    opens = "a noisy histogram of the order of magnitude of each column that has no bounds"


class Moments(Query, frozen=True):
    opens = "the noisy sum and sum of squares of each term and of the response"
    scaling: Scaling


class Size(Query, frozen=True):
    opens = "the noisy number of people trained on"


class Gradient(Query, frozen=True):
    opens = "the noisy sum of people's clipped gradients, and the noisy held-out loss and histogram"
    scaling: Scaling
    weights: Array
    edges: Array
    round: int
    # Gradients are divided by this and then clipped to 1, so the noise does not depend on it.
    clip: float


class Evaluate(Query, frozen=True):
    opens = "the final model's noisy held-out loss and histogram of scores by class"
    scaling: Scaling
    weights: Array
    edges: Array


class PrivateSite(PrivateFormulaModel[Sample], FedAvg):
    def __init__(self, analysis: FedAvgAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.first_guess = private_scaling.first_guess(self.layout)
        declared = plan.columns.get(self.response.name, UNDECLARED)
        if self.family is None and declared.bounds == [0, 1]:
            raise PlanError(
                f"{self.response.name} lies between 0 and 1, which could be a class or a "
                'fraction. Set family = "logistic" or family = "linear".'
            )
        if self.family is None and np.isnan(self.first_guess[1][-1]):
            raise PlanError(
                f"With epsilon the rows cannot be asked whether {self.response.name} is a class. "
                'Set family = "logistic" if it holds 0 and 1, or else family = "linear".'
            )
        self.family = self.family or "linear"
        self.logistic = self.family == "logistic"
        self.first_guess[1][-1] = 1 if self.logistic else self.first_guess[1][-1]
        self.unbounded = np.flatnonzero(np.isnan(self.first_guess[1]))

    @property
    def stages(self) -> dict[type[Query], Stage]:
        stages: dict[type[Query], Stage] = {}
        if self.analysis.standardize:
            if len(self.unbounded):
                stages[Magnitudes] = Stage(1, 8)
            stages[Moments] = Stage(3, 12)
        stages |= {Size: Stage(1, 1), Gradient: Stage(self.analysis.rounds, 55)}
        return stages | ({Evaluate: Stage(1, 25)} if self.analysis.holdout != 0 else {})

    def release_for(self, query: Query, roster: int) -> Release:
        """Selection earns no credit, since the lead and one site together can steer it."""
        moments = private_scaling.moment_bound(len(self.layout.names) + 1)
        return self.release(query, moments if isinstance(query, Moments) else 1.0, roster)

    def admit(self, query: Query, asked: Memory) -> int:
        match query:
            case Magnitudes():
                return private_scaling.MAGNITUDES * len(self.unbounded)
            case Moments(scaling):
                self.admit_scaling(scaling)
                return 1 + 2 * len(scaling.centre)
            case Size():
                return 1
            case Gradient():
                self.admit_round(query.round, asked)
                require(0 < query.clip < np.inf and self.analysis.clip in (None, query.clip))
                return self.learner.trainable + self._admit_evaluation(query)
            case Evaluate():
                return self._admit_evaluation(query)
        raise OutsidePlan

    def _admit_evaluation(self, query: Gradient | Evaluate) -> int:
        self.admit_scaling(query.scaling)
        self.admit_weights(query.weights)
        require_reals(query.edges, len(query.edges))
        require(len(query.edges) <= MOST_EDGES)
        return self._evaluation_length(query.edges)

    def _evaluation_length(self, edges: Floats) -> int:
        if self.analysis.holdout == 0:
            return 0
        return 1 + (2 * (len(edges) + 1) if self.logistic else 1)

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        if isinstance(query, Evaluate):
            answer = self._evaluate(rows, query, desk)
            self.compare_with_own(rows, query.scaling, query.weights, desk)
            return answer
        release = self.release_for(query, desk.roster)
        people, shares = _people(rows, ~rows.held_out)

        def summed(terms: Callable[[Ints], Floats], length: int) -> Slots:
            blocks = people.blocks(lambda some: terms(some) * shares[some, None], length)
            return release.answer(blocks, length)

        match query:
            case Magnitudes():
                values = rows.columns(~rows.held_out)[:, self.unbounded]
                at, slots, weights = private_scaling.magnitude_slots(values)
                length = private_scaling.MAGNITUDES * len(self.unbounded)
                return release.answer_sparse(people.of_row[at], slots, weights * shares[at], length)
            case Moments(scaling):
                scaled = np.column_stack(rows.scaled(scaling)[0])
                length = 1 + 2 * scaled.shape[1]
                return summed(lambda some: private_scaling.moment_terms(scaled[some]), length)
            case Size():
                return summed(lambda some: np.ones((len(some), 1)), 1)
            case Gradient(scaling, weights, _, round, clip):
                (x, y), learner = rows.scaled(scaling)[0], self.learner

                def gradients(some: Ints) -> Floats:
                    part = Examples(x[some], y[some])
                    return learner.row_gradients(weights, part, self.logistic) / clip

                if self.is_selected(desk, round):
                    update = summed(gradients, learner.trainable)
                else:
                    update = release.answer([], learner.trainable)
                if self.analysis.holdout == 0:
                    return update
                return np.concatenate([update, self._evaluate(rows, query, desk)])
        raise OutsidePlan

    def _evaluate(self, rows: Sample, query: Gradient | Evaluate, desk: Desk) -> Slots:
        """The loss, then a classifier's histogram, or else the count."""
        x, y = rows.scaled(query.scaling)[1]
        people, shares = _people(rows, rows.held_out)
        found = self.learner.scores(query.weights, x)
        losses = scores.losses(found, y, self.logistic) / MOST_LOSS[self.logistic]
        edges = np.sort(query.edges)
        bins = scores.bins_of(found, y, edges) if self.logistic else np.zeros(len(y), int)
        of_bin, of_loss = EVALUATION_WEIGHTS[self.logistic]
        return self.release_for(query, desk.roster).answer_sparse(
            np.tile(people.of_row, 2),
            np.concatenate([np.zeros(len(y), np.int64), 1 + bins]),
            np.concatenate([of_loss * losses.clip(0, 1) * shares, of_bin * shares]),
            self._evaluation_length(query.edges),
        )


def _people(rows: Sample, which: Bools) -> tuple[People, Floats]:
    """The people of these rows, and each row's share of its person, who counts once."""
    clusters = rows.design.roles.get("cluster")
    people = People(int(which.sum()), None if clusters is None else clusters[which])
    return people, 1 / np.bincount(people.of_row)[people.of_row]

"""Everything that leaves a site in federated averaging with epsilon.

A person is either trained on or held out, by that person's own rows. So nobody is in both a
round's gradient and its histogram, or in both the final gain and the final histogram, and each of
the two may use the round's whole budget.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from veilfit.arrays import Floats, Ints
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
# A row's gain over the intercept alone counts up to this either way: in log loss, or in
# variances of the response. The key is whether the model is a classifier.
MOST_GAIN = {True: 2.5, False: 6.25}
# The same for its response's distance from the mean: as a probability, or in SDs.
MOST_DISTANCE = {True: 1.0, False: 2.5}
# The weights of that gain and that distance; their squares add up to 1.
GAIN_WEIGHTS = (0.96, 0.28)
# The weights of a held-out row's bin and of its loss; their squares add up to 1.
EVALUATION_WEIGHTS = {True: (0.96, 0.28), False: (0.28, 0.96)}


class Magnitudes(Query, frozen=True):
    opens = "a noisy histogram of the order of magnitude of each column that has no bounds"


class Moments(Query, frozen=True):
    opens = "the noisy sum and sum of squares of each term and of the response"
    scaling: Scaling


class Size(Query, frozen=True):
    opens = "the noisy number of people trained on; for a classifier, of each class"


class Gradient(Query, frozen=True):
    opens = "the noisy sum of people's clipped gradients, and the noisy held-out loss and histogram"
    scaling: Scaling
    weights: Array
    edges: Array
    round: int
    # Gradients are divided by this and then clipped to 1, so the noise does not depend on it.
    clip: float
    # A held-out row's loss counts up to this, and is divided by it.
    most_loss: float
    # Whether this is a classifier with one class much rarer than the other.
    uneven: bool


class Evaluate(Query, frozen=True):
    opens = (
        "the final model's noisy held-out loss and histogram of scores by class, and its noisy "
        "gain over an intercept alone on the people trained on"
    )
    scaling: Scaling
    weights: Array
    edges: Array
    most_loss: float
    # The score of an intercept alone, and the SD of a linear model's scaled response.
    intercept: float
    spread: float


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
        # A linear model is judged in SDs of its response, even if it is not trained in them.
        if self.analysis.standardize or not self.logistic:
            if len(self.unbounded):
                stages[Magnitudes] = Stage(1, 8)
            stages[Moments] = Stage(3, 12)
        stages |= {Size: Stage(1, 2), Gradient: Stage(self.analysis.rounds, 55)}
        return stages | {Evaluate: Stage(1, 25 if self.analysis.holdout != 0 else 15)}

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
                return 2 if self.logistic else 1
            case Gradient():
                self.admit_round(query.round, asked)
                require(self.logistic or not query.uneven)
                require(0 < query.clip < np.inf and self.analysis.clip in (None, query.clip))
                return self.learner.trainable + self._admit_evaluation(query)
            case Evaluate():
                require(np.isfinite(query.intercept) and 0 < query.spread < np.inf)
                return 2 + self._admit_evaluation(query)
        raise OutsidePlan

    def _admit_evaluation(self, query: Gradient | Evaluate) -> int:
        self.admit_scaling(query.scaling)
        self.admit_weights(query.weights)
        require_reals(query.edges, len(query.edges))
        require(len(query.edges) <= MOST_EDGES and 0 < query.most_loss < np.inf)
        return self._evaluation_length(query.edges)

    def _evaluation_length(self, edges: Floats) -> int:
        if self.analysis.holdout == 0:
            return 0
        return 1 + (2 * (len(edges) + 1) if self.logistic else 1)

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        release = self.release_for(query, desk.roster)
        people, shares = _people(rows, rows.parts[0])

        def summed(terms: Callable[[Ints], Floats], length: int) -> Slots:
            blocks = people.blocks(lambda some: terms(some) * shares[some, None], length)
            return release.answer(blocks, length)

        match query:
            case Magnitudes():
                values = rows.training_columns()[:, self.unbounded]
                at, slots, weights = private_scaling.magnitude_slots(values)
                length = private_scaling.MAGNITUDES * len(self.unbounded)
                return release.answer_sparse(people.of_row[at], slots, weights * shares[at], length)
            case Moments(scaling):
                scaled = np.column_stack(rows.scaled(scaling)[0])
                length = 1 + 2 * scaled.shape[1]
                return summed(lambda some: private_scaling.moment_terms(scaled[some]), length)
            case Size():
                if not self.logistic:
                    return summed(lambda some: np.ones((len(some), 1)), 1)
                y = rows.y[rows.parts[0]]
                return summed(lambda some: np.column_stack([1 - y[some], y[some]]), 2)
            case Gradient():
                (x, y), length = rows.scaled(query.scaling)[0], self.learner.trainable
                if self.is_selected(desk, query.round):
                    update = summed(lambda some: self._gradients(query, x[some], y[some]), length)
                else:
                    update = release.answer([], length)
                return np.concatenate([update, *self._evaluate(rows, query, desk)])
            case Evaluate(scaling, weights):
                x, y = rows.scaled(scaling)[0]
                gain = summed(lambda some: self._gains(query, x[some], y[some]), 2)
                answer = np.concatenate([gain, *self._evaluate(rows, query, desk)])
                self.compare_with_own(rows, scaling, weights, desk)
                return answer
        raise OutsidePlan

    def _gradients(self, query: Gradient, x: Floats, y: Floats) -> Floats:
        """Each row's, in units of `clip`.

        Clipping would shrink the errors of a rare class alone, and so bias the fit. A row is then
        shrunk by the factor that its less likely class would need, whichever class it has.
        """
        gradients = self.learner.row_gradients(query.weights, Examples(x, y), self.logistic)
        if not query.uneven:
            return gradients / query.clip
        p = expit(self.learner.scores(query.weights, x))
        lengths, errors = np.sqrt(np.einsum("ij,ij->i", gradients, gradients)), np.abs(p - y)
        longest = lengths * np.maximum(p, 1 - p) / np.maximum(errors, np.finfo(float).tiny)
        return np.asarray(gradients / np.maximum(longest, query.clip)[:, None])

    def _gains(self, query: Evaluate, x: Floats, y: Floats) -> Floats:
        """Each row's gain over the intercept, and its distance from the mean that this implies."""
        logistic, alone = self.logistic, np.full(len(y), query.intercept)
        found = self.learner.scores(query.weights, x)
        gains = scores.losses(alone, y, logistic) - scores.losses(found, y, logistic)
        distances = y - (expit(alone) if logistic else alone)
        terms = [
            gains / query.spread / query.spread / MOST_GAIN[logistic],
            distances / query.spread / MOST_DISTANCE[logistic],
        ]
        return np.asarray(np.column_stack(terms).clip(-1, 1) * GAIN_WEIGHTS)

    def _evaluate(self, rows: Sample, query: Gradient | Evaluate, desk: Desk) -> list[Slots]:
        """If rows are held out: the loss, then a classifier's histogram, or else the count."""
        if self.analysis.holdout == 0:
            return []
        x, y = rows.scaled(query.scaling)[1]
        people, shares = _people(rows, rows.parts[1])
        found = self.learner.scores(query.weights, x)
        losses = scores.losses(found, y, self.logistic) / query.most_loss
        edges = np.sort(query.edges)
        bins = scores.bins_of(found, y, edges) if self.logistic else np.zeros(len(y), int)
        of_bin, of_loss = EVALUATION_WEIGHTS[self.logistic]
        answer = self.release_for(query, desk.roster).answer_sparse(
            np.tile(people.of_row, 2),
            np.concatenate([np.zeros(len(y), np.int64), 1 + bins]),
            np.concatenate([of_loss * losses.clip(0, 1) * shares, of_bin * shares]),
            self._evaluation_length(query.edges),
        )
        return [answer]


def _people(rows: Sample, which: Ints) -> tuple[People, Floats]:
    """The people of these rows, and each row's share of its person, who counts once."""
    people = rows.people(which)
    return people, 1 / np.bincount(people.of_row)[people.of_row]

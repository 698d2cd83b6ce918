"""Everything that leaves a site in federated averaging with epsilon.

A person is either trained on or held out, by that person's own rows. So nobody is in both a
round's gradient and its histogram, or in both the final gain and the final histogram, and each of
the two may use the round's whole budget.
"""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np
from scipy.special import expit

from veilfit.analyses.fedavg import private_scaling, scores
from veilfit.analyses.fedavg.base import FedAvg
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.rows import Examples, Scaling, SplitRows
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import People, Release
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, Reals, SiteContext, Sizes, require
from veilfit.sums.noisy import Noised, NoisySum, PrivateFormulaModel, PrivateModel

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
_Positive = Annotated[float, msgspec.Meta(gt=0)]


class PrivateFedAvg(PrivateFormulaModel[SplitRows], FedAvg):
    def __init__(self, keys: FedAvgKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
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

        # A linear model is judged in SDs of its response, even if it is not trained in them.
        self.finds_scales = keys.standardize or not self.logistic


class _OfTrainingRows(NoisySum, frozen=True):
    def summed(
        self,
        model: PrivateFedAvg,
        rows: SplitRows,
        site: SiteContext,
        terms: Callable[[Ints], Floats],
    ) -> Slots:
        """Of each person's mean of `terms`, with noise."""
        people, shares = _people(rows, rows.parts[0])
        length = self.parts(model)["training"].length
        blocks = people.blocks(lambda some: terms(some) * shares[some, None], length)
        return self.release(model, site.roster).answer(blocks, length)

    def release(self, model: PrivateFedAvg, roster: int) -> Release:
        """Selection earns no credit, since the lead and one site together can steer it."""
        return self.releases(model, roster)["training"]


class Magnitudes(_OfTrainingRows, frozen=True):
    opens = "a noisy histogram of the order of magnitude of each column that has no bounds"
    weight = 8

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return int(model.finds_scales and len(model.unbounded) > 0)

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return {"training": Noised(private_scaling.MAGNITUDES * len(model.unbounded))}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        people, shares = _people(rows, rows.parts[0])
        at, slots, weights = private_scaling.magnitude_slots(
            rows.training_columns()[:, model.unbounded]
        )
        release, length = self.release(model, site.roster), self.parts(model)["training"].length
        return release.answer_sparse(people.of_row[at], slots, weights * shares[at], length)


class ScaledMoments(_OfTrainingRows, frozen=True):
    opens = "the noisy sum and sum of squares of each term and of the response"
    weight = 12
    scaling: Scaling

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return 3 * model.finds_scales

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        columns = model.width + 1
        return {"training": Noised(1 + 2 * columns, private_scaling.moment_bound(columns))}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        scaled = np.column_stack(rows.scaled(self.scaling)[0])
        return self.summed(
            model, rows, site, lambda some: private_scaling.moment_terms(scaled[some])
        )


class ClassSizes(_OfTrainingRows, frozen=True):
    opens = "the noisy number of people trained on; for a classifier, of each class"
    weight = 2

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return {"training": Noised(2 if model.logistic else 1)}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        y = rows.y[rows.parts[0]]
        classes = np.column_stack([1 - y, y] if model.logistic else [np.ones(len(y))])
        return self.summed(model, rows, site, lambda some: classes[some])


class AlsoHeldOut(_OfTrainingRows, frozen=True):
    """It also holds the held-out loss, and then a classifier's histogram or else the count."""

    scaling: Scaling
    weights: Annotated[Floats, Reals("weights")]
    edges: Annotated[Floats, Reals("edges")]
    # A held-out row's loss counts up to this, and is divided by it.
    most_loss: _Positive

    def sizes(self, model: PrivateFedAvg) -> Sizes:
        return {"weights": len(model.learner.initial)}

    def admit(self, model: PrivateFedAvg, asked: Memory) -> None:
        require(self.scaling.logistic == model.logistic and len(self.edges) <= MOST_EDGES)

    def with_held_out(self, model: PrivateFedAvg, training: int) -> dict[str, Noised]:
        length = 1 + (2 * (len(self.edges) + 1) if model.logistic else 1)
        return {
            "training": Noised(training),
            "held out": Noised(length * (model.keys.holdout != 0)),
        }

    def releases(self, model: PrivateModel[Any], roster: int) -> dict[str, Release]:
        """Nobody is in both parts, so each has the whole budget."""
        whole = Release(1.0, model.cost(self), roster, model.spend.colluding)
        return dict.fromkeys(["training", "held out"], whole)

    def evaluate(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> list[Slots]:
        if model.keys.holdout == 0:
            return []
        x, y = rows.scaled(self.scaling)[1]
        people, shares = _people(rows, rows.parts[1])
        found = model.learner.scores(self.weights, x)
        losses = scores.losses(found, y, model.logistic) / self.most_loss
        edges = np.sort(self.edges)
        bins = scores.bins_of(found, y, edges) if model.logistic else np.zeros(len(y), int)
        of_bin, of_loss = EVALUATION_WEIGHTS[model.logistic]
        answer = self.release(model, site.roster).answer_sparse(
            np.tile(people.of_row, 2),
            np.concatenate([np.zeros(len(y), np.int64), 1 + bins]),
            np.concatenate([of_loss * losses.clip(0, 1) * shares, of_bin * shares]),
            self.parts(model)["held out"].length,
        )
        return [answer]


class ClippedGradient(AlsoHeldOut, frozen=True):
    opens = "the noisy sum of people's clipped gradients, and the noisy held-out loss and histogram"
    weight = 55
    round: int
    # Gradients are divided by this and then clipped to 1, so the noise does not depend on it.
    clip: _Positive
    # Whether this is a classifier with one class much rarer than the other.
    uneven: bool

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return model.keys.rounds

    def admit(self, model: PrivateFedAvg, asked: Memory) -> None:
        super().admit(model, asked)
        model.admit_round(self.round, asked)
        require((model.logistic or not self.uneven) and model.keys.clip in (None, self.clip))

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return self.with_held_out(model, model.learner.trainable)

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        x, y = rows.scaled(self.scaling)[0]
        if model.is_selected(site, self.round):
            update = self.summed(
                model, rows, site, lambda some: self._gradients(model, x[some], y[some])
            )
        else:
            update = self.release(model, site.roster).answer([], model.learner.trainable)
        return np.concatenate([update, *self.evaluate(model, rows, site)])

    def _gradients(self, model: PrivateFedAvg, x: Floats, y: Floats) -> Floats:
        """Each row's, in units of `clip`.

        Clipping would shrink the errors of a rare class alone, and so bias the fit. A row is then
        shrunk by the factor that its less likely class would need, whichever class it has.
        """
        gradients = model.learner.row_gradients(self.weights, Examples(x, y), model.logistic)
        if not self.uneven:
            return gradients / self.clip
        p = expit(model.learner.scores(self.weights, x))
        lengths, errors = np.sqrt(np.einsum("ij,ij->i", gradients, gradients)), np.abs(p - y)
        longest = lengths * np.maximum(p, 1 - p) / np.maximum(errors, np.finfo(float).tiny)
        return np.asarray(gradients / np.maximum(longest, self.clip)[:, None])


class NoisyEvaluate(AlsoHeldOut, frozen=True):
    opens = (
        "the final model's noisy held-out loss and histogram of scores by class, and its noisy "
        "gain over an intercept alone on the people trained on"
    )
    # The score of an intercept alone, and the SD of a linear model's scaled response.
    intercept: float
    spread: _Positive

    @classmethod
    def weight_in(cls, model: PrivateFedAvg) -> float:
        return 25 if model.keys.holdout != 0 else 15

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return self.with_held_out(model, 2)

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        x, y = rows.scaled(self.scaling)[0]
        gain = self.summed(model, rows, site, lambda some: self._gains(model, x[some], y[some]))
        answer = np.concatenate([gain, *self.evaluate(model, rows, site)])
        model.compare_with_own(rows, self.scaling, self.weights, site)
        return answer

    def _gains(self, model: PrivateFedAvg, x: Floats, y: Floats) -> Floats:
        """Each row's gain over the intercept, and its distance from the mean that this implies."""
        logistic, alone = model.logistic, np.full(len(y), self.intercept)
        found = model.learner.scores(self.weights, x)
        gains = scores.losses(alone, y, logistic) - scores.losses(found, y, logistic)
        distances = y - (expit(alone) if logistic else alone)
        terms = [
            gains / self.spread / self.spread / MOST_GAIN[logistic],
            distances / self.spread / MOST_DISTANCE[logistic],
        ]
        return np.asarray(np.column_stack(terms).clip(-1, 1) * GAIN_WEIGHTS)


def _people(rows: SplitRows, which: Ints) -> tuple[People, Floats]:
    """The people of these rows, and each row's share of its person, who counts once."""
    people = rows.people(which)
    return people, 1 / np.bincount(people.of_row)[people.of_row]

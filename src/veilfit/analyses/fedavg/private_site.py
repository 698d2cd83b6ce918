"""Everything that leaves a site in federated averaging with epsilon.

trained/private_sums.py has the sums that calibrate and judge the model, and says why a round's
gradient and its histogram may each use the round's whole budget.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import expit

from veilfit.analyses.fedavg import private_scaling
from veilfit.analyses.fedavg.base import FedAvg, Fitted
from veilfit.analyses.fedavg.keys import FedAvgKeys
from veilfit.analyses.fedavg.rows import Examples, Scaling, SplitRows
from veilfit.analyses.trained import private_sums as shared
from veilfit.analyses.trained.holdout import HELD_OUT
from veilfit.analyses.trained.private_sums import Positive, Scored
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, SiteContext, require
from veilfit.sums.noisy import Noised, PrivateFormulaModel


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
        # A plan that sets the steps gets just what they give.
        self.calibrates = self.layout.intercept and not (self.plugin or keys.learning_rate)

    def bounded(self, scores: Floats) -> Floats:
        """A linear model's predictions are not held within the response's bounds."""
        return scores

    def scored_by_start(self, new: Fitted, rows: SplitRows, part: int) -> Scored:
        """In the units of the new model's scores."""
        own, weights = self.earlier
        found = self.learner.scores(weights, rows.on_scale(part, own).x)
        found = own.centre[-1] + own.scale[-1] * found
        centre, scale = new.scaling.centre[-1], new.scaling.scale[-1]
        y = rows.scaled(new.scaling)[part].y
        return Scored((found - centre) / scale, y, rows.shares(part))


def _summed(
    release: Release, rows: SplitRows, terms: Callable[[Ints], Floats], length: int
) -> Slots:
    """Of each trained-on person's mean of `terms`, with noise."""
    people, shares = rows.people(rows.parts[0]), rows.shares(0)
    blocks = people.blocks(lambda some: terms(some) * shares[some, None], length)
    return release.answer(blocks, length)


class _OfTrainingRows(shared.OfTrainingRows, frozen=True):
    def release(self, model: PrivateFedAvg, roster: int) -> tuple[Release, int]:
        """With its length."""
        return self.releases(model, roster)["training"], self.parts(model)["training"].length


class Magnitudes(_OfTrainingRows, frozen=True):
    opens = "a noisy histogram of the order of magnitude of each column that has no bounds"
    weight = 8

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return int(model.finds_scales and len(model.unbounded) > 0)

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return {"training": Noised(private_scaling.MAGNITUDES * len(model.unbounded))}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        people, shares = rows.people(rows.parts[0]), rows.shares(0)
        at, slots, weights = private_scaling.magnitude_slots(
            rows.training_columns()[:, model.unbounded]
        )
        release, length = self.release(model, site.roster)
        return release.answer_sparse(people.of_row[at], slots, weights * shares[at], length)


class ScaledMoments(_OfTrainingRows, frozen=True):
    opens = "the noisy sum, sum of squares and count of far values of each term and of the response"
    weight = 12
    scaling: Scaling

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return 3 * model.finds_scales

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        columns = model.width + 1
        return {"training": Noised(1 + 3 * columns, private_scaling.moment_bound(columns))}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        scaled = np.column_stack(rows.scaled(self.scaling)[0][:2])
        release, length = self.release(model, site.roster)
        terms = private_scaling.moment_terms
        return _summed(release, rows, lambda some: terms(scaled[some]), length)


class ClassSizes(_OfTrainingRows, frozen=True):
    opens = "the noisy number of people trained on; for a classifier, of each class"
    weight = 2

    def parts(self, model: PrivateFedAvg) -> dict[str, Noised]:
        return {"training": Noised(2 if model.logistic else 1)}

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        y = rows.y[rows.parts[0]]
        classes = np.column_stack([1 - y, y] if model.logistic else [np.ones(len(y))])
        release, length = self.release(model, site.roster)
        return _summed(release, rows, lambda some: classes[some], length)


class ClippedGradient(shared.AlsoHeldOut, frozen=True):
    opens = "the noisy sum of people's clipped gradients, and the noisy held-out loss and histogram"
    weight = 55
    fitted: Fitted
    round: int
    # Gradients are divided by this and then clipped to 1, so the noise does not depend on it.
    clip: Positive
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
        held_out = self.held_out_part(model, self.edges)
        return {"training": Noised(model.learner.trainable), "held out": held_out}

    def releases(self, model: Any, roster: int) -> dict[str, Release]:
        """Selection earns no credit, since the lead and one site together can steer it."""
        return dict.fromkeys(self.parts(model), self.release(model, roster))

    def at_site(self, model: PrivateFedAvg, rows: SplitRows, site: SiteContext) -> Slots:
        own, length = rows.scaled(self.fitted.scaling)[0], model.learner.trainable
        release = self.release(model, site.roster)
        if model.is_selected(site, self.round):
            update = _summed(release, rows, lambda s: self._gradients(model, own.take(s)), length)
        else:
            update = release.answer([], length)
        if not model.holds_out:
            return update
        found = self.fitted.scored(model, rows, HELD_OUT)
        return np.concatenate([update, self.evaluate(model, found, self.edges, release)])

    def _gradients(self, model: PrivateFedAvg, rows: Examples) -> Floats:
        """Each row's, in units of `clip`.

        Clipping would shrink the errors of a rare class alone, and so bias the fit. A row is then
        shrunk by the factor that its less likely class would need, whichever class it has.
        """
        (x, y, _), weights = rows, self.fitted.weights
        gradients = model.learner.row_gradients(weights, rows, model.logistic)
        if not self.uneven:
            return gradients / self.clip
        p = expit(model.learner.scores(weights, x))
        lengths, errors = np.sqrt(np.einsum("ij,ij->i", gradients, gradients)), np.abs(p - y)
        longest = lengths * np.maximum(p, 1 - p) / np.maximum(errors, np.finfo(float).tiny)
        return np.asarray(gradients / np.maximum(longest, self.clip)[:, None])


class ScoreSpread(shared.ScoreSpread, frozen=True):
    weight = 2
    fitted: Fitted

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return int(model.calibrates or (model.logistic and model.holds_out))


class Errors(shared.Errors, frozen=True):
    weight = 6
    fitted: Fitted

    @classmethod
    def allowed(cls, model: PrivateFedAvg) -> int:
        return int(model.calibrates)


class FinalEvaluation(shared.FinalEvaluation, frozen=True):
    weight = 25
    fitted: Fitted

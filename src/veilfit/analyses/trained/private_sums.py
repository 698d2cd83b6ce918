"""What leaves a site to calibrate and to judge a privately trained model, of any kind.

A person is either trained on or held out, by that person's own rows. So a sum's training part and
its held-out part may each use its whole budget, and the last sum's held-out part may also use the
budget of all the sums that read training rows alone.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import numpy as np
from scipy.special import expit

from veilfit.analyses.trained import scores
from veilfit.analyses.trained.holdout import HELD_OUT, TRAINING
from veilfit.common.arrays import Floats
from veilfit.privacy.cells import CellSums
from veilfit.privacy.mechanism import Release
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, Reals, SiteContext, require
from veilfit.sums.noisy import Noised, NoisySum

MOST_EDGES = 255
# A row's gain over the intercept alone counts up to this either way: in log loss, or in
# variances of the response. The key is whether the model is a classifier.
MOST_GAIN = {True: 2.5, False: 6.25}
# The same for its response's distance from the mean: as a probability, or in SDs.
MOST_DISTANCE = {True: 1.0, False: 2.5}
# The squares of each of these pairs add up to 1. They weigh that gain and that distance;
GAIN_WEIGHTS = (0.96, 0.28)
# a held-out row's bin and its loss;
EVALUATION_WEIGHTS = {True: (0.96, 0.28), False: (0.28, 0.96)}
# and a row's error, and that times its score.
ERROR_WEIGHTS = (0.8, 0.6)

Positive = Annotated[float, msgspec.Meta(gt=0)]


class Scored(NamedTuple):
    """The training rows or the held-out rows. A score is a log-odds, or on the scale of `y`."""

    scores: Floats
    y: Floats
    # Each row's share of its person.
    shares: Floats


class OfTrainingRows(NoisySum, frozen=True):
    reads_held_out: ClassVar[bool] = False

    def admit(self, model: Any, asked: Memory) -> None:
        if not self.reads_held_out:
            asked["of training rows"] = asked.get("of training rows", np.zeros(1)) + 1


class OfScores(OfTrainingRows, frozen=True):
    """Each kind gives `fitted` its own type, which has `admit(model)` and `scored(model, rows,
    part)`. Its model has `logistic`, `holds_out`, `start`, `bounded(scores)` and
    `scored_by_start(fitted, rows, part)`."""

    fitted: Any

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        self.fitted.admit(model)

    def scorers(self, model: Any) -> dict[str, Callable[[Any, int], Scored]]:
        """The new model, and an earlier one if held-out rows are to compare them."""
        found = {"new": lambda rows, part: self.fitted.scored(model, rows, part)}
        if model.start and model.holds_out:
            found["earlier"] = lambda rows, part: model.scored_by_start(self.fitted, rows, part)
        return found


class ScoreSpread(OfScores, frozen=True):
    opens = "a noisy histogram of the scores of the people trained on, which ignores their outcome"
    edges: Annotated[Floats, Reals("edges")]

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        require(len(self.edges) <= MOST_EDGES)

    def parts(self, model: Any) -> dict[str, Noised]:
        return {which: Noised(len(self.edges) + 1) for which in self.scorers(model)}

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Slots:
        releases, answers = self.releases(model, site.roster), []
        for which, score in self.scorers(model).items():
            found = score(rows, TRAINING)
            ones = CellSums(releases[which], np.ones((1, len(found.y))), found.shares)
            bins = np.searchsorted(np.sort(self.edges), found.scores)
            answers.append(releases[which].with_noise(ones.by_cell(bins, len(self.edges) + 1)))
        return np.concatenate(answers)


class Errors(OfScores, frozen=True):
    opens = "the noisy sum of the errors of the people trained on, and of those times their scores"
    # A score counts as its distance from `centre` over `reach`, and an error as itself over
    # `limit`. Each is held within 1 either way.
    centre: float
    reach: Positive
    limit: Positive

    def parts(self, model: Any) -> dict[str, Noised]:
        return {"training": Noised(2)}

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Slots:
        found, y, shares = self.fitted.scored(model, rows, TRAINING)
        predicted = expit(found) if model.logistic else model.bounded(found)
        errors = ((y - predicted) / self.limit).clip(-1, 1)
        places = ((found - self.centre) / self.reach).clip(-1, 1)
        terms = np.array([ERROR_WEIGHTS[0] * errors, ERROR_WEIGHTS[1] * errors * places])
        release = self.releases(model, site.roster)["training"]
        return release.with_noise(CellSums(release, terms, shares).total())


class AlsoHeldOut(OfScores, frozen=True):
    """It also holds the held-out loss, and then a classifier's histogram or else the count."""

    reads_held_out = True
    edges: Annotated[Floats, Reals("edges")]
    # A held-out row's loss counts up to this, and is divided by it.
    most_loss: Positive

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        require(len(self.edges) <= MOST_EDGES)

    def release(self, model: Any, roster: int, rho: float | None = None) -> Release:
        return Release(1.0, rho or model.cost(self), roster, model.spend.colluding)

    def held_out_part(self, model: Any, edges: Floats) -> Noised:
        return Noised((1 + (2 * (len(edges) + 1) if model.logistic else 1)) * model.holds_out)

    def evaluate(self, model: Any, found: Scored, edges: Floats, release: Release) -> Slots:
        losses = (
            scores.losses(model.bounded(found.scores), found.y, model.logistic) / self.most_loss
        )
        of_bin, of_loss = EVALUATION_WEIGHTS[model.logistic]
        terms = np.array([of_loss * losses.clip(0, 1), np.full(len(losses), of_bin)])
        sums, bins = CellSums(release, terms, found.shares), np.zeros(len(losses), np.int64)
        if model.logistic:
            bins = scores.bins_of(found.scores, found.y, np.sort(edges))
        counts = sums.by_cell(bins, self.held_out_part(model, edges).length - 1)[1]
        return release.with_noise(np.append(sums.total()[0], counts))


class FinalEvaluation(AlsoHeldOut, frozen=True):
    opens = (
        "the final model's noisy held-out loss and histogram of scores by class, the same for the "
        "model of any start_from, and the noisy gain over an intercept alone on the people "
        "trained on"
    )
    earlier_edges: Annotated[Floats, Reals("earlier edges")]
    # The score of an intercept alone, and the SD of a linear model's response.
    intercept: float
    spread: Positive

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        require(len(self.earlier_edges) <= MOST_EDGES)
        # The ledger must have been charged what the held-out part is about to use.
        owed = sum(model.allowance[kind] for kind in _of_training_rows(model))
        require(asked.get("of training rows", np.zeros(1))[0] == owed)

    def edges_of(self, which: str) -> Floats:
        return self.edges if which == "new" else self.earlier_edges

    def parts(self, model: Any) -> dict[str, Noised]:
        held_out = {w: self.held_out_part(model, self.edges_of(w)) for w in self.scorers(model)}
        return {"training": Noised(2), **held_out}

    def releases(self, model: Any, roster: int) -> dict[str, Release]:
        each = self.held_out_release(model, roster)
        return {"training": self.release(model, roster), "new": each, "earlier": each}

    @classmethod
    def held_out_release(cls, model: Any, roster: int) -> Release:
        """For each model that is scored."""
        unused = (model.cost_of(kind) * model.allowance[kind] for kind in _of_training_rows(model))
        rho = math.fsum([model.cost_of(cls), *unused]) / (2 if model.start else 1)
        return Release(1.0, rho, roster, model.spend.colluding)

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Slots:
        releases = self.releases(model, site.roster)
        training = self.fitted.scored(model, rows, TRAINING)
        gains = CellSums(releases["training"], self._gains(model, training), training.shares)
        answers = [releases["training"].with_noise(gains.total())]
        for which, score in self.scorers(model).items() if model.holds_out else ():
            found = score(rows, HELD_OUT)
            answers.append(self.evaluate(model, found, self.edges_of(which), releases[which]))
        if model.informs_steward:
            model.compare_with_own(rows, self.fitted, site)
        return np.concatenate(answers)

    def _gains(self, model: Any, found: Scored) -> Floats:
        """Each row's gain over the intercept, and its distance from the mean that this implies."""
        logistic, y, alone = model.logistic, found.y, np.full(len(found.y), self.intercept)
        predicted = model.bounded(found.scores)
        gains = scores.losses(alone, y, logistic) - scores.losses(predicted, y, logistic)
        distances = y - (expit(alone) if logistic else alone)
        terms = [
            gains / self.spread / self.spread / MOST_GAIN[logistic],
            distances / self.spread / MOST_DISTANCE[logistic],
        ]
        return np.asarray(np.clip(terms, -1, 1) * np.array(GAIN_WEIGHTS)[:, None])


def _of_training_rows(model: Any) -> list[type[OfTrainingRows]]:
    return [kind for kind in model.allowance if not kind.reads_held_out]

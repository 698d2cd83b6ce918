"""From noisy evaluations to a result's figures, and to whether a model is any good."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr, expit

from veilfit.analyses.operating_points.noisy import NoisyPoints, noisy_points
from veilfit.analyses.trained import scores
from veilfit.analyses.trained.private_sums import (
    EVALUATION_WEIGHTS,
    GAIN_WEIGHTS,
    MOST_DISTANCE,
    MOST_GAIN,
    FinalEvaluation,
)
from veilfit.analyses.trained.result import Earlier, TrainedResult
from veilfit.common.arrays import Floats
from veilfit.sums.noisy import Opened

# A count must be this many SDs of its noise before anything is divided by it.
_CLEAR = 3
# Beyond this, the AUCs that get through are those whose counts the noise has swollen.
_MOST_AUC_NOISE = 0.08
# Noise of so many SDs must not hide a gain's being below zero, or for a classifier below this
# share of the intercept's loss. A linear model gets no such room: noise may have made its unit
# far too large, and then a useless model's gain is near zero.
_DOUBT = {True: 2, False: 3}
_ROOM = 0.05


class Figures(NamedTuple):
    """Each is None unless the noise supports it."""

    loss: float | None = None
    loss_noise: float | None = None
    auc: float | None = None
    auc_noise: float | None = None


def histogram_of(opened: Opened, logistic: bool) -> Opened:
    """Held-out people by class and bin, or for a linear model just their number."""
    weight = EVALUATION_WEIGHTS[logistic][0]
    return Opened(opened.values[1:] / weight, opened.noise / weight)


# Final figures.
def figures(opened: Opened, logistic: bool, most_loss: float) -> Figures:
    """`most_loss` is the query's, in the units of the result."""
    found, of_loss = Figures(), EVALUATION_WEIGHTS[logistic][1]
    (counts, sd), summed = histogram_of(opened, logistic), opened.values[0] / of_loss
    people, people_noise = counts.sum(), sd * np.sqrt(len(counts))
    if 0 < summed < people:
        noise = np.hypot(opened.noise / of_loss, summed / people * people_noise)
        if noise < summed / 2:
            found = Figures(float(most_loss * summed / people), float(most_loss * noise / people))
    if logistic and counts.reshape(2, -1).sum(axis=1).min() > _CLEAR * people_noise / np.sqrt(2):
        auc_noise = scores.auc_noise(counts, sd)
        if auc_noise is not None and auc_noise < _MOST_AUC_NOISE:
            found = found._replace(auc=scores.auc(counts), auc_noise=auc_noise)
    return found


@dataclass(frozen=True)
class Judgement:
    """The last total, by its parts."""

    logistic: bool
    query: FinalEvaluation
    opened: Mapping[str, Opened]
    # Those trained on.
    people: float

    def beats_intercept(self) -> bool:
        """Whether the summed gain is above zero, and noise cannot be hiding a real loss."""
        logistic, (opened, sd) = self.logistic, self.opened["training"]
        units = np.array([MOST_GAIN[logistic], MOST_DISTANCE[logistic]]) / GAIN_WEIGHTS
        gain, distance = opened * units
        curvature, room = 1.0, 0.0
        if logistic:
            shares = expit([self.query.intercept, -self.query.intercept])
            curvature, room = 2 * shares.prod(), _ROOM * self.people * entr(shares).sum()
        # The query's intercept is noisy. The best one would have gained about this much on it.
        gain -= distance**2 / (self.people * curvature)
        return bool(gain > max(0, _DOUBT[logistic] * sd * units[0] - room))

    def ranks_better_than_chance(self) -> bool:
        """By the held-out AUC, with its noise and its sampling error. False if there is none."""
        if not (self.logistic and len(self.opened["new"].values)):
            return False
        found = figures(self.opened["new"], True, 1.0)
        if found.auc is None or found.auc_noise is None:
            return False
        classes = histogram_of(self.opened["new"], True).values.reshape(2, -1).sum(axis=1)
        error = np.sqrt(found.auc_noise**2 + (1 / classes).sum() / 12)
        return bool(found.auc > 0.5 + _DOUBT[True] * error)

    def write(self, result: TrainedResult, response: str, unit: float = 1.0) -> None:
        """`unit` is that of a linear model's scores, on the response's own scale."""
        result.held_out = 0
        result.loss = result.loss_noise = result.auc = result.auc_noise = result.roc = None
        if not len(self.opened["new"].values):
            return
        result.loss_limit = limit = self.query.most_loss * unit**2
        found = figures(self.opened["new"], self.logistic, limit)
        result.loss, result.loss_noise, result.auc, result.auc_noise = found
        counts = histogram_of(self.opened["new"], self.logistic).values
        result.held_out = max(0, round(counts.sum()))
        if self.logistic:
            result.roc = None if found.auc is None else scores.roc(counts)
            points = self._points("new")
            result.operating_points, result.average_precision = points[:2]
            result.average_precision_noise = points.average_precision_noise
        result.warnings += _doubts(found, self.logistic, response)
        if "earlier" in self.opened:
            found = figures(self.opened["earlier"], self.logistic, limit)
            result.start = Earlier(loss=found.loss, loss_noise=found.loss_noise)
            if self.logistic:
                result.start.auc, result.start.auc_noise = found.auc, found.auc_noise
                _, average, result.start.average_precision_noise = self._points("earlier")
                result.start.average_precision = average

    def _points(self, which: str) -> NoisyPoints:
        counts, sd = histogram_of(self.opened[which], True)
        edges: Floats = self.query.edges_of(which)
        return noisy_points(counts.reshape(2, -1), edges, sd)


def _doubts(found: Figures, logistic: bool, response: str) -> list[str]:
    said = []
    if found.loss is None:
        said.append("The held-out loss is withheld: it is lost in the noise, or out of range.")
    if logistic and found.auc is None:
        said.append(
            "One class of the held-out rows is absent, or too small to tell from the noise, so "
            f"the AUC is withheld. Check how {response} is coded, or raise epsilon or holdout."
        )
    elif (found.auc_noise or 0) > 0.05:
        said.append(f"Noise alone moves the AUC by about {found.auc_noise:.2f}.")
    return said

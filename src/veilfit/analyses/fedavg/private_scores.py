"""What the lead makes of noisy evaluations: their bins, their figures, and a model's worth."""

import numpy as np
from scipy.special import entr, expit

from veilfit.analyses.fedavg import scores
from veilfit.analyses.fedavg.private_site import (
    EVALUATION_WEIGHTS,
    GAIN_WEIGHTS,
    MOST_DISTANCE,
    MOST_EDGES,
    MOST_GAIN,
    AlsoHeldOut,
    NoisyEvaluate,
)
from veilfit.analyses.fedavg.result import Performance
from veilfit.common.arrays import Floats
from veilfit.numerics import exact

# A count must be this many SDs of its noise before anything is divided by it.
_CLEAR = 3
# Beyond this, the AUCs that get through are those whose counts the noise has swollen.
_MOST_AUC_NOISE = 0.08
# Noise of so many SDs must not hide a gain's being below zero, or for a classifier below this
# share of the intercept's loss. A linear model gets no such room: noise may have made its unit
# far too large, and then a useless model's gain is near zero.
_DOUBT = {True: 2, False: 3}
_ROOM = 0.05


class Window:
    """Where the held-out scores lie, tracked through the noisy histograms themselves."""

    def __init__(self, centre: float) -> None:
        self.centre, self.spread, self.people = centre, 1.5, 0.0
        self._seen = 0

    def edges(self, sd: float) -> Floats:
        """More bins lose less to ties, but each brings its own noise."""
        bins = int(np.clip(1.5 * self._signal(sd), 4, MOST_EDGES + 1))
        return np.asarray(self.centre + self.spread * exact.normal_score(np.arange(1, bins) / bins))

    def final_edges(self, sd: float) -> Floats:
        """Closer where the classes overlap. Elsewhere a bin would bring noise and break no ties."""
        places = exact.normal_score(np.arange(1, 2000) / 2000)
        grid = self.centre + self.spread * places
        overlap = np.cumsum(1 / (exact.exp(grid / 2) + exact.exp(-grid / 2)))
        bins = int(np.clip(2 * self._signal(sd), 4, MOST_EDGES + 1))
        return np.unique(exact.interpolate(np.arange(1, bins) / bins, overlap / overlap[-1], grid))

    def _signal(self, sd: float) -> float:
        return exact.power(self.people / sd, 0.4) if self.people else 0.0

    def follow(self, counts: Floats, sd: float) -> None:
        both = exact.total(counts.reshape(2, -1), axis=0)
        self._seen += 1
        self.people += (max(exact.total(both), 0) - self.people) / self._seen
        noise = sd * np.sqrt(len(counts))
        weight = self.people / (self.people * self.people + 9 * noise * noise)
        # With the window in place, every bin holds the same share.
        place = 2 * np.arange(len(both)) / (len(both) - 1) - 1
        off_centre = np.clip(weight * exact.dot(both, place), -1, 1)
        too_wide = np.clip(
            weight * exact.dot(both, np.abs(place) - exact.mean(np.abs(place))), -1, 1
        )
        self.centre += 1.3 * self.spread * off_centre
        self.spread = float(np.clip(self.spread * exact.exp(1.5 * too_wide), 1e-3, 1e3))


def histogram_of(opened: Floats, logistic: bool) -> Floats:
    """Held-out people by class and bin, or for a linear model just their number."""
    return opened[1:] / EVALUATION_WEIGHTS[logistic][0]


# Final figures.
def figures(opened: Floats, sd: float, query: AlsoHeldOut) -> Performance:
    """Those that the noise supports. `sd` is the noise in each slot."""
    logistic, found = query.scaling.logistic, Performance()
    of_bin, of_loss = EVALUATION_WEIGHTS[logistic]
    counts, summed = histogram_of(opened, logistic), opened[0] / of_loss
    people, people_noise = counts.sum(), sd * np.sqrt(len(counts)) / of_bin
    if 0 < summed < people:
        unit = query.most_loss * query.scaling.scale[-1] ** 2 / people
        noise = np.hypot(sd / of_loss, summed / people * people_noise)
        if noise < summed / 2:
            found.loss, found.loss_noise = float(unit * summed), float(unit * noise)
    if logistic and counts.reshape(2, -1).sum(axis=1).min() > _CLEAR * people_noise / np.sqrt(2):
        auc_noise = scores.auc_noise(counts, sd / of_bin)
        if auc_noise is not None and auc_noise < _MOST_AUC_NOISE:
            found.auc, found.auc_noise = scores.auc(counts), auc_noise
    return found


def beats_intercept(opened: Floats, sd: float, people: float, query: NoisyEvaluate) -> bool:
    """Whether the model's summed gain is above zero, and noise cannot be hiding a real loss."""
    logistic = query.scaling.logistic
    units = np.array([MOST_GAIN[logistic], MOST_DISTANCE[logistic]]) / GAIN_WEIGHTS
    gain, distance = opened * units
    curvature, room = 1.0, 0.0
    if logistic:
        shares = expit([query.intercept, -query.intercept])
        curvature, room = 2 * shares.prod(), _ROOM * people * entr(shares).sum()
    # The query's intercept is noisy. The best one would have gained about this much on it.
    gain -= distance**2 / (people * curvature)
    return bool(gain > max(0, _DOUBT[logistic] * sd * units[0] - room))

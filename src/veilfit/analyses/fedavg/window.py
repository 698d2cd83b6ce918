"""Bins for each round's noisy histogram of held-out scores. They follow the scores."""

import numpy as np

from veilfit.analyses.trained.private_sums import MOST_EDGES
from veilfit.common.arrays import Floats
from veilfit.numerics import exact


class Window:
    """Where the held-out scores lie, tracked through the noisy histograms themselves."""

    def __init__(self, centre: float) -> None:
        self.centre, self.spread, self.people = centre, 1.5, 0.0
        self._seen = 0

    def edges(self, sd: float) -> Floats:
        """More bins lose less to ties, but each brings its own noise."""
        bins = int(np.clip(1.5 * self._signal(sd), 4, MOST_EDGES + 1))
        return np.asarray(self.centre + self.spread * exact.normal_score(np.arange(1, bins) / bins))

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

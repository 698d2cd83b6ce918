"""The lead's running estimate of a piecewise-constant baseline hazard.

Its level and its slope along `trend` are fitted with the terms. Only the rest of its shape comes
from the noisy counts by piece, and the hazard ratios hardly depend on that.
"""

import math

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact


class BaselineShape:
    def __init__(self, edges: Floats) -> None:
        self.shape = np.zeros(len(edges) - 1)
        self.trend = _ranks(np.diff(edges))

    def reshape(self, events: Floats, expected: Floats, noise: float) -> None:
        """Moves each piece towards its events, as far as they stand out of the noise."""
        events, expected, prior = events.clip(0), expected.clip(0), 3 * noise + 0.01
        change = exact.log((events + prior) / (expected + prior))
        weight = expected + prior
        fitted = np.column_stack([np.ones(len(change)), self.trend])
        share = exact.solve(exact.gram(fitted, weight), exact.times(fitted.T, change * weight))
        self.shape = self.shape + change - exact.times(fitted, share)

    def follow_events(self, events: Floats, noise: float, slope: float) -> None:
        """Takes the slope so far into the shape, and spaces the trend by the events."""
        self.shape = self.shape + slope * self.trend
        self.trend = _ranks(events.clip(0) + noise / 2)


def _ranks(counts: Floats) -> Floats:
    """Each piece's place among the counts, with mean 0 and variance 1. One piece has none."""
    share = counts / exact.total(counts)
    if share.max(initial=0) > 0.95:
        return np.zeros(len(counts))
    ranks = np.cumsum(share) - share / 2 - 0.5
    return np.asarray(ranks / math.sqrt(exact.dot(share, ranks * ranks)))

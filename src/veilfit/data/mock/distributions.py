"""A column's values, as a function of each row's rank from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.plan.columns import Level

# The a and b of Kumaraswamy's distribution, 1 - (1 - x^a)^b, which is near the beta distribution.
BELL, SKEWED, FLAT = (2.5, 3.5), (1.0, 4.0), (1.0, 1.0)
# This share of the rows is dealt evenly to the bands between thresholds, so that none is rare.
_DEALT_EVENLY = 0.4
# The shares of rows that are followed to the very end, and that have a value which is tested for.
_TO_THE_END, _AT_TESTED_VALUES = 0.15, 0.2


@dataclass(frozen=True)
class Categories:
    listed: Sequence[Level]
    weights: Sequence[float]

    def at(self, ranks: Floats) -> Floats:
        """Each row's index in `listed`."""
        edges = np.cumsum(self.weights)[:-1] / sum(self.weights)
        return np.searchsorted(edges, ranks).astype(np.float64)


@dataclass(frozen=True)
class Numbers:
    low: float
    high: float
    decimals: int
    shape: tuple[float, float]
    thresholds: Sequence[float] = ()
    tested_for: Sequence[float] = ()
    ends_follow_up: bool = False

    @property
    def ends(self) -> tuple[float, float]:
        """The least and greatest value that is drawn."""
        scale = 10**self.decimals
        # Rounding first keeps 0.07 * 100 from counting as above 7.
        low, high = (round(end * scale, 6) for end in (self.low, self.high))
        return math.ceil(low) / scale, math.floor(high) / scale

    def at(self, ranks: Floats) -> Floats:
        (a, b), width = self.shape, self.high - self.low
        places = np.array([(t - self.low) / width for t in self.thresholds])
        places = places[(places >= 0) & (places < 1)]
        natural = 1 - (1 - places**a) ** b
        even = np.arange(1, len(places) + 1) / (len(places) + 1)
        wanted = (1 - _DEALT_EVENLY) * natural + _DEALT_EVENLY * even
        top = 1 - _TO_THE_END * self.ends_follow_up
        shares = np.interp(ranks / top, [0, *wanted, 1], [0, *natural, 1])
        values = self.low + width * (1 - (1 - shares) ** (1 / b)) ** (1 / a)
        values = np.round(values, self.decimals).clip(*self.ends)
        tested = [value for value in self.tested_for if self.low <= value <= self.high]
        for place, value in enumerate(tested):
            # The rank's later digits are as good as a draw of their own.
            turn = (ranks * 1e6) % 1 / _AT_TESTED_VALUES * len(tested)
            values[np.floor(turn) == place] = value
        return np.asarray(values)

"""Quartiles from counts alone: each round narrows a bracket around the values that they need.

They are R's default, type 7, which lies between two neighbours in the sorted rows.
"""

from dataclasses import dataclass

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.sums.moments import LEAST_SD

SHARES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
BRACKETS = 2 * len(SHARES)
ROUNDS = 12
# Values with up to this many decimal places are found exactly.
MOST_DECIMALS = 6
_RELATIVE = 1e-7
_PARTS = 64
# Cuts at and just below zero find a quartile that is zero exactly.
_AT_ZERO = np.array([-1e-300, 0])
CUTS = _PARTS - 1 + len(_AT_ZERO)


def allowed(rows: int, min_cell: int) -> list[str]:
    """Those with `min_cell` rows on each side. A `min_cell` of 1 withholds nothing."""
    found = []
    for name, share in SHARES.items():
        below, above, _ = _neighbours(rows, share)
        if rows and (min_cell == 1 or min(above - 1, rows - below) >= min_cell):
            found.append(name)
    return found


def _neighbours(rows: int, share: float) -> tuple[int, int, float]:
    """The ranks that a quantile lies between, and the weight of the second."""
    whole, weight = divmod((rows - 1) * share, 1)
    return int(whole) + 1, int(whole) + 1 + (weight > 0), weight


def counts_up_to(ascending: Floats, cuts: Floats) -> Ints:
    return np.searchsorted(ascending, cuts, side="right")


def cuts_between(low: float, high: float) -> Floats:
    even = low + (high - low) * (np.arange(1, _PARTS) / _PARTS)
    return np.concatenate([even, _AT_ZERO.clip(low, high)])


def fits_decimals(values: Floats) -> list[bool]:
    """Whether 0, 1, ... decimal places write every value, but for a parser's last bit."""
    places = range(MOST_DECIMALS + 1)
    return [np.allclose(values.round(place), values, rtol=4e-16, atol=0) for place in places]


@dataclass
class Bracket:
    """The `rank`th smallest value is above `low`, and no more than `high`."""

    rank: int
    low: float
    high: float

    def narrow(self, cuts: Floats, counts: Ints) -> None:
        self.low = float(cuts[counts < self.rank].max(initial=self.low))
        self.high = float(cuts[counts >= self.rank].min(initial=self.high))


class Search:
    """For one variable in one group. `decimals` is None unless that many write every value."""

    def __init__(
        self, names: list[str], rows: int, mean: float, sd: float, decimals: int | None
    ) -> None:
        self.sd, self.decimals = sd, decimals
        self.neighbours = {name: _neighbours(rows, SHARES[name]) for name in names}
        # By Cantelli's inequality the values that are needed lie within 1.74 SDs of the mean. No
        # cut lies further out, so the tails are only counted.
        reach = 1.75 * (sd + LEAST_SD) + 4 * float(np.spacing(abs(mean)))
        ranks = {rank for pair in self.neighbours.values() for rank in pair[:2]}
        self.brackets = {rank: Bracket(rank, mean - reach, mean + reach) for rank in sorted(ranks)}

    @property
    def unsettled(self) -> list[Bracket]:
        return [bracket for bracket in self.brackets.values() if self._is_wide(bracket)]

    @property
    def resolution(self) -> float:
        """No quartile is further than this from the pooled rows' own."""
        return max(0 if self._is_exact(b) else b.high - b.low for b in self.brackets.values())

    def quartiles(self) -> dict[str, float]:
        found = {}
        for name, (below, above, weight) in self.neighbours.items():
            low, high = self._value(self.brackets[below]), self._value(self.brackets[above])
            found[name] = low + weight * (high - low)
        return found

    def _is_exact(self, bracket: Bracket) -> bool:
        # Integers, in the power.
        return self.decimals is not None and bracket.high - bracket.low < 0.9 / 10**self.decimals

    def _is_wide(self, bracket: Bracket) -> bool:
        if self.decimals is not None:
            return not self._is_exact(bracket)
        size = max(abs(bracket.low), abs(bracket.high))
        enough = max(_RELATIVE * min(size, self.sd), 2 * float(np.spacing(size)), 1e-300)
        return bracket.high - bracket.low > enough

    def _value(self, bracket: Bracket) -> float:
        """The number in the bracket with the fewest digits, which is likeliest to be the value."""
        middle = (bracket.low + bracket.high) / 2
        if self._is_exact(bracket):
            return round(middle, self.decimals) + 0.0
        rounded = [0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 17))]
        return next((x for x in rounded if bracket.low < x <= bracket.high), bracket.high)

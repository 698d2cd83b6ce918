"""Quartiles from counts alone: each round narrows a bracket around the values that they need.

They are R's default, type 7, which lies between two neighbours in the sorted rows.
"""

from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.models.moments import LEAST_SD

SHARES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
BRACKETS = 2 * len(SHARES)
ROUNDS = 5
CUTS = 63
# Values with up to this many decimal places are found exactly.
MOST_DECIMALS = 6
_RELATIVE = 1e-7

# The first cuts know no unit. Those at and just below zero find a quartile that is zero exactly.
_POWERS = 16.0 ** np.arange(-17, 15)
FIRST_CUTS = np.concatenate([-_POWERS[::-1], [-1e-300, 0], _POWERS])


def counts_up_to(ascending: Floats, cuts: Floats) -> Ints:
    return np.searchsorted(ascending, cuts, side="right")


def cuts_between(low: float, high: float) -> Floats:
    return low + (high - low) * (np.arange(1, CUTS + 1) / (CUTS + 1))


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

    def __init__(self, first_counts: Ints, mean: float, sd: float, decimals: int | None) -> None:
        self.rows, self.sd, self.decimals = int(first_counts[-1]), sd, decimals
        # By Cantelli's inequality the values that are needed lie within 1.74 SDs of the mean.
        reach = 2 * (sd + LEAST_SD) + 4 * float(np.spacing(abs(mean)))
        ranks = {rank for share in SHARES.values() for rank in self._neighbours(share)[:2]}
        self.brackets = {rank: Bracket(rank, mean - reach, mean + reach) for rank in sorted(ranks)}
        for bracket in self.brackets.values():
            bracket.narrow(FIRST_CUTS, first_counts)

    @property
    def unsettled(self) -> list[Bracket]:
        return [bracket for bracket in self.brackets.values() if self._is_wide(bracket)]

    @property
    def resolution(self) -> float:
        """No quartile is further than this from the pooled rows' own."""
        return max(0 if self._is_exact(b) else b.high - b.low for b in self.brackets.values())

    def quartiles(self) -> dict[str, float]:
        found = {}
        for name, share in SHARES.items():
            below, above, weight = self._neighbours(share)
            low, high = self._value(self.brackets[below]), self._value(self.brackets[above])
            found[name] = low + weight * (high - low)
        return found

    def _neighbours(self, share: float) -> tuple[int, int, float]:
        whole, weight = divmod((self.rows - 1) * share, 1)
        return int(whole) + 1, int(whole) + 1 + (weight > 0), weight

    def _is_exact(self, bracket: Bracket) -> bool:
        return self.decimals is not None and bracket.high - bracket.low < 0.9 * 0.1**self.decimals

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

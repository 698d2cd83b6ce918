"""Pooled means and standard deviations, from sums of x and x^2 that travel as wide integers.

Pooling in integers keeps a spread of 0.5 around 1e9, which sums of floats would cancel away.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums.fields import Field

# With sizes below 2^53, the digits hold the sums of 2^29 pooled rows.
_FRACTION_BITS = 100
_SUM_DIGITS, _SQUARE_DIGITS = 2, 3
SLOTS_PER_COLUMN = _SUM_DIGITS + _SQUARE_DIGITS
# A smaller spread is within 2^34 of the grid, and counts as none.
LEAST_SD = 1e-20
_GLANCE = 1000


def _site_moments(x: Floats) -> Slots:
    rows, columns = x.shape
    # Columns whose first rows already reach zero need no look at the rest.
    origin = _origin(x) if rows and _origin(x[:_GLANCE]).any() else np.zeros(columns)
    shifted = x - origin if origin.any() else x
    sums = _integers(shifted.sum(axis=0), _FRACTION_BITS)
    squares = _integers(np.einsum("ij,ij->j", shifted, shifted), 2 * _FRACTION_BITS)
    moved = np.flatnonzero(origin)
    for column, shift in zip(moved, _integers(origin[moved], _FRACTION_BITS), strict=True):
        squares[column] += shift * (2 * sums[column] + rows * shift)
        sums[column] += rows * shift
    wide = fixed.encode_wide(sums, _SUM_DIGITS), fixed.encode_wide(squares, _SQUARE_DIGITS)
    return np.concatenate(wide)


class PooledMoments(NamedTuple):
    total: Slots

    def mean_and_sd(self, rows: int) -> tuple[Floats, Floats]:
        """Means and population standard deviations. A constant column's is exactly zero."""
        split = len(self.total) // SLOTS_PER_COLUMN * _SUM_DIGITS
        sums = fixed.decode_wide(self.total[:split], _SUM_DIGITS)
        squares = fixed.decode_wide(self.total[split:], _SQUARE_DIGITS)
        spreads = [rows * square - sum_ * sum_ for sum_, square in zip(sums, squares, strict=True)]
        unit = math.ldexp(1 / rows, -_FRACTION_BITS)
        sd = np.sqrt(np.maximum(np.array(spreads, float), 0)) * unit
        return np.array(sums, float) * unit, np.where(sd < LEAST_SD, 0, sd)


class MomentSums(Field):
    """Each column's sum and sum of squares. A site gives its rows as a list of blocks."""

    def length(self, sizes: Mapping[str, int]) -> int:
        return SLOTS_PER_COLUMN * super().length(sizes)

    def pack(self, value: Iterable[Floats]) -> Slots:
        return fixed.total(list(map(_site_moments, value)))

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> PooledMoments:
        return PooledMoments(total)


class SeparateMoments(MomentSums):
    """The same for numbers that each have their own rows. A site gives each one's values."""

    def pack(self, value: Iterable[Floats]) -> Slots:
        return np.concatenate([_site_moments(values[:, None]) for values in value])

    def unpack(self, total: Slots, sizes: Mapping[str, int]) -> Any:
        return list(map(PooledMoments, np.split(total, len(total) // SLOTS_PER_COLUMN)))


def _origin(x: Floats) -> Floats:
    """Zero, unless a column lies far from it; then a round number nearby.

    The site's own mean would do as well, but its low bits would mark the total.
    """
    low, high = x.min(axis=0), x.max(axis=0)
    coarse = np.ldexp(1.0, np.frexp(high - low)[1] + 4)
    return np.asarray(np.where(low == high, low, np.rint(low / coarse) * coarse))


def _integers(values: Floats, bits: int) -> list[int]:
    return list(map(int, np.ldexp(values, bits).tolist()))

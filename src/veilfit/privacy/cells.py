"""Noisy sums by cell, such as a tree's leaves, without writing out each person's long vector.

A row's terms are clipped and truncated once, and then only added up, in integers.
"""

import numpy as np

from veilfit.common.arrays import Array, Floats, Ints
from veilfit.privacy.mechanism import Release

# A row holds up to 2^32 units, so that floats add this many exactly.
_BLOCK = 1 << 20


class CellSums:
    """`terms` has a row for each term, and a column for each of the table's rows.

    `shares` add up to 1 over a person's rows. The caller may put each row's terms in several
    cells, times whole numbers whose squares add up to `copies`. They are divided by its root.
    """

    def __init__(self, release: Release, terms: Floats, shares: Floats, copies: int = 1) -> None:
        self._units = release.in_units(terms, shares, copies)

    def total(self) -> Ints:
        return np.asarray(self._units.astype(np.int64).sum(axis=1))

    def by_cell(self, cells: Array, count: int) -> Ints:
        """For each term, its sum in each cell. `cells` gives every row's."""
        sums = np.zeros((len(self._units), count), np.int64)
        for start in range(0, len(cells), _BLOCK):
            block = slice(start, start + _BLOCK)
            places = cells[block].astype(np.intp, copy=False)
            for own, units in zip(sums, self._units, strict=True):
                own += np.bincount(places, units[block], count).astype(np.int64)
        return sums

"""Common rows. Two analyses that sum a column over rows which differ by a few people show those
people by subtraction, so both leave them out."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Array, Floats, Ints
from veilfit.common.errors import listing


class RowSet(NamedTuple):
    """One of an analysis's sets of rows. Table 1 has one for each variable."""

    analysis: int
    number: int


Pair = tuple[RowSet, RowSet]
# In place of a set's number: the rows in which the analysis's subset is neither true nor false.
UNDECIDED = -1


class OneSided(NamedTuple):
    """A pair of which only the rows that the second set lacks must not be a few people's."""

    having: RowSet
    lacking: RowSet


class SubsetAndLevel(NamedTuple):
    """A pair that is never made common: the analysis with the subset is refused instead."""

    subset: RowSet
    level: RowSet


def compared_pairs(columns: Mapping[int, Sequence[set[str]]]) -> dict[int, list[Pair]]:
    """By analysis: each of its sets of rows, with each earlier analysis's that shares a column."""
    if len(columns) == 1:
        return {analysis: [] for analysis in columns}
    users: dict[str, list[RowSet]] = defaultdict(list)
    pairs: dict[int, list[Pair]] = {}
    for analysis, sets in sorted(columns.items()):
        own = {RowSet(analysis, index): names for index, names in enumerate(sets)}
        pairs[analysis] = [
            (row_set, earlier)
            for row_set, names in own.items()
            for earlier in sorted({user for name in names for user in users[name]})
        ]
        for row_set, names in own.items():
            for name in names:
                users[name].append(row_set)
    return pairs


def own_pairs(analysis: int, columns: Sequence[set[str]]) -> list[Pair]:
    summed = [RowSet(analysis, number) for number, names in enumerate(columns) if names]
    return [(later, earlier) for earlier, later in combinations(summed, 2)]


def undecided_pairs(pairs: Sequence[Pair], subsets: Mapping[int, object]) -> list[Pair]:
    """Everyone, less the men, less the women, is the one person whose sex is missing."""
    if len(set(subsets.values())) < 2:
        return []
    found = (
        (whole, RowSet(part.analysis, UNDECIDED))
        for pair in pairs
        for whole, part in (pair, pair[::-1])
        if part.analysis in subsets and subsets.get(whole.analysis) != subsets[part.analysis]
    )
    return list(dict.fromkeys(found))


class Differences:
    """Between sets of one site's rows, each given by its positions in the table."""

    def __init__(self, sets: Mapping[RowSet, Ints], rows: int) -> None:
        self._bits = {}
        for name, positions in sets.items():
            marked = np.zeros(rows, bool)
            marked[positions] = True
            self._bits[name] = np.packbits(marked)

    def rows(self, pair: Pair) -> Ints:
        return np.flatnonzero(np.unpackbits(self._between(pair)))

    def _between(self, pair: Pair) -> Array:
        """Those that either set has, but not both. Of undecided rows, those that the first has."""
        first, second = self._bits[pair[0]], self._bits[pair[1]]
        if isinstance(pair, OneSided):
            return np.asarray(first & ~second)
        return np.asarray(first & second if pair[1].number == UNDECIDED else first ^ second)

    def people(self, pair: Pair, clusters: Sequence[Floats]) -> int:
        """How many those rows belong to, by whichever of the table's clusters gives fewest."""
        fewest = int(np.bitwise_count(self._between(pair)).sum())
        for cluster in clusters if fewest else ():
            # Each row that names nobody counts as a person.
            fewest = min(fewest, len(np.unique(cluster[self.rows(pair)], equal_nan=False)))
        return fewest


def common_rows_note(name: str, others: Sequence[str], min_cell: int) -> str:
    users = ["its subgroups" if other == name else repr(other) for other in others]
    return (
        f"It leaves out some rows to have the same as {listing(users)}. The analyses "
        f"would otherwise differ by fewer than min_cell = {min_cell} people, and show them by "
        "subtraction."
    )


def rare_gaps_note(min_cell: int) -> str:
    return (
        f"It leaves out some rows, since fewer than min_cell = {min_cell} people miss some column, "
        "or miss it and have another. Two imputations' totals would show them by subtraction."
    )

"""Two analyses whose usable rows differ by a few people show those people by subtraction."""

from collections.abc import Sequence

import numpy as np

from veilfit.arrays import Ints
from veilfit.errors import listing
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots


def site_differences(usable: Sequence[Ints | None]) -> list[Slots]:
    """For each analysis, the rows that either it or each earlier one uses, but not both.

    An analysis that does not know its rows gives noise.
    """
    unknown = np.array([rows is None for rows in usable])
    known = {index: rows for index, rows in enumerate(usable) if rows is not None}
    length = max((rows.max(initial=0) + 1 for rows in known.values()), default=0)
    bits = np.zeros((len(usable), -(-length // 8)), np.uint8)
    for index, rows in known.items():
        marked = np.zeros(length, bool)
        marked[rows] = True
        bits[index] = np.packbits(marked)
    vectors = []
    for index in range(len(usable)):
        slots = fixed.encode_integers(np.bitwise_count(bits[:index] ^ bits[index]).sum(axis=1))
        hidden = unknown[:index] | unknown[index]
        slots[hidden] = fixed.noise(int(hidden.sum()))
        vectors.append(slots)
    return vectors


def too_close(total: Slots, min_cell: int) -> list[int]:
    """Positions among the earlier analyses."""
    differences = fixed.decode_counts(total)
    return np.flatnonzero((differences > 0) & (differences < min_cell)).tolist()


def warning(others: Sequence[str], min_cell: int) -> str:
    return (
        f"Its usable rows differ from those of {listing(list(map(repr, others)))} by fewer than "
        f"min_cell = {min_cell} people, whom the two results together could reveal. Use the same "
        "rows for both, or publish only one."
    )

"""Count first, then merge: neighbouring steps or bins are joined until none holds a few people."""

from typing import Any

import numpy as np

from veilfit.common.arrays import Bools, Ints


def is_small(counts: Any, min_cell: int) -> Bools:
    """From 1 to `min_cell` - 1. An empty cell describes nobody."""
    return np.asarray((counts > 0) & (counts < min_cell))


def run_ends(counts: Ints, min_cell: int) -> Ints:
    """The last place of each run of neighbours, such that no run holds a small count.

    `counts` has a row for each kind of count, such as events, and a column for each place. A run
    ends as early as it can without leaving a small count for the places after it. There is no run
    at all if some kind's total is small.
    """
    running = np.cumsum(counts, axis=1).T
    if is_small(running[-1], min_cell).any():
        return np.zeros(0, np.int64)
    rest_is_fine = ~is_small(running[-1] - running, min_cell).any(axis=1)
    ends, before = [], np.zeros(len(counts), np.int64)
    for place in np.flatnonzero(rest_is_fine):
        if not is_small(running[place] - before, min_cell).any():
            ends.append(place)
            before = running[place]
    return np.array(ends, np.int64)

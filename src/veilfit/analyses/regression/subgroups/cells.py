"""Small cells of a table by level and arm: which levels are merged, and which counts withheld."""

import numpy as np

from veilfit.common.arrays import Bools, Ints
from veilfit.privacy.merging import is_small


def merged_levels(people: Ints, min_cell: int, overlapping: bool) -> Ints:
    """The level that each is counted in, so that no arm of a level holds a few people.

    Leaving a small level out would not do: the main fit less the other levels would show it. So the
    small ones are joined, and if that is not enough they take in the least level that mends it.
    With `overlapping`, one person may be in several levels.
    """

    def are_few(which: Bools) -> bool:
        joined = people[which].max(axis=0) if overlapping else people[which].sum(axis=0)
        return bool(is_small(joined, min_cell).any())

    places = np.arange(len(people))
    joined = np.asarray(is_small(people, min_cell).any(axis=1))
    by_size = np.argsort(people.sum(axis=1), kind="stable")
    while joined.any() and are_few(joined):
        if not (rest := [level for level in by_size if people[level].any() and not joined[level]]):
            break
        mending = (level for level in rest if not are_few(joined | (places == level)))
        joined[next(mending, rest[0])] = True
    return np.where(joined, joined.argmax(), places)


def withheld(counts: Ints, few: Bools, few_missing: Bools, min_cell: int) -> tuple[Bools, Bools]:
    """The counts to withhold, by level and arm; and those of them that may be called small.

    `few` marks the counts that must not show. `few_missing` marks the arms in which that holds
    for the rows without a level. A reader is taken to know the overall count, and each arm's unless
    that is itself small.
    """
    hidden, named = few.copy(), few & (counts < min_cell)
    totals = counts.sum(axis=0)
    for arm, own in enumerate(counts.T):
        if is_small(totals[arm], min_cell) and len(totals) > 1:
            others = np.where(np.arange(len(totals)) == arm, -1, counts)
            hidden[np.unravel_index(others.argmax(), counts.shape)] = True
        elif _follow_from_their_sum(own[few[:, arm]], bool(few_missing[arm]), min_cell):
            shown = np.where(few[:, arm], -1, own)
            if shown.max() > min_cell:
                hidden[shown.argmax(), arm] = True
            else:
                hidden[:, arm], named[:, arm] = True, False
    return hidden, named


def _follow_from_their_sum(small: Ints, missing: bool, min_cell: int) -> bool:
    """A single one does, and so do several that are all the least or all the most they can be."""
    return missing or (
        len(small) > 0 and (len(small) == 1 or set(small.tolist()) in ({1}, {min_cell - 1}))
    )

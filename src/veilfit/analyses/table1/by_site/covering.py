"""Which further cells to withhold, so that a pooled figure less the sites' gives none back.

The pooled figure may stand in this table or in any other, so it is not enough to withhold that.
Another site withholds the same cells instead, if possible one that has `min_cell` people in them.
"""

from enum import IntEnum

import numpy as np

from veilfit.common.arrays import Bools, Ints


class Cell(IntEnum):
    """All that a site says of a cell before it knows what to withhold."""

    EMPTY = 0
    SHOWN = 1
    WITHHELD = 2


def cover(cells: Ints, already: Bools, order: Ints) -> Bools:
    """The cells to withhold besides, by site and then cell, among cells whose sum is shown.

    `already` marks sites that withhold everything. Of equal choices, the first in `order` is taken.
    """
    withheld, shown = cells == Cell.WITHHELD, cells == Cell.SHOWN
    needed, chosen = withheld.any(axis=0), already.copy()
    # A pooled count that is small too is hidden behind another, which the sites must not add up to.
    if (needed & ~shown.any(axis=0)).any():
        needed |= shown.any(axis=0)
    while (gains := (shown[order] & needed & ~shown[chosen].any(axis=0)).sum(axis=1)).any():
        chosen[order[gains.argmax()]] = True
    # Where all other sites have nobody, one of them withholds its zero.
    while (alone := needed & ((withheld | chosen[:, None]).sum(axis=0) == 1)).any():
        if not len(others := order[~chosen[order] & ~withheld[order][:, alone].all(axis=1)]):
            break
        chosen[others[0]] = True
    return np.asarray(chosen[:, None] & needed)

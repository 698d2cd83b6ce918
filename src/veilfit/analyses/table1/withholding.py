"""Which counts to withhold, so that no small one can be worked out from the rest.

A withheld count is safe if some other table shows the same figures and differs in it. That table
must keep every count on its side of `min_cell`, and above zero, so it does not help a reader to
know which of the withheld counts are the small ones.
"""

from typing import Any

import numpy as np

from veilfit.common.arrays import Bools, Ints
from veilfit.privacy.merging import is_small


def hide_in_column(counts: Ints, min_cell: int) -> Bools | None:
    """For counts whose total is shown. None if no choice of them hides the small ones."""
    rises, falls = _room(counts, min_cell)
    # A second column that is withheld and unbounded takes up any change.
    free = np.ones(len(counts), bool)
    small = is_small(counts, min_cell)
    hidden = _cover(
        np.column_stack([small, ~free]),
        np.column_stack([rises, free]),
        np.column_stack([falls, free]),
    )
    return None if hidden is None else hidden[:, 0]


def hide_groups(sizes: Ints, min_cell: int) -> Bools:
    """The groups to withhold whole. Subtraction gives their sum, so that must not be small."""
    hidden = hide_in_column(sizes, min_cell)
    if hidden is None:
        return np.ones(len(sizes), bool)
    if is_small(sizes[hidden].sum(), min_cell):
        hidden[np.flatnonzero(~hidden & (sizes > 0))[:1]] = True
    return hidden


def hide_in_table(counts: Ints, min_cell: int) -> Bools:
    """For levels and then missing values, by groups and then overall. Column totals are shown."""
    # Where few have a value at all, the missing count would tell how few.
    closed = is_small(counts[:-1].sum(axis=0), min_cell)
    if not closed.any():
        rises, falls = _room(counts, min_cell)
        # Within a row, the overall count moves with a group's, where another group's moves against.
        rises[:, -1], falls[:, -1] = falls[:, -1].copy(), rises[:, -1].copy()
        if (hidden := _cover(is_small(counts, min_cell), rises, falls)) is not None:
            return hidden
    # Without the overall column, each group stands alone.
    hidden = np.ones(counts.shape, bool)
    for group in np.flatnonzero(~closed[:-1]):
        if (found := hide_in_column(counts[:, group], min_cell)) is not None:
            hidden[:, group] = found
    return hidden


def _room(counts: Ints, min_cell: int) -> tuple[Bools, Bools]:
    # With min_cell = 2 a small count can only be 1, so it has to be allowed across.
    at_top = (counts == min_cell - 1) & (min_cell > 2)
    return (counts > 0) & ~at_top, (counts > 1) & (counts != min_cell)


def _cover(small: Bools, rises: Bools, falls: Bools) -> Bools | None:
    """Puts each small cell at a corner of a withheld rectangle, around which one person can move.

    Rectangles are chosen by position. A choice by size would tell how large the withheld cells are.
    """
    hidden, covered = small.copy(), np.zeros_like(small)
    filled = rises | falls
    for row, column in np.argwhere(small):
        if covered[row, column]:
            continue
        possible = np.zeros_like(small)
        for up, down in (rises, falls), (falls, rises):
            possible |= up[row, column] & down[row] & down[:, column, None] & up
        # The nearest is withheld even if it does not serve: to pass it over would say why.
        for choices in filled[row] & filled[:, column, None] & filled, possible:
            choices[row] = choices[:, column] = False
            if not choices.any():
                return None
            corners = _cheapest(choices, hidden, row, column)
            hidden[corners] = True
        covered[corners] = True
    return hidden


def _cheapest(opposite: Bools, hidden: Bools, row: int, column: int) -> tuple[Any, ...]:
    """The rectangle with the fewest cells still shown, given the choices for its far corner."""
    rows, columns = hidden.shape
    shown = (~hidden).astype(float)
    # Of equal choices: one that spares the overall column, then the nearest level.
    shown[:, -1] *= 1.1
    distance = np.abs(np.arange(rows) - row)[:, None] / (100 * rows)
    loss = shown[row] + shown[:, column, None] + shown + distance
    far_row, far_column = divmod(int(np.where(opposite, loss, np.inf).argmin()), columns)
    return np.ix_([row, far_row], [column, far_column])

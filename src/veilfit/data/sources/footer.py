"""Totals and averages below a table. Their label may sit in a column that nothing checks."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from veilfit.common.arrays import Floats
from veilfit.data.sources.grid import Row
from veilfit.data.sources.request import Request
from veilfit.data.table import name_key
from veilfit.plan.columns import level_key

# A footer is looked for in this many last rows.
TAIL_ROWS = 20
_SUMMED_COLUMNS = 30
_LEAST_ABOVE = 5

_SUMMARY = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt(ergebnis|summe)?|mean|median"
    r"|average|mittelwert|moyenne|promedio)( ?[:(].*| n ?=.*)?"
)
# Below a mean these are statistics. Alone they may be data: SD is also stable disease.
_STATISTIC = re.compile(r"(n|count|min(imum)?|max(imum)?|range|iqr|se|sd|st\.? ?d.*|standard.*):?")


def without_summaries(
    frame: pd.DataFrame, head: Sequence[Row], tail: Sequence[Row], request: Request, unit: str
) -> pd.DataFrame:
    """Rejects a footer. `head` and `tail` are the first and last rows below the header."""
    if request.options.skip_lines is not None:
        return frame
    labels = list({row.line: _label(row) for row in (*head, *tail)}.values())
    first = None
    for back, row in enumerate(reversed(tail), 1):
        label = _label(row)
        if _SUMMARY.fullmatch(label) and labels.count(label) == 1:
            first = back, f"starts with {row.filled[0]!r:.40}"
        elif _adds_up(frame, len(frame) - back):
            first = back, "holds the sums of the rows above"
        elif _averages(frame, len(frame) - back):
            first = back, "holds the means of the rows above"
        elif not (_STATISTIC.fullmatch(label) or set(row.filled) == row.words):
            break
    if first is None:
        return frame
    back, sign = first
    lines = [row.line for row in tail[-back:]]
    request.reject(
        f"the row {sign}, so it looks like a summary. In a map file (--map), set skip_lines = "
        f"{lines} to drop it{' and what follows' * (back > 1)}, or skip_lines = [] to keep it.",
        unit,
        lines[:1],
    )
    return frame.iloc[:-back]


def _label(row: Row) -> str:
    return next(filter(None, map(name_key, row.cells)), "")


def _adds_up(frame: pd.DataFrame, row: int) -> bool:
    """Whether two columns, or more, hold their sum in this row. One could do so by chance."""
    sums = 0
    for cell, above in _numbers(frame, row):
        above = above[above != 0]
        if cell and len(above) >= _LEAST_ABOVE and (above > 0).all():
            if cell < above.max():
                return False
            sums += bool(np.isclose(cell, above.sum(), 1e-3, 0))
    return sums >= 2


def _averages(frame: pd.DataFrame, row: int) -> bool:
    """Whether every column that varies holds its mean in this row, to 1% of its spread."""
    unseen = 0
    for cell, above in _numbers(frame, row):
        if len(above) >= _LEAST_ABOVE and above.min() < above.max():
            with np.errstate(all="ignore"):
                # Not the SD: one huge amount would put every other row within 1% of that.
                spread = np.abs(above - above.mean()).mean()
                if not abs(cell - above.mean()) <= 0.01 * spread < np.inf:
                    return False
            unseen += cell not in above
    # In columns of few values, such as counts, a person can be at every mean by chance.
    return unseen >= 2


def _numbers(frame: pd.DataFrame, row: int) -> Iterator[tuple[float, Floats]]:
    """Each number in this row, with the numbers above it."""
    for position, cell in enumerate(frame.iloc[row, :_SUMMED_COLUMNS].tolist()):
        cell = level_key(cell) if isinstance(cell, str) else cell
        if isinstance(cell, int | float) and np.isfinite(cell):
            above = pd.to_numeric(frame.iloc[:row, position], errors="coerce").to_numpy(float)
            yield cell, above[np.isfinite(above)]

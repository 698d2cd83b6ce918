"""Totals and averages below a table. Their label may sit in a column that nothing checks."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from veilfit.tables.sources.grid import Row
from veilfit.tables.sources.request import Request
from veilfit.tables.table import name_key

# A footer is looked for in this many last rows.
TAIL_ROWS = 20
_SUMMED_COLUMNS = 30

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
    for position, cell in enumerate(frame.iloc[row, :_SUMMED_COLUMNS].tolist()):
        if isinstance(cell, int | float) and cell and np.isfinite(cell):
            above = pd.to_numeric(frame.iloc[:row, position], errors="coerce").to_numpy(float)
            above = above[np.isfinite(above) & (above != 0)]
            if len(above) >= 5 and (above > 0).all():
                if cell < above.max():
                    return False
                sums += bool(np.isclose(cell, above.sum(), 1e-3, 0))
    return sums >= 2

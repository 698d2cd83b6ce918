"""Two stray quote marks make one cell of all the rows between them."""

import re
from collections.abc import Iterator

from veilfit.data.numerals import BLANKS, has_marks
from veilfit.data.sources.grid import Row
from veilfit.data.sources.request import Request
from veilfit.plan.columns import level_key

_LINE_END = re.compile(r"\r\n?|\n")
_GLANCE = 1 << 20


def without_swallowed_rows(
    rows: Iterator[Row], header: Row, separator: str, text: bytes, request: Request
) -> Iterator[Row]:
    mark = separator.encode()
    spaced = 2 * text.count(mark + b" ", 0, _GLANCE) > text.count(mark, 0, _GLANCE)
    for row in rows:
        position = _swallowing_cell(row, separator, spaced) if row.lines > 1 else None
        name = "" if position is None else "".join(header.cells[position : position + 1]).strip()
        if position is None or request.confirmed(name):
            yield row
        else:
            request.reject(
                f"a quote mark in column {name!r} opens a cell that runs to line "
                f"{row.line + row.lines - 1}, and its lines look like rows. Remove the marks, or "
                'write each as """". If it is one note, set confirmed = true for that column in '
                "a map file (--map).",
                "line",
                [row.line],
            )


def _swallowing_cell(row: Row, separator: str, spaced: bool) -> int | None:
    """A cell without whose quotes each line would be a row, with numbers where this one has."""
    for position, cell in enumerate(row.cells):
        lines = [line.split(separator) for line in _LINE_END.split(cell)]
        # People put a space after a comma, and most exports do not.
        prose = not spaced and cell.count(f"{separator} ") == cell.count(separator)
        if len(lines) == 1 or prose:
            continue
        lines[0] = [*row.cells[:position], *lines[0]]
        lines[-1] = [*lines[-1], *row.cells[position + 1 :]]
        lines = [line for line in lines if line != [""]]
        if len(lines) > 1 and all(len(line) == len(row.cells) for line in lines):
            numeric = [p for p, own in enumerate(row.cells) if p != position and _is_number(own)]
            others = [
                line[p] for line in lines[1:] for p in numeric if line[p].strip() not in BLANKS
            ]
            if not numeric or 2 * sum(map(_is_number, others)) > len(others):
                return position
    return None


def _is_number(cell: str) -> bool:
    return isinstance(level_key(cell), float) or has_marks(cell)

"""Where the table lies in a text file or a sheet, which people add titles to."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from veilfit.common.errors import listing
from veilfit.data.sources.request import Request
from veilfit.data.table import name_key

# The header is looked for in this many rows that are not empty.
HEAD_ROWS = 100

_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?")


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]
    # More than one where a quoted cell holds line ends.
    lines: int = 1

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]

    @property
    def width(self) -> int:
        return len(self.cells) - self.cells.count("")

    def hits(self, request: Request) -> int:
        """How many of the expected headers the row holds."""
        words = (cell for cell in self.cells if isinstance(cell, str))
        return len(request.expected.intersection(map(name_key, words)))

    @property
    def words(self) -> set[str]:
        return {text for text in self.filled if text != "NA" and not _NUMBER.fullmatch(text)}


def likely_header(head: Sequence[Row], request: Request) -> Row:
    """The first row with the most expected names, else with the most different words."""
    best, most = head[0], 0
    for row in head:
        if most < len(request.expected) and (hits := row.hits(request)) > most:
            best, most = row, hits
    # One stray match is no header: a title may be a column's name.
    if most >= min(2, max(1, len(request.expected))):
        return best
    widest = max(row.width for row in head)
    above_data = []
    for row in head:
        above_data.append(row)
        if row.width == widest and any(map(_NUMBER.fullmatch, row.filled)):
            break
    return max(above_data, key=lambda row: len(row.words))


def find_header(head: Sequence[Row], request: Request, unit: str) -> Row:
    """`head` holds the first rows that are not empty, from any stated header line on."""
    if stated := request.options.header_line:
        if head[0].line != stated:
            raise request.error(f"header_line is {stated}, but that {unit} is empty or skipped.")
        return head[0]
    header = likely_header(head, request)
    if not header.words and not header.hits(request):
        raise request.error(
            f"{unit} {header.line} holds numbers where the column names should be. Add a header, "
            "or set header_line in a map file (--map)."
        )
    if header is not head[0]:
        request.notes.append(f"The header is {unit} {header.line}; what is above it was not read.")
    return header


def without_repeated_headers(
    rows: Iterable[Row], header: Row, request: Request, unit: str
) -> Iterator[Row]:
    """Exports that were joined each bring their header, which is no patient."""
    names = list(map(name_key, header.filled))
    # Under a lone header such as smoker, that word is a value.
    hints = {name.casefold() for name in header.filled} if len(names) > 1 else set()
    first = next(position for position, cell in enumerate(header.cells) if str(cell).strip())
    repeats = []
    for row in rows:
        cell = row.cells[first] if first < len(row.cells) else None
        suspect = isinstance(cell, str) and cell.strip().casefold() in hints
        if not suspect or sorted(found := list(map(name_key, row.filled))) != sorted(names):
            yield row
        elif found == names:
            repeats.append(row.line)
        else:
            request.reject(
                "the header is repeated with its columns in another order. Join the exports "
                "again, with one order of columns.",
                unit,
                [row.line],
            )
    if repeats:
        request.notes.append(f"The header is repeated, and was skipped: {unit} {listing(repeats)}.")

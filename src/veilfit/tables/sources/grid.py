"""Where the table lies in a text file or a sheet, which people add titles to."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from veilfit.tables.sources.request import Request
from veilfit.tables.table import name_key

# The header is looked for in this many rows that are not empty.
HEAD_ROWS = 100

_NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9][0-9.,]*([eE][-+]?[0-9]+)?")


class Row(NamedTuple):
    line: int
    cells: Sequence[Any]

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

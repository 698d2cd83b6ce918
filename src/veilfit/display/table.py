"""A table as text for readers, beside the same numbers in full for programs."""

from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]

# In characters.
_WIDEST = 40


@dataclass(frozen=True)
class TextTable:
    """The first column names the rows; the others hold numbers."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)
    # Names the table's files.
    key: str = ""
    title: str = ""
    # The rows that belong to the nearest row above that is not indented.
    indented: set[int] = field(default_factory=set)
    # What CSV files and DataFrames hold.
    records: list[Record] = field(default_factory=list)

    @property
    def shares(self) -> list[float]:
        """Each column's part of a page's width. Headers and long labels wrap; numbers do not."""
        widths = [width + 4 for width in self.widths]
        return [width / sum(widths) for width in widths]

    @property
    def widths(self) -> list[int]:
        """In characters, with a header on up to two lines."""
        widths = []
        for index, title in enumerate(self.header):
            cells = [len(row[index]) for row in self.rows]
            words = map(len, title.split())
            widths.append(min(max([len(title) // 2, *words, *cells]), _WIDEST))
        return widths

    def add(self, *cells: str, indent: bool = False) -> None:
        if indent:
            self.indented.add(len(self.rows))
        self.rows.append([*cells, *[""] * (len(self.header) - len(cells))])

"""What a reader is asked for, and what it tells besides the rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from veilfit.common.errors import DataError
from veilfit.data import mock_mark
from veilfit.data.numerals import Reading
from veilfit.data.sitemap import MappedColumn, SiteMap
from veilfit.data.table import likewise, name_key
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, Level

# Parquet and database rows arrive in chunks of about this size.
CHUNK_CELLS = 1_000_000


@dataclass
class Request:
    site: str
    options: SiteMap
    # The columns that the plan names, and whether it names all that it uses.
    named: Sequence[str] = ()
    complete: bool = False
    # A check gathers problems here. Otherwise the first one is raised.
    problems: list[DataError] | None = None
    dictionary: Dictionary = field(default_factory=dict)
    # The columns that name clusters or sites.
    identifiers: Sequence[str] = ()

    unread: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Value labels, by header.
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    # The stored order of categories, by header.
    orders: dict[str, list[object]] = field(default_factory=dict)
    # By header, the cells that the source calls missing and that are not empty, such as an SPSS
    # code for "refused". They are needed only where the map has codes.
    withheld: dict[str, "pd.Series[Any]"] = field(default_factory=dict)

    @cached_property
    def expected(self) -> set[str]:
        """The `name_key` of each header that the plan and the map lead one to expect."""
        return {self._header_key(name) for name in self.named or self.options.columns}

    @cached_property
    def _local_names(self) -> dict[str, str | None]:
        return {name_key(name): entry.name for name, entry in self.options.columns.items()}

    def _header_key(self, name: str) -> str:
        return name_key(self._local_names.get(name_key(name)) or name)

    @cached_property
    def _entries(self) -> dict[str, list[MappedColumn]]:
        entries: dict[str, list[MappedColumn]] = {}
        for name, entry in self.options.columns.items():
            entries.setdefault(self._header_key(name), []).append(entry)
        return entries

    @cached_property
    def _declared(self) -> dict[str, Column]:
        return {self._header_key(name): column for name, column in self.dictionary.items()}

    def entries(self, header: str) -> list[MappedColumn]:
        """What the map says of the plan's columns that are read from this one."""
        return self._entries.get(name_key(header), [])

    def confirmed(self, header: str) -> bool:
        return any(entry.confirmed for entry in self.entries(header))

    def mapped_codes(self, header: str) -> list[str]:
        return [code for entry in self.entries(header) for code in entry.codes]

    def missing_codes(self, header: str) -> list[Level]:
        """Those that the map or the plan lists for this column."""
        own = [code for entry in self.entries(header) for code in entry.missing]
        planned = self._declared.get(name_key(header), UNDECLARED).missing or ()
        return [*self.options.missing, *own, *planned]

    def reading(self, header: str) -> Reading:
        levels = self._declared.get(name_key(header), UNDECLARED).levels or ()
        codes = [*self.mapped_codes(header), *(text for text in levels if isinstance(text, str))]
        identifies = name_key(header) in map(self._header_key, self.identifiers)
        return Reading(
            decimal=next((entry.decimal for entry in self.entries(header) if entry.decimal), None),
            coded=identifies or bool(codes),
            verbatim=identifies or any(re.fullmatch("[0-9]+(,[0-9]+)+", code) for code in codes),
        )

    def keep(self, header: Sequence[str]) -> list[int]:
        """The positions of the columns to read."""
        keys = list(map(name_key, header))
        wanted = {*self.expected, *filter(mock_mark.holds_marks, keys)}
        kept = [i for i, key in enumerate(keys) if key in wanted or not self.complete]
        chosen = set(kept)
        self.unread = [name for i, name in enumerate(header) if keys[i] and i not in chosen]
        return [position for position in kept if keys[position]]

    def chunk_rows(self, columns: int) -> int:
        return self.options.chunk_rows or max(1, CHUNK_CELLS // max(1, columns))

    def decoded(self, cell: bytes) -> str | bytes:
        """A binary cell, as text if the map names its encoding."""
        if not (encoding := self.options.encoding):
            return cell
        try:
            return cell.decode(encoding)
        except UnicodeError:
            raise self.error(f"the text is not {encoding}. Correct encoding in the map.") from None

    def error(self, problem: str) -> DataError:
        return DataError(f"Site {self.site!r}: {problem}")

    def reject(self, problem: str, unit: str, lines: Sequence[int]) -> None:
        others = likewise(unit, lines[1:]) if len(lines) > 1 else ""
        error = DataError(f"Site {self.site!r}, {unit} {lines[0]}: {problem}{others}")
        if self.problems is None:
            raise error
        self.problems.append(error)

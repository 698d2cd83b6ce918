"""What a reader is asked for, and what it tells besides the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from veilfit.errors import DataError
from veilfit.tables.sitemap import SiteMap
from veilfit.tables.table import likewise, name_key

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

    unread: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Value labels, by header.
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)

    @cached_property
    def expected(self) -> set[str]:
        """The `name_key` of each header that the plan and the map lead one to expect."""
        local = {name_key(name): entry.name for name, entry in self.options.columns.items()}
        return {name_key(local.get(name_key(name)) or name) for name in self.named or local}

    def keep(self, header: Sequence[str]) -> list[int]:
        """The positions of the columns to read."""
        keys = list(map(name_key, header))
        kept = [i for i, key in enumerate(keys) if key in self.expected or not self.complete]
        chosen = set(kept)
        self.unread = [name for i, name in enumerate(header) if keys[i] and i not in chosen]
        return [position for position in kept if keys[position]]

    def chunk_rows(self, columns: int) -> int:
        return self.options.chunk_rows or max(1, CHUNK_CELLS // max(1, columns))

    def error(self, problem: str) -> DataError:
        return DataError(f"Site {self.site!r}: {problem}")

    def reject(self, problem: str, unit: str, lines: Sequence[int]) -> None:
        others = likewise(unit, lines[1:]) if len(lines) > 1 else ""
        error = DataError(f"Site {self.site!r}, {unit} {lines[0]}: {problem}{others}")
        if self.problems is None:
            raise error
        self.problems.append(error)

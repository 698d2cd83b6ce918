"""One site's rows, and how messages point into them."""

import copy
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from veilfit.common.arrays import Ints
from veilfit.common.errors import DataError, listing, nearest
from veilfit.plan.columns import INVISIBLE, Level

MOST_LINES = 20


class SourceLost(DataError):
    """A table that is read anew in each round has changed, or is out of reach."""


def name_key(name: object) -> str:
    """What two spellings of one header share."""
    text = str(name)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(INVISIBLE)
    return " ".join(text.casefold().split())


@dataclass(frozen=True)
class Origin:
    """What a table's source says besides its cells. Keys are the `name_key` of a column."""

    # The source's own names for the columns that a map file renamed.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # The value labels of Stata and SPSS, by code.
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)
    # The headers of the columns that were not read.
    unread: Sequence[str] = ()
    # For the steward: choices made in reading.
    notes: Sequence[str] = ()
    # The stored order of a categorical column's levels.
    orders: Mapping[str, Sequence[object]] = field(default_factory=dict)
    # The columns whose coding and unit the steward has confirmed.
    confirmed: frozenset[str] = frozenset()
    # From the map: how a column's dates are written, and its codes for missing. "" is every column.
    date_formats: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, Sequence[Level]] = field(default_factory=dict)
    # How many rows bear the mark of `veilfit mock`.
    mock_rows: int = 0


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """The frame's index holds what `unit` counts: a file's lines, or a DataFrame's labels.

    Subclasses build `frame` only when it is asked for, so the other methods are cheaper.
    """

    site: str
    frame: pd.DataFrame
    unit: str = "row"
    # A check gathers every problem here. Otherwise the first one is raised.
    problems: list[DataError] | None = None
    origin: Origin = field(default_factory=Origin)

    @property
    def streamed(self) -> bool:
        """Whether the table is too large to hold, so that `chunks` reads it anew."""
        return False

    def chunks(self) -> Iterator["Table"]:
        yield self

    @property
    def row_count(self) -> int:
        return len(self.frame)

    @property
    def sample(self) -> pd.DataFrame:
        """Any frame with the table's columns and types, at no cost."""
        return self.frame

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        return Table(self.site, frame, self.unit, self.problems, self.origin)

    def head(self, rows: int) -> "Table":
        return self.with_frame(self.frame.iloc[:rows])

    def thinned(self, step: int) -> "Table":
        return self.with_frame(self.frame.iloc[::step])

    @property
    def export(self) -> "Table":
        """All that came from the same source, which in a rehearsal may hold other sites' rows."""
        return self

    def gathering(self, problems: list[DataError]) -> "Table":
        twin = copy.copy(self)
        vars(twin)["problems"] = problems
        return twin

    @cached_property
    def columns(self) -> list[str]:
        return [str(name) for name in self.sample.columns.tolist()]

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for position, name in enumerate(self.columns):
            found.setdefault(name_key(name), []).append(position)
        return found

    def matches(self, name: str) -> list[int]:
        """The columns of that very name, or else those that differ from it only in case."""
        alike = self._spellings.get(name_key(name), [])
        return [position for position in alike if self.columns[position] == name] or alike

    @cached_property
    def _exact(self) -> dict[str, int]:
        """The positions of the names that occur once, which spares wide tables the search."""
        uses = Counter(self.columns)
        return {name: at for at, name in enumerate(self.columns) if uses[name] == 1}

    def positions(self, names: Sequence[str]) -> list[int]:
        with suppress(KeyError):
            return list(map(self._exact.__getitem__, names))
        found = {name: self.matches(name) for name in names}
        for name, matches in found.items():
            if len(matches) > 1:
                raise self.error(
                    f"two columns are named {name!r} (letter case and spaces aside). Rename or "
                    "remove the duplicate header."
                )
        # A plan's x and X are two columns, so one cannot stand for both.
        absent = [
            name
            for name, matches in found.items()
            if not matches or (name != (own := self.columns[matches[0]]) and own in found)
        ]
        if absent:
            known = [*self.columns, *self.origin.unread]
            hint = nearest(absent[0], known) or f" Its columns are {listing(known)}."
            cure = (
                "the file's separator"
                if len(known) == 1
                else "a column's local name under [columns], or say that it is absent"
            )
            raise self.error(
                f"there is no column {listing(list(map(repr, absent)))}.{hint} A map file (--map) "
                f"can give {cure}."
            )
        return [found[name][0] for name in names]

    def column(self, name: str) -> "pd.Series[Any]":
        return self.column_at(self.positions([name])[0])

    def column_at(self, position: int) -> "pd.Series[Any]":
        return self.frame.iloc[:, position]

    def labels(self, name: str) -> Mapping[Any, str]:
        return self.origin.labels.get(name_key(name), {})

    def order(self, name: str) -> Sequence[object]:
        """A column's levels in the order that the source stores, if it stores one."""
        if labels := self.labels(name):
            return [labels[code] for code in sorted(labels)]
        return self.origin.orders.get(name_key(name), ())

    def confirmed(self, name: str) -> bool:
        """Whether the map file says that the steward has looked at this column's coding."""
        return name_key(name) in self.origin.confirmed

    def date_format(self, name: str) -> str | None:
        return self.origin.date_formats.get(name_key(name))

    def missing_codes(self, name: str) -> list[Level]:
        return [code for key in ("", name_key(name)) for code in self.origin.missing.get(key, ())]

    def reject(self, problem: str, rows: Ints) -> None:
        """Report a problem that `rows` share, if there are any. In a check the caller goes on."""
        if not len(rows):
            return
        if len(rows) > 1:
            problem += likewise(self.unit, self.frame.index[np.asarray(rows)[1:]])
        self._report(self.error(problem, int(rows[0])))

    def reject_all(self, problem: str) -> None:
        """The same for a problem of a whole column."""
        self._report(self.error(problem))

    def _report(self, error: DataError) -> None:
        if self.problems is None:
            raise error
        self.problems.append(error)

    def error(self, problem: str, row: int | None = None) -> DataError:
        place = "" if row is None else f", {self.unit} {self.frame.index[row]}"
        for name in self.columns if self.origin.aliases else ():
            if repr(name) in problem and (alias := self.origin.aliases.get(name_key(name))):
                problem = problem.replace(repr(name), f"{name!r} (here {alias!r})", 1)
        return DataError(f"Site {self.site!r}{place}: {problem}")


def likewise(unit: str, places: Any) -> str:
    """A sentence that lists the other lines or rows with the same problem."""
    return f" Likewise {unit}{'s' * (len(places) > 1)} {listing(places, MOST_LINES)}."

"""One site's rows, and how messages point into them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from veilfit.arrays import Ints
from veilfit.errors import DataError, listing, nearest


@dataclass(frozen=True, eq=False)
class Table:
    """The frame's index holds what `unit` counts: a file's lines, or a DataFrame's labels."""

    site: str
    frame: pd.DataFrame
    unit: str = "row"
    # A check gathers every problem here. Otherwise the first one is raised.
    problems: list[DataError] | None = None

    @cached_property
    def _positions(self) -> dict[str, int]:
        names = [str(name) for name in self.frame.columns.tolist()]
        positions = {name: index for index, name in enumerate(names)}
        if len(positions) < len(names):
            twice = next(name for index, name in enumerate(names) if positions[name] != index)
            raise self.error(f"two columns are named {twice!r}. Rename or remove one.")
        return positions

    @property
    def columns(self) -> list[str]:
        return list(self._positions)

    def positions(self, names: Sequence[str]) -> list[int]:
        known = self._positions
        if absent := [name for name in names if name not in known]:
            hint = nearest(absent[0], known) or f" Its columns are {listing(self.columns)}."
            raise self.error(f"there is no column {listing(list(map(repr, absent)))}.{hint}")
        return [known[name] for name in names]

    def column(self, name: str) -> "pd.Series":
        return self.frame.iloc[:, self.positions([name])[0]]

    def with_frame(self, frame: pd.DataFrame) -> "Table":
        return Table(self.site, frame, self.unit, self.problems)

    def digest(self, columns: Sequence[str]) -> bytes:
        """A hash that changes when any cell of these columns does. It must stay at the site."""
        state = hashlib.sha256()
        for name in sorted(set(columns)):
            state.update(repr((name, self.column(name).tolist())).encode())
        return state.digest()

    def reject(self, problem: str, rows: Ints) -> None:
        """Report a problem that `rows` share, if there are any. In a check the caller goes on."""
        if not len(rows):
            return
        error = self.error(problem, int(rows[0]))
        if self.problems is None:
            raise error
        self.problems.append(error)

    def error(self, problem: str, row: int | None = None) -> DataError:
        place = "" if row is None else f", {self.unit} {self.frame.index[row]}"
        return DataError(f"Site {self.site!r}{place}: {problem}")

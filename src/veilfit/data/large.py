"""Tables that hold no rows of their own: a part of another, and one read anew in chunks."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from veilfit.common.arrays import Ints
from veilfit.common.errors import DataError
from veilfit.data.hashing import Hashes, cell_hashes, mixed, row_hashes
from veilfit.data.table import SourceLost, Table

Frames = Callable[[], Iterator[pd.DataFrame]]


class Part(Table):
    """One site's rows of a table that holds all the sites'."""

    _whole: Table
    _rows: Ints | slice
    _count: int

    def __init__(self, site: str, whole: Table, rows: Ints) -> None:
        together = rows[-1] - rows[0] == len(rows) - 1
        vars(self).update(site=site, unit=whole.unit, problems=None, origin=whole.origin)
        vars(self).update(_whole=whole, _count=len(rows))
        vars(self).update(_rows=slice(rows[0], rows[-1] + 1) if together else rows)
        vars(self).update(columns=whole.columns, _spellings=whole._spellings)

    @cached_property
    def frame(self) -> pd.DataFrame:
        return self._whole.frame.iloc[self._rows]

    @property
    def row_count(self) -> int:
        return self._count

    @property
    def sample(self) -> pd.DataFrame:
        return self._whole.sample

    @property
    def export(self) -> Table:
        return self._whole

    def head(self, rows: int) -> Table:
        return self._some(slice(rows))

    def thinned(self, step: int) -> Table:
        return self._some(slice(None, None, step))

    def _some(self, which: slice) -> Table:
        positions = np.arange(self._whole.row_count)[self._rows][which]
        return self.with_frame(self._whole.frame.iloc[positions])

    def column_at(self, position: int) -> "pd.Series[Any]":
        return self._whole.column_at(position).iloc[self._rows]


class _Seen(NamedTuple):
    rows: int
    # For each column, a sum over rows of a hash of its cell and of the row that holds it.
    sums: tuple[int, ...]


class Streamed(Table):
    """Every pass over the chunks must meet the rows that the first one met."""

    _frames: Frames
    _head: pd.DataFrame
    _ordered: bool
    # Shared with the copies that `gathering` makes.
    _seen: list[_Seen]

    def __init__(self, head: Table, frames: Frames, ordered: bool) -> None:
        """`head` is the first rows. A database promises no order, and a file does."""
        vars(self).update(site=head.site, unit=head.unit, problems=None, origin=head.origin)
        vars(self).update(_frames=frames, _head=head.frame.iloc[:1].copy())
        vars(self).update(_ordered=ordered, _seen=[])

    @property
    def streamed(self) -> bool:
        return True

    @property
    def sample(self) -> pd.DataFrame:
        return self._head

    @cached_property
    def frame(self) -> pd.DataFrame:
        try:
            return joined([chunk.frame for chunk in self.chunks()], self._ordered)
        except MemoryError:
            raise self.error(
                "the table does not fit in memory. Only linear, logistic and Poisson regression "
                "read it in chunks, and only without ADMM, clusters, cross-validation or epsilon."
            ) from None

    @property
    def row_count(self) -> int:
        return self._first_pass().rows

    def chunks(self) -> Iterator[Table]:
        rows, sums = 0, np.zeros(len(self.columns), np.uint64)
        for frame in self._read():
            if not frame.columns.equals(self._head.columns):
                raise self.changed()
            cells = _cells(frame)
            place = frame.index.to_numpy(np.uint64) if self._ordered else None
            row = row_hashes(cells, len(frame)) if place is None else mixed(place)
            sums += np.array([mixed(row + column).sum() for column in cells], np.uint64)
            rows += len(frame)
            del cells
            yield self.with_frame(frame)
        seen = _Seen(rows, tuple(sums.tolist()))
        if self._seen and self._seen[0] != seen:
            raise self.changed()
        self._seen[:] = [seen]

    def head(self, rows: int) -> Table:
        return next(self.chunks()).head(rows)

    def sort_keys(self, chunk: Table) -> Hashes:
        """Sorting all the chunks' rows by these gives the order of `frame`."""
        if self._ordered:
            return chunk.frame.index.to_numpy(np.uint64)
        return row_hashes(_cells(chunk.frame), chunk.row_count)

    def where(self, site: str, keep: Callable[[Table], Any]) -> "Streamed":
        """The rows that `keep` marks in each chunk, as another site's table."""
        return self.mapped(lambda chunk: Table(site, chunk.frame[keep(chunk)]))

    def mapped(self, change: Callable[[Table], Table]) -> "Streamed":
        """What `change` makes of each chunk. Any bad cells must have been reported already."""

        def of(frame: pd.DataFrame) -> Table:
            return change(Table(self.site, frame, self.unit, [], self.origin))

        first = of(self._head)
        head = Table(first.site, first.frame, self.unit, None, self.origin)
        twin = Streamed(head, lambda: (of(frame).frame for frame in self._frames()), self._ordered)
        vars(twin)["problems"] = self.problems
        return twin

    def _read(self) -> Iterator[pd.DataFrame]:
        try:
            yield from self._frames()
        except DataError as error:
            raise SourceLost(str(error)) from None

    def _first_pass(self) -> _Seen:
        if not self._seen:
            for _ in self.chunks():
                pass
        return self._seen[0]

    def changed(self) -> SourceLost:
        return SourceLost(
            f"Site {self.site!r}: the table changed during the study, and totals over different "
            "rows would give a wrong result. Use a copy that stays as it is."
        )


def joined(frames: list[pd.DataFrame], ordered: bool) -> pd.DataFrame:
    """One frame. Rows in no promised order get one, since folds go by position."""
    frame = pd.concat(frames) if len(frames) > 1 else frames[0]
    if ordered:
        return frame
    return frame.take(np.argsort(row_hashes(_cells(frame), len(frame)), kind="stable"))


def _cells(frame: pd.DataFrame) -> list[Hashes]:
    order = range(frame.shape[1])
    return [cell_hashes(frame.iloc[:, position]) for position in order]

"""A table too large to hold: each chunk answers as a site would, and the answers add."""

from collections.abc import Callable, Iterator, Sized
from typing import Any

import numpy as np

from veilfit.common.arrays import Ints
from veilfit.common.errors import DataError
from veilfit.data.large import Streamed
from veilfit.data.table import Table
from veilfit.sealing import fixed
from veilfit.sums.model import Model

# Categories and interactions can make a chunk's design matrix far wider than the chunk.
_DESIGN_CELLS = 2_000_000


class Chunks:
    """What a first pass found. No row is kept."""

    def __init__(self, model: Model[Any], table: Streamed, keeps_positions: bool) -> None:
        self._model, self._table = model, table
        self._count, marks, keys = 0, [], []
        self.gate_counts = model.gate_counts(self._no_rows())
        self.remarks: dict[str, None] = {}
        self.emptied_by: dict[str, None] = {}
        for piece in self._tables():
            rows = model.prepare(piece)
            self._count += len(rows)
            self.gate_counts = fixed.add(self.gate_counts, [model.gate_counts(rows)])
            self.remarks |= dict.fromkeys(model.remarks(rows))
            self.emptied_by |= dict.fromkeys(model.why_empty(rows))
            if keeps_positions:
                marks.append(np.isin(np.arange(piece.row_count), model.used_rows(rows)[0]))
                keys.append(table.sort_keys(piece))
        self.used_rows: list[Ints] = [np.arange(0)]
        if marks:
            order = np.argsort(np.concatenate(keys), kind="stable")
            self.used_rows = [np.flatnonzero(np.concatenate(marks)[order])]

    def __len__(self) -> int:
        return self._count

    def pieces(self) -> Iterator[Sized]:
        """The table is read again. The first piece is empty, so that there always is one."""
        yield self._no_rows()
        for piece in self._tables():
            try:
                yield self._model.prepare(piece)
            except DataError:
                # The first pass found no such cell.
                raise self._table.changed() from None

    def _tables(self) -> Iterator[Table]:
        step = max(1, _DESIGN_CELLS // max(1, self._model.width))
        for chunk in self._table.chunks():
            for start in range(0, chunk.row_count, step):
                yield chunk.with_frame(chunk.frame.iloc[start : start + step])

    def _no_rows(self) -> Sized:
        rows: Sized = self._model.prepare(self._table.with_frame(self._table.sample.iloc[:0]))
        return rows


class Prepared:
    """One site's rows for one analysis, held whole or in chunks, and what is known of them."""

    def __init__(self, model: Model[Any], table: Table, keeps_positions: bool = False) -> None:
        """Positions take memory in a streamed table, and serve only to compare analyses."""
        self._model = model
        self.rows: Any
        if isinstance(table, Streamed) and model.additive:
            self.rows = Chunks(model, table, keeps_positions)
        else:
            self.rows = model.prepare(table)
            model.require_memory([self.rows])

    def __len__(self) -> int:
        return len(self.rows)

    def gate_counts(self) -> fixed.Slots:
        return np.asarray(self._known("gate_counts", self._model.gate_counts))

    def remarks(self) -> list[str]:
        return list(self._known("remarks", self._model.remarks))

    def why_empty(self) -> list[str]:
        return [] if len(self) else list(self._known("emptied_by", self._model.why_empty))

    def used_rows(self) -> list[Ints]:
        return list(self._known("used_rows", self._model.used_rows))

    def _known(self, name: str, of_rows: Callable[[Any], Any]) -> Any:
        return getattr(self.rows, name) if isinstance(self.rows, Chunks) else of_rows(self.rows)

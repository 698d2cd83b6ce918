"""A model on a table too large to hold: each chunk answers as a site would, and the answers add."""

from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import DataError
from veilfit.models.base import Desk, FormulaModel, Query
from veilfit.plan.analyses import FormulaAnalysis
from veilfit.plan.schema import Plan
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.large import Streamed
from veilfit.tables.table import Table

# Categories and interactions can make a chunk's design matrix far wider than the chunk.
_DESIGN_CELLS = 2_000_000


@dataclass
class Chunks:
    """What the first pass found. No row is kept."""

    table: Streamed
    gate_counts: Slots
    count: int = 0
    emptied_by: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    usable: Bools | None = None

    def __len__(self) -> int:
        return self.count


class Chunked(FormulaModel[Any]):
    """List it before the class that defines `prepare` and `answer`."""

    def __init__(self, analysis: FormulaAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        # Usable rows take memory, and serve only to compare analyses.
        self._compared = len(plan.analysis) > 1

    @property
    def additive(self) -> bool:
        """Whether every answer is a plain sum over rows, and uses no memory between rounds."""
        return False

    def prepare(self, table: Table) -> Any:
        if not (isinstance(table, Streamed) and self.additive):
            return self._prepare(table)
        found = Chunks(table, super().gate_counts(self._no_rows(table)))
        marks, keys = [], []
        for piece in self._pieces(table):
            rows = self._prepare(piece)
            found.count += len(rows)
            found.gate_counts = fixed.add(found.gate_counts, [super().gate_counts(rows)])
            found.emptied_by |= dict.fromkeys(super().why_empty(rows))
            found.remarks |= dict.fromkeys(super().remarks(rows))
            if self._compared:
                marks.append(np.zeros(piece.row_count, bool))
                marks[-1][self.design(rows).rows] = True
                keys.append(table.sort_keys(piece))
        if marks:
            found.usable = np.concatenate(marks)[np.argsort(np.concatenate(keys), kind="stable")]
        return found

    def answer(self, rows: Any, query: Query, desk: Desk) -> Slots:
        if not isinstance(rows, Chunks):
            return self._answer(rows, query, desk)
        total = self._answer(self._no_rows(rows.table), query, desk)
        size = np.zeros(len(total))
        for piece in self._pieces(rows.table):
            try:
                prepared = self._prepare(piece)
            except DataError:
                # The first pass found no such cell.
                raise rows.table.changed() from None
            answer = self._answer(prepared, query, desk)
            total = fixed.add(total, [answer])
            size += np.abs(fixed.decode(answer))
        if size.max(initial=0) >= fixed.LIMIT * fixed.MAX_SITES / desk.roster:
            raise fixed.OutOfRange("the chunks' answers add up to more than a sum can hold")
        return total

    def gate_counts(self, rows: Any) -> Slots:
        return rows.gate_counts if isinstance(rows, Chunks) else super().gate_counts(rows)

    def why_empty(self, rows: Any) -> list[str]:
        if isinstance(rows, Chunks):
            return [] if len(rows) else list(rows.emptied_by)
        return super().why_empty(rows)

    def remarks(self, rows: Any) -> list[str]:
        return list(rows.remarks) if isinstance(rows, Chunks) else super().remarks(rows)

    def used_rows(self, rows: Any) -> list[Ints]:
        if isinstance(rows, Chunks):
            return [] if rows.usable is None else [np.flatnonzero(rows.usable)]
        return super().used_rows(rows)

    @property
    def needs_whole_matrix(self) -> bool:
        return not self.additive

    def _pieces(self, table: Streamed) -> Iterator[Table]:
        step = max(1, _DESIGN_CELLS // max(1, len(self.layout.names)))
        for chunk in table.chunks():
            for start in range(0, chunk.row_count, step):
                yield chunk.with_frame(chunk.frame.iloc[start : start + step])

    def _no_rows(self, table: Table) -> Sized:
        return self._prepare(table.with_frame(table.sample.iloc[:0]))

    def _prepare(self, table: Table) -> Sized:
        rows: Sized = super().prepare(table)  # type: ignore[safe-super]
        return rows

    def _answer(self, rows: Any, query: Query, desk: Desk) -> Slots:
        return super().answer(rows, query, desk)  # type: ignore[safe-super]

"""A site's table for an analysis with `imputed_by`, completed from one imputation at a time."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from veilfit.analyses.impute.model import Imputation
from veilfit.common.arrays import Floats, Ints
from veilfit.data.cohort import derive
from veilfit.data.table import Table, name_key
from veilfit.plan.syntax import Node

# While the imputations' tables have no more cells than this, each is made only once.
_HELD_CELLS = 10_000_000


@dataclass(eq=False)
class IncompleteRows:
    """The usable rows. `values` has those of the columns that may be filled, with NaN for a gap."""

    table: Table
    values: dict[str, Floats]
    keys: Ints
    # The analysis's sets of rows, as positions in the table that it was given.
    sets: list[Ints]
    left_out: int
    # The analysis's own rows, with a stand-in for each missing value.
    stand_in: Any
    _held: dict[int, tuple[int, Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.keys)

    def in_imputation(self, number: int, width: int, make: Callable[[], Any]) -> Any:
        slot = min(number, _HELD_CELLS // max(1, len(self) * width))
        if slot not in self._held or self._held[slot][0] != number:
            # Dropped first, so that memory never holds both.
            self._held.pop(slot, None)
            self._held[slot] = number, make()
        return self._held[slot][1]


def completed(
    table: Table,
    values: dict[str, Floats],
    fill: Callable[[str, Ints], Floats | float],
    derived: dict[str, Node],
    source: Imputation,
) -> Table:
    """`fill` gives a column's values in these rows. The derived columns are made anew."""
    frame, changed = table.frame.copy(deep=False), set()
    for name, known in values.items():
        if len(missing := np.flatnonzero(np.isnan(known))):
            whole: Any = known.copy()
            whole[missing] = fill(name, missing)
            if source.column(name).levels:
                column, index = source.dictionary[name], whole.astype(np.int64)
                whole = (
                    pd.Categorical.from_codes(index, pd.Index(column.levels, dtype=object))
                    if column.levels
                    else np.array(column.values, np.float64)[index]
                )
            frame.isetitem(table.positions([name])[0], whole)
            changed.add(name_key(name))
    # These columns now hold the plan's own values, and no longer the source's codes.
    labels = {key: own for key, own in table.origin.labels.items() if key not in changed}
    table = Table(
        table.site, frame, table.unit, table.problems, replace(table.origin, labels=labels)
    )
    return derive(table, derived, source.dictionary) if changed else table


def stand_in(name: str, known: Floats, source: Imputation) -> float:
    """A value that the column may hold, to find the usable rows before any draw."""
    if len(observed := np.sort(known[~np.isnan(known)])):
        return float(observed[len(observed) // 2])
    low, high = source.column(name).bounds
    return 0.0 if source.column(name).levels else (low + high) / 2 if low > -np.inf else 1.0

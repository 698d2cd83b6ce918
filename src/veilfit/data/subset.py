"""Tables made from others, such as one without some rows. A streamed table stays streamed."""

from collections.abc import Callable

import numpy as np

from veilfit.common.arrays import Array, Bools, Ints
from veilfit.data.large import Streamed
from veilfit.data.table import Table


def changed(table: Table, change: Callable[[Table], Table]) -> Table:
    """`change` treats each row by itself."""
    if not isinstance(table, Streamed):
        return change(table)
    # Bad cells are reported now, and once.
    for chunk in table.chunks():
        change(chunk)
    return table.mapped(change)


def where(table: Table, keep: Callable[[Table], Bools]) -> Table:
    def kept(chunk: Table) -> Table:
        marked = keep(chunk)
        return chunk.with_frame(chunk.frame if marked.all() else chunk.frame[marked])

    return changed(table, kept)


def by_position(table: Table, of_rows: Callable[[Table], Array]) -> Array:
    """Something of each row, in the order of the table's frame."""
    if not isinstance(table, Streamed):
        return of_rows(table)
    found = [(of_rows(chunk), table.sort_keys(chunk)) for chunk in table.chunks()]
    values, keys = map(np.concatenate, zip(*found, strict=True))
    return np.asarray(values[np.argsort(keys, kind="stable")])


def without_rows(table: Table, positions: Ints) -> Table:
    if not isinstance(table, Streamed):
        return table.with_frame(table.frame.take(np.delete(np.arange(table.row_count), positions)))
    keys = by_position(table, table.sort_keys)[positions]
    return table.where(table.site, lambda chunk: ~np.isin(table.sort_keys(chunk), keys))

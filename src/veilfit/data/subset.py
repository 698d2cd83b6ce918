"""A table without some of its rows."""

import numpy as np

from veilfit.common.arrays import Ints
from veilfit.data.large import Streamed
from veilfit.data.table import Table


def without_rows(table: Table, positions: Ints) -> Table:
    """A streamed table stays streamed."""
    if not isinstance(table, Streamed):
        return table.with_frame(table.frame.take(np.delete(np.arange(table.row_count), positions)))
    keys = np.sort(np.concatenate([table.sort_keys(chunk) for chunk in table.chunks()]))[positions]
    return table.where(table.site, lambda chunk: ~np.isin(table.sort_keys(chunk), keys))

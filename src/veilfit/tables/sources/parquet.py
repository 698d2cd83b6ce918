"""Parquet files, in chunks."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from veilfit.tables.sources.request import Request


def frames(path: Path, request: Request) -> Iterator[pd.DataFrame]:
    """At least one frame, even if it has no rows."""
    try:
        # The buffer keeps a large row group from being read whole.
        with (
            path.open("rb") as file,
            pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False) as source,
        ):
            schema = source.schema_arrow
            header = ["" if name.startswith("__index_level_") else name for name in schema.names]
            fields = [schema.field(position) for position in request.keep(header)]
            names = list(dict.fromkeys(field.name for field in fields))
            done = 0
            size = request.chunk_rows(len(names))
            for batch in source.iter_batches(size, columns=names, use_threads=False):
                yield _frame(batch, done)
                done += batch.num_rows
            if not done:
                yield _frame(pa.schema(fields).empty_table(), 0)
    except (pa.ArrowException, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise request.error(f"cannot read {path} as Parquet: {reason}.") from None


def _frame(batch: Any, done: int) -> pd.DataFrame:
    index = pd.RangeIndex(done + 1, done + 1 + batch.num_rows)
    columns = {
        i: _plain(column).to_numpy(zero_copy_only=False) for i, column in enumerate(batch.columns)
    }
    frame = pd.DataFrame(columns, index=index)
    frame.columns = pd.Index(batch.schema.names, dtype=object)
    return frame


def _plain(column: Any) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if pa.types.is_float32(kind) or pa.types.is_decimal(kind):
        return as_typed(column)
    if pa.types.is_nested(kind):
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()])
    if pa.types.is_integer(kind) and column.null_count and kind.bit_width == 64:
        # NumPy would round long identifiers to floats, to have room for NaN.
        try:
            return column.cast(pa.float64())
        except pa.ArrowInvalid:
            return column.cast(pa.string())
    return column


def as_typed(column: Any) -> Any:
    """The doubles that a CSV export would give: a single-precision 0.1 becomes 0.1."""
    return pc.cast(pc.cast(column, pa.string()), pa.float64())

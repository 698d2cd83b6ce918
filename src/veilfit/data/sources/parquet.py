"""Parquet files, in chunks."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from veilfit.data.hashing import EXACT_BELOW
from veilfit.data.sources.request import Request
from veilfit.plan.columns import MAX_LEVELS


def frames(path: Path, request: Request) -> Iterator[pd.DataFrame]:
    """At least one frame, even if it has no rows."""
    try:
        # The buffer keeps a large row group from being read whole.
        with (
            path.open("rb") as file,
            pq.ParquetFile(
                file, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True
            ) as source,
        ):
            schema = source.schema_arrow
            header = ["" if name.startswith("__index_level_") else name for name in schema.names]
            fields = [schema.field(position) for position in request.keep(header)]
            names = list(dict.fromkeys(field.name for field in fields))
            done = 0
            size = request.chunk_rows(len(names))
            for batch in source.iter_batches(size, columns=names, use_threads=False):
                _note_orders(batch, request)
                yield _frame(batch, done, request)
                done += batch.num_rows
            if not done:
                yield _frame(pa.schema(fields).empty_table(), 0, request)
    except (pa.ArrowException, OSError) as error:
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise request.error(f"cannot read {path} as Parquet: {reason}.") from None


def _note_orders(batch: Any, request: Request) -> None:
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_dictionary(column.type) and len(column.dictionary) <= MAX_LEVELS:
            levels = _cells(column.dictionary, request).tolist()
            request.orders[name] = list(dict.fromkeys([*request.orders.get(name, ()), *levels]))


def _frame(batch: Any, done: int, request: Request) -> pd.DataFrame:
    index = pd.RangeIndex(done + 1, done + 1 + batch.num_rows)
    columns = {i: _cells(column, request) for i, column in enumerate(batch.columns)}
    frame = pd.DataFrame(columns, index=index)
    frame.columns = pd.Index(batch.schema.names, dtype=object)
    return frame


def _cells(column: Any, request: Request) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _cells(column.cast(kind.value_type), request)
    if pa.types.is_nested(kind):
        # No model can use them, so a tuple stands for each, and is refused where it is used.
        return pd.Series([()] * len(column), dtype=object).to_numpy()
    if request.options.encoding and (pa.types.is_binary(kind) or pa.types.is_large_binary(kind)):
        return np.array([request.decoded(c) if c else None for c in column.to_pylist()], object)
    return _plain(column).to_numpy(zero_copy_only=False)


def _plain(column: Any) -> Any:
    kind = column.type
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        # Some writers do not mark their text as text. Other bytes may be identifiers.
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.large_string())
    if pa.types.is_timestamp(kind) and kind.tz:
        # The day is the one on the site's own clock.
        return pc.local_timestamp(column)
    if pa.types.is_float32(kind):
        return as_typed(column)
    # Long identifiers would be rounded to floats: by NumPy too, to have room for NaN.
    if pa.types.is_decimal(kind) or (pa.types.is_integer(kind) and column.null_count):
        numbers = as_typed(column) if pa.types.is_decimal(kind) else column.cast("f8", safe=False)
        if (pc.max(pc.abs(numbers)).as_py() or 0) < EXACT_BELOW:
            return numbers
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0*$", "")
    return column


def as_typed(column: Any) -> Any:
    """The doubles that a CSV export would give: a single-precision 0.1 becomes 0.1."""
    return pc.cast(pc.cast(column, pa.string()), pa.float64())

"""A summary of a table's used cells that no order of its rows changes. It must stay at the site."""

import hashlib
from collections.abc import Sequence

import msgspec
import numpy as np

from veilfit.common import codec
from veilfit.common.errors import listing
from veilfit.data.hashing import cell_hashes, mixed
from veilfit.data.table import Table


class _Digest(msgspec.Struct, frozen=True):
    rows: int
    # Sums of hashes modulo 2^64: of each column's cells and value labels, and of whole rows.
    columns: dict[str, int]
    whole_rows: int


def digest_of(table: Table, columns: Sequence[str]) -> bytes:
    """Changes with any cell of these columns, and not with the order of the rows."""
    names = sorted(set(columns))
    sums = np.array([*(_labels_hash(table, name) for name in names), 0], np.uint64)
    rows = 0
    for chunk in table.chunks():
        whole_rows = np.zeros(chunk.row_count, np.uint64)
        added = []
        for name in names:
            # Adding one keeps a cell of 0, whose hash is 0, from passing for no cell.
            hashes = mixed(cell_hashes(chunk.column(name)) + np.uint64(1))
            whole_rows = mixed(whole_rows + hashes)
            added.append(hashes.sum())
        sums += np.array([*added, whole_rows.sum()], np.uint64)
        rows += chunk.row_count
    *by_column, of_rows = sums.tolist()
    return codec.encode(_Digest(rows, dict(zip(names, by_column, strict=True)), of_rows))


def what_differs(earlier: bytes, now: bytes) -> str:
    """A clause on how two unequal digests differ, as in "the cells of 'age' differ"."""
    try:
        before, after = codec.decode(earlier, _Digest), codec.decode(now, _Digest)
    except codec.Malformed:
        return "it was last read by another version of veilfit"
    if before.rows != after.rows:
        return f"it has {after.rows:,} rows, and had {before.rows:,}"
    names = [repr(n) for n, cells in after.columns.items() if cells != before.columns.get(n)]
    if names:
        return f"the cells of {listing(names)} differ"
    return "cells have moved between rows, as when a column is sorted alone"


def _labels_hash(table: Table, name: str) -> int:
    text = repr(sorted(table.labels(name).items(), key=repr)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")

"""Hashes that notice a changed cell. They do not depend on the type that a reader chose."""

import hashlib
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from veilfit.common.arrays import Floats, Ints

Hashes = NDArray[np.uint64]

# Above this, a float no longer holds every whole number.
EXACT_BELOW = 2**53
_SHORT_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]*[1-9])?")


def cell_hashes(column: "pd.Series[Any]") -> Hashes:
    """The bits of each number, and 64 bits of a hash of anything else."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind == "f" or not (np.abs(values) >= EXACT_BELOW).any():
            return _bits(values)
    rows, cells = pd.factorize(column)
    return np.array([*map(_cell_hash, cells.tolist()), _cell_hash(np.nan)], np.uint64)[rows]


def row_hashes(columns: Iterable[Hashes], rows: int) -> Hashes:
    state = np.zeros(rows, np.uint64)
    for hashes in columns:
        state = mixed(state + hashes)
    return state


def content_hashes(columns: Iterable[Floats], rows: int) -> Hashes:
    return row_hashes(map(_bits, columns), rows)


def order_by_content(columns: Iterable[Floats], rows: int) -> Ints:
    """An order of the rows that is the same however they were sorted. Equal rows are neighbours."""
    return np.argsort(content_hashes(columns, rows), kind="stable")


def mixed(words: Hashes) -> Hashes:
    """SplitMix64's finaliser: a permutation in which every bit moves every other."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))


def _bits(values: NDArray[np.float64]) -> Hashes:
    # Adding zero turns -0 into 0.
    return np.where(np.isnan(values), np.nan, values + 0.0).view(np.uint64)


def _cell_hash(cell: object) -> int:
    # One long identifier makes a reader keep its whole chunk as text, and must move no other hash.
    if isinstance(cell, str) and _SHORT_NUMBER.fullmatch(str(cell)):
        cell = float(cell)
    exact = isinstance(cell, Decimal | int) and not abs(float(cell)) >= EXACT_BELOW
    if exact or isinstance(cell, float):
        return int(_bits(np.array([cell], np.float64))[0])
    text = str(cell).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")

"""Whether a number takes so few values that its mean and SD would give back a small count.

The size, mean and SD are three equations, which fix the counts of three values and nearly fix those
of four. Sites do not know each other's values, so they count their rows by hashes of the value.
"""

import hashlib

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.privacy.merging import is_small
from veilfit.sums.fields import UNCOUNTED

MOST_VALUES = 4
# One value of four shares its bucket with another under every hash about once in 15,000 times.
_HASHES, _BUCKETS = 4, 32
SHAPE = _HASHES, _BUCKETS


def are_few(values: Floats) -> bool:
    return len(np.unique(values)) <= MOST_VALUES


def site_counts(values: Floats) -> Ints:
    """Noise if there are many values, so that the total then shows nothing else."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > MOST_VALUES:
        return np.full(SHAPE, UNCOUNTED)
    table = np.zeros((_HASHES, _BUCKETS), np.int64)
    for value, count in zip(distinct, counts, strict=True):
        # Sites' logarithms may differ in the last bits. Adding zero turns -0.0 into 0.0.
        digest = hashlib.sha256(f"{value + 0:.12g}".encode()).digest()
        table[range(_HASHES), [byte % _BUCKETS for byte in digest[:_HASHES]]] += count
    return table


def has_small_count(table: Ints, min_cell: int) -> bool:
    """Whether the pooled values are few, and 1 to `min_cell` - 1 people have one of them."""
    distinct = np.count_nonzero(table, axis=1).max()
    return bool(distinct <= MOST_VALUES and is_small(table, min_cell).any())

"""Symmetric matrices: building them from rows, and packing them. A site's own arithmetic."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from veilfit.common.arrays import Bools, Floats

# A block of this many numbers stays in the cache with its weighted copy. In much smaller ones,
# NumPy buffers the short columns and takes twice as long.
_BLOCK = 160_000
_LEAST_ROWS = 512


def row_blocks(rows: int, columns: int) -> Iterator[slice]:
    size = max(_BLOCK // max(columns, 8), _LEAST_ROWS)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def gram(x: Floats, weights: Floats) -> Floats:
    """x' diag(weights) x"""
    if x.size <= _BLOCK:
        return _block_gram(x, weights)
    total = np.zeros((x.shape[1], x.shape[1]))
    for rows in row_blocks(*x.shape):
        total += _block_gram(x[rows], weights[rows])
    return total


def _block_gram(x: Floats, weights: Floats) -> Floats:
    if weights.min(initial=0) < 0:
        return (x * weights[:, None]).T @ x
    # Of a matrix times itself, BLAS works out only one triangle.
    rooted = x * np.sqrt(weights)[:, None]
    return rooted.T @ rooted


def triangle_size(side: int) -> int:
    return side * (side + 1) // 2


def triangle(matrices: Floats) -> Floats:
    return matrices[..., _upper(matrices.shape[-1])]


def from_triangle(values: Floats, side: int) -> Floats:
    matrices, upper = np.empty((*values.shape[:-1], side, side)), _upper(side)
    matrices[..., upper] = matrices.swapaxes(-1, -2)[..., upper] = values
    return matrices


@lru_cache(maxsize=16)
def _upper(side: int) -> Bools:
    return ~np.tri(side, k=-1, dtype=bool)

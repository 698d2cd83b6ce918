"""Symmetric matrices: building them from rows, packing them, and solving with them."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.linalg import lapack

from veilfit.arrays import Bools, Floats

# A term is aliased when less than this share of the largest curvature is its own.
_ALIASED = 1e-11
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


def triangle_size(terms: int) -> int:
    return terms * (terms + 1) // 2


def triangle(matrix: Floats) -> Floats:
    return matrix[_upper(len(matrix))]


def from_triangle(values: Floats, terms: int) -> Floats:
    matrix, upper = np.empty((terms, terms)), _upper(terms)
    matrix[upper] = matrix.T[upper] = values
    return matrix


@lru_cache(maxsize=16)
def _upper(terms: int) -> Bools:
    return ~np.tri(terms, k=-1, dtype=bool)


def inverse(matrix: Floats) -> Floats:
    return solve(matrix, np.eye(len(matrix)))


def solve(matrix: Floats, right: Floats) -> Floats:
    """Solve by Cholesky. A singular matrix gets the least ridge that lets it factor."""
    if not len(right):
        return right
    ridge = 1e-14 * max(matrix.diagonal().max(), 1e-30)
    while True:
        _, solution, failed = lapack.dposv(matrix, right)
        if not failed or not np.isfinite(ridge):
            return np.asarray(solution, np.float64)
        matrix = matrix + ridge * np.eye(len(matrix))
        ridge *= 100


def aliased(hessian: Floats, size: float = 1e-4) -> list[int]:
    """The terms that are combinations of earlier ones, by a Cholesky pass that skips them.

    `size` is the curvature to compare with, if the matrix has none larger.
    """
    least = _ALIASED * max(hessian.diagonal().max(initial=0), size)
    factor = np.zeros_like(hessian)
    found = []
    for term in range(len(hessian)):
        rest = hessian[term:, term] - factor[term:, :term] @ factor[term, :term]
        if rest[0] > least:
            factor[term:, term] = rest / np.sqrt(rest[0])
        else:
            found.append(term)
    return found

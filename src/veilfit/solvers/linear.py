"""Symmetric positive semi-definite systems."""

import numpy as np
from scipy.linalg import lapack

from veilfit.arrays import Floats

# A term is aliased when less than this share of the largest curvature is its own.
_ALIASED = 1e-11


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


def aliased(hessian: Floats) -> list[int]:
    """The terms that are combinations of earlier ones, by a Cholesky pass that skips them."""
    least = _ALIASED * max(hessian.diagonal().max(initial=0), 1e-4)
    factor = np.zeros_like(hessian)
    found = []
    for term in range(len(hessian)):
        rest = hessian[term:, term] - factor[term:, :term] @ factor[term, :term]
        if rest[0] > least:
            factor[term:, term] = rest / np.sqrt(rest[0])
        else:
            found.append(term)
    return found

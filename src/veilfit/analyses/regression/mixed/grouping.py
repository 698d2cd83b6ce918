"""A site's arithmetic on all its groups at once. Rows, or groups, lie along the last axis."""

from typing import Any

import numpy as np

from veilfit.common.arrays import Array, Floats, Ints


class Grouping:
    def __init__(self, member: Ints | None) -> None:
        """`member` numbers each row's group. Without it, the rows are one group."""
        self._member = member
        self.count = 1 if member is None else int(member.max(initial=-1)) + 1

    def sums(self, values: Floats) -> Floats:
        if self._member is None:
            return np.asarray(values.sum(axis=-1, keepdims=True))
        sums = np.empty((*values.shape[:-1], self.count))
        for place in np.ndindex(values.shape[:-1]):
            sums[place] = np.bincount(self._member, values[place], self.count)
        return sums

    def products(self, left: Floats, right: Floats) -> Floats:
        """Each group's matrix of summed products."""
        if self._member is None:
            return (left @ right.T)[..., None]
        return np.array([self.sums(row * right) for row in left])

    def spread(self, values: Floats) -> Floats:
        """To each of a group's rows, or in a shape that broadcasts to them."""
        return values if self._member is None else values.take(self._member, axis=-1)


def times(matrices: Array, vectors: Array) -> Any:
    return (matrices * vectors).sum(axis=1)


def product(left: Array, right: Array) -> Any:
    return np.einsum("ijg,jkg->ikg", left, right)


def inverse_of_one_plus(matrices: Array) -> tuple[Any, Any]:
    """(I + M)^-1 and log |I + M|, for positive semidefinite M, by Gauss-Jordan elimination."""
    size = len(matrices)
    rest, log_determinant = matrices + np.eye(size)[..., None], np.zeros(matrices.shape[-1])
    for row in range(size):
        pivot, column = rest[row, row].copy(), rest[:, row].copy()
        log_determinant = log_determinant + np.log(pivot.real)
        column[row], rest[:, row], rest[row, row] = 0, 0, 1
        rest[row] /= pivot
        rest -= column[:, None] * rest[row]
    return rest, log_determinant


def trace_products(precisions: Array, directions: Floats) -> Any:
    """The sum over groups of tr(P E P F), for each pair of directions E and F."""
    fourth = np.tensordot(precisions, precisions, (-1, -1))
    return np.einsum("kbc,lda,abcd->kl", directions, directions, fourth)

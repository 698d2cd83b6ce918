"""A site's rows for one regression, and what it keeps of them from round to round."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.models.regression.queries import Basis
from veilfit.solvers.linear import row_blocks
from veilfit.tables.design import Design

T = TypeVar("T")


class Sample:
    """With an intercept, term 0 of a basis is a column of ones and the design's come after it."""

    def __init__(self, design: Design, intercept: bool, remarks: list[str] | None = None) -> None:
        self.design = design
        self.intercept = intercept
        self.remarks = remarks or []
        self._kept: dict[Hashable, tuple[Hashable, Any]] = {}

    def __len__(self) -> int:
        return len(self.design)

    def latest(self, what: Hashable, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made again only when the key changes."""
        if what not in self._kept or self._kept[what][0] != key:
            # Dropped first, so that two large matrices are never held at once.
            self._kept.pop(what, None)
            self._kept[what] = key, make()
        kept: T = self._kept[what][1]
        return kept

    def weights(self, basis: Basis) -> Floats:
        given = self.design.roles.get("weights")
        return (
            np.broadcast_to(1 / basis.weight, len(self)) if given is None else given / basis.weight
        )

    def block(self, basis: Basis, rows: slice) -> Floats:
        """Consecutive rows of the basis's columns."""
        x = self.design.matrix.block(rows)
        ones = int(self.intercept and 0 in basis.terms[:1])
        if len(basis.terms) - ones < x.shape[1]:
            x = x[:, basis.terms[ones:] - self.intercept]
        block = np.empty((len(x), len(basis.terms)), order="F")
        block[:, :ones] = 1
        np.subtract(x, basis.centre[ones:], out=block[:, ones:])
        block[:, ones:] *= 1 / basis.scale[ones:]
        return block

    def matrix(self, basis: Basis, order: Ints) -> Floats:
        """The basis's columns, with the rows that `order` lists."""
        if not len(basis.terms):
            return np.zeros((len(order), 0))
        # Rows that are not listed all land in one spare row.
        place = np.full(len(self), len(order))
        place[order] = np.arange(len(order))
        matrix = np.empty((len(order) + 1, len(basis.terms)))
        # NumPy moves a row faster as one item than as many numbers.
        row = np.dtype((np.void, matrix.strides[0]))
        for rows in row_blocks(len(self), len(basis.terms)):
            block = np.ascontiguousarray(self.block(basis, rows))
            matrix.view(row)[place[rows], 0] = block.view(row)[:, 0]
        return matrix[:-1]

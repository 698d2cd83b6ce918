"""A site's rows for one regression, a block at a time and on the scale that a query gives."""

import copy
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.data.design import Design
from veilfit.numerics.standardized import Standardized
from veilfit.numerics.symmetric import row_blocks
from veilfit.sums import Indices, Reals
from veilfit.sums.fields import Positives

T = TypeVar("T")


class Basis(msgspec.Struct, frozen=True):
    """The terms that a query is about, each as (x - centre) / scale, and the units of the rest.

    The linear predictor is offset + origin + unit * (the terms times their coefficients), and
    weights are divided by `weight`. So no total depends on the units of the data.
    """

    terms: Annotated[Ints, Indices("p", below="terms")]
    centre: Annotated[Floats, Reals("p")]
    scale: Annotated[Floats, Positives("p")]
    origin: float = 0.0
    unit: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    weight: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    # What else a family fixes before it fits, such as knots.
    fixed: Annotated[Floats, Reals("fixed")] = msgspec.field(default_factory=lambda: np.zeros(0))

    def subset(self, which: Any) -> "Basis":
        return self.but(terms=self.terms[which], centre=self.centre[which], scale=self.scale[which])

    def but(self, **changes: Any) -> "Basis":
        return msgspec.structs.replace(self, **changes)


class Block(NamedTuple):
    """Consecutive rows. `offset` includes the basis's origin."""

    rows: slice
    x: Standardized
    responses: dict[str, Floats]
    offset: Floats
    weights: Floats
    basis: Basis

    @property
    def y(self) -> Floats:
        return self.responses["y"]


class Sample:
    """With an intercept, term 0 of a basis is a column of ones and the design's come after it."""

    def __init__(self, design: Design, intercept: bool, curvatures: int = 1) -> None:
        """Blocks leave room for so many second derivatives of each row."""
        self._spare = curvatures - 1
        self.design = design
        self.intercept = intercept
        # With `subgroups`, the rows of each column's refit.
        self.refits: list[Any] = []
        # With validation by folds, each row's cell of each term.
        self.cells: Any = None
        self._kept: dict[Hashable, tuple[Hashable, Any]] = {}

    def __len__(self) -> int:
        return len(self.design)

    def but(self, **parts: Any) -> "Sample":
        """With other parts of the design, and nothing kept."""
        changed = copy.copy(self)
        changed.design, changed._kept = replace(self.design, **parts), {}
        return changed

    def weights(self, basis: Basis) -> Floats:
        given = self.design.roles.get("weights")
        if given is None:
            return np.broadcast_to(1 / basis.weight, len(self))
        return given / basis.weight

    def columns(self, basis: Basis, rows: slice = slice(None)) -> Standardized:
        x = self.design.matrix.block(rows)
        own = basis.terms[basis.terms >= self.intercept] - self.intercept
        return Standardized(x if len(own) == x.shape[1] else x[:, own], basis.centre, basis.scale)

    def blocks(self, basis: Basis, used: Any = None, whole: bool = False) -> Iterator[Block]:
        """Rows that `used` marks as false get a weight of zero."""
        design = self.design
        weights = self.weights(basis) if used is None else self.weights(basis) * used
        for rows in (
            [slice(None)] if whole else row_blocks(len(self), len(basis.terms) + self._spare)
        ):
            responses = {role: values[rows] for role, values in design.responses.items()}
            offset = design.offset[rows] + basis.origin
            yield Block(rows, self.columns(basis, rows), responses, offset, weights[rows], basis)

    def latest(self, what: Hashable, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gives, made again only when the key changes."""
        if what not in self._kept or self._kept[what][0] != key:
            # Dropped first, so that two large matrices are never held at once.
            self._kept.pop(what, None)
            self._kept[what] = key, make()
        kept: T = self._kept[what][1]
        return kept

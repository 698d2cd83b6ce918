"""Further cells to count people in: combinations of variables that no interaction joins."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.data.counting import CellCounts, CountedCells
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable


class CrossedCells(CountedCells):
    """The further cells come last. The rules need only whether each holds a few people."""

    def __init__(self, layout: Layout, further: Sequence[tuple[Variable, ...]]) -> None:
        super().__init__(layout)
        self.crossings += further
        self.further_sizes = [math.prod(len(v.levels) or 2 for v in own) for own in further]

    def count(
        self, numbers: Floats, values: Callable[[Variable], Floats], person: Ints | None
    ) -> CellCounts:
        counts = super().count(numbers, values, person)
        self.split(counts)[1].measured[:] = True
        return counts

    def split(self, counts: CellCounts) -> tuple[CellCounts, CellCounts]:
        """Into the usual cells and the further ones."""
        usual = len(counts.people) - sum(self.further_sizes)
        first, second = zip(*(np.split(own, [usual]) for own in counts), strict=True)
        return CellCounts(*first), CellCounts(*second)

    def empty(self, pooled: Ints) -> list[dict[str, str]]:
        """A fit predicts for a further cell even if nobody is in it."""
        return CountedCells(self.layout).empty(pooled)

"""The sets of rows that a fit's sums tell apart, and that a fold must not hold a few people of.

A Hessian's row for a level is the sum of the terms of that level's people.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from veilfit.common.arrays import Bools, Ints
from veilfit.data.counting import count_people
from veilfit.data.design import Design
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import Layout


class TermCells:
    """A cell for each column, of the rows off its base; then one for each term's reference."""

    def __init__(self, layout: Layout, measured_columns: Sequence[int]) -> None:
        declared = (layout.dictionary.get(name, UNDECLARED).values or () for name in layout.names)
        self._bases = np.array([values[0] if len(values) == 2 else 0 for values in declared])
        columns_of, measured = defaultdict(list), set(measured_columns)
        for column, term in enumerate(layout.term_of):
            columns_of[term].append(column)
        self._references = [own for own in columns_of.values() if measured.isdisjoint(own)]
        self.size = len(self._bases) + len(self._references)

    def count(self, design: Design, unit: Ints, units: int) -> Ints:
        """The people, by cell and unit."""
        inside = (np.where(rows, unit, -1) for rows in self._members(design, range(self.size)))
        return np.array([count_people(own, units, design.person) for own in inside])

    def people_in(self, design: Design, cells: Ints) -> Bools:
        """Every row of each person who has a row in one of these cells."""
        inside = np.any(list(self._members(design, cells.tolist())), axis=0)
        return inside if design.person is None else np.isin(design.person, design.person[inside])

    def _members(self, design: Design, cells: Iterable[int]) -> Iterator[Bools]:
        off_base = np.concatenate([block != self._bases for block in design.matrix.blocks()])
        for cell in cells:
            if cell < len(self._bases):
                yield off_base[:, cell]
            else:
                columns = self._references[cell - len(self._bases)]
                yield np.asarray(~off_base[:, columns].any(axis=1))

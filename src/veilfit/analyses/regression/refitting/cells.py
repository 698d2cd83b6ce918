"""The sets of rows that a fit's sums tell apart, and that a fold must not hold a few people of.

A Hessian's row for a level is the sum of the terms of that level's people.
"""

import math

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data.counting import CountedCells, count_people
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan.variables import Variable


class TermCells:
    """As the gate has them: each term's levels, values or combinations of those."""

    def __init__(self, counted: CountedCells) -> None:
        self._counted, layout = counted, counted.layout
        self._terms = [[layout.variables[i] for i in term] for term in layout.formula.terms]
        self.size = sum(math.prod(len(v.levels) or 2 for v in term) for term in self._terms)

    def of_rows(self, table: Table, design: Design) -> "RowCells":
        layout, table = self._counted.layout, table.with_frame(table.frame).gathering([])
        plain = {
            layout.names[column]: column
            for column, parts in enumerate(layout.parts)
            if not parts[1:] and layout.variables[parts[0][0]].kind == "number"
        }

        def values(variable: Variable) -> Floats:
            # Thousands of plain numbers are quicker to take from the design.
            if variable.name in plain and not design.matrix.is_large:
                return design.x[:, plain[variable.name]]
            return read_variable(variable, table, layout.dictionary)[design.rows]

        crossed = self._counted.crossed(self._terms, values)
        return RowCells([(cell, hidden) for cell, hidden, _ in crossed], design)


class RowCells:
    def __init__(self, terms: list[tuple[Ints, Bools]], design: Design) -> None:
        """By term: each row's cell, and the cells that single nobody out, as a measured zero."""
        self._terms, self._person, self._rows = terms, design.person, len(design)

    def count(self, unit: Ints, units: int, most: int) -> Ints:
        """The people, by cell and unit, up to `most`."""
        found = []
        for cell, hidden in self._terms:
            people = count_people(cell * units + unit, len(hidden) * units, self._person)
            found.append(np.where(hidden[:, None], most, people.reshape(-1, units).clip(max=most)))
        return np.concatenate([np.zeros((0, units), np.int64), *found])

    def people_in(self, cells: Ints) -> Bools:
        """Every row of each person who has a row in one of these cells."""
        inside, start = np.zeros(self._rows, bool), 0
        for cell, hidden in self._terms:
            inside |= np.isin(cell, cells - start)
            start += len(hidden)
        return inside if self._person is None else np.isin(self._person, self._person[inside])

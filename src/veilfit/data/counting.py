"""The cells in which the gate counts people: each level, comparison and combination of levels.

A number is split into zero, or the first of its two declared values, and the rest. Its first side
is counted only if it has no third value, since a few zeros among measurements single nobody out.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.plan import syntax
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.expressions import conditions_in
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable

# In place of a count that the rules do not need.
UNCOUNTED = -1
# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 8


class CellCounts(NamedTuple):
    people: Ints
    # Cells of a number with over two values. The rules need only whether they hold a few people.
    measured: Bools


class CountedCells:
    """From the plan alone. Number columns come first, and then each of `crossings`."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        alone = [
            variable
            for variable in layout.every_variable
            if variable.levels or variable.node.kind != "column"
        ]
        conditions = [
            Variable(part.typed, part, "logical", ("FALSE", "TRUE"))
            for variable in alone
            for part in conditions_in(variable.node)
            if part is not _unwrapped(variable)
        ]
        joined = [tuple(layout.variables[i] for i in t) for t in layout.formula.terms if t[1:]]
        self.crossings = [(variable,) for variable in alone + conditions] + joined

    @property
    def size(self) -> int:
        crossed = (math.prod(len(v.levels) or 2 for v in crossing) for crossing in self.crossings)
        return 2 * len(self.layout.number_columns) + sum(crossed)

    def count(
        self, numbers: Floats, values: Callable[[Variable], Floats], person: Ints | None
    ) -> CellCounts:
        """`values` gives each row's number or level, or NaN. `person` numbers the rows' people."""
        parts = [self._count_columns(numbers, person)]
        for cell, hidden, measured in self.crossed(self.crossings, values):
            people = np.where(hidden, UNCOUNTED, count_people(cell, len(hidden), person))
            parts.append(CellCounts(people, np.full(len(people), measured)))
        return CellCounts(*map(np.concatenate, zip(*parts, strict=True)))

    def crossed(
        self, crossings: Sequence[Sequence[Variable]], values: Callable[[Variable], Floats]
    ) -> Iterator[tuple[Ints, Bools, bool]]:
        """For each: every row's cell, or -1; the cells not to count; whether it is measured."""
        sides: dict[str, tuple[Ints, bool]] = {}
        for crossing in crossings:
            cell, hidden, measured = np.zeros(1, np.int64), np.zeros(1, bool), False
            for variable in crossing:
                if variable.name not in sides:
                    sides[variable.name] = self._sides(variable, values(variable))
                side, has_third = sides[variable.name]
                width = len(variable.levels) or 2
                cell = np.where((cell < 0) | (side < 0), -1, cell * width + side)
                hidden = np.logical_or.outer(hidden, (np.arange(width) == 0) & has_third).ravel()
                measured |= has_third
            yield cell, hidden, measured

    def describe(self, pooled: Ints, wanted: Ints) -> Iterator[str]:
        """The wanted cells in words, such as `sex = F and smoker = 1`."""
        columns = self.layout.number_columns
        for cell in wanted[wanted < 2 * len(columns)].tolist():
            measured = pooled[cell - cell % 2] == UNCOUNTED
            yield self._side_names(columns[cell // 2], measured)[cell % 2]
        start = 2 * len(columns)
        for crossing in self.crossings:
            size = math.prod(len(variable.levels) or 2 for variable in crossing)
            if len(inside := wanted[(wanted >= start) & (wanted < start + size)] - start):
                measured = UNCOUNTED in pooled[start : start + size]
                names = [
                    [f"{v.name} = {level}" for level in v.levels]
                    or self._side_names(v.name, measured)
                    for v in crossing
                ]
                cells = list(itertools.product(*names))
                yield from (" and ".join(cells[cell]) for cell in inside)
            start += size

    def empty(self, pooled: Ints) -> list[dict[str, str]]:
        """The levels, and combinations of levels, that nobody has."""
        found, start = [], 2 * len(self.layout.number_columns)
        for crossing in self.crossings:
            sides = [variable.levels or ("", "") for variable in crossing]
            counts = pooled[start : start + math.prod(map(len, sides))]
            start += len(counts)
            if all(v.levels and v in self.layout.variables for v in crossing) and 0 in counts:
                names = [variable.name for variable in crossing]
                for levels in itertools.compress(itertools.product(*sides), counts == 0):
                    found.append(dict(zip(names, levels, strict=True)))
        return found

    def _pair(self, name: str) -> tuple[float, float]:
        declared = self.layout.dictionary.get(name, UNDECLARED).values or ()
        return (declared[0], declared[1]) if len(declared) == 2 else (0, 1)

    def _side_names(self, name: str, measured: bool) -> list[str]:
        first, second = self._pair(name)
        other = f"{name} other than {first:g}" if measured else f"{name} = {second:g}"
        return [f"{name} = {first:g}", other]

    def _sides(self, variable: Variable, values: Floats) -> tuple[Ints, bool]:
        """Each row's side, or -1 if it has no value; and whether a number has a third value."""
        known = ~np.isnan(values)
        if variable.levels:
            return np.where(known, values, -1).astype(np.int64), False
        first, second = self._pair(variable.name)
        has_third = (known & (values != first) & (values != second)).any()
        return np.where(known, values != first, -1), bool(has_third)

    def _count_columns(self, numbers: Floats, person: Ints | None) -> CellCounts:
        """Thousands of plain measurements are counted together."""
        names = self.layout.number_columns
        pairs = np.array(list(map(self._pair, names)), np.float64).reshape(-1, 2)
        people = np.full((len(names), 2), UNCOUNTED)
        people[:, 1] = (numbers != pairs[:, 0]).sum(axis=0)
        glance = numbers[:_GLANCE]
        by_itself = ((glance == pairs[:, 0]) | (glance == pairs[:, 1])).all(axis=0)
        by_itself |= person is not None
        for column, name in enumerate(names):
            if by_itself[column] or name in self.layout.optional_columns:
                variable = Variable(name, syntax.column(name), "number")
                side, has_third = self._sides(variable, numbers[:, column])
                people[column] = count_people(side, 2, person)
                people[column, 0] = UNCOUNTED if has_third else people[column, 0]
        return CellCounts(people.ravel(), np.repeat(people[:, 0] == UNCOUNTED, 2))


def count_people(cell: Ints, cells: int, person: Ints | None) -> Ints:
    """How many people have a row in each cell. A row whose cell is negative is in none."""
    if person is not None:
        people = person.max(initial=0) + 1
        cell = np.unique(cell * people + person) // people
    return np.bincount(cell[cell >= 0], minlength=cells)


def _unwrapped(variable: Variable) -> syntax.Node:
    node = variable.node
    while node.kind == "group" or node.calls("I"):
        node = node.children[0]
    return node

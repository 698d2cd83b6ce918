"""A site's usable rows for one analysis, as a design matrix."""

from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Bools, Floats, Ints
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable
from veilfit.sums.fixed import LIMIT
from veilfit.tables import cells
from veilfit.tables.evaluate import Cells, spline_piece
from veilfit.tables.table import Table

NOT_TWO_VALUED = -1


@dataclass(frozen=True, eq=False)
class Design:
    x: Floats
    responses: dict[str, Floats]
    strata: Ints
    offset: Floats
    # By key, those of weights, cluster and holdout that the analysis names. Clusters are numbered.
    roles: dict[str, Floats]
    # Where each usable row stands in the table.
    rows: Ints
    left_out: int
    # The columns to blame if no row is usable.
    emptied_by: list[str]
    # Rows at each level of each of `layout.categorical`.
    level_counts: list[Ints]
    # Rows at the second of two values, for `layout.number_columns` and then `layout.computed`.
    pair_counts: Ints

    def __len__(self) -> int:
        return len(self.rows)


def build_design(layout: Layout, table: Table) -> Design:
    """Raises a DataError for any cell or term that the analysis cannot use."""
    table.positions([node.value for node in layout.formula.removed if node.kind == "column"])
    table.positions(layout.formula.columns)
    numbers = cells.numbers(table, layout.number_columns, layout.dictionary)
    codes = {c: cells.codes(table, c, layout.dictionary[c]) for c in layout.level_columns}
    roles = {key: _role(key, layout, table) for key in layout.roles}
    uncoded = [c == cells.MISSING for c in codes.values()]
    gaps = np.column_stack([np.isnan(numbers), *uncoded, *map(np.isnan, roles.values())])
    names = [*layout.number_columns, *codes, *layout.roles.values()]
    rows = np.flatnonzero(~gaps.any(axis=1))
    if len(rows) < len(numbers):
        numbers = numbers[rows]
        codes = {name: column[rows] for name, column in codes.items()}
    position = {name: index for index, name in enumerate(layout.number_columns)}
    builder = _Builder(layout, table, rows, Cells(numbers, position, codes, layout.dictionary))
    builder.require_range(numbers, layout.number_columns)
    return Design(
        x=builder.matrix(),
        responses=builder.responses(),
        strata=builder.strata(),
        offset=sum(map(builder.values, layout.offsets), np.zeros(len(rows))),
        roles={key: values[rows] for key, values in roles.items()},
        rows=rows,
        left_out=len(gaps) - len(rows),
        emptied_by=[] if len(rows) else _blame(gaps, names),
        level_counts=[
            np.bincount(builder.levels(variable), minlength=len(variable.levels))
            for variable in layout.categorical
        ],
        pair_counts=builder.pair_counts(),
    )


def _role(key: str, layout: Layout, table: Table) -> Floats:
    name = layout.roles[key]
    if key == "cluster":
        return cells.identifiers(table, name, layout.dictionary.get(name, UNDECLARED))
    return cells.numbers(table, [name], layout.dictionary)[:, 0]


class _Builder:
    def __init__(self, layout: Layout, table: Table, rows: Ints, usable: Cells) -> None:
        self.layout = layout
        self.table = table
        self.rows = rows
        self.usable = usable
        self.known: dict[str, Floats] = {}

    def values(self, variable: Variable) -> Floats:
        if variable.name not in self.known:
            self.known[variable.name] = self.usable.values(variable.node)
            self.require_range(self.known[variable.name][:, None], [variable.name])
        return self.known[variable.name]

    def levels(self, variable: Variable) -> Ints:
        if variable.kind == "logical":
            return self.values(variable).astype(np.int64)
        return self.usable.levels(variable)

    def matrix(self) -> Floats:
        layout = self.layout
        x = np.empty((len(self.rows), len(layout.names)), order="F")
        x[:, list(layout.plain)] = self.usable.numbers[:, list(layout.plain.values())]
        used = {position for column in self.built_columns for position, _ in layout.parts[column]}
        codes = {i: self.levels(layout.variables[i]) for i in used if layout.variables[i].levels}
        for column in self.built_columns:
            x[:, column] = 1
            for position, piece in layout.parts[column]:
                variable = layout.variables[position]
                if variable.levels:
                    x[:, column] *= codes[position] == piece
                else:
                    x[:, column] *= spline_piece(self.values(variable), variable.knots, piece)
            self.require_range(x[:, column, None], [layout.names[column]])
        return x

    @property
    def built_columns(self) -> list[int]:
        return sorted(set(range(len(self.layout.names))).difference(self.layout.plain))

    def responses(self) -> dict[str, Floats]:
        found = {role: self.values(v).copy() for role, v in self.layout.responses.items()}
        if "event" in found:
            name = self.layout.responses["event"].name
            for row in np.flatnonzero((found["event"] != 0) & (found["event"] != 1))[:1]:
                raise self.table.error(
                    f"the event {name} is {found['event'][row]:g}, not 0 or 1. Say which value "
                    f"is the event, as in Surv(..., {name} == {found['event'][row]:g}).",
                    self.rows[row],
                )
        return found

    def strata(self) -> Ints:
        strata = np.zeros(len(self.rows), np.int64)
        for variable in self.layout.strata:
            combined = strata * len(variable.levels) + self.levels(variable)
            strata = np.unique(combined, return_inverse=True)[1]
        return strata

    def pair_counts(self) -> Ints:
        pairs = np.tile([0.0, 1.0], (len(self.layout.number_columns), 1))
        for position, pair in self.layout.pairs.items():
            pairs[position] = pair
        counts = [_count_second(self.usable.numbers, pairs[:, 0], pairs[:, 1])]
        counts += [_count_second(self.values(v)[:, None], 0, 1) for v in self.layout.computed]
        return np.concatenate(counts)

    def require_range(self, matrix: Floats, names: list[str]) -> None:
        if matrix.min(initial=0) > -LIMIT and matrix.max(initial=0) < LIMIT:
            return
        row, column = np.argwhere(~(np.abs(matrix) < LIMIT))[0]
        value = matrix[row, column]
        if np.isfinite(value):
            problem = f"is {value:g}, and sums hold sizes below 9e15 only. Use a larger unit."
        else:
            problem = (
                f"is {value:g}, which is not finite. Correct the cell, declare it missing in the "
                "plan's dictionary, or change the term."
            )
        raise self.table.error(f"{names[column]} {problem}", self.rows[row])


def _count_second(matrix: Floats, first: Floats | float, second: Floats | float) -> Ints:
    seconds = matrix == second
    two_valued = (seconds | (matrix == first)).all(axis=0)
    return np.where(two_valued, seconds.sum(axis=0), NOT_TWO_VALUED)


def _blame(gaps: Bools, names: list[str]) -> list[str]:
    if not len(gaps):
        return []
    blamed = gaps.all(axis=0) if gaps.all(axis=0).any() else gaps.any(axis=0)
    return [names[index] for index in np.flatnonzero(blamed)]

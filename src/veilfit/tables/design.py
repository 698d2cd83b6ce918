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
MAX_SHARED_STRATA = 1_000_000
# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 8


@dataclass(frozen=True, eq=False)
class Design:
    x: Floats
    responses: dict[str, Floats]
    # The last variable varies fastest. Up to MAX_SHARED_STRATA, all sites number them alike.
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


def build_design(layout: Layout, table: Table, without: Ints | None = None) -> Design:
    """Rejects any cell or term that the analysis cannot use.

    Rows that miss a cell, have a weight of zero or are listed in `without` are left out.
    """
    table.positions([node.value for node in layout.formula.removed if node.kind == "column"])
    table.positions(layout.formula.columns)
    numbers = cells.numbers(table, layout.number_columns, layout.dictionary)
    codes = {c: cells.codes(table, c, layout.dictionary[c]) for c in layout.level_columns}
    roles = {key: _role(key, layout, table) for key in layout.roles}
    uncoded = [c == cells.MISSING for c in codes.values()]
    # One cheap pass finds the columns that may hold a gap or a value too large for a sum.
    with np.errstate(over="ignore"):
        doubtful = np.flatnonzero(~(np.einsum("ij,ij->j", numbers, numbers) < LIMIT**2)).tolist()
    empty = [np.isnan(numbers[:, column]) for column in doubtful]
    flags = [*empty, *uncoded, *map(np.isnan, roles.values())]
    gaps = np.array(flags, bool).reshape(len(flags), len(numbers)).T
    names = [*(layout.number_columns[c] for c in doubtful), *codes]
    names += [name + ", or weights of 0" * (key == "weights") for key, name in layout.roles.items()]
    complete = np.asarray(~gaps.any(axis=1))
    if without is not None:
        complete[without] = False
    for name, column in zip(names, doubtful, strict=False):
        at_fault = np.flatnonzero((np.abs(numbers[:, column]) >= LIMIT) & complete)
        _reject_size(table, name, numbers[at_fault, column], at_fault)
        complete[at_fault] = False
    rows = np.flatnonzero(complete)
    if len(rows) < len(numbers):
        numbers = numbers.T.take(rows, axis=1).T
        codes = {name: column[rows] for name, column in codes.items()}
    position = {name: index for index, name in enumerate(layout.number_columns)}
    builder = _Builder(layout, table, rows, Cells(numbers, position, codes, layout.dictionary))
    return Design(
        x=builder.matrix(),
        responses=builder.responses(),
        strata=builder.strata(),
        offset=sum(map(builder.values, layout.offsets), np.broadcast_to(0.0, len(rows))),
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
    values = cells.numbers(table, [name], layout.dictionary)[:, 0]
    if key != "weights":
        return values
    if len(negative := np.flatnonzero(values < 0)):
        table.reject(
            f"the weight {name} is {values[negative[0]]:g}, and no weight may be negative. "
            "Correct the cell, or declare it missing in the plan's dictionary.",
            negative,
        )
    huge = np.flatnonzero(values >= LIMIT)
    _reject_size(table, name, values[huge], huge)
    # A row of weight zero must not count towards the rules, and R leaves it out of n too.
    return np.where((values > 0) & (values < LIMIT), values, np.nan)


class _Builder:
    def __init__(self, layout: Layout, table: Table, rows: Ints, usable: Cells) -> None:
        self.layout = layout
        self.table = table
        self.rows = rows
        self.usable = usable
        self.known: dict[str, Floats] = {}

    def values(self, variable: Variable) -> Floats:
        if variable.kind == "factor":
            return self.levels(variable).astype(np.float64)
        if variable.name not in self.known:
            values = self.usable.values(variable.node)
            self.known[variable.name] = self.in_range(values, variable.name)
        return self.known[variable.name]

    def levels(self, variable: Variable) -> Ints:
        if variable.kind == "logical":
            return self.values(variable).astype(np.int64)
        return self.usable.levels(variable)

    def matrix(self) -> Floats:
        layout, numbers = self.layout, self.usable.numbers
        plain = list(layout.plain.values())
        if plain and plain == list(range(plain[0], plain[0] + len(layout.names))):
            return numbers[:, plain[0] : plain[-1] + 1]
        x = np.empty((len(self.rows), len(layout.names)), order="F")
        built = sorted(set(range(len(layout.names))).difference(layout.plain))
        used = {position for column in built for position, _ in layout.parts[column]}
        codes = {i: self.levels(layout.variables[i]) for i in used if layout.variables[i].levels}
        for column, position in layout.plain.items():
            x[:, column] = numbers[:, position]
        for column in built:
            product = np.ones(len(x))
            for position, piece in layout.parts[column]:
                variable = layout.variables[position]
                if variable.levels:
                    product *= codes[position] == piece
                else:
                    product *= spline_piece(self.values(variable), variable.knots, piece)
            x[:, column] = self.in_range(product, layout.names[column])
        return x

    def responses(self) -> dict[str, Floats]:
        found = {role: self.values(v).copy() for role, v in self.layout.responses.items()}
        names = {role: variable.name for role, variable in self.layout.responses.items()}
        if "event" in found and (odd := (found["event"] != 0) & (found["event"] != 1)).any():
            value = found["event"][odd][0]
            self.table.reject(
                f"the event {names['event']} is {value:g}, not 0 or 1. Say which value is the "
                f"event, as in Surv(..., {names['event']} == {value:g}).",
                self.rows[odd],
            )
        if "start" in found and (backwards := found["time"] <= found["start"]).any():
            self.table.reject(
                f"the stop time {names['time']} ({found['time'][backwards][0]:g}) is not after "
                f"its start {names['start']} ({found['start'][backwards][0]:g}). Correct the "
                "times, or remove the row.",
                self.rows[backwards],
            )
        return found

    def strata(self) -> Ints:
        strata, count = np.broadcast_to(np.int64(0), len(self.rows)), 1
        for variable in self.layout.strata:
            strata = strata * len(variable.levels) + self.levels(variable)
            count *= len(variable.levels)
            if count > MAX_SHARED_STRATA:
                strata = np.unique(strata, return_inverse=True)[1]
        return strata

    def pair_counts(self) -> Ints:
        pairs = np.tile([0.0, 1.0], (len(self.layout.number_columns), 1))
        for position, pair in self.layout.pairs.items():
            pairs[position] = pair
        counts = [_count_second(self.usable.numbers, pairs)]
        truth = np.array([[0.0, 1.0]])
        counts += [_count_second(self.values(v)[:, None], truth) for v in self.layout.computed]
        return np.concatenate(counts)

    def in_range(self, values: Floats, name: str) -> Floats:
        """In a check, which goes on after a problem, the values at fault become zero."""
        if values.min(initial=0) > -LIMIT and values.max(initial=0) < LIMIT:
            return values
        inside = np.abs(values) < LIMIT
        _reject_size(self.table, name, values[~inside], self.rows[~inside])
        return np.where(inside, values, 0)


def _reject_size(table: Table, name: str, values: Floats, rows: Ints) -> None:
    if not len(rows):
        return
    if np.isfinite(values[0]):
        problem = "and sums hold sizes below 9e15 only. Use a larger unit."
    else:
        problem = (
            "which is not finite. Correct the cell, declare it missing in the plan's dictionary, "
            "or change the term."
        )
    table.reject(f"{name} is {values[0]:g}, {problem}", rows)


def _count_second(matrix: Floats, pairs: Floats) -> Ints:
    counts = np.full(len(pairs), NOT_TWO_VALUED)
    glance = matrix[:_GLANCE]
    for column in np.flatnonzero(((glance == pairs[:, 0]) | (glance == pairs[:, 1])).all(axis=0)):
        firsts, seconds = (np.count_nonzero(matrix[:, column] == v) for v in pairs[column])
        if firsts + seconds == len(matrix):
            counts[column] = seconds
    return counts


def _blame(gaps: Bools, names: list[str]) -> list[str]:
    if not len(gaps):
        return []
    blamed = gaps.all(axis=0) if gaps.all(axis=0).any() else gaps.any(axis=0)
    return [names[index] for index in np.flatnonzero(blamed)]

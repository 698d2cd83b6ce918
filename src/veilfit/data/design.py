"""A site's usable rows for one analysis, as a design matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data import cells
from veilfit.data.counting import CellCounts, CountedCells
from veilfit.data.evaluate import Cells
from veilfit.data.matrix import Matrix, built_columns
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import Layout
from veilfit.plan.variables import Variable
from veilfit.sealing.fixed import LIMIT

MAX_SHARED_STRATA = 1_000_000


@dataclass(frozen=True, eq=False)
class Design:
    matrix: Matrix
    responses: dict[str, Floats]
    # The last variable varies fastest. Up to MAX_SHARED_STRATA, all sites number them alike.
    strata: Ints
    offset: Floats
    # By key, those of weights, cluster and holdout that the analysis names. Clusters are numbered.
    roles: dict[str, Floats]
    # Each row's cluster, from 0. Without clusters, each row is a person.
    person: Ints | None
    # Where each usable row stands in the table.
    rows: Ints
    left_out: int
    # The columns to blame if no row is usable.
    emptied_by: list[str]
    # The people in each of the gate's cells, if they were asked for.
    cell_counts: CellCounts | None
    # For the steward: what was done to the rows, such as clipping.
    remarks: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def x(self) -> Floats:
        return self.matrix.whole()

    def take(self, rows: Ints) -> "Design":
        """These of the usable rows, without the gate's counts."""
        person = self.person
        return replace(
            self,
            matrix=self.matrix.take(rows),
            responses={role: values[rows] for role, values in self.responses.items()},
            strata=self.strata[rows],
            offset=self.offset[rows],
            roles={key: values[rows] for key, values in self.roles.items()},
            person=None if person is None else np.unique(person[rows], return_inverse=True)[1],
            rows=self.rows[rows],
            cell_counts=None,
        )


def build_design(layout: Layout, table: Table, counted: CountedCells | None = None) -> Design:
    """Rejects any cell or term that the analysis cannot use.

    Rows that miss a value or have a weight of zero are left out.
    """
    table.positions([node.value for node in layout.formula.removed if node.kind == "column"])
    table.positions(layout.formula.columns)
    read = Cells(
        cells.numbers(table, layout.number_columns, layout.dictionary),
        {name: index for index, name in enumerate(layout.number_columns)},
        {c: cells.codes(table, c, layout.dictionary[c]) for c in layout.level_columns},
        layout.dictionary,
    )
    roles = {key: _role(key, layout, table) for key in layout.roles}
    if layout.trials:
        roles["weights"] = _weights(read.values(layout.trials.node), layout.trials.name, table)
    # One cheap pass finds the columns that may hold a gap or a value too large for a sum.
    with np.errstate(over="ignore"):
        squares = np.einsum("ij,ij->j", read.numbers, read.numbers)
    doubtful = [layout.number_columns[c] for c in np.flatnonzero(~(squares < LIMIT**2))]
    gaps = _gaps(layout, read, doubtful, roles)
    complete = np.ones(len(read.numbers), bool)
    for gap in gaps.values():
        complete &= ~gap
    for name in doubtful:
        column = read.numbers[:, read.position[name]]
        at_fault = np.flatnonzero((np.abs(column) >= LIMIT) & complete)
        _reject_size(table, name, column[at_fault], at_fault)
        complete[at_fault] = False

    rows = np.flatnonzero(complete)
    if len(rows) < len(complete):
        read, roles = read.take(rows), {key: values[rows] for key, values in roles.items()}
    builder, person = _Builder(layout, table, rows, read), None
    if "cluster" in roles:
        person = np.unique(roles["cluster"], return_inverse=True)[1]
    return Design(
        matrix=builder.matrix(),
        responses=builder.responses(),
        strata=builder.strata(),
        offset=sum(map(builder.values, layout.offsets), np.broadcast_to(0.0, len(rows))),
        roles=roles,
        person=person,
        rows=rows,
        left_out=len(complete) - len(rows),
        emptied_by=[] if len(rows) else _blame(gaps),
        cell_counts=counted.count(read.numbers, builder.as_known, person) if counted else None,
    )


def _gaps(
    layout: Layout, read: Cells, doubtful: list[str], roles: dict[str, Floats]
) -> dict[str, Bools]:
    """The rows that each column or expression leaves out."""
    gaps = {name: np.isnan(read.numbers[:, read.position[name]]) for name in doubtful}
    gaps |= {name: codes == cells.MISSING for name, codes in read.codes.items()}
    if optional := layout.optional_columns:
        gaps = {name: gap for name, gap in gaps.items() if name not in optional}
    for variable in layout.gapped_variables:
        gaps[variable.name] = read.missing(variable.node, read.values(variable.node))
    for key, values in roles.items():
        name = layout.roles.get(key, "the trials")
        gaps[f"{name}, or weights of 0" if key == "weights" else name] = np.isnan(values)
    return gaps


def _role(key: str, layout: Layout, table: Table) -> Floats:
    name = layout.roles[key]
    if key == "cluster":
        return cells.identifiers(table, name, layout.dictionary.get(name, UNDECLARED))
    values = cells.numbers(table, [name], layout.dictionary)[:, 0]
    return _weights(values, name, table) if key == "weights" else values


def _weights(values: Floats, name: str, table: Table) -> Floats:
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

    def as_known(self, variable: Variable) -> Floats:
        """Also for a comparison inside a term, which may have no value in a usable row."""
        if variable.kind == "factor" or variable.name in self.known:
            return self.values(variable)
        return self.usable.values(variable.node)

    def levels(self, variable: Variable) -> Ints:
        if variable.kind == "logical":
            return self.values(variable).astype(np.int64)
        return self.usable.levels(variable)

    def matrix(self) -> Matrix:
        layout, built = self.layout, built_columns(self.layout)
        inputs: dict[int, Floats | Ints] = {}
        for position in sorted({i for column in built for i, _ in layout.parts[column]}):
            variable = layout.variables[position]
            inputs[position] = self.levels(variable) if variable.levels else self.values(variable)
        sizes = {
            position: _largest_part(layout.variables[position], values)
            for position, values in inputs.items()
        }
        matrix = Matrix(layout, self.usable.numbers, inputs)
        for column in built:
            if math.prod(sizes[position] for position, _ in layout.parts[column]) >= LIMIT:
                self.in_range(matrix.column(column), layout.names[column])
        return matrix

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
        if self.layout.time_terms:
            self.require_split_rows(found["start"], found["time"], found["event"] == 1)
        return found

    def require_split_rows(self, start: Floats, stop: Floats, event: Bools) -> None:
        """A term may use a row's stop time only where that is the time of each event it meets."""
        strata, spanning = self.strata(), np.zeros(len(stop), bool)
        for stratum in np.unique(strata[event]):
            own = strata == stratum
            times = np.unique(stop[own & event])
            before_stop = np.searchsorted(times, stop[own])
            spanning[own] = before_stop > np.searchsorted(times, start[own], side="right")
        self.table.reject(
            f"{self.layout.time_terms[0]} uses the row's stop time, but another row's event falls "
            "before that, so the term would predict the row's own end. Use the start time, or "
            "split the rows at every event time.",
            self.rows[spanning],
        )

    def strata(self) -> Ints:
        strata, count = np.broadcast_to(np.int64(0), len(self.rows)), 1
        for variable in self.layout.strata:
            strata = strata * len(variable.levels) + self.levels(variable)
            count *= len(variable.levels)
            if count > MAX_SHARED_STRATA:
                strata = np.unique(strata, return_inverse=True)[1]
        return strata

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


def _largest_part(variable: Variable, values: Floats | Ints) -> float:
    """No factor that the variable gives a column is larger in size."""
    if variable.levels:
        return 1
    return math.inf if variable.knots else max(1, float(np.abs(values).max(initial=0)))


def _blame(gaps: dict[str, Bools]) -> list[str]:
    """The columns that are empty throughout, or else all that have a gap."""
    empty = [name for name, gap in gaps.items() if len(gap) and gap.all()]
    return empty or [name for name, gap in gaps.items() if gap.any()]

"""What an imputation's plan fixes, how a site reads its rows for it, and its gate."""

from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from veilfit.analyses.impute.keys import ImputeKeys
from veilfit.analyses.impute.rows import Rows, Variable
from veilfit.analyses.impute.survival import cumulative_hazard
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data import cells
from veilfit.data.counting import count_people
from veilfit.data.hashing import cell_hashes, row_hashes
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan import variables
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.schema import Plan
from veilfit.plan.sources import with_sources
from veilfit.plan.syntax import Node
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Model

MAX_COLUMNS = 100
# In one column's model. A category has a set of them for each level but the first.
MAX_COEFFICIENTS = 300


@dataclass(frozen=True)
class MissingCounts(GateCounts):
    # By column: the rows that miss it, and the sites that have recorded it.
    missing: dict[str, int] = field(default_factory=dict)
    recorded_at: dict[str, int] = field(default_factory=dict)
    # The people in each level of each category in turn.
    in_levels: tuple[int, ...] = ()

    @property
    def incomplete(self) -> list[str]:
        return [name for name, count in self.missing.items() if count]


class Imputation(Model[Rows]):
    """Its `variables` are the `listed` columns, and then what stands for each survival outcome."""

    def __init__(self, keys: ImputeKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.keys, self.dictionary, self.cohort = keys, plan.columns, Cohort(plan)
        nodes = keys.listed
        self.outcomes = [_outcome(node, plan.columns) for node in nodes if node.calls("Surv")]
        in_outcomes = set(columns_of(node for node in nodes if node.calls("Surv")))
        found = (_column(node, plan.columns) for node in nodes if not node.calls("Surv"))
        # `.` also stands for the columns inside Surv().
        named = {own.name: own for own in found if own.name not in in_outcomes}
        # Derived columns that follow from the others, and are left to do so.
        self.passive = [n for n in named if n in self.cohort.derived and self._follows(n, named)]
        self.listed = [own for name, own in named.items() if name not in self.passive]
        self.names = [own.name for own in self.listed]
        self.variables = self._lay_out()
        self.width = self.variables[-1].features.stop
        if len(self.variables) < 2:
            raise PlanError("List at least two columns, so that each has one to be imputed from.")
        if len(self.listed) > MAX_COLUMNS or self.width > MAX_COEFFICIENTS:
            raise PlanError(
                f"The imputation has {len(self.listed):,} columns and {self.width:,} terms. The "
                f"limits are {MAX_COLUMNS} and {MAX_COEFFICIENTS}. List fewer, or merge levels."
            )
        self.numbers = [index for index, own in enumerate(self.variables) if not own.levels]
        self.sizes = {"features": self.width, "chains": keys.imputations}
        self.sizes["levels"] = sum(len(own.levels) for own in self.variables)
        self.sizes["numbers"] = len(self.numbers)
        self.most_steps = (keys.iterations + 1) * len(self.listed)
        self.usual_rounds = self.most_steps + 8
        self._identifying = self._columns_of_dependents(plan)

    def _follows(self, name: str, named: dict[str, variables.Variable]) -> bool:
        used = columns_of([self.cohort.derived[name]])
        return all(
            c in named or (c in self.cohort.derived and self._follows(c, named)) for c in used
        )

    def _lay_out(self) -> list[Variable]:
        parts = [(own.name, own.levels) for own in self.listed]
        for *_, event in self.outcomes:
            parts.append((event.name, _event_levels(event)))
            for level in _event_levels(event)[1:]:
                parts.append((f"the cumulative hazard of {event.name} = {level}", ()))
        found, start = [], 1
        for name, levels in parts:
            end = start + (len(levels) - 1 if levels else 1)
            low, high = self.dictionary.get(name, UNDECLARED).bounds or (-np.inf, np.inf)
            found.append(Variable(name, levels, slice(start, end), (low, high)))
            start = end
        return found

    def _columns_of_dependents(self, plan: Plan) -> list[str]:
        """Rows that agree in all of these are alike to every analysis that takes their draws."""
        names: set[str] = set()
        for keys in plan.analysis:
            takes = any(own.name == self.name for own in with_sources(keys, plan.analysis)[:-1])
            if takes and isinstance(keys, FormulaKeys):
                own = [*keys.expanded.columns, *keys.role_columns.values(), *keys.further_columns]
                names.update(self.cohort.columns_behind(keys, own))
        return sorted(names.difference(self.columns))

    def column(self, name: str) -> Variable:
        return self.variables[self.names.index(name)]

    def level_range(self, column: int) -> slice:
        """Where a variable's levels stand among those of all categories."""
        start = sum(len(own.levels) for own in self.variables[:column])
        return slice(start, start + len(self.variables[column].levels))

    def predictors(self, column: int) -> Ints:
        return np.delete(np.arange(self.width), self.variables[column].features)

    def coefficients(self, column: int) -> int:
        own = self.variables[column].features
        return len(self.predictors(column)) * int(own.stop - own.start)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.keys.expanded.columns, *self.keys.role_columns.values()]))

    @property
    def summed_columns(self) -> list[set[str]]:
        """All rows, and then those that each column's model is fitted on."""
        return [set(self.keys.expanded.columns)] * (1 + len(self.listed))

    @property
    def nested_sets(self) -> list[tuple[int, int]]:
        """Two chains' totals differ in the rows that have one column and miss another."""
        pairs = permutations(range(1 + len(self.listed)), 2)
        return [(first, second) for first, second in pairs if second]

    @property
    def cautions(self) -> list[str]:
        return [
            "Imputed values stay here, but two imputations' totals differ only in the rows that "
            "miss a value, so those rows are summed apart. If only this site misses a column, "
            "that shows sums over this site's rows. If only one person of some level misses it, "
            "subtraction shows that person's row to the lead and the sites."
        ]

    def read(self, table: Table) -> tuple[Floats, Ints, Bools]:
        """By row: each listed column and part of an outcome; the key; whether it can be imputed."""
        parts = [*self.listed, *(part for outcome in self.outcomes for part in outcome)]
        table.positions(self.columns)
        values = np.array([read_variable(own, table, self.dictionary) for own in parts])
        usable = ~np.isnan(values[len(self.listed) :]).any(axis=0)
        others = [*self.keys.role_columns.values(), *self._identifying]
        if self.keys.cluster:
            usable &= ~np.isnan(self._clusters(table))
        hashes = [np.where(np.isnan(own), np.nan, own + 0.0).view(np.uint64) for own in values]
        hashes += [cell_hashes(table.column(name)) for name in others if table.matches(name)]
        return values, row_hashes(hashes, len(usable)).view(np.int64), usable

    def _clusters(self, table: Table) -> Floats:
        name = self.keys.cluster or ""
        return cells.identifiers(table, name, self.dictionary.get(name, UNDECLARED))

    def prepare(self, table: Table) -> Rows:
        table = table.with_frame(table.frame)
        values, keys, usable = self.read(table)
        rows = np.flatnonzero(usable)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        found, rest = list(values[: len(self.listed), rows]), list(values[len(self.listed) :, rows])
        for outcome in self.outcomes:
            (*start, stop, event), rest = rest[: len(outcome)], rest[len(outcome) :]
            causes = range(1, len(_event_levels(outcome[-1])))
            if len(odd := np.flatnonzero(~np.isin(event, [0, *causes]))):
                name, value = outcome[-1].name, event[odd[0]]
                table.reject(
                    f"the event {name} is {value:g}, not 0 or 1. Say which value is the event, as "
                    f"in Surv(..., {name} == {value:g}), or declare the levels of several causes.",
                    np.sort(rows[odd]),
                )
                event = np.where(np.isin(event, causes), event, 0)
            found += [event, *(cumulative_hazard(stop, event == c, *start) for c in causes)]
        person = None
        if self.keys.cluster:
            person = np.unique(self._clusters(table)[rows], return_inverse=True)[1]
        left_out = len(usable) - len(rows)
        return Rows(self.variables, np.array(found), keys[rows], person, rows, left_out)

    def used_rows(self, rows: Rows) -> list[Ints]:
        observed = (rows.positions[rows.observed(column)] for column in range(len(self.listed)))
        return [np.sort(own) for own in (rows.positions, *observed)]

    def why_empty(self, rows: Rows) -> list[str]:
        return [part.name for outcome in self.outcomes for part in outcome]

    def gate_counts(self, rows: Rows) -> Slots:
        def people(cell: Ints, cells: int = 1) -> list[int]:
            return list(count_people(cell, cells, rows.person).tolist())

        counts = [len(rows), rows.left_out, *people(np.zeros(len(rows), np.int64))]
        for values, missing in zip(rows.values[: len(self.listed)], rows.missing, strict=False):
            counts += [len(missing), len(missing) < len(rows), *people(-1 * np.isnan(values))]
        for variable, values in zip(self.variables, rows.values, strict=True):
            if variable.levels:
                level = np.nan_to_num(values, nan=-1).astype(np.int64)
                counts += people(level, len(variable.levels))
        return fixed.encode_integers(counts)

    def pass_gate(self, sites: int, total: Slots) -> MissingCounts:
        head, by_column, levels = np.split(
            fixed.decode_counts(total), [3, 3 + 3 * len(self.listed)]
        )
        rows, left_out, people = head.tolist()
        missing, recorded_at, observers = by_column.reshape(-1, 3).T.tolist()
        for column, name in enumerate(self.names):
            if recorded_at[column] < self.rules.min_sites:
                raise AnalysisRefused(
                    f"{recorded_at[column]} of the sites have recorded {name}, and min_sites asks "
                    f"for {self.rules.min_sites}. With fewer, a site could take its own numbers "
                    f"from that model's totals and read the rest. Leave {name} out, or add a site."
                )
            if missing[column]:
                self._require_enough(column, rows - missing[column], observers[column])
        named = [f"{own.name} = {level}" for own in self.variables for level in own.levels]
        if len(small := np.flatnonzero(is_small(levels, self.rules.min_cell))):
            raise AnalysisRefused(
                f"Fewer than min_cell = {self.rules.min_cell} people have "
                f"{listing([named[level] for level in small])}. Merge the level with another, "
                "leave the column out, or lower min_cell under [rules]."
            )
        return MissingCounts(
            sites,
            rows,
            left_out,
            people=people,
            missing=dict(zip(self.names, missing, strict=True)),
            recorded_at=dict(zip(self.names, recorded_at, strict=True)),
            in_levels=tuple(levels.tolist()),
        )

    def _require_enough(self, column: int, rows: int, people: int) -> None:
        name, terms, rules = self.names[column], self.coefficients(column), self.rules
        if terms > MAX_COEFFICIENTS:
            raise AnalysisRefused(
                f"The model of {name} would have {terms:,} coefficients, and the limit is "
                f"{MAX_COEFFICIENTS}. Merge its levels, or list fewer columns."
            )
        if people < rules.min_cell or terms > min(rules.max_terms_per_row * rows, rows - 3):
            raise AnalysisRefused(
                f"Too few rows have a value of {name} for its model of {terms:,} terms, under "
                f"min_cell = {rules.min_cell} and max_terms_per_row = {rules.max_terms_per_row:g}. "
                f"List fewer columns, or leave {name} out."
            )


def _column(node: Node, dictionary: Dictionary) -> variables.Variable:
    """A number column with a list of `values` is a category, so that draws keep to them."""
    inner = node.children[0] if node.calls("C", "factor") and node.children else node
    if inner.kind != "column":
        raise PlanError(
            f"{node.typed} is no column. List the columns inside it: the analyses compute it from "
            "their imputed values. To impute it as it is, make it a column under [derive]."
        )
    if inner is not node or dictionary.get(inner.value, UNDECLARED).categories:
        return variables.category(inner, dictionary)
    return variables.Variable(inner.value, inner, "number")


def _outcome(call: Node, dictionary: Dictionary) -> list[variables.Variable]:
    """Any start, then the time and the event. An event with levels is a cause."""
    if len(call.children) not in (2, 3):
        raise PlanError(f"Write Surv(time, event) or Surv(start, stop, event), not {call.typed}.")
    *times, event = call.children
    plain = event.kind == "column" or event.calls("C", "factor")
    last = _column(event, dictionary) if plain else variables.quantity(event, dictionary)
    return [*(variables.quantity(time, dictionary) for time in times), last]


def _event_levels(event: variables.Variable) -> tuple[str, ...]:
    return event.levels or ("0", "1")

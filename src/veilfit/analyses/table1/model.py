"""What the exact and the private Table 1 share: its variables and its rows."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from pydantic import model_validator

from veilfit.analyses.table1.result import ALL
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan import variables
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import GroupedKeys
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node
from veilfit.plan.variables import Variable
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Model

MAX_GROUPS = 100
# Variables, and then their levels, times the table's columns.
MAX_SUMMARIES = 2_500
MAX_CELLS = 20_000


class Table1Keys(GroupedKeys):
    weighted_by: str | None = None
    imputed_by: str | None = None
    by_site: bool = False

    @model_validator(mode="after")
    def _sites_have_their_own(self) -> "Table1Keys":
        if self.by_site and self.epsilon is not None:
            raise ValueError("sets by_site, which epsilon cannot cover. Remove one of the two")
        if self.by_site and self.weighted_by is not None:
            raise ValueError("sets by_site, which cannot go with weighted_by. Remove one of them")
        return self

    def grouped_by(self) -> list[Node]:
        return [self.expanded.response] if self.expanded.response else []


@dataclass(frozen=True, eq=False)
class Cohort:
    """The rows that have a group. `values` holds each variable, with NaN where it is missing."""

    rows: Ints
    left_out: int
    group: Ints
    values: list[Floats]
    # Numbers are sorted by variable and group when first asked for.
    ascending: dict[tuple[int, int], Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)


class BaselineModel(Model[Cohort]):
    def __init__(self, keys: Table1Keys, plan: Plan) -> None:
        super().__init__(keys, plan)
        self.formula, self.dictionary = keys.expanded, plan.columns
        formula = self.formula
        if formula.strata or formula.offsets or any(len(term) > 1 for term in formula.terms):
            raise PlanError("Table 1 takes no interaction, strata() or offset(). Join with +.")
        if not formula.variables or (formula.response and formula.response.calls("Surv")):
            raise PlanError("Write Table 1 as group ~ age + sex, or as ~ age + sex.")
        self.by = next((variables.category(n, plan.columns) for n in keys.grouping), None)
        # Without `by`, everyone is in one group that the result does not list.
        self.groups = list(self.by.levels) if self.by else [ALL]
        if self.by and ALL in self.groups:
            raise PlanError(
                f"The overall column is named {ALL!r}, and so is a level of {self.by.name!r}. "
                "Spell the level 'All' under [columns]; letter case in the rows is ignored."
            )
        found = [_variable(node, plan.columns) for node in formula.variables]
        uses = Counter(variable.name for variable in found)
        self.variables = [
            variable._replace(name=node.typed) if uses[variable.name] > 1 else variable
            for variable, node in zip(found, formula.variables, strict=True)
        ]
        width, levels = len(self.groups) + 1, sum(len(variable.levels) for variable in found)
        if (
            len(self.groups) > MAX_GROUPS
            or len(found) * width > MAX_SUMMARIES
            or levels * width > MAX_CELLS
        ):
            raise PlanError(
                f"A table of {len(found):,} variables with {levels:,} levels in {width:,} columns "
                f"is too large. The limits are {MAX_GROUPS} groups, {MAX_SUMMARIES:,} variables "
                f"times columns and {MAX_CELLS:,} levels times columns. Split it."
            )

    @property
    def columns(self) -> list[str]:
        return self.formula.columns

    def read(self, table: Table, dictionary: Dictionary, usable: Floats | float = 0) -> Cohort:
        """Rows at which `usable` is NaN are left out too."""
        table.positions(columns_of(self.formula.removed) + self.columns)
        group = np.zeros(table.row_count)
        if self.by:
            group = read_variable(self.by, table, dictionary)
        rows = np.flatnonzero(~np.isnan(group + usable))
        values = [read_variable(variable, table, dictionary)[rows] for variable in self.variables]
        return Cohort(rows, len(group) - len(rows), group[rows].astype(np.int64), values)

    def gate_counts(self, rows: Cohort) -> Slots:
        """No level is counted here, where every site would see it."""
        recorded = [not np.isnan(values).all() for values in rows.values]
        return fixed.encode_integers([len(rows), rows.left_out, *recorded])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        rows, left_out, *recorded = fixed.decode_counts(total).tolist()
        if rows < self.rules.min_cell:
            raise AnalysisRefused(
                f"There are fewer usable rows than min_cell = {self.rules.min_cell}. Add a site."
            )
        pairs = zip(self.variables, recorded, strict=True)
        if rare := [variable.name for variable, at in pairs if 0 < at < self.rules.min_sites]:
            raise AnalysisRefused(
                f"min_sites asks for {self.rules.min_sites} sites, and fewer have any value of "
                f"{listing(rare)}, so its totals would show a site. Take it out of the formula."
            )
        return GateCounts(sites, rows, left_out)

    def why_empty(self, rows: Cohort) -> list[str]:
        return columns_of([self.formula.response]) if rows.left_out else []

    @property
    def summed_columns(self) -> list[set[str]]:
        nodes = [self.formula.response, *(variable.node for variable in self.variables)]
        return [set(columns_of([node])) for node in nodes]

    def used_rows(self, rows: Cohort) -> list[Ints]:
        return [rows.rows, *(rows.rows[~np.isnan(values)] for values in rows.values)]


def _variable(node: Node, dictionary: Dictionary) -> Variable:
    if node.calls("rcs"):
        raise PlanError(f"Table 1 takes no spline. Write {node.children[0].typed} alone.")
    if node.kind == "column" and len(dictionary.get(node.value, UNDECLARED).values or ()) == 2:
        return variables.category(node, dictionary)
    return variables.variable(node, dictionary)

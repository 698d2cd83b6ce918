"""What a site adds up for Kaplan-Meier curves: its events and censored rows, by group and step."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from veilfit.arrays import Ints
from veilfit.errors import AnalysisRefused, PlanError, listing
from veilfit.models.base import Desk, FormulaModel, Memory, Query
from veilfit.models.steps import follow_up
from veilfit.plan.analyses.descriptive import KmAnalysis
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.counting import count_people
from veilfit.tables.design import Design
from veilfit.tables.table import Table

MAX_CURVES = 200
MAX_POINTS = 200_000
# Late entrants whose event is lost; whether any other event is; whether a person's rows depend.
FLAGS = 3


class Steps(Query, frozen=True):
    opens = (
        "the counts of events, of rows that leave and of any late entries, in each group at each "
        "step; with cluster, also of the people behind them"
    )


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row is at risk until step `last`, counted from zero.

    A row that is followed past the grid has `last` one past its end, and no event.
    """

    design: Design
    curve: Ints
    last: Ints
    event: Ints

    def __len__(self) -> int:
        return len(self.design)


class CurveModel(FormulaModel[FollowUp]):
    """What the exact and the private curves share."""

    def __init__(self, analysis: KmAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        formula, self.grid = analysis.expanded, analysis.grid
        if not self.layout.survival:
            raise PlanError("A Kaplan-Meier formula starts with Surv(time, event) ~.")
        if formula.offsets:
            raise PlanError("Kaplan-Meier curves take no offset(). Remove it.")
        # As strata the groups are checked and counted by the gate, and need no matrix.
        grouped = replace(formula, variables=[], terms=[], strata=analysis.grouping)
        self.layout = Layout(grouped, plan.columns, analysis.role_columns)
        self.late_entry = "start" in self.layout.responses
        self.clustered = analysis.cluster is not None
        groups, compared = self.layout.strata, len(formula.variables)
        sizes = [len(variable.levels) for variable in groups]
        if (count := math.prod(sizes)) > MAX_CURVES or count * self.grid.steps > MAX_POINTS:
            raise PlanError(
                f"The formula asks for {count:,} curves of {self.grid.steps:,} steps. The limits "
                f"are {MAX_CURVES} curves and {MAX_POINTS:,} points. Use fewer groups or steps."
            )
        # The log-rank test compares groups within strata.
        self.shape = (math.prod(sizes[:compared]), math.prod(sizes[compared:]), self.grid.steps)
        self.stratified_by = [variable.name for variable in groups[compared:]]
        labels = [[f"{v.name}[{level}]" for level in v.levels] for v in groups]
        self.names = [", ".join(parts) or "all" for parts in itertools.product(*labels)]

    def design(self, rows: FollowUp) -> Design:
        return rows.design

    def prepare(self, table: Table) -> FollowUp:
        design = self.build_design(table)
        last = np.maximum(self.grid.rounded_up(design.responses["time"]), 1) - 1
        event = (design.responses["event"] == 1) & (last < self.grid.steps)
        return FollowUp(design, design.strata, last, event.astype(np.int64))


class CurveSite(CurveModel):
    @property
    def allowance(self) -> dict[type[Query], int]:
        return {Steps: 1}

    @property
    def _crossed(self) -> int:
        """The gate counts each variable's levels anyway, but not their combinations."""
        return len(self.names) if len(self.layout.strata) > 1 else 0

    def gate_counts(self, rows: FollowUp) -> Slots:
        sizes = count_people(rows.curve, len(self.names), rows.design.person)[: self._crossed]
        return np.concatenate([fixed.encode_integers(sizes), super().gate_counts(rows)])

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        counts = super().pass_gate(sites, total[self._crossed :])
        sizes = fixed.decode_counts(total[: self._crossed])
        if small := list(itertools.compress(self.names, is_small(sizes, self.rules.min_cell))):
            who = "people" if self.clustered else "pooled rows"
            raise AnalysisRefused(
                f"Fewer than min_cell = {self.rules.min_cell} {who} are in "
                f"{listing(list(map(repr, small)))}. Group by fewer columns, merge "
                "levels, or lower min_cell under [rules]."
            )
        return counts

    def admit(self, query: Query, asked: Memory) -> int:
        tables = 2 + self.late_entry + 2 * self.clustered
        return tables * math.prod(self.shape) + FLAGS

    def answer(self, rows: FollowUp, query: Query, desk: Desk) -> Slots:
        steps, cells = self.grid.steps, math.prod(self.shape)
        times, person = follow_up(rows.design, self.grid, first_step=1), rows.design.person
        seen, first = times.at_risk, rows.curve * steps
        leaves = np.where(seen, first + times.stop - 1, -1)
        tables = [count_people(np.repeat(leaves, times.events), cells, None)]
        tables.append(count_people(leaves, cells, None))
        if self.late_entry:
            enters = np.where(seen, first + np.maximum(times.start, 0), -1)
            tables.append(count_people(enters, cells, None))
        late, dependent = 0, False
        if person is not None:
            # Each person counts once in a curve: at their first event, and where they last leave.
            owner = person * len(self.names) + rows.curve
            firsts = pd.Series(leaves).where(seen & (times.events > 0)).groupby(owner).min()
            for places in firsts.fillna(-1), pd.Series(leaves).groupby(owner).max():
                tables.append(count_people(np.asarray(places, np.int64), cells, None))
            late = times.late_entrants()
            side_by_side = (
                len(set(person)) < len(rows) if times.overlaps is None else times.overlaps.any()
            )
            dependent = bool(side_by_side or np.bincount(person, times.events).max(initial=0) > 1)
        flags = fixed.encode_integers([late, 0, 0])
        # Noise shows that something holds at some site, but not how often.
        hidden = np.array([False, times.loses_unexplained_events, dependent])
        flags[hidden] = fixed.noise(int(hidden.sum()))
        return np.concatenate([fixed.encode_integers(tables), flags])

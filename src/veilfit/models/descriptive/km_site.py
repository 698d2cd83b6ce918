"""What a site adds up for Kaplan-Meier curves: its events and censored rows, by group and step."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import AnalysisRefused, PlanError, listing
from veilfit.models.base import Desk, FormulaModel, Memory, Query
from veilfit.models.descriptive.withholding import is_small
from veilfit.plan.analyses.descriptive import KmAnalysis
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design
from veilfit.tables.table import Table

MAX_CURVES = 200
MAX_POINTS = 200_000


class Steps(Query, frozen=True):
    opens = "the counts of events, censored rows and any late entries, in each group at each step"


@dataclass(frozen=True, eq=False)
class FollowUp:
    """Each row is at risk from step `first` to step `last`, counted from zero.

    A row that is followed past the grid has `last` one past its end, and no event.
    """

    design: Design
    curve: Ints
    first: Ints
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
        time, first = design.responses["time"], np.zeros(len(design), np.int64)
        if self.late_entry:
            first = self.grid.rounded_up(design.responses["start"])
        last = np.maximum(self.grid.rounded_up(time), 1) - 1
        event = (design.responses["event"] == 1) & (last < self.grid.steps)
        return FollowUp(design, design.strata, first, last, event.astype(np.int64))


class CurveSite(CurveModel):
    @property
    def allowance(self) -> dict[type[Query], int]:
        return {Steps: 1}

    @property
    def _crossed(self) -> int:
        """The gate counts each variable's levels anyway, but not their combinations."""
        return len(self.names) if len(self.layout.strata) > 1 else 0

    def gate_counts(self, rows: FollowUp) -> Slots:
        sizes = np.bincount(rows.curve, minlength=len(self.names))[: self._crossed]
        return np.concatenate([fixed.encode_integers(sizes), super().gate_counts(rows)])

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        counts = super().pass_gate(sites, total[self._crossed :])
        sizes = fixed.decode_counts(total[: self._crossed])
        if small := list(itertools.compress(self.names, is_small(sizes, self.rules.min_cell))):
            raise AnalysisRefused(
                f"Fewer than min_cell = {self.rules.min_cell} pooled rows are in "
                f"{listing(list(map(repr, small)))}. Group by fewer columns, merge "
                "levels, or lower min_cell under [rules]."
            )
        return counts

    def admit(self, query: Query, asked: Memory) -> int:
        return (2 + self.late_entry) * math.prod(self.shape) + self.late_entry

    def answer(self, rows: FollowUp, query: Query, desk: Desk) -> Slots:
        steps = self.grid.steps
        last = np.minimum(rows.last, steps - 1)
        seen = rows.first <= last

        def count(step: Ints, which: Bools) -> Slots:
            places = (rows.curve * steps + step)[seen & which]
            return fixed.encode_integers(np.bincount(places, minlength=math.prod(self.shape)))

        parts = [count(last, rows.event == 1), count(last, rows.event == 0)]
        if self.late_entry:
            # Noise shows that some site lost an event between two grid times, but not how many.
            lost = fixed.noise(1) if rows.event[~seen].any() else fixed.encode_integers([0])
            parts += [count(rows.first, seen), lost]
        return np.concatenate(parts)

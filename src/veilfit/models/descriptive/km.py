"""Kaplan-Meier curves. A site adds up, by group and step, its events and its censored rows."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import AnalysisRefused, PlanError, listing
from veilfit.models.base import Desk, Entry, FormulaModel, Lead, Memory, Query
from veilfit.models.descriptive import curves
from veilfit.models.descriptive.asking import opened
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


class KaplanMeier(CurveModel):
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
                f"{listing([f'({name})' for name in small])}. Group by fewer columns, merge "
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

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        total = fixed.decode_counts((yield from opened(Steps())))
        tallies = total[: len(total) - self.late_entry].reshape(-1, *self.shape)
        events, leaving = tallies[0], tallies[0] + tallies[1]
        entered = tallies[2].cumsum(-1) if self.late_entry else leaving.sum(-1, keepdims=True)
        at_risk = entered - leaving.cumsum(-1) + leaving
        by_curve = (part.reshape(len(self.names), -1) for part in (at_risk, events, leaving))
        found = {
            name: self._curve(*parts)
            for name, *parts in zip(self.names, *by_curve, strict=True)
            if parts[0].any()
        }
        if not found:
            raise AnalysisRefused("No row is at risk at any time of the grid. Check its unit.")
        withheld = [name for name, curve in found.items() if not curve["time"]]
        merged = [n for n, curve in found.items() if 0 < len(curve["time"]) < self.grid.steps]
        warnings = self._warnings(merged, withheld, counts)
        if not events.any():
            warnings.append("No event falls within the grid. Check its end and its unit.")
        if self.late_entry and total[-1]:
            warnings.append(
                "Some rows start and have their event within one step, so they are at risk at no "
                "time of the grid and their events are left out. Use a shorter step."
            )
        test = curves.logrank(at_risk.astype(float), events.astype(float))
        return {
            "n": counts.rows,
            "left_out": counts.left_out,
            # A total would give back a withheld curve's events, and so would the test.
            "events": None if withheld else int(events.sum()),
            "curves": found,
            "logrank": None if withheld else test,
            "stratified_by": self.stratified_by,
            "merged": bool(merged),
            "warnings": warnings,
        }

    def _curve(self, at_risk: Ints, events: Ints, leaving: Ints) -> Entry:
        """The estimates use every step, and are listed at the end of each merged one."""
        curve = curves.estimate(at_risk.astype(float), events.astype(float))
        ends = merged_steps(at_risk, events, leaving, self.rules.min_cell)
        gone = np.concatenate([[0], leaving.cumsum()[ends]])[:-1]
        entered = at_risk + leaving.cumsum() - leaving
        median = curve.median(self.grid.times)
        return {
            "n": None if is_small(leaving.sum(), self.rules.min_cell) else int(leaving.sum()),
            "time": self.grid.times[ends].tolist(),
            "at_risk": (entered[ends] - gone).tolist(),
            "events": np.diff(events.cumsum()[ends], prepend=0).tolist(),
            **{key: curves.listed(values[ends]) for key, values in curve._asdict().items()},
            "median": median if len(ends) else dict.fromkeys(median),
        }

    def _warnings(self, merged: list[str], withheld: list[str], counts: Counts) -> list[str]:
        rule, warnings = f"min_cell = {self.rules.min_cell}", []
        if merged:
            warnings.append(
                f"Steps with counts below {rule} are merged with their neighbours in "
                f"{listing(merged)}. The estimates and the test use every step, and the "
                "coordinator saw every step's total."
            )
        if withheld:
            warnings.append(
                f"The curve of {listing(withheld)} is withheld, since it has fewer events than "
                f"{rule}. So are the total of events and the log-rank test."
            )
        if counts.negative_times and not self.late_entry:
            warnings.append(
                f"Some follow-up times ({self.layout.responses['time'].name}) are below zero. "
                "They count in the first step."
            )
        return warnings


def merged_steps(at_risk: Ints, events: Ints, leaving: Ints, min_cell: int) -> Ints:
    """The last step of each run in which no count is small, or none if the whole curve's is.

    A run ends as early as it can without leaving a small count for the steps after it.
    """
    running = np.column_stack([events, leaving]).cumsum(axis=0)
    if is_small(running[-1], min_cell).any():
        return np.zeros(0, np.int64)
    rest_is_fine = ~is_small(running[-1] - running, min_cell).any(axis=1)
    entered = at_risk + running[:, 1] - leaving
    ends, before = [], np.zeros(2, np.int64)
    for step in np.flatnonzero(rest_is_fine):
        shown = np.append(running[step] - before, entered[step] - before[1])
        if not is_small(shown, min_cell).any():
            ends.append(step)
            before = running[step]
    return np.array(ends, np.int64)

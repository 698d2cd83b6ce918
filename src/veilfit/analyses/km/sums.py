"""What a site adds up for Kaplan-Meier curves: its events and censored rows, by group and step."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd

from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.steps import follow_up
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.counting import count_people
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.plan.causes import event_levels, leaves_other_causes
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Counts, Flags, FormulaModel, SiteContext, Sum

MAX_CURVES = 200
MAX_POINTS = 200_000


@dataclass(frozen=True, eq=False)
class CurveRows:
    """Each row is at risk until step `last`, counted from zero.

    A row that is followed past the grid has `last` one past its end, and no event.
    """

    design: Design
    curve: Ints
    last: Ints
    event: Ints

    def __len__(self) -> int:
        return len(self.design)


class CurveModel(FormulaModel[CurveRows]):
    """What the exact and the private curves share."""

    lay_out: type[Layout] = Layout

    def __init__(self, keys: KmKeys, plan: Plan) -> None:
        super().__init__(keys, plan, self.lay_out(keys.expanded, plan.columns, keys.role_columns))
        formula, self.grid = keys.expanded, keys.grid
        if not self.layout.survival:
            raise PlanError("A Kaplan-Meier formula starts with Surv(time, event) ~.")
        if formula.offsets:
            raise PlanError("Curves take no offset(). Remove it.")
        # As strata the groups are checked and counted by the gate, and need no matrix.
        grouped = replace(formula, variables=[], terms=[], strata=keys.grouping)
        self.layout = self.lay_out(grouped, plan.columns, keys.role_columns)
        self.late_entry = "start" in self.layout.responses
        self.clustered = keys.cluster is not None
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
        self.tabulated = np.array(keys.tabulated_steps)
        self.names = [", ".join(parts) or "all" for parts in itertools.product(*labels)]

    def prepare(self, table: Table) -> CurveRows:
        design = self.build_design(table)
        return self.on_grid(design, design.strata)

    def on_grid(self, design: Design, curve: Ints) -> CurveRows:
        last = np.maximum(self.grid.rounded_up(design.responses["time"]), 1) - 1
        event = (design.responses["event"] == 1) & (last < self.grid.steps)
        return CurveRows(design, curve, last, event.astype(np.int64))


class KaplanMeier(CurveModel):
    def __init__(self, keys: KmKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        for other in plan.analysis:
            free = {"name": keys.name, "times": keys.times, "weighted_by": keys.weighted_by}
            twin = other.model_copy(update=free)
            if (
                twin == keys
                and getattr(other, "times", None) != keys.times
                and self.rules.min_cell > 1
            ):
                raise PlanError(
                    f"It differs from {other.name!r} in times alone, so subtraction could undo the "
                    "merging of steps. List all the times in one analysis."
                )
        column, chosen = event_levels(self.layout.responses["event"].node, plan.derive or {})
        levels = plan.columns.get(column, UNDECLARED).categories
        self.censors_other_causes = leaves_other_causes(levels, chosen)
        self.additive = not (self.late_entry or self.clustered)
        self.sizes = dict(zip(("groups", "strata", "steps"), self.shape, strict=True))
        self.sizes["tables"] = 2 + self.late_entry + 2 * self.clustered

    @property
    def _crossed(self) -> int:
        """The gate counts each variable's levels anyway, but not their combinations."""
        return len(self.names) if len(self.layout.strata) > 1 else 0

    def gate_counts(self, rows: CurveRows) -> Slots:
        sizes = count_people(rows.curve, len(self.names), rows.design.person)[: self._crossed]
        return np.concatenate([fixed.encode_integers(sizes), super().gate_counts(rows)])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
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


class Steps(Sum["Steps.Total"], frozen=True):
    opens = (
        "the counts of events, of rows that leave and of any late entries, in each group at each "
        "step; with cluster, also of the people behind them"
    )

    class Total(NamedTuple):
        tables: Annotated[Ints, Counts("tables", "groups", "strata", "steps")]
        # The people whose event is lost since they entered within its step.
        late_entrants: Annotated[int, Counts()]
        loses_other_events: Annotated[bool, Flags()]
        # Whether someone has several events, or several rows at one time.
        dependent: Annotated[bool, Flags()]

    total, lead_alone = Total, True

    def at_site(self, model: KaplanMeier, rows: CurveRows, site: SiteContext) -> Total:
        steps, cells = model.grid.steps, math.prod(model.shape)
        times, person = follow_up(rows.design, model.grid, first_step=1), rows.design.person
        seen, first = times.at_risk, rows.curve * steps
        leaves = np.where(seen, first + times.stop - 1, -1)
        tables = [count_people(np.repeat(leaves, times.events), cells, None)]
        tables.append(count_people(leaves, cells, None))
        if model.late_entry:
            enters = np.where(seen, first + np.maximum(times.start, 0), -1)
            tables.append(count_people(enters, cells, None))
        late, dependent = 0, False
        if person is not None:
            # Each person counts once in a curve: at their first event, and where they last leave.
            owner = person * len(model.names) + rows.curve
            firsts = pd.Series(leaves).where(seen & (times.events > 0)).groupby(owner).min()
            for places in firsts.fillna(-1), pd.Series(leaves).groupby(owner).max():
                tables.append(count_people(np.asarray(places, np.int64), cells, None))
            late = times.late_entrants()
            side_by_side = (
                len(set(person)) < len(rows) if times.overlaps is None else times.overlaps.any()
            )
            dependent = bool(side_by_side or np.bincount(person, times.events).max(initial=0) > 1)
        return self.Total(np.array(tables), late, times.loses_unexplained_events, dependent)

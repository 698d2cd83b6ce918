"""Cox regression with one baseline hazard for all sites, on the plan's grid."""

import itertools
import math
from dataclasses import replace
from typing import cast

import numpy as np
from msgspec import structs

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Array, Desk, Entry, Lead, Memory, Query, require, require_reals
from veilfit.models.regression import concordance
from veilfit.models.regression.channel import required
from veilfit.models.regression.cox import Cox, timed_means, timed_sums
from veilfit.models.regression.grid_loss import Cells, GridChannel, GridLoss, wire
from veilfit.models.regression.lead import Fit
from veilfit.models.regression.merged_grid import (
    EVENT_END,
    INSIDE,
    MOST_COUNTS,
    count_steps,
    counts_length,
    merge_steps,
    on_merged_grid,
)
from veilfit.models.regression.queries import (
    ALL_ROWS,
    MAX_SLOTS,
    Basis,
    Census,
    CountSteps,
    Evaluate,
    Inspect,
    Propose,
)
from veilfit.models.regression.risk_sets import Hazards, Means, Ties
from veilfit.models.regression.sample import Sample
from veilfit.models.steps import FollowUp, follow_up, late_entrants_entry, late_entrants_note
from veilfit.plan.analyses.regression import CoxAnalysis
from veilfit.plan.schema import Plan
from veilfit.solvers import linear
from veilfit.solvers.problem import Loss, Request
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.design import MAX_SHARED_STRATA
from veilfit.tables.table import Table


class SharedCox(Cox):
    def __init__(self, analysis: CoxAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        assert analysis.grid is not None
        self.grid = analysis.grid
        strata = math.prod(len(variable.levels) for variable in self.layout.strata)
        self.cells = Cells(self.grid.times, strata, self.ties == "efron")
        self.hazard_slots = self.cells.slots
        if self.cells.groups > MAX_SHARED_STRATA or self.fit_slots > MAX_SLOTS // 2:
            raise PlanError(
                f"A shared baseline of {self.cells.groups:,} steps, over all strata, is too large "
                f"to send for {self.most_terms:,} terms. Use a longer step, or fewer strata."
            )

    @property
    def allowance(self) -> dict[type[Query], int]:
        recounts = self.analysis.cluster or "start" in self.layout.responses
        return super().allowance | {CountSteps: MOST_COUNTS if recounts else 1, Census: 1}

    def length(self, query: Query) -> int:
        if isinstance(query, CountSteps):
            return counts_length(self.cells.groups, self.cells.efron)
        if isinstance(query, Census):
            return 2 * self.cells.groups + self.cells.slots
        return super().length(query)

    def admit(self, query: Query, asked: Memory) -> int:
        if isinstance(query, CountSteps):
            self.admit_steps(query.steps)
        if isinstance(query, Census | Inspect):
            self.admit_steps(query.basis.steps)
        if isinstance(query, Inspect):
            each = self.cells.groups + self.cells.slots
            require_reals(query.means, each * len(query.beta) * query.robust)
        return super().admit(query, asked)

    def admit_steps(self, steps: Array) -> None:
        require(steps.dtype.kind == "i" and len(steps) == self.cells.groups)

    def admit_fit(self, basis: Basis, fold: int, asked: Memory) -> int:
        if len(basis.steps):
            self.admit_steps(basis.steps)
            require(np.array_equal(asked.setdefault("steps", basis.steps), basis.steps))
        return super().admit_fit(basis, fold, asked)

    def prepare(self, table: Table) -> Sample:
        design = self.build_design(table)
        inside = self.grid.rounded_up(design.responses["time"]) <= self.grid.steps
        responses = design.responses | {"event": design.responses["event"] * inside}
        return Sample(replace(design, responses=responses), intercept=False)

    def in_steps(self, rows: Sample, steps: Array) -> FollowUp:
        marks = steps.reshape(self.cells.strata, -1)
        return on_merged_grid(follow_up(rows.design, self.grid), rows.design.strata, marks)

    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> Loss:
        if not len(basis.steps):
            return super().loss(rows, basis, kept)
        design, times = rows.design, self.in_steps(rows, basis.steps)
        kept = kept[times.at_risk[kept]]
        loss = GridLoss(
            self.cells,
            times.stop[kept],
            times.start[kept],
            times.events[kept],
            design.strata[kept],
            design.offset[kept] + basis.origin,
            rows.weights(basis)[kept],
            opened=(basis.steps == EVENT_END).reshape(self.cells.strata, -1)[:, ::-1].ravel(),
        )
        loss.order = kept[loss.order]
        return loss

    def answer(self, rows: Sample, query: Query, desk: Desk) -> Slots:
        if isinstance(query, CountSteps):
            times, shape = self.in_steps(rows, query.steps), (self.cells.strata, self.cells.steps)
            return count_steps(rows.design, times, shape, self.cells.efron)
        return super().answer(rows, query, desk)

    def on_grid(self, rows: Sample, basis: Basis, fold: int, desk: Desk) -> tuple[GridLoss, Floats]:
        return cast(tuple[GridLoss, Floats], self.bound(rows, basis, fold, desk))

    def sums(self, rows: Sample, query: Query, desk: Desk) -> list[Floats]:
        match query:
            case Census(basis):
                loss = cast(GridLoss, self.fold_loss(rows, basis, ALL_ROWS, desk))
                events = map(loss.sets.joined, [loss.events.astype(np.float64), loss.observed])
                return [*events, loss.at(np.zeros(len(loss.order))).risk_sums()]
            case Evaluate(basis, beta, working, fold, hazards) if len(hazards):
                loss, x = self.on_grid(rows, basis, fold, desk)
                at = loss.given(hazards).at(x @ beta)
                used = x if len(working) == len(beta) else x[:, working]
                derivatives = np.array([at.value]), at.slope @ x, linear.triangle(at.hessian(used))
                return [*derivatives, at.risk_sums(), at.term_sums(used)]
            case Propose(basis, z, _, fold, hazards) if len(hazards):
                loss, x = self.on_grid(rows, basis, fold, desk)
                sent = self.propose(rows, loss.given(hazards), x, query, desk)
                return [*sent, loss.at(x @ z).risk_sums()]
        return super().sums(rows, query, desk)

    def inspect(self, rows: Sample, query: Inspect, desk: Desk) -> list[Floats]:
        loss, x = self.on_grid(rows, query.basis, ALL_ROWS, desk)
        eta, groups = x @ query.beta, self.cells.groups
        pairs = concordance.pair_counts(loss, eta + loss.offset, self.cells.stratum_starts)
        if self.analysis.penalized:
            return [pairs]
        at = loss.given(query.hazards).at(eta)
        clock = (self.cells.times - query.clock[0]) / query.clock[1]
        hazard, spared = np.split(query.hazards, [groups])
        score, informations = timed_sums(at, x, hazard, spared, clock)
        by_term = query.means.reshape(-1, groups + self.cells.slots)
        means = ((m[:groups], m[groups : 2 * groups], m[2 * groups :]) for m in by_term)
        robust = self.robust_sums(rows, at, x, means) if query.robust else []
        return [pairs, score, *map(linear.triangle, informations), *robust]

    def open_channel(self, basis: Basis) -> Lead[GridChannel]:
        grid = yield from merge_steps(
            self.layout.stratum_names,
            self.cells.steps,
            self.rules.min_cell,
            clustered=bool(self.analysis.cluster),
            late_entry="start" in self.layout.responses,
        )
        basis = structs.replace(basis, steps=grid.marks.ravel())
        total, groups = fixed.decode(required((yield Census(basis)))), self.cells.groups
        counts, weight, risk = np.split(total, [groups, 2 * groups])
        ties = Ties(np.rint(counts).astype(np.int64), weight, self.cells.tied)
        return GridChannel(basis, ties=ties, risk_at_zero=risk, grid=grid)

    def event_weight(self, fit: Fit) -> float:
        return float(cast(GridChannel, fit.channel).ties.weight.sum()) * fit.basis.weight

    def last_sums(self, fit: Fit, clock: tuple[float, float]) -> Lead[tuple[Floats, Floats, Entry]]:
        channel, tested = cast(GridChannel, fit.channel), not self.analysis.penalized
        working = np.arange(len(fit.beta) * tested)
        fit.value = required((yield from channel.evaluate(Request(fit.beta, working)))).value
        assert channel.known is not None
        _, risk, sums = channel.known
        hazards = channel.hazards(risk)
        robust = self.is_robust(fit)
        means, query = Means(hazards), Inspect(fit.basis, fit.beta, robust, clock)
        if tested:
            by_term = (means.of_term(*channel.halves(column)) for column in sums.T if robust)
            flat = np.concatenate([np.zeros(0), *itertools.chain(*by_term)])
            query = Inspect(fit.basis, fit.beta, robust, clock, wire(hazards), flat)
        total = fixed.decode(required((yield query)))
        times = (self.cells.times - clock[0]) / clock[1]
        parts = timed_means(means.factors(*channel.halves(sums)), times, len(working))
        # Without a finite estimate of every term there is no survival at given values of them.
        curves = self.baselines(fit, hazards) if fit.flattening is None else {}
        return total, parts, self.describe_grid(fit) | curves

    def describe_grid(self, fit: Fit) -> Entry:
        channel, counts = cast(GridChannel, fit.channel), fit.pooled.counts
        grid, least, warnings = channel.grid, self.rules.min_cell, []
        if merged := bool((grid.marks[:, 1:] == INSIDE).any()):
            warnings.append(
                f"Steps of the grid were merged until none covered fewer than min_cell = {least} "
                "people. The fit is that of times rounded up to the merged steps."
            )
        if grid.late_entrants:
            warnings.append(late_entrants_note(grid.late_entrants, least))
        return {
            "stratified_by": [variable.name for variable in self.layout.strata],
            "n": counts.rows - grid.rows_never_at_risk,
            "left_out": counts.left_out + grid.rows_never_at_risk,
            "events": int(channel.ties.counts.sum()),
            "merged": merged,
            "warnings": warnings,
        } | late_entrants_entry(grid.late_entrants, least)

    def baselines(self, fit: Fit, hazards: Hazards) -> Entry:
        """Survival at the terms' means, or at zero for a 0/1 term, like R's survfit."""
        basis, pooled = fit.basis, fit.pooled
        mean, sd = pooled.mean[basis.terms], pooled.sd[basis.terms]
        at = np.where(np.isclose(sd**2, mean * (1 - mean), rtol=1e-9, atol=0), 0, mean)
        risk = np.exp((at - basis.centre) / basis.scale @ fit.beta)
        steps = (hazards.hazard * risk).reshape(self.cells.strata, -1)[:, ::-1]
        grid = cast(GridChannel, fit.channel).grid
        where = {
            self.names[term]: value for term, value in zip(basis.terms, at.tolist(), strict=True)
        }
        point = {"at": where, "offset": pooled.average("offset")}
        strata = zip(steps, grid.marks, grid.last_steps, strict=True)
        curves = [self.curve(*stratum) | point for stratum in strata]
        if not self.layout.strata:
            return {"baseline": curves[0]}
        return {"baselines": dict(zip(self.layout.stratum_names, curves, strict=True))}

    def curve(self, hazard: Floats, marks: Ints, last_step: int) -> Entry:
        """At the end of each merged step, for as long as anyone is followed."""
        listed = np.flatnonzero(marks[: last_step + 1] != INSIDE)
        listed = listed[(listed > 0) | (hazard[0] > 0)]
        return {
            "time": np.append(0, self.grid.times)[listed].tolist(),
            "survival": np.exp(-np.cumsum(hazard))[listed].tolist(),
            "merged": bool((marks[1 : last_step + 1] == INSIDE).any()),
        }

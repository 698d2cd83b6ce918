"""Cox regression with one baseline hazard for all sites, on the plan's grid."""

import itertools
import math
from dataclasses import replace
from typing import cast

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Desk, Entry, Lead, Memory, Query, require_reals
from veilfit.models.regression import concordance
from veilfit.models.regression.channel import required
from veilfit.models.regression.cox import Cox, timed_means, timed_sums
from veilfit.models.regression.grid_loss import Cells, GridChannel, GridLoss, wire
from veilfit.models.regression.lead import Fit
from veilfit.models.regression.queries import (
    ALL_ROWS,
    MAX_SLOTS,
    Basis,
    Census,
    Evaluate,
    Inspect,
    Propose,
    Several,
)
from veilfit.models.regression.risk_sets import Hazards, Means, Ties
from veilfit.models.regression.sample import Sample
from veilfit.plan.analyses.regression import CoxAnalysis
from veilfit.plan.schema import Plan
from veilfit.solvers import linear
from veilfit.solvers.problem import Request
from veilfit.sums import fixed
from veilfit.tables.design import MAX_SHARED_STRATA, build_design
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
    def cautions(self) -> list[str]:
        return [
            "A shared baseline opens sums for each step of the grid. A step with one event, or "
            "with one person at risk, shows that person's values."
        ]

    @property
    def allowance(self) -> dict[type[Query], int]:
        allowance = super().allowance
        return allowance | {Census: 1, Several: allowance[Several] + bool(self.folds)}

    def length(self, query: Query) -> int:
        if isinstance(query, Census):
            return 2 * self.cells.groups + self.cells.slots
        return super().length(query)

    def admit(self, query: Query, asked: Memory) -> int:
        if isinstance(query, Inspect):
            each = self.cells.groups + self.cells.slots
            require_reals(query.means, each * len(query.beta) * self.sandwich)
        return super().admit(query, asked)

    def prepare(self, table: Table) -> Sample:
        design, remarks = self.build_design(table), []
        if "start" in design.responses:
            # As in R, a row whose rounded times meet is at risk at no time.
            time, start = self.in_steps(design.responses)
            if (void := time <= start).any():
                inside = design.responses["time"] <= self.grid.end
                events = int(design.responses["event"][void & inside].sum())
                remarks.append(
                    f"{void.sum():,} rows, with {events:,} events, start and stop within one step "
                    "of the grid or past its end, and are left out."
                )
                if table.problems is None:
                    design = build_design(self.layout, table, without=design.rows[void])
        inside = self.grid.rounded_up(design.responses["time"]) <= self.grid.steps
        responses = design.responses | {"event": design.responses["event"] * inside}
        return Sample(replace(design, responses=responses), False, remarks)

    def in_steps(self, responses: dict[str, Floats]) -> tuple[Ints, Ints]:
        """Stop and start times. A row without a start is at risk from before time zero."""
        time = np.minimum(self.grid.rounded_up(responses["time"]), self.grid.steps)
        if "start" not in responses:
            return time, np.full(len(time), -1)
        start = responses["start"]
        return time, np.where(start <= -self.grid.step, -1, self.grid.rounded_up(start))

    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> GridLoss:
        design = rows.design
        time, start = (steps[kept] for steps in self.in_steps(design.responses))
        event, offset = design.responses["event"][kept] == 1, design.offset[kept] + basis.origin
        loss = GridLoss(
            self.cells, time, start, event, design.strata[kept], offset, rows.weights(basis)[kept]
        )
        loss.order = kept[loss.order]
        return loss

    def on_grid(self, rows: Sample, basis: Basis, fold: int, desk: Desk) -> tuple[GridLoss, Floats]:
        return cast(tuple[GridLoss, Floats], self.bound(rows, basis, fold, desk))

    def sums(self, rows: Sample, query: Query, desk: Desk) -> list[Floats]:
        match query:
            case Census(basis, fold):
                loss = cast(GridLoss, self.fold_loss(rows, basis, fold, desk))
                events = map(loss.sets.joined, [loss.event.astype(np.float64), loss.observed])
                return [*events, loss.at(np.zeros(len(loss.order))).risk_sums()]
            case Evaluate(basis, beta, working, fold, hazards):
                loss, x = self.on_grid(rows, basis, fold, desk)
                at = loss.given(hazards).at(x @ beta)
                used = x if len(working) == len(beta) else x[:, working]
                derivatives = np.array([at.value]), at.slope @ x, linear.triangle(at.hessian(used))
                return [*derivatives, at.risk_sums(), at.term_sums(used)]
            case Propose(basis, z, _, fold, hazards):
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
        robust = self.robust_sums(rows, at, x, means)
        return [pairs, score, *map(linear.triangle, informations), *robust]

    def open_channel(self, basis: Basis, fold: int = ALL_ROWS) -> Lead[GridChannel]:
        total, groups = fixed.decode(required((yield Census(basis, fold)))), self.cells.groups
        counts, weight, risk = np.split(total, [groups, 2 * groups])
        ties = Ties(np.rint(counts).astype(np.int64), weight, self.cells.tied)
        return GridChannel(basis, fold, ties=ties, risk_at_zero=risk)

    def last_sums(self, fit: Fit, clock: tuple[float, float]) -> Lead[tuple[Floats, Floats, Entry]]:
        channel, tested = cast(GridChannel, fit.channel), not self.analysis.penalized
        working = np.arange(len(fit.beta) * tested)
        fit.value = required((yield from channel.evaluate(Request(fit.beta, working)))).value
        assert channel.known is not None
        _, risk, sums = channel.known
        hazards = channel.hazards(risk)
        means, query = Means(hazards), Inspect(fit.basis, fit.beta, clock)
        if tested:
            by_term = (means.of_term(*channel.halves(column)) for column in sums.T if self.sandwich)
            flat = np.concatenate([np.zeros(0), *itertools.chain(*by_term)])
            query = Inspect(fit.basis, fit.beta, clock, wire(hazards), flat)
        total = fixed.decode(required((yield query)))
        times = (self.cells.times - clock[0]) / clock[1]
        parts = timed_means(means.factors(*channel.halves(sums)), times, len(working))
        entry = {"stratified_by": [variable.name for variable in self.layout.strata]}
        if "start" in self.layout.responses and fit.pooled.counts.left_out:
            entry["warnings"] = [
                "Rows that start and stop within one step of the grid are left out, with their "
                "events. Each steward is told how many; if there are any, use a shorter step."
            ]
        return total, parts, entry | self.baselines(fit, hazards)

    def baselines(self, fit: Fit, hazards: Hazards) -> Entry:
        """Survival at the terms' means, or at zero for a 0/1 term, like R's survfit."""
        basis, pooled = fit.basis, fit.pooled
        mean, sd = pooled.mean[basis.terms], pooled.sd[basis.terms]
        at = np.where(np.isclose(sd**2, mean * (1 - mean), rtol=1e-9, atol=0), 0, mean)
        risk = np.exp((at - basis.centre) / basis.scale @ fit.beta)
        steps, counts = (
            values.reshape(self.cells.strata, -1)[:, ::-1]
            for values in (hazards.hazard * risk, hazards.ties.counts)
        )
        where = {
            self.names[term]: value for term, value in zip(basis.terms, at.tolist(), strict=True)
        }
        point = {"at": where, "offset": pooled.average("offset")}
        curves = [self.curve(*stratum) | point for stratum in zip(steps, counts, strict=True)]
        if not self.layout.strata:
            return {"baseline": curves[0]}
        return {"baselines": dict(zip(self.layout.stratum_names, curves, strict=True))}

    def curve(self, hazard: Floats, events: Ints) -> Entry:
        """It lists only times since whose predecessor there are no events, or min_cell or more."""
        total, listed, last = np.cumsum(events), [], 0
        for step, so_far in enumerate(total.tolist()):
            gaps = so_far - last, int(total[-1]) - so_far
            if (step or so_far) and not any(0 < gap < self.rules.min_cell for gap in gaps):
                listed.append(step)
                last = so_far
        return {
            "time": np.append(0, self.grid.times)[listed].tolist(),
            "survival": np.exp(-np.cumsum(hazard))[listed].tolist(),
            "merged": not set(np.flatnonzero(events).tolist()) <= set(listed),
        }

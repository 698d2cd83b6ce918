"""Cox regression with one baseline hazard for all sites, on the plan's grid."""

from typing import Any, cast

import numpy as np

from veilfit.analyses.regression.cox import grid_sums
from veilfit.analyses.regression.cox.family import Cox, clock_of
from veilfit.analyses.regression.cox.grid_lead import GridObjective, merge_steps, steps_of
from veilfit.analyses.regression.cox.grid_loss import GridGroups
from veilfit.analyses.regression.cox.keys import CoxKeys
from veilfit.analyses.regression.cox.merged_grid import INSIDE
from veilfit.analyses.regression.cox.result import Baseline, CoxResult
from veilfit.analyses.regression.cox.risk_sets import Hazards, Means, Ties
from veilfit.analyses.regression.cox.sums import TimedScore, timed_means
from veilfit.analyses.regression.family import Fit, Objective, Pooled
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.steps import late_entrants, late_entrants_note
from veilfit.common.errors import PlanError
from veilfit.data.design import MAX_SHARED_STRATA, Design
from veilfit.data.table import Table
from veilfit.numerics.problem import NoStart
from veilfit.plan.columns import Dictionary
from veilfit.sums import Lead, ask, together
from veilfit.sums.rounds import MOST_SLOTS

# A lasso's working set is seldom larger.
_USUAL_WORKING = 300


class SharedCox(Cox):
    # They need the baseline, so `conclude` asks for them.
    score_products = None

    def __init__(self, keys: CoxKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.groups = GridGroups.of(keys, self.layout)
        self.other_sums = (
            *(grid_sums.CountSteps, grid_sums.RiskSetTotals, grid_sums.GridScore),
            *(grid_sums.GridProposal, grid_sums.GridConcordance, grid_sums.GridTimedScore),
            grid_sums.GridScoreProducts,
        )
        if not keys.cross_validated:
            # Only folds keep each site's own baseline.
            self.asks_plain_scores = False
        terms = min(keys.screen or MOST_SLOTS, len(self.layout.names))
        working = min(terms, _USUAL_WORKING) if keys.l1 else terms
        if self.groups.groups > MAX_SHARED_STRATA or self.groups.slots * working > MOST_SLOTS // 2:
            raise PlanError(
                f"A shared baseline of {self.groups.groups:,} steps, over all strata, is too large "
                f"to send for {terms:,} terms. Use a longer step, or fewer strata."
            )

    def check(self, design: Design, table: Table) -> None:
        """The rules count only the events that the grid reaches."""
        grid = self.keys.grid
        design.responses["event"] *= grid.rounded_up(design.responses["time"]) <= grid.steps

    def objective(self, basis: Basis, pooled: Pooled) -> Lead[Objective]:
        grid = yield from merge_steps(
            self.layout.stratum_names,
            self.groups.steps,
            pooled.min_cell,
            clustered=bool(self.keys.cluster),
            late_entry="start" in self.layout.responses,
            by_arm=self.keys.weighted_by is not None,
        )
        basis = basis.but(fixed=grid.marks.ravel().astype(np.float64))
        totals = yield from ask(grid_sums.RiskSetTotals(basis))
        ties = Ties(totals.events, totals.event_weight, self.groups.tied)
        return GridObjective(self, basis, ties=ties, risk_at_zero=totals.risk, grid=grid)

    def conclude(self, fit: Fit, result: CoxResult) -> Lead[None]:
        objective, tested = cast(GridObjective, fit.objective), not self.keys.penalized
        at = yield from objective.evaluate(fit.theta, np.arange(len(fit.theta) * tested))
        if at is None or objective.known is None:
            raise NoStart
        fit.loss, sums = at.loss, objective.known.terms
        hazards = objective.hazards(objective.known.risk)
        means, point = Means(hazards), (fit.basis, fit.theta, None)
        asked: dict[str, Lead[Any]] = {"pairs": fit.at_estimate(grid_sums.GridConcordance)}
        if tested:
            clock = clock_of(fit.pooled)
            asked["timed"] = ask(grid_sums.GridTimedScore(*point, *clock, steps_of(hazards)))
        if fit.robust:
            by_term = [np.concatenate(means.of_term(*objective.halves(own))) for own in sums.T]
            query = grid_sums.GridScoreProducts(*point, steps_of(hazards), np.array(by_term))
            asked["products"] = ask(query)
        opened = dict(zip(asked, (yield from together(list(asked.values()))), strict=True))

        fit.score_products, timed = opened.get("products"), opened.get("timed")
        if timed:
            times = (self.groups.times - clock[0]) / clock[1]
            of_means = timed_means(means.factors(*objective.halves(sums)), times, len(fit.theta))
            timed = TimedScore.Total(timed.score, timed.informations - of_means)
        self.write_fit(
            fit, result, objective.ties.weight.sum() * fit.basis.weight, opened["pairs"], timed
        )
        self._write_grid(fit, objective, result)
        # Without a finite estimate of every term there is no survival at given values of them.
        if fit.solution.flattening is None:
            curves = self._baselines(fit, objective, hazards)
            if self.layout.strata:
                result.baselines = dict(zip(self.layout.stratum_names, curves, strict=True))
            else:
                (result.baseline,) = curves

    def _write_grid(self, fit: Fit, objective: GridObjective, result: CoxResult) -> None:
        grid, counts, least = objective.grid, fit.pooled.counts, fit.pooled.min_cell
        result.stratified_by = [variable.name for variable in self.layout.strata]
        result.n = counts.rows - grid.rows_never_at_risk
        result.left_out = counts.left_out + grid.rows_never_at_risk
        result.events = int(objective.ties.counts.sum())
        result.merged = bool((grid.marks[:, 1:] == INSIDE).any())
        result.late_entrants_left_out = late_entrants(grid.late_entrants, least)
        if result.merged:
            result.warnings.append(
                f"Steps of the grid were merged until none covered fewer than min_cell = {least} "
                "people. The fit is that of times rounded up to the merged steps."
            )
        if grid.late_entrants:
            result.warnings.append(late_entrants_note(grid.late_entrants, least))

    def _baselines(self, fit: Fit, objective: GridObjective, hazards: Hazards) -> list[Baseline]:
        """At the end of each merged step, for as long as anyone is followed."""
        at, risk = fit.typical_row(self.layout.names)
        steps = (hazards.hazard * np.exp(risk)).reshape(self.groups.strata, -1)[:, ::-1]
        curves, times = [], np.append(0, self.keys.grid.times)
        for hazard, marks, last in zip(
            steps, objective.grid.marks, objective.grid.last_steps, strict=True
        ):
            listed = np.flatnonzero(marks[: last + 1] != INSIDE)
            listed = listed[(listed > 0) | (hazard[0] > 0)]
            survival = np.exp(-np.cumsum(hazard))[listed].tolist()
            merged = bool((marks[1 : last + 1] == INSIDE).any())
            curves.append(
                Baseline(times[listed].tolist(), survival, merged, at, fit.pooled.average("offset"))
            )
        return curves

"""Absolute risks from a Cox model's refits, whose baseline cannot be estimated afresh.

What a fold adds to one time step could be one person. So each refit takes the shape of the baseline
from all rows, and its level from its own rows' observed and expected events.
"""

from dataclasses import replace
from typing import Annotated, Any, cast

import numpy as np

from veilfit.analyses.regression.cox.grid_lead import GridObjective
from veilfit.analyses.regression.cox.merged_grid import INSIDE
from veilfit.analyses.regression.family import Fit
from veilfit.analyses.validation.risk_groups import Baselines
from veilfit.analyses.validation.scorer import Scorer
from veilfit.analyses.validation.sums import OfScores
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.sums import Lead, Reals, SiteContext, Sizes
from veilfit.sums.model import HasDesign


class ExpectedEvents(OfScores[Floats], frozen=True):
    opens = "for each refit's baseline, the observed and expected events of the rows that it used"
    total = Reals("fits", 2)
    # The cumulative hazard, by stratum and by step from time zero.
    hazards: Annotated[Floats, Reals("strata", "steps")]

    @classmethod
    def allowed(cls, model: Any) -> int:
        return 2

    def sizes(self, model: Any) -> Sizes:
        return {"strata": len(model.layout.stratum_names), "steps": model.keys.grid.steps + 1}

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> Floats:
        design, grid, sums = rows.design, model.keys.grid, []
        step = grid.rounded_up(design.responses["time"]).clip(max=grid.steps)
        scored_by = self.scorer.fits(model, rows, site)
        for fit in range(len(self.scorer.origins)):
            risk = np.exp(self.scorer.scores(design, np.full(len(rows), fit)))
            both = np.array([design.responses["event"], self.hazards[design.strata, step] * risk])
            sums.append(both[:, scored_by != fit].sum(axis=1))
        return np.array(sums)


def rescaled(fit: Fit, whole: Scorer, refits: Scorer) -> Lead[Baselines | None]:
    """`whole` is the scorer of the fit itself."""
    objective = replace(cast(GridObjective, fit.objective))
    yield from objective.evaluate(fit.theta, np.arange(0))
    if objective.known is None or fit.solution.flattening is not None:
        return None
    marks, grid = objective.grid.marks, objective.family.keys.grid
    hazards = objective.hazards(objective.known.risk).hazard.reshape(marks.shape)[:, ::-1]
    steps, shape = np.arange(marks.shape[1], dtype=np.float64), np.add.accumulate(hazards, axis=1)
    for own, mark in zip(shape, marks, strict=True):
        # Within a merged step it rises evenly.
        ends = np.union1d(0, np.flatnonzero(mark != INSIDE))
        own[:] = exact.interpolate(steps, steps[ends], own[ends]) if len(ends) > 1 else own

    # The whole fit's own ratio is near 1, and differs only by how ties are handled.
    scoring_none = Scorer(
        whole.terms, whole.centre, whole.slopes, whole.origins, np.ones(1, np.int64)
    )
    totals = yield [ExpectedEvents(scorer, shape) for scorer in (scoring_none, refits)]
    if any(total is None or not total.all() for total in totals):
        return None
    observed, expected = np.vstack(totals).T
    levels = observed[1:] / expected[1:] / (observed[0] / expected[0])
    shape[steps > objective.grid.last_steps[:, None]] = np.nan
    # A stratum that nobody is in has no risks to withhold.
    shape[objective.grid.last_steps < 0] = 0

    def at(times: Floats) -> Floats:
        wanted = levels[:, None, None] * shape[:, grid.rounded_up(times)]
        return np.asarray(wanted.reshape(-1, len(times)))

    return at

"""What leaves a site when a survival model's score is validated, or split into risk groups."""

from typing import Annotated, Any

import msgspec
import numpy as np

from veilfit.analyses.km.sums import KaplanMeier, Steps
from veilfit.analyses.validation import pairs
from veilfit.analyses.validation.sums import InBins, OfScores, ScoreHistogram
from veilfit.common.arrays import Floats
from veilfit.plan.grid import MAX_STEPS, Grid
from veilfit.sums import Memory, Reals, SiteContext, Sizes, Sum, require
from veilfit.sums.model import HasDesign
from veilfit.sums.moments import MomentSums, PooledMoments


class PairSums(OfScores[Floats], frozen=True):
    opens = (
        "the score's concordant and comparable pairs; and for the standard error, the summed "
        "squares and products of each person's two counts"
    )
    total = Reals(5)

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> Floats:
        return pairs.pair_sums(rows.design, self.scorer.apply(model, rows, site))


class ScoreMoments(OfScores[PooledMoments], frozen=True):
    opens = "the sum and sum of squares of the scores and of the times, to lay out risk groups"
    total = MomentSums(2)

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> Any:
        scored = self.scorer.apply(model, rows, site)
        return [np.column_stack([scored.scores, rows.design.responses["time"][scored.rows]])]


class StepsByRisk(InBins[Steps.Total], frozen=True):
    opens = (
        "in each risk group, the events and the rows that leave at each time step, however few; "
        "the result merges the small counts"
    )
    total = Steps.Total
    step: Annotated[float, msgspec.Meta(gt=0)]
    steps: Annotated[int, msgspec.Meta(ge=1, le=MAX_STEPS)]

    def curves(self, model: Any) -> KaplanMeier:
        grid = Grid.model_construct(step=self.step, end=self.step * self.steps)
        found: KaplanMeier = model.grouping.curves(len(self.edges) + 1, model.grouping.grid or grid)
        return found

    def total_sizes(self, model: Any) -> Sizes:
        require(0 < len(self.edges) < model.grouping.groups)
        return self.curves(model).sizes

    def admit(self, model: Any, asked: Memory) -> None:
        require((np.diff(self.edges) > 0).all())

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> Steps.Total:
        scored = self.scorer.apply(model, rows, site)
        group, design = np.searchsorted(self.edges, scored.scores), rows.design.take(scored.rows)
        curves = self.curves(model)
        return Steps().at_site(curves, curves.on_grid(design, group), site)


class RisksAtTimes(InBins[Floats], frozen=True):
    opens = "each risk group's summed predicted risks at the tabulated times"
    total = Reals("bins", "times")
    # The cumulative hazard at a score of zero: by fit, and within that by stratum.
    hazards: Annotated[Floats, Reals("baselines", "times")]

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> Floats:
        scored, strata = self.scorer.apply(model, rows, site), len(model.layout.stratum_names)
        hazards = self.hazards[scored.fit * strata + rows.design.strata[scored.rows]]
        risks = -np.expm1(-hazards * np.exp(scored.scores.clip(max=700))[:, None])
        group = np.searchsorted(self.edges, scored.scores)
        return np.array([risks[group == own].sum(axis=0) for own in range(len(self.edges) + 1)])


GROUP_SUMS: tuple[type[Sum[Any]], ...] = (ScoreMoments, ScoreHistogram, StepsByRisk)

"""The lead's half of risk groups: equal groups of a score, their curves and their calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from veilfit.analyses import bins
from veilfit.analyses.km.lead import estimate_curves
from veilfit.analyses.km.sums import KaplanMeier, Steps
from veilfit.analyses.validation import result
from veilfit.analyses.validation.scorer import Scorer
from veilfit.analyses.validation.sums import MOST_HISTOGRAMS, ScoreHistogram
from veilfit.analyses.validation.survival_sums import RisksAtTimes, ScoreMoments, StepsByRisk
from veilfit.common.arrays import Floats
from veilfit.common.errors import listing
from veilfit.sums import Lead, ask, together

NO_GROUPS = (
    "The risk groups are withheld: the scores do not fall into two distinct groups of min_cell "
    "people."
)
# Each round cuts the bin that holds a wanted centile into so many parts.
_PARTS = 32

# From times to the cumulative hazards at a score of zero, which are NaN where there are none.
Baselines = Callable[[Floats], Floats]


@dataclass
class GroupTotals:
    """What was opened. Its methods give figures, once no query is left to derive."""

    model: KaplanMeier
    wanted: int
    cuts: Floats
    steps: Steps.Total
    # By group and tabulated time.
    predicted: Floats | None

    def write(self) -> tuple[result.RiskGroups, list[str]]:
        """With the warnings."""
        estimated, grid = estimate_curves(self.model, self.steps).values(), self.model.grid
        curves = {str(number): curve for number, curve in enumerate(estimated, 1)}
        said = []
        if len(curves) < self.wanted:
            said.append(
                f"There are {len(curves)} risk groups and not {self.wanted}, since many scores are "
                "equal or a group would have under min_cell people."
            )
        if withheld := [name for name, curve in curves.items() if not curve.time]:
            said.append(
                f"A curve with fewer events than min_cell = {self.model.rules.min_cell} is "
                f"withheld: that of risk group {listing(withheld)}. Use fewer risk_groups."
            )
            # The analysis's events, less the other groups', would give them back.
            hidden = self.steps.tables[0].sum(axis=(1, 2))
            shown = [name for name in curves if name not in withheld and hidden[int(name) - 1]]
            if (
                shown
                and sum(hidden[int(name) - 1] for name in withheld) < self.model.rules.min_cell
            ):
                curves[shown[0]] = result.without_figures(curves[shown[0]])
                said[-1] += f" So is that of group {shown[0]}, or subtraction would give them."
        merged = any(0 < len(curve.time) < grid.steps for curve in curves.values())
        return result.RiskGroups(self.cuts.tolist(), grid.model_dump(), curves, merged), said

    def calibration(self, groups: result.RiskGroups) -> result.RisksAtTimes | None:
        if self.predicted is None:
            return None
        found = result.RisksAtTimes()
        for place, time in enumerate(self.model.grid.times[self.model.tabulated].tolist()):
            for group, curve in enumerate(groups.curves.values()):
                at = curve.tabulated([time])
                found.time.append(time)
                found.group.append(group + 1)
                found.predicted.append(float(self.predicted[group, place]))
                columns = found.observed, found.lower, found.upper
                for column, (share,) in zip(
                    columns, (at.survival, at.upper, at.lower), strict=True
                ):
                    column.append(None if share is None else round(1 - share, 12))
        return found


def measure_groups(
    model: Any, scorer: Scorer, rows: int, baselines: Baselines | None = None
) -> Lead[GroupTotals | None]:
    """`rows` counts those that the scorer scores. None if they form fewer than two groups."""
    (centre, mean_time), (scale, sd_time) = (yield from ask(ScoreMoments(scorer))).mean_and_sd(rows)
    if scale < 1e-8:
        return None
    cuts, sizes = yield from _find_cuts(
        scorer, centre, scale, model.grouping.groups, model.rules.min_cell
    )
    if not len(cuts):
        return None
    grid = model.grouping.grid_for(float(mean_time), float(sd_time))
    query = StepsByRisk(scorer, cuts, grid.step, grid.steps)
    curves = model.grouping.curves(len(cuts) + 1, grid)

    def predict() -> Lead[Floats | None]:
        if baselines is None:
            return None
        hazards = baselines(curves.grid.times[curves.tabulated])
        risks = yield from ask(RisksAtTimes(scorer, cuts, np.nan_to_num(hazards)))
        return np.where(np.isnan(hazards).any(axis=0), np.nan, risks / sizes[:, None])

    steps, predicted = yield from together([ask(query), predict()])
    return GroupTotals(curves, model.grouping.groups, cuts, steps, predicted)


def _find_cuts(
    scorer: Scorer, centre: float, scale: float, groups: int, min_cell: int
) -> Lead[tuple[Floats, Any]]:
    """The edges nearest the wanted centiles, and the rows in the groups that they make."""
    finer = bins.squashed(bins.EDGES)
    for _ in range(MOST_HISTOGRAMS):
        places = finer
        edges = centre + scale * bins.stretched(places)
        rows, people = yield from ask(ScoreHistogram(scorer, edges))
        running = np.cumsum(people)
        wanted = np.arange(1, groups) * running[-1] / groups
        holding = np.unique(np.searchsorted(running, wanted))
        bounds = np.concatenate([[-1], places, [1]])
        if not len(crowded := holding[people[holding] > max(1, running[-1] // 1000)]):
            break
        parts = np.arange(1, _PARTS) / _PARTS
        inner = bounds[crowded, None] + np.diff(bounds)[crowded, None] * parts
        finer = np.union1d(places, inner)
    nearest = np.unique(np.abs(running[:-1] - wanted[:, None]).argmin(axis=1))
    starts = np.append(0, nearest + 1)
    rows, people = (np.diff(np.append(0, np.cumsum(c))[[*starts, -1]]) for c in (rows, people))
    ends = bins.merged_ends(rows[None], people[None], min_cell)
    return edges[nearest[ends[:-1]]], np.diff(np.cumsum(rows)[ends], prepend=0)

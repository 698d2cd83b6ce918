"""What a plan fixes about risk groups: how many, and the grid of their curves."""

import math
from fractions import Fraction
from typing import Any

from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.sums import KaplanMeier
from veilfit.common.errors import PlanError
from veilfit.plan.columns import Column
from veilfit.plan.grid import MAX_STEPS, Grid
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan, section

GROUP = "(risk group)"
# Calibration needs groups, whether the plan asks for them or not.
USUAL_GROUPS = 4
_LEAST_STEPS = 50


class Grouping:
    def __init__(self, keys: Any, plan: Plan, layout: Layout) -> None:
        if "start" in layout.responses:
            raise PlanError(
                "A risk group is of people who are scored at time zero, which Surv(start, stop, "
                "event) does not give. Remove risk_groups."
            )
        self.keys, self.plan = keys, plan
        self.groups: int = keys.risk_groups or USUAL_GROUPS
        # None until the times' pooled moments are known.
        self.grid: Grid | None = getattr(keys, "grid", None)
        if keys.times and not self.grid:
            self.grid = _grid_through(keys.times)
        if self.grid:
            self.curves(self.groups, self.grid)

    def curves(self, groups: int, grid: Grid) -> KaplanMeier:
        """The Kaplan-Meier analysis of a column that holds each row's group."""
        given = {"name": self.keys.name, "model": "km", "cluster": self.keys.cluster}
        given["formula"] = f"{self.keys.expanded.response.typed} ~ `{GROUP}`"
        keys = section(KmKeys, given | {"grid": grid, "times": self.keys.times}, "it")
        columns = self.plan.columns | {GROUP: Column(levels=[*range(1, groups + 1)])}
        return KaplanMeier(keys, self.plan.model_copy(update={"columns": columns, "analysis": []}))

    def grid_for(self, mean: float, sd: float) -> Grid:
        """By default, up to the times' sum of squares over their sum, which is within follow-up."""
        if self.grid:
            return self.grid
        horizon = mean + sd * sd / mean if mean > 0 else 1.0
        leading, power = f"{horizon:e}".split("e")
        first = 5 if float(leading) < 2 else 10 if float(leading) < 5 else 20
        step = float(f"{first}e{int(power) - 2}")
        return Grid(step=step, end=float(f"{step * int(horizon / step):.12g}"))


def _grid_through(times: list[float]) -> Grid:
    exact = [Fraction(f"{time:.12g}") for time in times]
    unit = math.lcm(*(time.denominator for time in exact))
    step = Fraction(math.gcd(*(int(time * unit) for time in exact)), unit)
    if (steps := max(exact) / step) > MAX_STEPS:
        raise PlanError(
            "Calibration and risk groups need curves on a grid that holds all the times, and it "
            f"would have over {MAX_STEPS:,} steps. Give rounder times, such as whole days."
        )
    parts = next(parts for parts in (1, 2, 5, 10, 20, 50) if steps * parts >= _LEAST_STEPS)
    return Grid(step=float(step / parts), end=float(max(exact)))

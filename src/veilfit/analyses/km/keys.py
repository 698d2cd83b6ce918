"""The keys of Kaplan-Meier curves."""

from pydantic import model_validator

from veilfit.plan.grid import Grid, round_multiples
from veilfit.plan.keys import GroupedKeys, Times
from veilfit.plan.syntax import Node


class KmKeys(GroupedKeys):
    grid: Grid
    weighted_by: str | None = None
    imputed_by: str | None = None
    times: Times | None = None

    @model_validator(mode="after")
    def _times_lie_on_the_grid(self) -> "KmKeys":
        for time in self.times or ():
            steps = time / self.grid.step
            if abs(steps - round(steps)) > 1e-9 * steps or round(steps) > self.grid.steps:
                raise ValueError(
                    f"has {time:g} in times, which is not on its grid. Use multiples of "
                    f"{self.grid.step:g}, up to {self.grid.end:g}"
                )
        return self

    @property
    def tabulated_steps(self) -> list[int]:
        """Those that end at `times`, counted from zero."""
        grid = self.grid
        counts = [round(time / grid.step) for time in self.times or ()]
        return sorted({count - 1 for count in counts or round_multiples(grid.step, grid.steps)})

    def grouped_by(self) -> list[Node]:
        return [*self.expanded.variables, *self.expanded.strata]

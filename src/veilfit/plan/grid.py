"""A grid of times that all sites share: step, 2 * step, ..., end."""

import math
from itertools import count

import numpy as np
from pydantic import model_validator

from veilfit.common.arrays import Floats, Ints
from veilfit.plan.columns import Section
from veilfit.plan.keys import Positive

MAX_STEPS = 10_000
# In steps. It keeps 0.1 + 0.2 on the grid point 0.3.
_ROUNDING = 1e-8


class Grid(Section):
    step: Positive
    end: Positive

    @model_validator(mode="after")
    def _whole_steps(self) -> "Grid":
        steps = self.end / self.step
        if steps > MAX_STEPS:
            raise ValueError(f"has over {MAX_STEPS:,} steps. Use a longer step")
        if steps < 0.5 or abs(steps - round(steps)) > _ROUNDING:
            whole = math.ceil(steps) * self.step
            raise ValueError(f"needs an end that is a multiple of its step, such as {whole:.12g}")
        return self

    @property
    def steps(self) -> int:
        return round(self.end / self.step)

    @property
    def times(self) -> Floats:
        return np.arange(1, self.steps + 1, dtype=np.float64) * self.step

    def rounded_up(self, times: Floats) -> Ints:
        """Each time in steps: 0 for zero or less, and `steps + 1` for any time past the end."""
        return np.ceil(times / self.step - _ROUNDING).clip(0, self.steps + 1).astype(np.int64)


def round_multiples(step: float, steps: int, most: int = 6) -> range:
    """Evenly spaced numbers of steps, at most so many, whose times are round."""
    # A coarse step is the user's unit, such as a month, so half a year of them is round too.
    leading = (1, 2, 5) if f"{step:e}".startswith("1.000") else (1, 2, 3, 4, 6)
    strides = (first * 10**power for power in count() for first in leading)  # Integers.
    stride = next(stride for stride in strides if steps // stride <= most)
    return range(stride, steps + 1, stride)

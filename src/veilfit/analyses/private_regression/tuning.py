"""Chooses noisy ADMM's settings on a surrogate cohort, which is made from the plan alone.

Near its optimum ADMM is linear, so the surrogate is needed only through its information matrix.
Nothing is drawn at random, and so all parties choose alike.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact

_SHARES = np.array([1, 2, 3]) / 6
SITES = len(_SHARES)
_ITERATIONS = (3, 4, 5, 6, 8, 10, 12, 16, 20, 25, 30, 40, 50, 60)
_RHOS = np.sqrt(np.ldexp(1.0, np.arange(-12, 6)))
# An outcome's variance: where it is common, and where it is rare or the columns are correlated.
_VARIANCES = np.array([0.2, 0.05])
_EFFECT_PER_SD = 0.5


class AdmmSchedule(NamedTuple):
    rho: float
    iterations: int
    # The estimate is the mean of this many of the last iterates.
    averaged: int


@dataclass(frozen=True)
class Surrogate:
    """Independent columns with these means and spreads, after `leading` constants."""

    rows: int
    leading: int
    mean: Floats
    spread: Floats

    def choose(
        self, norm: float, budget: float, rho: float | None, iterations: int | None
    ) -> AdmmSchedule:
        """The least squared error, from noise and from stopping early. Given settings are kept."""
        mean = np.concatenate([np.ones(self.leading), self.mean])
        spread = np.concatenate([np.zeros(self.leading), self.spread])
        moments = exact.eigh(np.outer(mean, mean) + np.diag(spread * spread))[0].clip(1e-12)
        information = self.rows * np.outer(_VARIANCES, moments).ravel()
        rhos = np.array([rho]) if rho else _RHOS * exact.mean(information) / SITES
        counts = [iterations] if iterations else _ITERATIONS
        shortfall, echo = _responses(information, rhos, max(counts))
        # Weighted by the information, an error is one in the linear predictor.
        weight = np.tile(moments, len(_VARIANCES))
        errors = {}
        for count in counts:
            variance = (
                1.5 * count * (count + 1) / 2 * np.square(norm / (SITES * rhos)) / (2 * budget)
            )
            for last in {1, (count + 1) // 2}:
                bias = _EFFECT_PER_SD * exact.mean(shortfall[count - last : count], axis=0)
                summed = np.cumsum(echo[:count], axis=0)
                summed[last:] -= summed[:-last].copy()
                error = exact.total(bias * bias) + variance * exact.times(
                    exact.total(np.square(summed / last), axis=0), weight
                )
                best = int(error.argmin())
                errors[AdmmSchedule(float(rhos[best]), count, last)] = error[best]
        return min(errors, key=errors.__getitem__)


def _responses(information: Floats, rhos: Floats, iterations: int) -> tuple[Floats, Floats]:
    """By iteration, rho and direction: what is left of the start's error, and of one noise."""
    local = _SHARES[:, None, None, None] * information
    keep = rhos[:, None] / (local + rhos[:, None])
    # The optimum is at zero. The first case starts 1 away, and the second has 1 added to z.
    message = np.zeros((SITES, 2, len(rhos), len(information)))
    message[:, 0] = 1
    z, path = np.ones(message.shape[1:]), []
    for _ in range(iterations + 1):
        path.append(z)
        message = message - z + keep * (2 * z - message)
        z = exact.mean(message, axis=0)
    found = np.array(path)
    return found[1:, 0], found[:-1, 1]

"""Consensus ADMM over N sites, from zero. This is the lead's side; `admm_site` has the rest.

x_k = argmin f_k(x) + rho/2 |x - z + u_k|^2        at site k
z   = prox of the penalty / (N rho) at mean(x_k + u_k)
u_k += x_k - z                                     at site k, once it has the new z

A site learns z one round after sending x_k + u_k, so an iteration's residual rides in the next.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.numerics.problem import NoStart, Penalty, Solution, Trace

TOLERANCE = 1e-4
MAX_ITERATIONS = 1000
# Convergence is proved for a rho that stops changing.
_MOST_ADAPTATIONS = 50


class Proposed(Protocol):
    """Totals over sites: |x_k - z|^2 and f_k at the z just sent, and the next x_k + u_k."""

    @property
    def residual(self) -> float: ...
    @property
    def loss(self) -> float: ...
    @property
    def proposals(self) -> Floats: ...


@dataclass(frozen=True)
class Settings:
    rho: float
    adapt: bool
    tolerance: float = TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    # Where the loss flattens without end, rho would shrink until the local steps fail.
    least_rho: float = 0.0


def admm(
    propose: Callable[[Floats, float], Generator[Any, Any, Proposed | None]],
    penalty: Penalty,
    sites: int,
    settings: Settings,
) -> Generator[Any, Any, Solution]:
    """`propose` takes z and rho."""
    z, trace = np.zeros(len(penalty.l1)), Trace()
    rho, adaptations = settings.rho, 0
    wanted_rho, dual = rho, np.inf
    iteration = 0
    while True:
        if (totals := (yield from propose(z, float(wanted_rho)))) is None:
            raise NoStart
        primal = math.sqrt(totals.residual / sites)
        if iteration:
            trace.z.append(z)
            trace.primal.append(primal)
            trace.dual.append(dual)
            trace.rho.append(rho)
        converged = max(primal, dual) < settings.tolerance
        if converged or iteration == settings.max_iterations:
            return Solution(z, totals.loss, iteration, converged, trace=trace)
        steady, rho = rho == wanted_rho, wanted_rho
        if settings.adapt and iteration and steady and adaptations < _MOST_ADAPTATIONS:
            wanted_rho = max(rho * _balance(primal, dual, rho), settings.least_rho)
            adaptations += wanted_rho != rho
        previous, z = z, penalty.prox(totals.proposals / sites, sites * rho)
        dual = rho * exact.norm(z - previous)
        iteration += 1


def _balance(primal: float, dual: float, rho: float) -> float:
    """A larger rho pulls the sites together; a smaller one lets the consensus move."""
    moved = dual / rho
    return 2.0 if primal > 3 * moved else 0.5 if moved > 3 * primal else 1.0

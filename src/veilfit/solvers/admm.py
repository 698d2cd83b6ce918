"""Consensus ADMM over N sites, from zero.

x_k = argmin f_k(x) + rho/2 |x - z + u_k|^2        at site k
z   = prox of the penalty / (N rho) at mean(x_k + u_k)
u_k += x_k - z                                     at site k, once it has the new z

A site learns z one round after sending x_k + u_k, so an iteration's residual rides in the next.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from veilfit.arrays import Floats
from veilfit.solvers import linear
from veilfit.solvers.problem import Loss, NoStart, Penalty, Solution, Trace

__all__ = ["Trace"]

TOLERANCE = 1e-4
MAX_ITERATIONS = 1000
_LOCAL_STEPS = 200
# Convergence is proved for a rho that stops changing.
_MOST_ADAPTATIONS = 50


class Consensus(NamedTuple):
    z: Floats
    rho: float


class Proposals(NamedTuple):
    """Totals over sites: |x_k - z|^2 and f_k at the z just sent, and the next x_k + u_k."""

    residual: float
    value: float
    proposals: Floats


@dataclass(frozen=True)
class Settings:
    rho: float
    adapt: bool
    tolerance: float = TOLERANCE
    max_iterations: int = MAX_ITERATIONS
    # Where the loss flattens without end, rho would shrink until the local steps fail.
    least_rho: float = 0.0


class SiteIterate(NamedTuple):
    """What a site carries between rounds. It keeps rho * u, which a change of rho leaves alone."""

    x: Floats
    dual: Floats
    rho: float


def admm(
    penalty: Penalty, sites: int, settings: Settings, trace: Trace
) -> Generator[Consensus, Proposals | None, Solution]:
    """The coordinator's side."""
    z = np.zeros(len(penalty.l1))
    rho, adaptations = settings.rho, 0
    wanted_rho, dual = rho, np.inf
    iteration = 0
    while True:
        totals = yield Consensus(z, wanted_rho)
        if totals is None:
            raise NoStart
        primal = float(np.sqrt(totals.residual / sites))
        if iteration:
            trace.z.append(z)
            trace.primal.append(primal)
            trace.dual.append(dual)
            trace.rho.append(rho)
        converged = max(primal, dual) < settings.tolerance
        if converged or iteration == settings.max_iterations:
            return Solution(z, totals.value, iteration, converged, trace=trace)
        steady, rho = rho == wanted_rho, wanted_rho
        if settings.adapt and iteration and steady and adaptations < _MOST_ADAPTATIONS:
            wanted_rho = max(rho * _balance(primal, dual, rho), settings.least_rho)
            adaptations += wanted_rho != rho
        previous, z = z, penalty.prox(totals.proposals / sites, sites * rho)
        dual = rho * float(np.linalg.norm(z - previous))
        iteration += 1


def _balance(primal: float, dual: float, rho: float) -> float:
    """A larger rho pulls the sites together; a smaller one lets the consensus move."""
    moved = dual / rho
    return 2.0 if primal > 3 * moved else 0.5 if moved > 3 * primal else 1.0


class LocalProblem:
    """A site's side. With fewer rows than terms it works in the span of the rows."""

    def __init__(self, loss: Loss, x: Floats) -> None:
        self.loss = loss
        self.x = x
        self.span = np.linalg.qr(x.T)[0] if len(x) < x.shape[1] else np.eye(x.shape[1])
        self.reduced = x @ self.span if len(x) < x.shape[1] else x

    def minimize(self, centre: Floats, rho: float, start: Floats) -> Floats:
        """argmin loss(b) + rho/2 |b - centre|^2, by Newton from `start`."""
        base = self.x @ centre
        shift = (start - centre) @ self.span
        point = self.loss.at(base + self.reduced @ shift)
        for _ in range(_LOCAL_STEPS):
            gradient = point.slope @ self.reduced + rho * shift
            hessian = point.hessian(self.reduced)
            hessian.flat[:: len(shift) + 1] += rho
            step = -linear.solve(hessian, gradient)
            # The error after this step is about its square.
            if -(gradient @ step) < 1e-9:
                return centre + self.span @ (shift + step)
            allowed = point.value + rho / 2 * (shift @ shift) + 1e-12 * abs(point.value)
            for _ in range(_LOCAL_STEPS):
                trial = shift + step
                point = self.loss.at(base + self.reduced @ trial)
                if point.value + rho / 2 * (trial @ trial) <= allowed:
                    break
                step /= 2
            else:
                break
            shift = trial
        raise ArithmeticError("the local ADMM step did not converge")

    def advance(self, last: SiteIterate | None, asked: Consensus) -> tuple[SiteIterate, Proposals]:
        z, rho = asked
        last = last or SiteIterate(z, np.zeros(len(z)), rho)
        gap = last.x - z
        dual = last.dual + last.rho * gap
        x = self.minimize(z - dual / rho, rho, last.x)
        value = self.loss.at(self.x @ z).value
        return SiteIterate(x, dual, rho), Proposals(float(gap @ gap), value, x + dual / rho)

"""A site's side of consensus ADMM."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from veilfit.common.arrays import Floats

_LOCAL_STEPS = 200


class LossAt(Protocol):
    """A loss at given linear predictors. `slope` is its derivative by each of them."""

    @property
    def value(self) -> float: ...
    @property
    def slope(self) -> Floats: ...
    def hessian(self, x: Floats) -> Floats: ...


class SiteIterate(NamedTuple):
    """What a site carries between rounds. It keeps rho * u, which a change of rho leaves alone."""

    x: Floats
    dual: Floats
    rho: float

    def advance(
        self, z: Floats, rho: float, minimize: Callable[[Floats, float, Floats], Floats]
    ) -> tuple["SiteIterate", float, Floats]:
        """The next iterate, this one's squared residual, and the proposal."""
        gap = self.x - z
        dual = self.dual + self.rho * gap
        x = minimize(z - dual / rho, rho, self.x)
        return SiteIterate(x, dual, rho), float(gap @ gap), x + dual / rho


class LocalProblem:
    """With fewer rows than terms it works in the span of the rows."""

    def __init__(self, x: Floats) -> None:
        self.x = x
        self.span = np.linalg.qr(x.T)[0] if len(x) < x.shape[1] else np.eye(x.shape[1])
        self.reduced = x @ self.span if len(x) < x.shape[1] else x

    def minimize(
        self, loss: Callable[[Floats], LossAt], centre: Floats, rho: float, start: Floats
    ) -> Floats:
        """argmin loss(x b) + rho/2 |b - centre|^2, by Newton from `start`."""
        base = self.x @ centre
        shift = (start - centre) @ self.span
        point = loss(base + self.reduced @ shift)
        for _ in range(_LOCAL_STEPS):
            gradient = point.slope @ self.reduced + rho * shift
            hessian = point.hessian(self.reduced)
            hessian.flat[:: len(shift) + 1] += rho
            step = -_solve(hessian, gradient)
            # The error after this step is about its square.
            if -(gradient @ step) < 1e-9:
                return centre + self.span @ (shift + step)
            allowed = point.value + rho / 2 * (shift @ shift) + 1e-12 * abs(point.value)
            for _ in range(_LOCAL_STEPS):
                trial = shift + step
                point = loss(base + self.reduced @ trial)
                if point.value + rho / 2 * (trial @ trial) <= allowed:
                    break
                step /= 2
            else:
                break
            shift = trial
        raise ArithmeticError("the local ADMM step did not converge")


def _solve(matrix: Floats, right: Floats) -> Floats:
    """By Cholesky. A singular matrix gets the least ridge that lets it factor."""
    if not len(right):
        return right
    ridge = 1e-14 * max(matrix.diagonal().max(), 1e-30)
    while True:
        _, solution, failed = lapack.dposv(matrix, right)
        if not failed or not np.isfinite(ridge):
            return np.asarray(solution, np.float64)
        matrix = matrix + ridge * np.eye(len(matrix))
        ridge *= 100

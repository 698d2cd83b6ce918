"""The calibration intercept and slope, by Newton's method on sums from anywhere."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from veilfit.analyses.validation.sums import CalibrationScore
from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact
from veilfit.numerics.newton import newton
from veilfit.numerics.problem import Derivatives, NoStart, Penalty
from veilfit.sums import Lead, together

AtLine = Callable[[Floats], Lead[CalibrationScore.Total | None]]


class _Free(NamedTuple):
    loss: float
    gradient: Floats
    hessian: Floats


def calibrate(at_line: AtLine, classes: Ints) -> Lead[Floats]:
    """The intercept with its variance, and the slope with its. NaN where there is no estimate."""
    null = np.array([exact.log(classes[1] / classes[0]), 0.0])
    fits = [_fit(at_line, np.array([0.0, 1.0]), free=1), _fit(at_line, null, free=2)]
    return np.array((yield from together(fits)))


def _fit(at_line: AtLine, start: Floats, free: int) -> Lead[list[float]]:
    """The last of the line's first `free` parameters."""
    products, own = np.zeros((2, 2)), slice(free)

    def evaluate(theta: Floats, working: Ints) -> Lead[Derivatives | None]:
        if (at := (yield from at_line(np.append(theta, start[free:])))) is None:
            return None
        products[:] = at.products
        return _Free(at.loss, at.gradient[own], at.hessian[own, own])

    try:
        found = yield from newton(evaluate, Penalty.none(free), start[own])
    except NoStart:
        return [np.nan, np.nan]
    if not found.converged or found.aliased or found.curvature is None:
        return [np.nan, np.nan]
    covariance = exact.inverse(found.curvature.hessian)
    if products.any():
        covariance = exact.matmul(covariance, products[own, own], covariance)
    return [found.theta[-1], covariance[-1, -1]]

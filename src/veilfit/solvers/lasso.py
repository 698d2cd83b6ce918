"""The lasso on a quadratic, solved to rounding error."""

import numpy as np

from veilfit.arrays import Floats
from veilfit.solvers.linear import solve

_MAX_PASSES = 500


def minimize_quadratic(hessian: Floats, gradient: Floats, start: Floats, l1: Floats) -> Floats:
    """The b that minimises gradient.(b - start) + (b - start)'hessian(b - start)/2 + l1.|b|.

    Coordinate steps bring terms in; a linear solve on those terms then does what coordinate
    descent would need thousands of sweeps for.
    """
    beta = start.copy()
    slack = 1e-12 * max(np.abs(gradient).max(initial=0), l1.max(initial=0))
    usable = hessian.diagonal() > 0
    for passes in range(_MAX_PASSES):
        slope = gradient + hessian @ (beta - start)
        excess = np.where((beta == 0) & usable, np.abs(slope) - l1, 0)
        entering = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > slack)]
        if passes and not len(entering):
            break
        for term in entering:
            if (pull := abs(slope[term]) - l1[term]) > slack:
                beta[term] = -np.sign(slope[term]) * pull / hessian[term, term]
                slope += hessian[term] * beta[term]
        _solve_on_support(hessian, slope, beta, l1)
    return beta


def _solve_on_support(hessian: Floats, slope: Floats, beta: Floats, l1: Floats) -> None:
    """Move beta to the optimum with its present signs, dropping terms that reach zero."""
    while len(support := np.flatnonzero(beta)):
        signs = np.sign(beta[support])
        step = -solve(hessian[np.ix_(support, support)], slope[support] + l1[support] * signs)
        crossing = (np.sign(beta[support] + step) != signs) & (l1[support] > 0)
        if not crossing.any():
            beta[support] += step
            return
        reach = -beta[support[crossing]] / step[crossing]
        step *= reach.min()
        beta[support] += step
        beta[support[crossing][reach.argmin()]] = 0
        slope += step @ hessian[support]

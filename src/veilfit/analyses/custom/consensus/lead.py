"""The lead's half of consensus over cvxpy problems.

With a given rho it is the built-in ADMM. Without one, distances are measured in the metric of the
problems' own products, and rho and the stopping rule follow the problem's scale. So the units of
the data, and correlated terms, do not slow it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from veilfit.analyses.custom.consensus import sums
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import admm
from veilfit.numerics.lasso import Quadratic
from veilfit.numerics.problem import Penalty, Solution, Trace
from veilfit.sums import Lead, ask

# The rounds besides the iterations.
OTHER_ROUNDS = 4
# This share of each entry's own product is added to it, so that aliased terms have a distance.
_RIDGE = 1e-8
# rho changes only if one residual is this many times the other, and at most by the second factor.
_UNBALANCED, _MOST_CHANGE = 3, 10
# Convergence is proved for a rho that stops changing.
_MOST_ADAPTATIONS = 50

Proposer = Callable[[Floats, float], Lead[sums.Propose.Total]]


class Settings(NamedTuple):
    l1: ArrayLike
    l2: ArrayLike
    rho: float | None
    tolerance: float
    max_iterations: int


@dataclass(frozen=True)
class Consensus:
    x: Floats
    # The objective at `x`, with the penalty. None if that lies just outside its domain.
    fun: float | None
    solution: Solution

    @property
    def doubt(self) -> str | None:
        if self.solution.converged:
            return None
        return (
            f"ADMM has not converged in {self.solution.iterations:,} iterations: the sites still "
            f"differ by {self.solution.trace.primal[-1]:.2g}. Allow more, or check that some "
            "point meets all sites' constraints and that the pooled problem is bounded."
        )


def find_consensus(settings: Settings, sites: int) -> Lead[Consensus]:
    shape, sign = yield from _agreed_shape()
    size = math.prod(shape)
    penalty = Penalty(_weights("l1", settings.l1, shape), _weights("l2", settings.l2, shape))
    root = np.ones(size)
    if settings.rho is None:
        products, rows = yield from ask(sums.Products(size))
        root = _root_of(sums.square_or_diagonal(products * sums.PRODUCT_UNIT / max(rows, 1), size))
    unsent = [root.ravel()]

    def propose(z: Floats, rho: float) -> Lead[sums.Propose.Total]:
        return ask(sums.Propose(z, rho, unsent.pop() if unsent else np.zeros(0)))

    if settings.rho is None:
        solution = yield from _scaled_admm(propose, root, penalty, sites, settings)
    else:
        fixed = admm.Settings(settings.rho, False, settings.tolerance, settings.max_iterations)
        solution = yield from admm.admm(propose, penalty, sites, fixed)
    value, undefined = yield from ask(sums.Objective(solution.theta))
    fun = None if undefined else sign * (value + penalty.value(solution.theta))
    return Consensus(solution.theta.reshape(shape), fun, solution)


def _agreed_shape() -> Lead[tuple[tuple[int, ...], int]]:
    """The shared variable's, and -1 if the problems are maximised."""
    summed, squares = yield from ask(sums.Shape())
    if (summed * summed != summed[0] * squares).any():
        raise AnalysisRefused(
            "The sites' problems differ in the shape of the shared variable, or in whether they "
            "are minimised. Neither may depend on the rows."
        )
    _, minimised, dimensions, *sides = (summed // summed[0]).tolist()
    return tuple(sides[:dimensions]), 1 if minimised else -1


def _weights(key: str, given: Any, shape: tuple[int, ...]) -> Floats:
    try:
        weights = np.broadcast_to(np.asarray(given, np.float64), shape).ravel()
        if ((weights >= 0) & (weights < np.inf)).all():
            return weights
    except (TypeError, ValueError):
        pass
    raise AnalysisRefused(f"{key} must be a number of 0 or more, or such of the shape {shape}.")


def _root_of(products: Floats) -> Floats:
    """R with R'R = the products. An entry that has none is given the usual size."""
    own = products.diagonal() if products.ndim == 2 else products
    usual = np.median(own[own > 0]) if own.any() else 1.0
    added = np.where(own > 0, _RIDGE * own, usual)
    if products.ndim == 1:
        return np.asarray(np.sqrt(own + added))
    return np.asarray(linalg.cholesky(products + np.diag(added)))


def _scaled_admm(
    propose: Proposer, root: Floats, penalty: Penalty, sites: int, settings: Settings
) -> Lead[Solution]:
    """z is the consensus x, times `root`."""
    x = z = np.zeros(len(root))
    trace, tolerance, rho = Trace(), settings.tolerance, 1.0
    wanted_rho, adaptations, moved, largest, steepest = rho, 0, math.inf, 0.0, 0.0
    for iteration in range(settings.max_iterations + 1):
        totals = yield from propose(z, wanted_rho)
        apart = math.sqrt(totals.residual / sites)
        if iteration:
            trace.z.append(x)
            trace.primal.append(apart)
            trace.dual.append(rho * moved)
            trace.rho.append(rho)
            largest, steepest = max(largest, apart, moved), max(steepest, rho * moved)
        size = max(float(np.linalg.norm(z)), largest / 100)
        near = max(apart, moved) <= tolerance * size
        # A large rho also holds the consensus still. So the pooled slope must be small too: beside
        # the sites' own slopes once rho has settled, beside the objective, or beside rounding.
        slope, own_slope = rho * moved, wanted_rho * math.sqrt(totals.duals / sites)
        level = (
            (moved <= _UNBALANCED * apart and slope <= math.sqrt(tolerance) * own_slope)
            or sites * slope * size <= tolerance * abs(totals.loss)
            or slope <= 1e-12 * steepest
        )
        if (converged := near and level) or iteration == settings.max_iterations:
            break
        steady, rho = rho == wanted_rho, wanted_rho
        if iteration and steady and adaptations < _MOST_ADAPTATIONS:
            wanted_rho = rho * _balance(apart, moved)
            adaptations += wanted_rho != rho
        x = _prox(totals.proposals / sites, sites * rho, root, penalty, x)
        previous, z = z, root @ x if root.ndim == 2 else root * x
        moved = float(np.linalg.norm(z - previous))
    return Solution(x, totals.loss, iteration, converged, trace=trace)


def _balance(apart: float, moved: float) -> float:
    """A larger rho pulls the sites together; a smaller one lets the consensus move."""
    ratio = (apart + 1e-300) / (moved + 1e-300)
    if 1 / _UNBALANCED <= ratio <= _UNBALANCED:
        return 1.0
    return min(max(math.sqrt(ratio), 1 / _MOST_CHANGE), _MOST_CHANGE)


def _prox(target: Floats, weight: float, root: Floats, penalty: Penalty, start: Floats) -> Floats:
    """The x that minimises the penalty + weight/2 |root x - target|^2."""
    if root.ndim == 1:
        return penalty.prox(target / root, weight * root**2)
    if not (penalty.l1.any() or penalty.l2.any()):
        return np.asarray(linalg.solve_triangular(root, target))
    # The lasso's solver wants entries of one size.
    hessian = weight * root.T @ root + np.diag(penalty.l2)
    unit = 1 / np.sqrt(hessian.diagonal())
    gradient = unit * (hessian @ start - weight * root.T @ target)
    solver = Quadratic(unit[:, None] * hessian * unit)
    return np.asarray(unit * solver.minimize(gradient, start / unit, unit * penalty.l1))

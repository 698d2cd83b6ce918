"""The search for the variances: Fisher scoring while they are far off, and then Newton's method.

Scoring moves the covariance itself, and for balanced groups gets there in one step from anywhere.
Newton's method moves its factor L, so it can end on a variance of zero.
"""

from typing import NamedTuple

import numpy as np

from veilfit.analyses.regression.mixed.criteria import Criterion, Point
from veilfit.analyses.regression.mixed.structure import Structure
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.numerics.problem import NoStart
from veilfit.sums import Lead

_SCORING_STEPS = 4
# Scoring goes on while it moves some entry of L by this share of the largest.
_FAR = 0.2
# A step of scoring leaves at least this share of the least variance.
_LEAST_LEFT = 0.01
# On step'H step: what is left to go is under 1e-5 standard errors.
_SETTLED = 1e-10
# Below this, a step's gain can be lost in the rounding of a large loss.
_NEARLY_SETTLED = 1e-6
# As a share of the largest curvature. Where a variance is zero, its correlations have none.
_FLAT = 1e-10
_CONCAVE = 1e-4


class Found(NamedTuple):
    point: Point
    iterations: int
    converged: bool


def minimize(criterion: Criterion, start: Floats) -> Lead[Found]:
    structure, left = criterion.model.structure, criterion.model.max_iterations
    if (at := (yield from criterion.at(start))) is None:
        raise NoStart
    iterations, last_decrement = 0, np.inf
    while iterations < min(_SCORING_STEPS, left) and (trial := _scored(structure, at)) is not None:
        there, left = (yield from criterion.at(trial)), left - 1
        if there is None or not there.loss < at.loss:
            break
        at, iterations = there, iterations + 1
    while True:
        step, decrement = _newton_step(structure, at)
        if decrement <= _SETTLED or last_decrement <= decrement <= _NEARLY_SETTLED:
            return Found(at, iterations, True)
        while True:
            if not left:
                return Found(at, iterations, False)
            there, left = (yield from criterion.at(at.parameters + step)), left - 1
            if there and there.loss <= at.loss + _NEARLY_SETTLED * (decrement <= _NEARLY_SETTLED):
                break
            step /= 2
        at, iterations, last_decrement = there, iterations + 1, decrement


def _scored(structure: Structure, at: Point) -> Floats | None:
    """The parameters after a step of scoring, or None if that would move them little."""
    terms = len(at.parameters) - structure.size
    beta, theta = np.split(at.parameters, [terms])
    jacobian = structure.jacobian(theta)
    step = -exact.solve(exact.matmul(jacobian.T, at.information, jacobian), at.gradient[terms:])
    lower, before = structure.factor(exact.times(jacobian, step)), structure.covariance(theta)
    after, factor = before + lower + np.tril(lower, -1).T, np.zeros(before.shape)
    for block in structure.blocks:
        own = np.ix_(block, block)
        values, vectors = exact.eigh(after[own])
        least = max(_LEAST_LEFT * exact.eigh(before[own])[0][0], _FLAT * values[-1])
        factor[own] = _cholesky(exact.product(vectors * np.maximum(values, least), vectors.T))
    moved = factor[structure.rows, structure.columns]
    if not np.isfinite(moved).all() or np.abs(moved - theta).max() < _FAR * np.abs(theta).max():
        return None
    return np.append(beta - exact.solve(at.hessian[:terms, :terms], at.gradient[:terms]), moved)


def _cholesky(matrix: Floats) -> Floats:
    factor = matrix.copy()
    for row in range(len(factor)):
        later = slice(row + 1, None)
        factor[row:, row] /= np.sqrt(np.abs(factor[row, row]))
        factor[later, later] -= factor[later, row, None] * factor[later, row]
    return np.tril(factor)


def _newton_step(structure: Structure, at: Point) -> tuple[Floats, float]:
    """With its decrement. The coefficients follow the variances, whose step always goes down."""
    terms = len(at.parameters) - structure.size
    alone, follow, values, vectors = _eliminated(at, terms)
    gradient = at.gradient[terms:] + exact.times(follow.T, at.gradient[:terms])
    slopes = exact.times(vectors.T, gradient)
    along = -slopes / _sizes(values)
    reach = max(exact.norm(at.parameters[terms:]), 0.1)
    # Where a variance of zero is no optimum, the slope there is zero all the same.
    concave = (values < -_CONCAVE) & (np.abs(along) < reach / 10)
    along = np.where(concave, np.copysign(reach / 10, along), along)
    decrement = exact.dot(along * along, _sizes(values)) - exact.dot(alone, at.gradient[:terms])
    step = exact.times(vectors, along.clip(-reach, reach))
    return np.append(alone + exact.times(follow, step), step), abs(decrement)


def _eliminated(at: Point, terms: int) -> tuple[Floats, Floats, Floats, Floats]:
    """The coefficients' own step, how they follow L, and the eigensystem of what is left for L."""
    right = np.column_stack([at.gradient[:terms], at.hessian[:terms, terms:]])
    solved = -exact.solve(at.hessian[:terms, :terms], right)
    rest = at.hessian[terms:, terms:] + exact.product(at.hessian[terms:, :terms], solved[:, 1:])
    return solved[:, 0], solved[:, 1:], *exact.eigh(rest)


def _sizes(curvatures: Floats) -> Floats:
    sizes = np.abs(curvatures)
    return np.maximum(sizes, max(_FLAT * sizes.max(), 1e-30))


def coefficients_covariance(at: Point, terms: int) -> Floats:
    """Their part of the inverse Hessian, in which directions without curvature have no part."""
    _, follow, values, vectors = _eliminated(at, terms)
    curved = values > _CONCAVE * min(1, values[-1]) if values[-1] > 0 else values > 0
    spread = exact.product(follow, vectors[:, curved] / np.sqrt(values[curved]))
    return exact.inverse(at.hessian[:terms, :terms]) + exact.product(spread, spread.T)

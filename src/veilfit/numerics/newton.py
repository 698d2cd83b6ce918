"""Newton's method with step halving; with an L1 penalty, proximal Newton on a working set."""

from collections.abc import Generator
from enum import IntEnum
from typing import Any

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact
from veilfit.numerics.lasso import Quadratic
from veilfit.numerics.problem import Curvature, Derivatives, Evaluate, NoStart, Penalty, Solution

MAX_EVALUATIONS = 50
# The most terms whose Hessian is asked for: two million numbers.
MAX_HESSIAN_TERMS = 2000
# Up to here the Hessian fits one ciphertext, so a working set would save nothing.
_ALL_AT_ONCE = 120
_CANDIDATES = 100
_RELAXATION = 0.5
# On step'H step: the last step is under 1e-7 standard errors, so the Hessian is as exact.
_SETTLED = 1e-14
# A penalised fit needs no Hessian, and its last step squares the error.
_SETTLED_PENALIZED = 1e-11
# The same holds here, if the decrement has been seen to fall that fast.
_NEARLY_SETTLED = 1e-8
# Towards an infinite estimate, each step multiplies its variance by about e.
_GROWTH = 1.2
# A lasso's standardised coefficient of this size is no selected term, as when a column is doubled.
_ROUNDING = 1e-9
# A borrowed Hessian serves while each step leaves less than this of the decrement.
_SLOWEST_FALL = 0.25

Solver = Generator[Any, Any, Solution]


class Finish(IntEnum):
    """How near the optimum an unpenalised fit's last evaluation must be."""

    # The loss is a quadratic, so the first step reaches it.
    QUADRATIC = 1
    # Near enough for the coefficients and the loss, but not for the Hessian.
    NEAR = 2
    EXACT = 3


class TooManyActive(ArithmeticError):
    """More terms are non-zero than a Hessian may have."""


def newton(
    evaluate: Evaluate,
    penalty: Penalty,
    start: Floats,
    max_evaluations: int = MAX_EVALUATIONS,
    finish: Finish = Finish.EXACT,
    aliased: list[int] | None = None,
) -> Solver:
    """`aliased` entries stay at their start. By default they are found from the first Hessian."""
    penalized = penalty.l1.any() or penalty.l2.any()
    theta, working = start, np.arange(len(start))
    if penalty.l1.any() and len(theta) > _ALL_AT_ONCE:
        working = np.flatnonzero((theta != 0) | (penalty.l1 == 0))
    if (at := (yield from evaluate(theta, working))) is None:
        raise NoStart
    if aliased is None:
        aliased = [] if penalized else exact.aliased(at.hessian)
    size = max(abs(at.loss), 1)
    evaluations, iterations, last_decrement, last_hessian = 1, 0, np.inf, at.hessian
    while True:
        found = Solution(theta, at.loss, iterations, False, Curvature(working, at.hessian), aliased)
        local = _relaxed(penalty, at.gradient, theta, working)
        step, decrement = _step(at, theta, working, local, aliased)
        settled = _SETTLED_PENALIZED if penalized else _SETTLED
        if not penalized and finish == Finish.QUADRATIC and iterations:
            settled = np.inf
        elif not penalized and finish == Finish.NEAR and decrement < last_decrement / 1000:
            settled = _NEARLY_SETTLED
        if decrement <= settled and local is penalty and not _pulls_outside(at, working, penalty):
            return _after_last_step(found, at.gradient, step, penalty)
        # Near a finite optimum the decrement is squared each time; towards an infinite one it
        # shrinks by a constant factor while the steps stay long.
        if not penalized and last_decrement / 20 < decrement < 1e-9 * size:
            free = np.ix_(*[np.delete(working, aliased)] * 2)
            growth = exact.inverse(at.hessian[free]) - _GROWTH * exact.inverse(last_hessian[free])
            if np.abs(step).max() > 1e-4 and (growth.diagonal() > 0).any():
                found.flattening = growth
                return found
        last_decrement, last_hessian = decrement, at.hessian

        objective = at.loss + local.value(theta)
        while True:
            if evaluations >= max_evaluations:
                return found
            trial, wanted = theta + step, working
            if len(working) < len(theta):
                wanted = _working_set(at.gradient, theta, trial, penalty)
            there = yield from evaluate(trial, wanted)
            evaluations += 1
            if there and there.loss + local.value(trial) <= objective + 1e-12 * size:
                break
            step /= 2
        theta, at, working = trial, there, wanted
        iterations += 1


class Neighbour:
    """A penalised fit that lends its Hessian to like ones. It is inverted once for them all."""

    def __init__(self, fit: Solution, penalty: Penalty) -> None:
        assert fit.curvature is not None
        self.theta, (self.working, self.hessian) = fit.theta, fit.curvature
        self.quadratic = Quadratic(self.hessian + np.diag(penalty.l2[self.working]))
        # At its own optimum nothing moves, and the terms that are not zero are inverted.
        own, l1 = fit.theta[self.working], penalty.l1[self.working]
        self.quadratic.minimize(-l1 * np.sign(own), own, l1)


def from_neighbour(
    evaluate: Evaluate,
    penalty: Penalty,
    neighbour: Neighbour,
    share: float,
    max_evaluations: int,
    tolerance: float = 0.0,
) -> Solver:
    """A fit with `share` of its neighbour's rows and L2 penalty, which asks for gradients alone.

    Where that is slow, or a term outside the borrowed ones wants in, it goes on by Newton.
    A last step of `tolerance`, in standard errors, is short enough.
    """
    working, theta, best = neighbour.working, neighbour.theta, neighbour.theta
    quadratic = neighbour.quadratic.scaled(share)
    last_decrement, least, iterations = np.inf, np.inf, 0
    settled = max(_SETTLED_PENALIZED, tolerance * tolerance)
    while iterations < max_evaluations // 2:
        at = yield from evaluate(theta, np.arange(0))
        iterations += 1
        if at is None or not (objective := at.loss + penalty.value(theta)) <= least:
            break
        best, least = theta, objective + 1e-12 * max(abs(objective), 1)
        step, gradient = np.zeros(len(theta)), (at.gradient + penalty.l2 * theta)[working]
        own = quadratic.minimize(gradient, theta[working], penalty.l1[working]) - theta[working]
        step[working], decrement = own, exact.dot(own, exact.times(quadratic.hessian, own))
        if decrement <= settled and not _pulls_outside(at, working, penalty):
            borrowed = Curvature(working, neighbour.hessian * share)
            found = Solution(theta, at.loss, iterations, False, borrowed)
            return _after_last_step(found, at.gradient, step, penalty)
        if decrement <= settled or decrement > _SLOWEST_FALL * last_decrement:
            break
        theta, last_decrement = theta + step, decrement
    found = yield from newton(evaluate, penalty, best, max_evaluations - iterations)
    found.iterations += iterations
    return found


def _after_last_step(found: Solution, gradient: Floats, step: Floats, penalty: Penalty) -> Solution:
    assert found.curvature is not None
    own = step[found.curvature.working]
    # Along an L1 penalty the loss has a slope even at the optimum.
    bend = exact.dot(own, exact.times(found.curvature.hessian, own))
    found.loss += exact.dot(gradient, step) + bend / 2
    found.theta, found.converged = found.theta + step, True
    found.theta[(np.abs(found.theta) < _ROUNDING) & (penalty.l1 > 0)] = 0
    return found


def _pulls_outside(at: Derivatives, working: Ints, penalty: Penalty) -> bool:
    return bool(np.delete(np.abs(at.gradient) > penalty.l1 * (1 + 1e-9), working).any())


def _relaxed(penalty: Penalty, gradient: Floats, theta: Floats, working: Ints) -> Penalty:
    """A heavier L1 penalty for this step, while terms outside the working set pull hard.

    Few terms with little penalty would overfit in place of the absent ones, and be undone later.
    """
    absent = penalty.l1 > 0
    absent[working] = False
    factor = _RELAXATION * (np.abs(gradient[absent]) / penalty.l1[absent]).max(initial=0)
    return Penalty(penalty.l1 * factor, penalty.l2) if factor > 1 else penalty


def _step(
    at: Derivatives, theta: Floats, working: Ints, penalty: Penalty, aliased: list[int]
) -> tuple[Floats, float]:
    """The step to the optimum of the quadratic model, and its squared length in the Hessian."""
    hessian = at.hessian + np.diag(penalty.l2[working])
    if aliased:
        working = np.delete(working, aliased)
        hessian = hessian[np.ix_(working, working)]
    gradient, step = (at.gradient + penalty.l2 * theta)[working], np.zeros(len(theta))
    if not penalty.l1.any():
        step[working] = -exact.solve(hessian, gradient)
        return step, -exact.dot(step[working], gradient)
    # A family's own parameters can have a negative curvature far from the optimum.
    np.fill_diagonal(hessian, np.abs(hessian.diagonal()))
    own = Quadratic(hessian).minimize(gradient, theta[working], penalty.l1[working])
    step[working] = own - theta[working]
    return step, abs(exact.dot(step[working], exact.times(hessian, step[working])))


def _working_set(gradient: Floats, theta: Floats, trial: Floats, penalty: Penalty) -> Ints:
    """The terms in play, and the zeros whose gradient comes closest to moving them."""
    in_play = (theta != 0) | (trial != 0) | (penalty.l1 == 0)
    pull = np.divide(np.abs(gradient), penalty.l1, out=np.full(len(theta), np.inf), where=~in_play)
    playing = int(np.count_nonzero(in_play))
    size = min(playing + max(_CANDIDATES, playing // 2), MAX_HESSIAN_TERMS)
    if playing > size:
        raise TooManyActive
    return np.sort(np.argsort(-pull, kind="stable")[:size])

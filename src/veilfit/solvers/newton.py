"""Newton's method with step halving; with an L1 penalty, proximal Newton on a working set."""

from collections.abc import Generator
from enum import IntEnum

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.solvers import linear
from veilfit.solvers.lasso import minimize_quadratic
from veilfit.solvers.problem import Derivatives, NoStart, Penalty, Request, Solution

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

Newton = Generator[Request, Derivatives | None, Solution]


class Finish(IntEnum):
    """How near the optimum an unpenalised fit's last evaluation must be."""

    # The loss is a quadratic, so the first step reaches it.
    QUADRATIC = 1
    # Near enough for the coefficients and the loss, but not for the Hessian.
    NEAR = 2
    EXACT = 3


def newton(
    penalty: Penalty,
    start: Floats,
    max_evaluations: int = MAX_EVALUATIONS,
    finish: Finish = Finish.EXACT,
    known_aliased: list[int] | None = None,
) -> Newton:
    """Yields requests, and takes None for one that could not be evaluated."""
    lasso, penalized = penalty.l1.any(), penalty.l1.any() or penalty.l2.any()
    beta = start
    working = np.arange(len(beta))
    if lasso and len(beta) > _ALL_AT_ONCE:
        working = np.flatnonzero((beta != 0) | (penalty.l1 == 0))
    at = yield Request(beta, working)
    if at is None:
        raise NoStart
    aliased = known_aliased
    if aliased is None:
        aliased = [] if penalized else linear.aliased(at.hessian)
    size = max(abs(at.value), 1)
    settled = _SETTLED_PENALIZED if penalized else _SETTLED
    evaluations, iterations, last_decrement, last_hessian = 1, 0, np.inf, at.hessian

    def solution(converged: bool, flattening: Floats | None = None) -> Solution:
        assert at is not None and aliased is not None
        hessian = at.hessian if len(working) == len(beta) else None
        return Solution(beta, at.value, iterations, converged, hessian, aliased, flattening)

    while True:
        local = _relaxed(penalty, at.gradient, beta, working)
        step, decrement = _step(at, beta, working, local, aliased)
        outside = np.abs(at.gradient) > penalty.l1 * (1 + 1e-9)
        outside[working] = False
        if not penalized and finish == Finish.QUADRATIC and iterations:
            settled = np.inf
        elif not penalized and finish == Finish.NEAR and decrement < last_decrement / 1000:
            settled = _NEARLY_SETTLED
        elif not penalized:
            settled = _SETTLED
        if decrement <= settled and not outside.any() and local is penalty:
            # Along an L1 penalty the loss has a slope even at the optimum.
            change = at.gradient @ step + step[working] @ at.hessian @ step[working] / 2
            at = at._replace(value=at.value + float(change))
            beta = beta + step
            beta[(np.abs(beta) < _ROUNDING) & (penalty.l1 > 0)] = 0
            return solution(True)
        # Near a finite optimum the decrement is squared each time; towards an infinite one it
        # shrinks by a constant factor while the steps stay long.
        if not penalized and last_decrement / 20 < decrement < 1e-9 * size:
            free = np.ix_(*[np.delete(working, aliased)] * 2)
            now, before = linear.inverse(at.hessian[free]), linear.inverse(last_hessian[free])
            if np.abs(step).max() > 1e-4 and (now.diagonal() > _GROWTH * before.diagonal()).any():
                return solution(False, now - _GROWTH * before)
        last_decrement, last_hessian = decrement, at.hessian
        objective = at.value + local.value(beta)
        while True:
            if evaluations == max_evaluations:
                return solution(False)
            trial = beta + step
            wanted = working
            if len(working) < len(beta):
                wanted = _working_set(at.gradient, beta, trial, penalty)
            found = yield Request(trial, wanted)
            evaluations += 1
            if found and found.value + local.value(trial) <= objective + 1e-12 * size:
                break
            step /= 2
        beta, at, working = trial, found, wanted
        iterations += 1


def _relaxed(penalty: Penalty, gradient: Floats, beta: Floats, working: Ints) -> Penalty:
    """A heavier L1 penalty for this step, while terms outside the working set pull hard.

    Few terms with little penalty would overfit in place of the absent ones, and be undone later.
    """
    absent = penalty.l1 > 0
    absent[working] = False
    factor = _RELAXATION * (np.abs(gradient[absent]) / penalty.l1[absent]).max(initial=0)
    return Penalty(penalty.l1 * factor, penalty.l2) if factor > 1 else penalty


def _step(
    at: Derivatives, beta: Floats, working: Ints, penalty: Penalty, aliased: list[int]
) -> tuple[Floats, float]:
    """The step to the optimum of the quadratic model, and its squared length in the Hessian."""
    hessian = at.hessian + np.diag(penalty.l2[working])
    if aliased:
        working = np.delete(working, aliased)
        hessian = hessian[np.ix_(working, working)]
    gradient = (at.gradient + penalty.l2 * beta)[working]
    step = np.zeros(len(beta))
    if penalty.l1.any():
        start = beta[working]
        step[working] = minimize_quadratic(hessian, gradient, start, penalty.l1[working]) - start
    else:
        step[working] = -linear.solve(hessian, gradient)
    return step, float(step[working] @ hessian @ step[working])


def _working_set(gradient: Floats, beta: Floats, trial: Floats, penalty: Penalty) -> Ints:
    """The terms in play, and the zeros whose gradient comes closest to moving them."""
    in_play = (beta != 0) | (trial != 0) | (penalty.l1 == 0)
    urge = np.divide(np.abs(gradient), penalty.l1, out=np.full(len(beta), np.inf), where=~in_play)
    playing = int(in_play.sum())
    size = min(playing + max(_CANDIDATES, playing // 2), MAX_HESSIAN_TERMS)
    if playing > size:
        raise TooManyActive
    return np.sort(np.argsort(-urge, kind="stable")[:size])


class TooManyActive(ArithmeticError):
    """More terms are non-zero than a Hessian may have."""

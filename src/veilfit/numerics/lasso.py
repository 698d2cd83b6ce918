"""The lasso on a quadratic, solved to rounding error."""

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact

_MAX_PASSES = 500
# A term with less of its curvature as its own is a combination of the support's others.
_SINGULAR = 1e-10
# It is then given this much, so that the step is long but finite.
_DAMPING = 1e-6


class Quadratic:
    """A Hessian, and its inverse among the terms that are not zero, which is kept up to date."""

    def __init__(self, hessian: Floats) -> None:
        self.hessian = hessian
        self._support: list[int] = []
        self._inverse = np.empty(hessian.shape)
        self._damped = False

    def minimize(self, gradient: Floats, start: Floats, l1: Floats) -> Floats:
        """The b that minimises gradient.(b - start) + (b - start)'hessian(b - start)/2 + l1.|b|.

        Coordinate steps bring terms in; a linear solve on those terms then does what coordinate
        descent would need thousands of sweeps for.
        """
        hessian, beta = self.hessian, start.copy()
        slack = 1e-12 * max(np.abs(gradient).max(initial=0), l1.max(initial=0))
        usable = hessian.diagonal() > 0
        for passes in range(_MAX_PASSES):
            moved = np.flatnonzero(beta != start)
            slope = gradient + exact.times(hessian[moved].T, (beta - start)[moved])
            excess = np.where((beta == 0) & usable, np.abs(slope) - l1, 0)
            entering = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > slack)]
            if passes and not len(entering):
                break
            for term in entering.tolist():
                if (pull := abs(slope[term]) - l1[term]) > slack:
                    beta[term] = -np.sign(slope[term]) * pull / hessian[term, term]
                    slope += hessian[term] * beta[term]
            self._follow(beta)
            self._solve_on_support(slope + l1 * np.sign(beta), beta, l1)
        return beta

    def _solve_on_support(self, slope: Floats, beta: Floats, l1: Floats) -> None:
        """Move beta to the optimum with its present signs, dropping terms that reach zero."""
        while size := len(support := np.array(self._support, np.int64)):
            own = beta[support]
            step = -exact.times(self._inverse[:size, :size].T, slope[support])
            crossing = np.flatnonzero(((own + step) * own <= 0) & (l1[support] > 0))
            if not len(crossing):
                beta[support] += step
                return
            reach = -own[crossing] / step[crossing]
            first = int(crossing[reach.argmin()])
            beta[support] += step * reach.min()
            beta[support[first]] = 0
            slope *= 1 - reach.min()
            self._drop(first)

    def _follow(self, beta: Floats) -> None:
        if self._damped:
            # Its large entries have left their rounding error in the rest.
            self._support, self._damped = [], False
        for place in reversed(range(len(self._support))):
            if not beta[self._support[place]]:
                self._drop(place)
        for term in sorted(set(np.flatnonzero(beta).tolist()).difference(self._support)):
            self._add(term)

    def _add(self, term: int) -> None:
        size, own = len(self._support), self.hessian[term, term]
        inverse, edge = self._inverse[:size, :size], self.hessian[term].take(self._support)
        explained = exact.times(inverse.T, edge)
        pivot = own - exact.dot(explained, edge)
        if not pivot > _SINGULAR * own:
            pivot, self._damped = max(_DAMPING * own, 1e-300), True
        border = -explained / pivot
        inverse -= explained[:, None] * border
        self._inverse[size, :size] = self._inverse[:size, size] = border
        self._inverse[size, size] = 1 / pivot
        self._support.append(term)

    def _drop(self, place: int) -> None:
        last = len(self._support) - 1
        inverse = self._inverse[: last + 1, : last + 1]
        inverse -= inverse[:, place, None] * (inverse[place] / inverse[place, place])
        inverse[place], self._support[place] = inverse[last], self._support[last]
        inverse[:, place] = inverse[:, last]
        self._support.pop()

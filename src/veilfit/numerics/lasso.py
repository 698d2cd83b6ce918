"""The lasso on a quadratic, solved to rounding error."""

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact

_MAX_PASSES, _MOST_FRESH_STARTS = 500, 3
# A slope this many times its rounding error, on a solved support, shows an inexact inverse.
_DRIFT = 1e3
# A term with less of its curvature as its own is a combination of the support's others.
_SINGULAR = 1e-10
# If it cannot take another's place, it is given this much, so that the step is long but finite.
_DAMPING = 1e-6
# Below this a term first tries to take another's place, which keeps the inverse well conditioned.
_NEARLY_SINGULAR = 1e-4
_ROUNDING = 1e-9


class Quadratic:
    """A Hessian, and its inverse among the terms that are not zero, which is kept up to date."""

    def __init__(self, hessian: Floats) -> None:
        self.hessian = hessian
        self._support: list[int] = []
        self._inverse = np.empty(hessian.shape)
        # Large entries of the inverse leave their rounding error in the rest. It is then made anew.
        self._inexact = False

    def scaled(self, factor: float) -> "Quadratic":
        """A multiple of it, which is spared the work of inverting again."""
        multiple, size = Quadratic(self.hessian * factor), len(self._support)
        multiple._support, multiple._inexact = list(self._support), self._inexact
        multiple._inverse[:size, :size] = self._inverse[:size, :size] / factor
        return multiple

    def minimize(self, gradient: Floats, start: Floats, l1: Floats) -> Floats:
        """The b that minimises gradient.(b - start) + (b - start)'hessian(b - start)/2 + l1.|b|.

        Coordinate steps bring terms in; a linear solve on those terms then does what coordinate
        descent would need thousands of sweeps for.
        """
        hessian, beta = self.hessian, start.copy()
        slack = 1e-12 * max(np.abs(gradient).max(initial=0), l1.max(initial=0))
        usable, fresh_starts = hessian.diagonal() > 0, 0
        for passes in range(_MAX_PASSES):
            moved = np.flatnonzero(beta != start)
            slope = gradient + exact.times(hessian[moved].T, (beta - start)[moved])
            excess = np.where((beta == 0) & usable, np.abs(slope) - l1, 0)
            entering = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > slack)]
            if passes and not len(entering):
                left = np.abs(slope + l1 * np.sign(beta))[beta != 0].max(initial=0)
                if left <= _DRIFT * slack or fresh_starts == _MOST_FRESH_STARTS:
                    break
                self._inexact, fresh_starts = True, fresh_starts + 1
            for term in entering.tolist():
                if (pull := abs(slope[term]) - l1[term]) > slack:
                    beta[term] = -np.sign(slope[term]) * pull / hessian[term, term]
                    slope += hessian[term] * beta[term]
            slope += l1 * np.sign(beta)
            self._follow(slope, beta, l1)
            self._solve_on_support(slope, beta, l1)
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

    def _follow(self, slope: Floats, beta: Floats, l1: Floats) -> None:
        if self._inexact:
            self._support, self._inexact = [], False
        for place in np.flatnonzero(beta.take(self._support) == 0)[::-1].tolist():
            self._drop(place)
        for term in sorted(set(np.flatnonzero(beta).tolist()).difference(self._support)):
            self._admit(term, slope, beta, l1)

    def _admit(self, term: int, slope: Floats, beta: Floats, l1: Floats) -> None:
        """A term that the support explains is traded against it, until it or another is zero."""
        own = self.hessian[term, term]
        while True:
            size, edge = len(self._support), self.hessian[term].take(self._support)
            explained = exact.times(self._inverse[:size, :size].T, edge)
            pivot = own - exact.dot(explained, edge)
            if pivot > _NEARLY_SINGULAR * own:
                break
            terms, direction = np.array([*self._support, term]), np.append(-explained, 1)
            curvature = pivot if pivot > _SINGULAR * own else 0
            if (place := self._trade(terms, direction, curvature, slope, beta, l1)) is None:
                break
            if place == size:
                return
            self._drop(place)
        self._add(term, explained, pivot)

    def _trade(
        self,
        terms: Ints,
        direction: Floats,
        curvature: float,
        slope: Floats,
        beta: Floats,
        l1: Floats,
    ) -> int | None:
        """Go downhill along a line to where a term is zero, and give its place, if there is one."""
        rate = exact.dot(direction, slope[terms])
        # On level ground, as when a column is doubled, the newcomer gives way.
        level = abs(rate) <= _ROUNDING * l1[terms[-1]]
        direction = -direction * np.sign(beta[terms[-1]] if level else rate)
        shrinks = direction * np.sign(beta[terms]) < -_ROUNDING
        if not len(crossing := np.flatnonzero(shrinks & (l1[terms] > 0))):
            return None
        reach = -beta[terms[crossing]] / direction[crossing]
        if reach.min() * curvature > abs(rate):
            return None
        place, step = int(crossing[reach.argmin()]), direction * reach.min()
        beta[terms] += step
        beta[terms[place]] = 0
        slope += exact.times(self.hessian[terms].T, step)
        return place

    def _add(self, term: int, explained: Floats, pivot: float) -> None:
        size, own = len(self._support), self.hessian[term, term]
        inverse = self._inverse[:size, :size]
        if not pivot > _SINGULAR * own:
            pivot, self._inexact = max(_DAMPING * own, 1e-300), True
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

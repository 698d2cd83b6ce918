"""Half the deviance of linear, logistic and Poisson regression, with their canonical links."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.arrays import Floats, Ints
from veilfit.solvers import linear


class Family(NamedTuple):
    """From y and the linear predictor: each row's loss, and its first two derivatives."""

    terms: Callable[[Floats, Floats], tuple[Floats, Floats, Floats]]
    mean: Callable[[Floats], Floats]


def _linear(y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
    slope = eta - y
    return slope**2 / 2, slope, np.ones(len(y))


def _logistic(y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
    # Worked from the rarer outcome, whose chance keeps its precision however small it is.
    odds = np.exp(np.copysign(eta, -1))
    likelier = 1 / (1 + odds)
    rarer = odds * likelier
    miss = ~np.signbit(eta) - y
    loss = np.log1p(odds) + miss * eta
    if len(shares := np.flatnonzero((y > 0) & (y < 1))):
        loss[shares] -= special.entr(y[shares]) + special.entr(1 - y[shares])
    return loss, miss - np.copysign(rarer, eta), rarer * likelier


def _poisson(y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
    mean = np.exp(eta)
    # In this form large counts cancel nothing away.
    gap = eta - np.log(np.where(y > 0, y, 1))
    return np.where(y > 0, y * (np.expm1(gap) - gap), mean), mean - y, mean


FAMILIES = {
    "linear": Family(_linear, np.positive),
    "logistic": Family(_logistic, special.expit),
    "poisson": Family(_poisson, np.exp),
}


@dataclass(frozen=True)
class GlmAt:
    value: float
    slope: Floats
    curvature: Floats

    def hessian(self, x: Floats) -> Floats:
        return linear.gram(x, self.curvature)

    def hessian_diagonal(self, x: Floats) -> Floats:
        return self.curvature @ x**2


@dataclass(frozen=True)
class GlmLoss:
    family: Family
    order: Ints
    y: Floats
    offset: Floats
    weights: Floats

    def at(self, eta: Floats) -> GlmAt:
        loss, slope, curvature = self.family.terms(self.y, eta + self.offset)
        weights = self.weights
        return GlmAt(float(weights @ loss), weights * slope, weights * curvature)

    def part(self, rows: slice) -> "GlmLoss":
        columns = self.y[rows], self.offset[rows], self.weights[rows]
        return GlmLoss(self.family, self.order[rows], *columns)

    def first_approximation(self) -> "GlmLoss":
        """A Poisson loss's quadratic approximation around means of y + 0.1, where R starts."""
        mean = self.y + 0.1
        working = np.log(mean) - 0.1 / mean
        return GlmLoss(FAMILIES["linear"], self.order, working, self.offset, self.weights * mean)

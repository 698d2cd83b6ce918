"""Half the deviance of linear, logistic and Poisson regression, with their canonical links."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.arrays import Floats, Ints
from veilfit.solvers import linear
from veilfit.solvers.problem import Derivatives

# In SDs. A column centred this near zero loses under two digits by being summed as it is.
_NEAR = 8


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

    def standardized(self, x: Floats, centre: Floats, scale: Floats, beta: Floats) -> Derivatives:
        """For the columns (x - centre) / scale, after a column of ones if `beta` is one longer.

        Converting the sums costs nothing, where converting the rows would take a third of a pass.
        """
        ones = len(beta) - x.shape[1]
        centre, scale = centre[ones:], scale[ones:]
        shift = np.where(np.abs(centre) > _NEAR * scale, centre, 0)
        # From the coefficients to those of a constant and of x - shift.
        to_raw = np.diag(np.append(1, 1 / scale))
        to_raw[0, 1:] = (shift - centre) / scale
        to_raw = to_raw[:, 1 - ones :]
        raw, shifts = to_raw @ beta, shift.any()
        value, gradient, hessian = 0.0, np.zeros(len(raw)), np.zeros((len(raw), len(raw)))
        blocks = list(linear.row_blocks(*x.shape))
        # Fresh memory for each block would cost as much in page faults as the products do.
        scratch = np.empty((blocks[0].stop, len(raw)), order="F")
        for rows in blocks:
            block = x[rows] - shift if shifts else x[rows]
            at = self.part(rows).at(block @ raw[1:] + raw[0])
            value += at.value
            gradient[0] += at.slope.sum()
            gradient[1:] += at.slope @ block
            rooted = scratch[: len(block)]
            np.sqrt(at.curvature, out=rooted[:, 0])
            np.multiply(block, rooted[:, :1], out=rooted[:, 1:])
            hessian += rooted.T @ rooted
        return Derivatives(value, gradient @ to_raw, to_raw.T @ hessian @ to_raw)

    def first_approximation(self) -> "GlmLoss":
        """A Poisson loss's quadratic approximation around means of y + 0.1, where R starts."""
        mean = self.y + 0.1
        working = np.log(mean) - 0.1 / mean
        return GlmLoss(FAMILIES["linear"], self.order, working, self.offset, self.weights * mean)

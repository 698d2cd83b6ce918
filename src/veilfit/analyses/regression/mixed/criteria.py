"""What the lead minimises, from the totals. It decides queries, so its arithmetic is exact."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from veilfit.analyses.regression.mixed.model import MixedModel
from veilfit.analyses.regression.mixed.sums import MarginalScore, WhitenedSums
from veilfit.analyses.regression.sample import Basis
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.sums import Lead, attempt


class Profile(NamedTuple):
    """A linear model's best coefficients and residual variance at some variances."""

    beta: Floats
    inverse: Floats
    dispersion: float


class Point(NamedTuple):
    """The parameters end in the entries of L, and a linear model has no others."""

    parameters: Floats
    loss: float
    gradient: Floats
    hessian: Floats
    # By the entries of the covariance.
    information: Floats
    profile: Profile | None = None


@dataclass(frozen=True)
class Criterion:
    model: MixedModel
    basis: Basis
    frame: Floats
    rows: int

    @property
    def df(self) -> int:
        return self.rows - len(self.basis.terms) * self.model.reml

    def at(self, parameters: Floats) -> Lead[Point | None]:
        if self.model.linear:
            sums = yield from attempt(WhitenedSums(self.basis, self.frame, parameters))
            return self._profiled(parameters, sums) if sums else None
        beta, theta = np.split(parameters, [len(self.basis.terms)])
        score = yield from attempt(MarginalScore(self.basis, self.frame, theta, beta))
        return Point(parameters, *score) if score else None

    def _profiled(self, theta: Floats, sums: WhitenedSums.Total) -> Point | None:
        """Half of log |V| + df log(the residuals' sum of squares), and for REML log |X' V^-1 X|."""
        products, slopes, reml = sums.products, sums.product_slopes, self.model.reml
        inverse = exact.inverse(products[:-1, :-1])
        beta = exact.times(inverse, products[:-1, -1])
        residual = np.append(-beta, 1)
        if not (squares := exact.matmul(products, residual, residual)) > 0:
            return None
        pairs = np.zeros((len(theta),) * 2, np.int64)
        pairs[np.triu_indices(len(theta))] = np.arange(len(sums.product_curvatures))
        curvatures = sums.product_curvatures[np.maximum(pairs, pairs.T)]

        pulls = exact.matmul(slopes, residual)
        first = exact.matmul(pulls, residual) / squares
        second = exact.matmul(curvatures, residual, residual)
        second -= 2 * exact.matmul(pulls[:, :-1], inverse, pulls[:, :-1].T)
        loss = sums.log_determinant + self.df * exact.log(squares)
        gradient = sums.determinant_slopes + self.df * first
        hessian = sums.determinant_curvatures + self.df * (
            second / squares - first[:, None] * first
        )
        if reml:
            relative = np.array([exact.product(inverse, slope[:-1, :-1]) for slope in slopes])
            loss += exact.log_determinant(products[:-1, :-1])
            gradient += _traces(slopes[..., :-1, :-1], inverse)
            hessian += _traces(curvatures[..., :-1, :-1], inverse)
            hessian -= _traces(relative[:, None], relative)
        traces = sums.determinant_slopes
        information = -sums.determinant_curvatures - traces[:, None] * traces / self.rows
        profile = Profile(beta, inverse, squares / self.df)
        gradient, hessian = self._by_factor(theta, gradient / 2, hessian / 2)
        return Point(theta, float(loss) / 2, gradient, hessian, information / 2, profile)

    def _by_factor(self, theta: Floats, gradient: Floats, hessian: Floats) -> tuple[Floats, Floats]:
        """The chain rule, from the entries of the covariance to those of L."""
        structure = self.model.structure
        jacobian, lower = structure.jacobian(theta), structure.factor(gradient)
        same_column = structure.columns == structure.columns[:, None]
        bend = (lower + lower.T)[np.ix_(structure.rows, structure.rows)] * same_column
        return exact.times(jacobian.T, gradient), exact.matmul(jacobian.T, hessian, jacobian) + bend


def _traces(left: Floats, right: Floats) -> Floats:
    """Of the products of matrices, which lie along the last two axes."""
    return np.asarray(exact.total(exact.total(left * right.swapaxes(-1, -2))))

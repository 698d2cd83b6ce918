"""A site's part of a logistic or Poisson mixed model: each group's effects, integrated out.

A group's effects are L u, with u standard normal. Its loss is -log of the integral of exp(-h(u)),
where h is half the deviance plus u'u / 2. Laplace's approximation takes h as quadratic around its
minimum, the mode. Adaptive quadrature lays Gauss-Hermite nodes on that quadratic.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.analyses.regression.mixed import grouping
from veilfit.analyses.regression.mixed.grouping import Grouping
from veilfit.analyses.regression.mixed.structure import Structure
from veilfit.analyses.regression.model import Likelihood
from veilfit.analyses.regression.sample import Block
from veilfit.common.arrays import Floats
from veilfit.numerics import symmetric

_MOST_STEPS = 200
# On a group's Newton decrement. The step after that reaches the mode to within rounding.
_SETTLED = 1e-13
# The most that one step of the search for modes moves a row's linear predictor.
_LONGEST_STEP = 4.0
# For central differences of the gradient.
_NUDGE = 1e-5


class Terms(NamedTuple):
    """Each row's weighted loss, with its first two derivatives by the linear predictor."""

    loss: Floats
    slope: Floats
    curvature: Floats


@dataclass(frozen=True)
class GroupedRows:
    likelihood: Likelihood
    structure: Structure
    nodes: int
    block: Block
    groups: Grouping
    # By term or effect, and then by row.
    x: Floats
    z: Floats

    def terms(self, eta: Floats) -> Terms:
        loss, slope, curvature = self.likelihood.terms(self.block, eta[None], np.zeros(0))
        if not self.likelihood.weighted:
            return Terms(loss, slope[0], curvature[0, 0])
        return Terms(*(self.block.weights * part for part in (loss, slope[0], curvature[0, 0])))

    def higher_derivatives(self, eta: Floats, second: Floats) -> tuple[Floats, Floats]:
        """The loss's third and fourth."""
        if self.likelihood.keys.model == "poisson":
            return second, second
        lean = np.tanh((eta + self.block.offset) / -2)
        return second * lean, second * (1.5 * lean**2 - 0.5)


class Integral:
    """At some coefficients, followed by the entries of L."""

    def __init__(self, rows: GroupedRows, parameters: Floats, near: Floats | None = None) -> None:
        """`near` are modes to start from."""
        self.rows, self.parameters, self.groups = rows, parameters, rows.groups
        beta, theta = np.split(parameters, [len(rows.x)])
        # The linear predictor is `fixed` plus u times a row's `loading`.
        self.fixed, self.loading = beta @ rows.x, rows.structure.factor(theta).T @ rows.z
        self._move_to(np.zeros((len(rows.z), self.groups.count)) if near is None else near)
        self._find_modes()

    def _on_rows(self, of_groups: Floats) -> Floats:
        return np.asarray((self.loading * self.groups.spread(of_groups)).sum(axis=0))

    def _move_to(self, modes: Floats) -> None:
        self.modes, self.eta = modes, self.fixed + self._on_rows(modes)
        self.terms = terms = self.rows.terms(self.eta)
        self.h = self.groups.sums(terms.loss) + (modes**2).sum(axis=0) / 2
        self.h_slope = self.groups.sums(terms.slope * self.loading) + modes
        bend = self.groups.products(terms.curvature * self.loading, self.loading)
        self.variance, self.log_determinant = grouping.inverse_of_one_plus(bend)

    def _find_modes(self) -> None:
        """Newton's method, with each group halving its own step."""
        reach = self.groups.sums(self.loading**2) / self.groups.sums(np.ones(len(self.fixed)))
        for _ in range(_MOST_STEPS):
            step = -grouping.times(self.variance, self.h_slope)
            decrement, start, before = -(step * self.h_slope).sum(axis=0), self.modes, self.h
            step /= np.maximum(1, np.sqrt((reach * step**2).sum(axis=0)) / _LONGEST_STEP)
            self._move_to(start + step)
            if (decrement <= _SETTLED * (1 + 1e-6 * before)).all():
                return
            for _ in range(_MOST_STEPS):
                if not (worse := ~(self.h <= before + 1e-9 * (1 + before))).any():
                    break
                step[:, worse] /= 2
                self._move_to(start + step)
            else:
                break
        raise ArithmeticError("the random effects have no mode at these parameters")

    @cached_property
    def _leverage(self) -> tuple[Floats, Floats]:
        """For each row, the modes' variance times its loading, and its predictor's variance."""
        along = grouping.times(self.groups.spread(self.variance), self.loading)
        return along, (along * self.loading).sum(axis=0)

    def loss_and_gradient(self) -> tuple[float, Floats]:
        """The gradient follows the modes, and their variance, as these move with the parameters."""
        groups, terms, (along, leverage) = self.groups, self.terms, self._leverage
        at = self._by_quadrature() if self.rows.nodes > 1 else self._by_laplace()
        third, _ = self.rows.higher_derivatives(self.eta, terms.curvature)
        width_pull = groups.spread(at.width_slope)
        by_width = width_pull * third * leverage / 2
        mode_pull = groups.sums(by_width * self.loading) + at.mode_slope
        adjoint = grouping.times(self.variance, mode_pull)
        indirect = by_width - terms.curvature * self._on_rows(adjoint)
        by_loading = (
            at.slope_times_u
            + indirect * groups.spread(self.modes)
            + width_pull * terms.curvature * along
            - terms.slope * groups.spread(adjoint)
        )
        structure = self.rows.structure
        by_factor = (self.rows.z @ by_loading.T)[structure.rows, structure.columns]
        loss = (at.loss + self.log_determinant / 2).sum()
        return float(loss), np.append(self.rows.x @ (at.slope + indirect), by_factor)

    def _by_laplace(self) -> "_Averages":
        slope, ones = self.terms.slope, np.ones(self.groups.count)
        return _Averages(self.h, slope, slope * self.groups.spread(self.modes), self.h_slope, ones)

    def _by_quadrature(self) -> "_Averages":
        groups, (loading,), (mode,) = self.groups, self.loading, self.modes
        sd = np.sqrt(self.variance[0, 0])
        mass, mode_slope, width_slope = np.zeros((3, groups.count))
        slope, slope_times_u = np.zeros((2, len(loading)))
        for node, weight in zip(*special.roots_hermitenorm(self.rows.nodes), strict=True):
            u = mode + sd * node
            terms = self.rows.terms(self.fixed + loading * groups.spread(u))
            rise = groups.sums(terms.loss) + u**2 / 2 - self.h
            own = weight / np.sqrt(2 * np.pi) * np.exp(node**2 / 2 - rise)
            # A node so far out that it has no mass may have an infinite slope.
            weighed = np.nan_to_num(groups.spread(own) * terms.slope)
            h_slope = groups.sums(weighed * loading) + own * u
            mass += own
            mode_slope += h_slope
            width_slope += own - h_slope * sd * node
            slope += weighed
            slope_times_u += weighed * groups.spread(u)
        return _Averages(
            self.h - np.log(mass),
            slope / groups.spread(mass),
            slope_times_u[None] / groups.spread(mass),
            mode_slope[None] / mass,
            width_slope / mass,
        )

    def hessian(self) -> Floats:
        """Laplace's is worked out for the coefficients. The rest are the gradient's differences."""
        size = len(self.parameters)
        known, hessian = len(self.rows.x) * (self.rows.nodes == 1), np.zeros((size, size))
        if known:
            hessian[:known, :known] = self._coefficients_hessian()
        for place in range(known, size):
            up, down = (
                Integral(self.rows, self.parameters + way, self.modes).loss_and_gradient()[1]
                for way in np.outer((_NUDGE, -_NUDGE), np.arange(size) == place)
            )
            hessian[place] = hessian[:, place] = (up - down) / (2 * _NUDGE)
        return hessian

    def _coefficients_hessian(self) -> Floats:
        groups, loading, (_, leverage) = self.groups, self.loading, self._leverage
        curvature, variance = self.terms.curvature, self.variance
        third, fourth = self.rows.higher_derivatives(self.eta, curvature)
        # How the modes, and with them each row's predictor, move with the coefficients.
        moves = -grouping.product(variance, groups.products(curvature * loading, self.rows.x))
        x = self.rows.x.copy()
        for own, move in zip(loading, moves, strict=True):
            x += own * groups.spread(move)
        adjoint = grouping.times(variance, groups.sums(third * leverage / 2 * loading))
        weights = curvature + fourth * leverage / 2 - third * self._on_rows(adjoint)
        bends = np.array([groups.products(third * own * loading, x) for own in loading])
        relative = np.einsum("abg,bcpg->acpg", variance, bends)
        return np.asarray(
            symmetric.gram(x.T, weights)
            + np.tensordot(moves, moves, ((0, 2), (0, 2)))
            - np.tensordot(relative, relative, ((0, 1, 3), (1, 0, 3))) / 2
        )

    def information(self) -> Floats:
        """About the expected one, by the entries of the covariance."""
        rows, weights = self.rows, self.terms.curvature
        across = self.groups.products(weights * rows.z, self.loading)
        explained = grouping.product(across, self.variance)
        precisions = self.groups.products(weights * rows.z, rows.z)
        precisions -= grouping.product(explained, across.transpose(1, 0, 2))
        return np.asarray(grouping.trace_products(precisions, rows.structure.directions) / 2)


class _Averages(NamedTuple):
    """Over a group's nodes, each by its share of the integral."""

    # Without the log-determinant.
    loss: Floats
    # By row.
    slope: Floats
    slope_times_u: Floats
    # The loss's derivatives by the mode, and by half the log-determinant.
    mode_slope: Floats
    width_slope: Floats

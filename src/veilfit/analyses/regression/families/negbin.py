"""Negative binomial regression, for counts whose variance is mean + mean^2 / theta.

The fit's own parameter is the square root of 1 / theta. Zero is then the Poisson model, and an
optimum like any other, where theta would run off without end.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial
from scipy import special

from veilfit.analyses.regression import glm
from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Fit, Pooled
from veilfit.analyses.regression.keys import GlmKeys
from veilfit.analyses.regression.model import RowTerms
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis, Block
from veilfit.analyses.regression.sums import FitTotals
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.display import numbers
from veilfit.display.result import UNSET, Estimate, Maybe, known
from veilfit.plan.columns import Dictionary
from veilfit.sums import Lead, together

# Near zero the closed forms lose their digits, and these series take over.
_LOG_REST = Polynomial([(-1) ** power / (power + 2) for power in range(9)])
_STIRLING_REST = Polynomial([0, 1 / 12, 0, -1 / 360, 0, 1 / 1260, 0, -1 / 1680, 0, 1 / 1188])


class NegbinResult(RegressionResult, kw_only=True):
    # Null if the counts are not overdispersed.
    theta: Maybe[float] = UNSET
    theta_se: float | None = None


class Negbin(glm.Counting):
    extras, result_type, totals_at_fit = ("overdispersion",), NegbinResult, ("deviance",)
    convex = False

    def __init__(self, keys: GlmKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.other_sums += (FitTotals,) + (glm.ExpectedInformation,) * (not keys.penalized)

    def check(self, design: Design, table: Table) -> None:
        super().check(design, table)
        y = design.responses["y"]
        if (odd := y % 1 != 0).any():
            table.reject(
                f"the count {self.layout.responses['y'].name} is {y[odd][0]:g}, and not a whole "
                'number. For amounts, use model = "gamma" or "poisson".',
                design.rows[odd],
            )

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        """Half the deviance plus the saturated loss, so that large counts cancel nothing away."""
        y, mean, root = rows.y, np.exp(eta[0] + rows.offset), extra[0]
        alpha = root * root
        damped, residual = mean / (1 + alpha * mean), (mean - y) / (1 + alpha * mean)
        counts, place = np.unique(y, return_inverse=True)
        saturated = _saturated_loss(counts, alpha).take(place, axis=1)
        loss, by_alpha, by_alpha_twice = _half_deviance(y, mean, alpha) + saturated
        crossed = -2 * root * damped * residual
        curvature = [
            [damped * (1 + alpha * y) / (1 + alpha * mean), crossed],
            [crossed, 4 * alpha * by_alpha_twice + 2 * by_alpha],
        ]
        return RowTerms(loss, np.array([residual, 2 * root * by_alpha]), np.array(curvature))

    def expected_curvature(self, rows: Block, eta: Floats, extra: Floats) -> Floats:
        """As in R, theta's own error comes from the observed information."""
        curvature = self.terms(rows, eta, extra).curvature
        curvature[0, 0] = 1 / (np.exp(-eta[0] - rows.offset) + extra[0] ** 2)
        curvature[0, 1] = curvature[1, 0] = 0
        return curvature

    def at_fit(self, rows: Block, eta: Floats, extra: Floats) -> list[Floats]:
        half = _half_deviance(rows.y, np.exp(eta[0] + rows.offset), extra[0] ** 2)[0]
        return [2 * half * rows.weights * rows.basis.weight]

    def null_start(self, basis: Basis, pooled: Pooled) -> Floats:
        mean, sd = pooled.summaries["outcome"]
        start = super().null_start(basis, pooled)
        start[-1] = math.sqrt(min(max((sd * sd - mean) / (mean * mean), 0.01), 4))
        return start

    def conclude(self, fit: Fit, result: NegbinResult) -> Lead[None]:
        asked = [fit.at_estimate(glm.ExpectedInformation)] if not self.keys.penalized else []
        totals, *information = yield from together([fit.totals(), *asked])
        alpha = float(np.square(fit.theta[-1]))
        overdispersed = alpha * fit.pooled.weighted_mean("outcome") > 1e-9
        result.theta, result.deviance = 1 / alpha if overdispersed else None, totals["deviance"]
        result.loglik = -fit.loss * fit.basis.weight
        if not self.weighted:
            result.events = round(fit.pooled.total("outcome"))
        if information:
            fit.information, result.df_residual = information[0], fit.df_residual
            result.aic = 2 * (fit.coefficient_count + overdispersed - result.loglik)
        if not overdispersed:
            result.warnings.append(
                "The counts are not overdispersed, so theta is infinite: this is the Poisson fit."
            )

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        if result.theta and (se := extras[0].se):
            result.theta_se = 2 * se * result.theta * math.sqrt(result.theta)


def _half_deviance(y: Floats, mean: Floats, alpha: float) -> Floats:
    """With its first two derivatives by alpha, which is 1 / theta."""
    spread = 1 + alpha * mean
    gap = (y - mean) / spread
    rest, rest_slope = _log_rest(alpha * gap)
    value = special.xlog1py(y, (y - mean) / (mean * (1 + alpha * y))) - gap
    square = gap * gap
    twice = square * (2 * mean * rest - gap * rest_slope) / spread
    return np.array([value + alpha * square * rest, -square * rest, twice])


def _saturated_loss(y: Floats, alpha: float) -> Floats:
    """The loss of a count whose mean is itself, with its first two derivatives by alpha."""
    shrink = 1 / (1 + alpha * y)
    whole, own = _stirling_rest(np.array([alpha])), _stirling_rest(alpha * shrink)
    poisson = special.gammaln(y + 1) - special.xlogy(y, y) + y
    value = poisson + np.log1p(alpha * y) / 2 - own[0]
    slope = y * shrink / 2 - own[1] * shrink**2
    twice = 2 * y * own[1] * shrink**3 - own[2] * shrink**4 - (y * shrink) ** 2 / 2
    return np.asarray(np.array([value, slope, twice]) + whole)


def _log_rest(u: Floats) -> Floats:
    """(u - log(1 + u)) / u^2, and its derivative."""
    small = np.abs(u) < 0.01
    safe = np.where(small, 1, u)
    value = (1 - np.log1p(safe) / safe) / safe
    found = np.array([value, (1 / (1 + safe) - 2 * value) / safe])
    found[:, small] = _LOG_REST(u[small]), _LOG_REST.deriv()(u[small])
    return found


def _stirling_rest(a: Floats) -> Floats:
    """What Stirling's formula misses of log Gamma(1 / a), with its first two derivatives by a."""
    found, large = np.array([_STIRLING_REST.deriv(order)(a) for order in range(3)]), a > 0.05
    z = 1 / a[large]
    value = special.gammaln(z) - (z - 0.5) * np.log(z) + z - math.log(2 * math.pi) / 2
    slope = special.digamma(z) - np.log(z) + 0.5 / z
    twice = special.polygamma(1, z) - 1 / z - 0.5 / z**2
    found[:, large] = value, -slope * z**2, twice * z**4 + 2 * slope * z**3
    return found


class NegbinView(RegressionView[NegbinResult]):
    title, ratio, result_type = "Negative binomial regression", "Rate ratio", NegbinResult

    def own_notes(self) -> Iterator[str]:
        if theta := known(self.result.theta):
            se = f" (SE {numbers.number(se)})" if (se := self.result.theta_se) else ""
            yield f"θ = {numbers.number(theta)}{se}; the variance is mean + mean²/θ."
        else:
            yield "The counts are not overdispersed, so this is the Poisson fit."

    def own_sentences(self) -> Iterator[str]:
        if known(self.result.theta):
            yield "The dispersion θ was estimated with the coefficients, by maximum likelihood."
        else:
            yield "The counts showed no overdispersion, so the fit is that of a Poisson model."

    def mean(self, eta: Any) -> Any:
        return np.exp(eta)


KIND = family_kind(GlmKeys, Negbin, NegbinView)

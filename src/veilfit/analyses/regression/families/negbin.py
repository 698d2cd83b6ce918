"""Negative binomial regression, for counts whose variance is mean + mean^2 / theta.

The fit's own parameter is the square root of 1 / theta. Zero is then the Poisson model, and an
optimum like any other, where theta would run off without end.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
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

MOST_COUNT = 1_000_000
# Below this, the closed forms of log(1 + u) / u and its derivatives lose their digits.
_SERIES_BELOW = 1e-3
_SERIES = np.polynomial.Polynomial([1, -1 / 2, 1 / 3, -1 / 4, 1 / 5, -1 / 6, 1 / 7])


class NegbinResult(RegressionResult, kw_only=True):
    # Null if the counts are not overdispersed.
    theta: Maybe[float] = UNSET
    theta_se: float | None = None


class Negbin(glm.Counting):
    extras, result_type, totals_at_fit = ("overdispersion",), NegbinResult, ("deviance",)

    def __init__(self, keys: GlmKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.other_sums += (FitTotals,) + (glm.ExpectedInformation,) * (not keys.penalized)

    def check(self, design: Design, table: Table) -> None:
        super().check(design, table)
        y = design.responses["y"]
        if (odd := (y % 1 != 0) | (y > MOST_COUNT)).any():
            table.reject(
                f"the count {self.layout.responses['y'].name} is {y[odd][0]:g}, and not a whole "
                f'number up to {MOST_COUNT:,}. For amounts, use model = "gamma" or "poisson".',
                design.rows[odd],
            )

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        y, log_mean, root = rows.y, eta[0] + rows.offset, extra[0]
        mean, alpha = np.exp(log_mean), root * root
        damped = mean / (1 + alpha * mean)
        residual = (mean - y) / (1 + alpha * mean)
        # Each comes with its first two derivatives by alpha.
        rising, ratio = _log_rising(y, alpha), _log_ratio(alpha * mean)
        loss = y * (np.log1p(alpha * mean) - log_mean) + mean * ratio[0] - rising[0]
        by_alpha = y * damped + mean * mean * ratio[1] - rising[1]
        by_alpha_twice = mean * mean * mean * ratio[2] - y * damped * damped - rising[2]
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
        y, mean, alpha = rows.y, np.exp(eta[0] + rows.offset), extra[0] ** 2
        gap = (y - mean) / (1 + alpha * mean)
        half = special.xlogy(y, y / mean) - (1 + alpha * y) * gap * _log_ratio(alpha * gap)[0]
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
            result.aic = 2 * (len(fit.basis.terms) + overdispersed - result.loglik)
        if not overdispersed:
            result.warnings.append(
                "The counts are not overdispersed, so theta is infinite: this is the Poisson fit."
            )

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        if result.theta and (se := extras[0].se):
            result.theta_se = 2 * se * result.theta * math.sqrt(result.theta)


def _log_rising(y: Floats, alpha: float) -> Floats:
    """The sum over j < y of log((1 + j alpha) / (1 + j)), from a table."""
    j = np.arange(y.max(initial=0))
    slope = j / (1 + j * alpha)
    steps = np.array([np.log((1 + j * alpha) / (1 + j)), slope, -slope * slope])
    return np.pad(steps.cumsum(axis=1), [(0, 0), (1, 0)]).take(y.astype(np.int64), axis=1)


def _log_ratio(u: Floats) -> Floats:
    """log(1 + u) / u, and its first two derivatives."""
    small = np.abs(u) < _SERIES_BELOW
    safe = np.where(small, 1, u)
    value, inverse = np.log1p(safe) / safe, 1 / (1 + safe)
    slope = (inverse - value) / safe
    found = np.array([value, slope, -(inverse * inverse + 2 * slope) / safe])
    if small.any():
        found[:, small] = [polyval(u[small], _SERIES.deriv(order).coef) for order in range(3)]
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

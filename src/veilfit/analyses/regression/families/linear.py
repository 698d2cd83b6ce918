"""Least squares."""

import math
from typing import Any

import numpy as np

from veilfit.analyses.regression import glm
from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Family, Fit, Pooled
from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.model import RowTerms, Summaries
from veilfit.analyses.regression.sample import Basis, Block
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import exact
from veilfit.numerics.newton import Finish
from veilfit.sums import Lead
from veilfit.sums.asking import at_once


class Linear(Family):
    link, finish = "identity", Finish.QUADRATIC

    def summaries(self) -> Summaries:
        self.require_number_outcome()
        found = super().summaries()
        found.pop("offset", None)
        found["outcome"] = lambda rows: rows.responses["y"] - rows.offset
        if self.weighted:
            found["log weight"] = lambda rows: np.log(rows.roles["weights"])
        return found

    def guarded_summaries(self) -> list[str]:
        computed = self.layout.responses["y"].node.kind != "column"
        return super().guarded_summaries() + ["outcome"] * computed

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        slope = eta[0] - (rows.y - rows.offset) / rows.basis.unit
        return RowTerms.of_one(slope**2 / 2, slope, np.ones(len(slope)))

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        mean, sd = pooled.summaries["outcome"]
        if not sd:
            raise AnalysisRefused(
                f"The outcome {self.layout.responses['y'].name} is the same in every usable row. "
                "Check how it is coded."
            )
        if self.free_intercept:
            return at_once(basis.but(origin=mean, unit=sd))
        return at_once(basis.but(unit=float(exact.hypot(mean, sd))))

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        rows, squares = fit.pooled.counts.rows, glm.deviance(fit, fit.loss)
        twice = fit.pooled.total("log weight") - rows * (_log(2 * math.pi * squares / rows) + 1)
        glm.write_deviances(fit, result, twice / 2, others=1)
        if self.keys.penalized:
            return at_once(None)
        if fit.df_residual < 1:
            raise AnalysisRefused("There are as many terms as rows. Use fewer terms, or set l2.")
        fit.dispersion, fit.t_df = max(2 * fit.loss, 0) / fit.df_residual, fit.df_residual
        unexplained = squares / result.null_deviance if result.null_deviance else 1
        if unexplained < 1e-18:
            result.warnings.append(
                "The fit is all but perfect, so its errors are those of rounding."
            )
        result.sigma, result.r_squared = math.sqrt(squares / fit.df_residual), 1 - unexplained
        result.adjusted_r_squared = 1 - unexplained * (rows - self.free_intercept) / fit.df_residual
        return at_once(None)

    def likelihood_ratio(self, fit: Fit, smaller_loss: float) -> float:
        return fit.pooled.counts.rows * (_log(smaller_loss) - _log(fit.loss))


# Final figure.
def _log(value: float) -> float:
    """A perfect fit leaves a sum of squares of zero."""
    return math.log(max(value, 1e-300))


class LinearView(RegressionView[Any]):
    title = "Linear regression"


KIND = family_kind(MixedKeys, Linear, LinearView)

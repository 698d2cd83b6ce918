"""Gamma regression with a log link, for a positive and skewed outcome."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from veilfit.analyses.regression import glm
from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Fit
from veilfit.analyses.regression.keys import GlmKeys
from veilfit.analyses.regression.model import RowTerms, Summaries
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Block
from veilfit.analyses.regression.sums import FitTotals
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.display import numbers
from veilfit.plan.columns import Dictionary
from veilfit.sums import Lead, together


class GammaResult(RegressionResult, kw_only=True):
    dispersion: float | None = None


class Gamma(glm.LogLinear):
    result_type, totals_at_fit = GammaResult, ("pearson",)

    def __init__(self, keys: GlmKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.other_sums = () if keys.penalized else (FitTotals, glm.ExpectedInformation)

    def check(self, design: Design, table: Table) -> None:
        y, name = design.responses["y"], self.layout.responses["y"].name
        if (odd := y <= 0).any():
            table.reject(
                f"the outcome {name} is {y[odd][0]:g}, and a gamma model needs it above zero. "
                f'Shift it, as in I({name} + 0.5), or use model = "poisson" with robust = true.',
                design.rows[odd],
            )

    def summaries(self) -> Summaries:
        return super().summaries() | {"log outcome": _weighted_log_outcome}

    def guarded_summaries(self) -> list[str]:
        computed = self.layout.responses["y"].node.kind != "column"
        return super().guarded_summaries() + ["outcome"] * computed

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        """Half the deviance."""
        gap = np.log(rows.y) - eta[0] - rows.offset
        excess = np.expm1(gap)
        return RowTerms.of_one(excess - gap, -excess, excess + 1)

    def expected_curvature(self, rows: Block, eta: Floats, extra: Floats) -> Floats:
        return np.ones((1, 1, len(rows.y)))

    def at_fit(self, rows: Block, eta: Floats, extra: Floats) -> list[Floats]:
        return [rows.weights * self.terms(rows, eta, extra).slope[0] ** 2]

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        """As in R, errors use Pearson's dispersion and the log-likelihood uses the deviance's."""
        weight = fit.pooled.counts.rows * fit.pooled.average("weight", 1.0)
        deviance = glm.deviance(fit, fit.loss)
        if deviance < 1e-14 * weight or (fit.df_residual < 1 and not self.keys.penalized):
            raise AnalysisRefused(
                f"The terms give {self.layout.responses['y'].name} exactly, so it has no "
                "dispersion. Check how it is coded, or use fewer terms."
            )
        shape = weight / deviance
        # Final figure.
        each = shape * (math.log(shape) - 1) - math.lgamma(shape) - 0.5
        glm.write_deviances(fit, result, weight * each - fit.pooled.total("log outcome"), others=1)
        if not self.keys.penalized:
            asked = fit.totals(), fit.at_estimate(glm.ExpectedInformation)
            totals, fit.information = yield from together(asked)
            fit.dispersion, fit.t_df = totals["pearson"] / fit.df_residual, fit.df_residual
            result.dispersion = fit.dispersion * fit.basis.weight


def _weighted_log_outcome(rows: Design) -> Floats:
    return np.asarray(np.log(rows.responses["y"]) * rows.roles.get("weights", 1))


class GammaView(RegressionView[GammaResult]):
    title, ratio, result_type = "Gamma regression", "Mean ratio", GammaResult

    def specification(self) -> list[str]:
        return ["with a log link", *super().specification()]

    def own_notes(self) -> Iterator[str]:
        if self.result.dispersion is not None:
            yield f"Dispersion {numbers.number(self.result.dispersion)}, from Pearson's residuals."

    def mean(self, eta: Any) -> Any:
        return np.exp(eta)


KIND = family_kind(GlmKeys, Gamma, GammaView)

"""Poisson regression."""

from typing import Any

import numpy as np
from scipy import special

from veilfit.analyses.regression import glm
from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Fit
from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.model import RowTerms, Summaries
from veilfit.analyses.regression.sample import Block
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.data.design import Design
from veilfit.sums import Lead
from veilfit.sums.asking import at_once


class Poisson(glm.Counting):
    def summaries(self) -> Summaries:
        own: Summaries = {"fraction": lambda rows: np.sign(rows.responses["y"] % 1)}
        return super().summaries() | own | {"best loglik": _best_loglik}

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        y, log_mean = rows.y, eta[0] + rows.offset
        # In this form large counts cancel nothing away.
        mean, gap = np.exp(log_mean), log_mean - np.log(np.where(y > 0, y, 1))
        return RowTerms.of_one(np.where(y > 0, y * (np.expm1(gap) - gap), mean), mean - y, mean)

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        if fit.pooled.average("fraction"):
            glm.write_deviances(fit, result, loglik=None)
            result.warnings.append(
                f"Some counts ({self.layout.responses['y'].name}) are not whole numbers, so there "
                "is no log-likelihood or AIC. For a rate, use counts and an offset."
            )
            return at_once(None)
        loglik = fit.pooled.total("best loglik") - glm.deviance(fit, fit.loss) / 2
        glm.write_deviances(fit, result, loglik)
        if not self.weighted:
            result.events = round(fit.pooled.total("outcome"))
        return at_once(None)


def _best_loglik(rows: Design) -> Floats:
    y = rows.responses["y"]
    best: Floats = special.xlogy(y, y) - y - special.gammaln(y + 1)
    return best * rows.roles.get("weights", 1)


class PoissonView(RegressionView[Any]):
    title, ratio = "Poisson regression", "Rate ratio"

    def mean(self, eta: Any) -> Any:
        return np.exp(eta)


KIND = family_kind(MixedKeys, Poisson, PoissonView)

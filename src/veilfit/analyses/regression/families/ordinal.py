"""Proportional odds: logit P(Y <= j) = threshold j - x beta."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import expit

from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.categorical import Categorical
from veilfit.analyses.regression.family import Fit, Objective, Pooled
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import RowTerms
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis, Block
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats, Ints
from veilfit.display.coefficients import estimates_table
from veilfit.display.result import Estimate
from veilfit.display.table import TextTable
from veilfit.numerics import exact
from veilfit.numerics.problem import Derivatives
from veilfit.plan.columns import Dictionary
from veilfit.sums import Lead
from veilfit.sums.asking import at_once

if TYPE_CHECKING:
    import pandas as pd

# Beyond any log-odds, in place of the outer thresholds.
_FAR = 600.0


class OrdinalKeys(RegressionKeys):
    outcome: ClassVar = "ordered"


class OrdinalResult(RegressionResult, kw_only=True):
    levels: list[str] | None = None
    # By the two levels that each parts, as in "mild|severe".
    thresholds: dict[str, Estimate] | None = None


class Ordinal(Categorical):
    absorbs_intercept, result_type = True, OrdinalResult

    def __init__(self, keys: OrdinalKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.require_terms(self.layout)
        self.extras = tuple(map("|".join, pairwise(self.levels)))

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        """A level's chance is P(below its top) P(above its bottom) (1 - exp(-its width))."""
        level, predictor = rows.y.astype(np.int64), eta[0] + rows.offset
        cuts = np.concatenate([[-_FAR], extra, [_FAR]])
        over, under = expit(predictor - cuts[level + 1]), expit(cuts[level] - predictor)
        shortfall = np.exp(-np.diff(cuts))
        pull = (shortfall / (1 - shortfall))[level]
        loss = np.logaddexp(0, predictor - cuts[level + 1]) + np.logaddexp(
            0, cuts[level] - predictor
        )
        top, bottom, width = over * (1 - over), under * (1 - under), pull * (1 + pull)

        # Parameter 0 is the predictor, and j is the threshold below level j.
        slope = np.zeros((len(self.levels), len(level)))
        curvature = np.zeros((len(self.levels), *slope.shape))
        slope[0], curvature[0, 0] = over - under, top + bottom
        for j in range(1, len(self.levels)):
            below, above = level == j - 1, level == j
            slope[j] = above * (under + pull) - below * (over + pull)
            curvature[0, j] = curvature[j, 0] = -(below * top + above * bottom)
            curvature[j, j] = (below | above) * width - curvature[0, j]
            if j > 1:
                curvature[j, j - 1] = curvature[j - 1, j] = -width * below
        return RowTerms(loss - np.log1p(-shortfall)[level], slope, curvature)

    def objective(self, basis: Basis, pooled: Pooled) -> Lead[Objective]:
        return at_once(_InOrder(self, basis))

    def null_start(self, basis: Basis, pooled: Pooled) -> Floats:
        thresholds = exact.logit(np.add.accumulate(self.shares(pooled))[:-1])
        return np.append(np.zeros(len(basis.terms)), thresholds + pooled.average("offset"))

    def extras_on_own_scale(self, basis: Basis, extras: Floats, centring: Floats) -> Floats:
        return extras + centring

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        result.levels = list(self.levels)
        result.thresholds = dict(zip(self.extras, extras, strict=True))


@dataclass
class _InOrder(Objective):
    def evaluate(self, theta: Floats, working: Ints) -> Lead[Derivatives | None]:
        """Sites are not asked about thresholds that have crossed."""
        in_order = (np.diff(theta[len(self.basis.terms) :]) > 0).all()
        return super().evaluate(theta, working) if in_order else at_once(None)


class OrdinalView(RegressionView[OrdinalResult]):
    title, ratio, result_type = "Ordinal logistic regression", "Odds ratio", OrdinalResult

    @property
    def _levels(self) -> list[str]:
        column = self.keys["formula"].partition("~")[0].strip().strip("`")
        return [self.labels.level(column, level) for level in self.result.levels or ()]

    def outcome(self) -> str:
        return f"{super().outcome()} ({' < '.join(self._levels)})"

    def own_notes(self) -> Iterator[str]:
        yield "An odds ratio above 1 favours the higher levels, at every threshold alike."

    def own_sentences(self) -> Iterator[str]:
        yield f"The odds of a higher level of {self.outcome()} were taken to be proportional."

    def own_tables(self) -> list[TextTable]:
        title = "Thresholds, as log-odds of the lower levels"
        names, cuts = map("|".join, pairwise(self._levels)), self.result.thresholds or {}
        labelled = dict(zip(names, cuts.values(), strict=True))
        return [estimates_table("thresholds", title, "Threshold", labelled)]

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        eta = super().predict(rows, "link", None)
        if self.prediction_type(type, times, "response", "link") == "link":
            return eta
        cuts = np.array([cut.estimate for cut in (self.result.thresholds or {}).values()], float)
        below = expit(np.concatenate([[-np.inf], cuts, [np.inf]]) - eta.to_numpy()[:, None])
        return pd.DataFrame(np.diff(below), rows.index, self.result.levels)


KIND = family_kind(OrdinalKeys, Ordinal, OrdinalView)

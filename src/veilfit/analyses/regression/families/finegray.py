"""Fine and Gray's regression for one of several competing events. Its sums are in `finegray/`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Family, Fit, Pooled
from veilfit.analyses.regression.finegray import sums
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.errors import PlanError, listing
from veilfit.plan.causes import CauseLayout, cause_columns
from veilfit.plan.columns import Dictionary, Level
from veilfit.plan.formula import expand
from veilfit.plan.layout import Layout
from veilfit.sums import Lead
from veilfit.sums.asking import at_once

if TYPE_CHECKING:
    import pandas as pd


class FineGrayKeys(RegressionKeys):
    cause: Level
    # Weighted risk sets make no likelihood, so its information gives no errors.
    robust: Literal[True] = True

    @property
    def category_columns(self) -> list[str]:
        return [*super().category_columns, *cause_columns(self.expanded)]


class FineGrayResult(RegressionResult, kw_only=True):
    # Levels of the column of causes.
    cause: str = ""
    competing: list[str] | None = None
    censoring: str = ""
    stratified_by: list[str] | None = None


class FineGray(Family):
    by_row = compares_fits = False
    result_type = FineGrayResult
    score, screen, proposal = sums.FineGrayScore, sums.FineGrayScreen, sums.FineGrayProposal
    held_out_loss, score_products = sums.FineGrayHeldOutLoss, sums.FineGrayScoreProducts

    def lay_out(self, keys: Any, dictionary: Dictionary) -> Layout:
        layout = CauseLayout(keys.expanded, dictionary, keys.role_columns, keys.cause)
        if not layout.names:
            raise PlanError('The formula needs a term after the ~. Curves are model = "incidence".')
        return layout

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        return at_once(basis.but(origin=-pooled.average("offset")))

    def curvature(self, pooled: Pooled) -> float:
        return max(pooled.counts.events, pooled.roster)

    def conclude(self, fit: Fit, result: FineGrayResult) -> Lead[None]:
        layout = self.layout
        assert isinstance(layout, CauseLayout)
        result.censoring, *causes = layout.cause.levels
        result.cause = causes.pop(layout.wanted - 1)
        result.competing, result.events = causes, fit.pooled.counts.events
        result.stratified_by = ["site", *(variable.name for variable in layout.strata)]
        return at_once(None)


class FineGrayView(RegressionView[FineGrayResult]):
    title, ratio = "Fine-Gray regression", "Subdistribution hazard ratio"
    result_type = FineGrayResult

    def _named(self, *levels: str) -> str:
        (column,) = cause_columns(expand(self.keys["formula"].partition("~")[0] + "~ 1"))
        return listing([self.labels.level(column, level) for level in levels], 20)

    def outcome(self) -> str:
        competing = self.result.competing
        others = f", with {self._named(*competing)} competing" if competing else ""
        return self._named(self.result.cause) + others

    def specification(self) -> list[str]:
        strata = " and ".join(map(self.labels.bare, self.result.stratified_by or ()))
        return [
            f"for {self.outcome()}",
            *super().specification(),
            f"stratified by {strata}",
            "using Breslow's method for ties",
        ]

    def own_sentences(self) -> Iterator[str]:
        yield (
            f"Censoring ({self._named(self.result.censoring)}) was weighted for by its "
            "Kaplan-Meier estimate within each stratum, which the standard errors take as known."
        )

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        from veilfit.analyses.regression.predict import linear_predictor

        kind = self.prediction_type(type, times, "link", "risk")
        eta = linear_predictor(self, self.result, rows).eta
        return pd.Series(eta if kind == "link" else np.exp(eta), rows.index, name=kind)


KIND = family_kind(FineGrayKeys, FineGray, FineGrayView)

"""Logistic regression."""

from typing import Any, ClassVar

import numpy as np
from scipy import special

from veilfit.analyses.regression import firth, glm
from veilfit.analyses.regression.build import family_kind
from veilfit.analyses.regression.family import Family, Fit, Objective, Pooled
from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.model import RowTerms, Summaries
from veilfit.analyses.regression.sample import Basis, Block
from veilfit.analyses.regression.sums import FitTotals
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.plan.columns import Dictionary
from veilfit.sums import Lead
from veilfit.sums.asking import at_once


class LogisticKeys(MixedKeys):
    outcome: ClassVar = "binary"
    firth: bool = False


class Logistic(Family):
    link, counts_events = "logit", True
    totals_at_fit = ("loglik",)

    def __init__(self, keys: LogisticKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, dictionary)
        self.outcome = self.layout.responses["y"]
        self.other_sums = (FitTotals,) * self.has_own_weights + firth.sums(keys, keys.firth)
        self.compares_fits = not keys.firth

    def check(self, design: Design, table: Table) -> None:
        y, name = design.responses["y"], self.outcome.name
        # With weights, the outcome may be the share of successes in that many trials.
        if (odd := (y < 0) | (y > 1) if self.has_own_weights else (y != 0) & (y != 1)).any():
            problem = (
                f"the outcome {name} is {y[odd][0]:g}, not 0 or 1. Say which value is the event, "
                f"as in I({name} == {y[odd][0]:g}) ~. A share needs its trials as weights."
            )
            negative = f"a count in {name} is negative. Correct the cell."
            table.reject(negative if self.layout.trials else problem, design.rows[odd])

    def summaries(self) -> Summaries:
        shares: Summaries = {"share": lambda rows: np.sign(rows.responses["y"] % 1)}
        found = super().summaries() | {"outcome": glm.weighted_outcome}
        return found | shares if self.has_own_weights else found

    def terms(self, rows: Block, eta: Floats, extra: Floats) -> RowTerms:
        """Half the deviance. It is worked from the rarer outcome, which keeps its precision."""
        y, log_odds = rows.y, eta[0] + rows.offset
        odds = np.exp(np.copysign(log_odds, -1))
        likelier = 1 / (1 + odds)
        rarer, miss = odds * likelier, ~np.signbit(log_odds) - y
        loss = np.log1p(odds) + miss * log_odds
        if self.has_own_weights:
            loss -= special.entr(y) + special.entr(1 - y)
        return RowTerms.of_one(loss, miss - np.copysign(rarer, log_odds), rarer * likelier)

    def at_fit(self, rows: Block, eta: Floats, extra: Floats) -> list[Floats]:
        """Weights count trials. As in R, trials and successes are rounded to whole numbers."""
        weights, log_odds = rows.weights * rows.basis.weight, eta[0] + rows.offset
        # Undoing the weights' scale leaves a rounding error, which must not decide a half.
        trials, won = np.rint(weights.round(9)), np.rint((weights * rows.y).round(9))
        ways = -np.log1p(trials) - special.betaln(trials - won + 1, won + 1)
        chance = won * special.log_expit(log_odds) + (trials - won) * special.log_expit(-log_odds)
        return [ways + chance]

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        if (share := pooled.weighted_mean("outcome")) > 1 - 1e-14:
            name = self.outcome.name
            raise AnalysisRefused(f"Every usable row has the event. Check how {name} is coded.")
        origin = exact.logit(share) - pooled.average("offset")
        return at_once(basis.but(origin=float(origin * self.free_intercept)))

    def objective(self, basis: Basis, pooled: Pooled) -> Lead[Objective]:
        return at_once((firth.FirthObjective if self.keys.firth else Objective)(self, basis))

    def curvature(self, pooled: Pooled) -> float:
        share = pooled.weighted_mean("outcome")
        return pooled.counts.rows * share * (1 - share)

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        if self.keys.firth:
            yield from firth.conclude(fit, result)
        loglik = (yield from fit.totals())["loglik"] if self.has_own_weights else -fit.loss
        glm.write_deviances(fit, result, loglik)
        result.events = fit.pooled.counts.events
        if self.layout.trials or fit.pooled.average("share"):
            result.events, result.trials = (
                round(fit.pooled.total(s)) for s in ("outcome", "weight")
            )
        if self.outcome.kind == "factor":
            result.outcome = f"{self.outcome.name} = {self.outcome.levels[1]}"


class LogisticView(RegressionView[Any]):
    title, ratio = "Logistic regression", "Odds ratio"

    def mean(self, eta: Any) -> Any:
        return special.expit(eta)


KIND = family_kind(LogisticKeys, Logistic, LogisticView)

"""Cox regression with a baseline hazard for each site and stratum."""

import math
from typing import Any

import numpy as np

from veilfit.analyses.regression import inference, terms
from veilfit.analyses.regression.cox import sums
from veilfit.analyses.regression.cox.result import CoxResult
from veilfit.analyses.regression.cox.sums import Concordance, TimedScore
from veilfit.analyses.regression.family import Family, Fit, Pooled
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Summaries
from veilfit.analyses.regression.sample import Basis
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.display.result import Test
from veilfit.numerics import exact
from veilfit.numerics.newton import Finish
from veilfit.plan.columns import Dictionary
from veilfit.plan.layout import Layout
from veilfit.sums import Lead, Sum, ask, together
from veilfit.sums.asking import at_once


class Cox(Family):
    by_row = False
    result_type = CoxResult
    # The last round gives the information at the optimum.
    finish = Finish.NEAR
    score, screen, proposal = sums.CoxScore, sums.CoxScreen, sums.CoxProposal
    held_out_loss = sums.CoxHeldOutLoss
    score_products: Any = sums.CoxScoreProducts
    other_sums: tuple[type[Sum[Any]], ...] = (Concordance, TimedScore)

    def lay_out(self, keys: RegressionKeys, dictionary: Dictionary) -> Layout:
        layout = Layout(keys.expanded, dictionary, keys.role_columns)
        if not layout.survival:
            raise PlanError("A Cox formula starts with Surv(time, event) ~.")
        if not layout.names:
            raise PlanError("A Cox formula needs a term after the ~.")
        return layout

    def summaries(self) -> Summaries:
        found = super().summaries()
        if not self.keys.penalized:
            found["time"] = lambda rows: rows.responses["time"]
        # It serves the log-likelihood, and a score's weights give none.
        if self.has_own_weights:
            found["outcome"] = lambda rows: rows.roles["weights"] * rows.responses["event"]
        return found

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        return at_once(basis.but(origin=-pooled.average("offset")))

    def curvature(self, pooled: Pooled) -> float:
        return max(pooled.counts.events, pooled.roster)

    def conclude(self, fit: Fit, result: CoxResult) -> Lead[None]:
        asked: list[Lead[Any]] = [fit.at_estimate(Concordance)]
        if not self.keys.penalized:
            asked.append(ask(TimedScore(fit.basis, fit.theta, None, *clock_of(fit.pooled))))
        pairs, *timed = yield from together(asked)
        result.stratified_by = ["site", *(variable.name for variable in self.layout.strata)]
        result.events = fit.pooled.counts.events
        self.write_fit(fit, result, fit.pooled.total("outcome"), pairs, timed[0] if timed else None)

    # Final figures.
    def write_fit(
        self, fit: Fit, result: CoxResult, event_weight: float, pairs: Floats, timed: Any
    ) -> None:
        # Scaled weights scale the denominators too.
        loglik = -fit.basis.weight * fit.loss - math.log(fit.basis.weight) * event_weight
        result.ties, result.loglik = self.keys.ties, loglik
        result.concordance = float(pairs[0] / pairs[1]) if pairs[1] > 1e-9 else None
        if timed is not None:
            fit.information = timed.informations[0]
            result.deviance, result.aic = -2 * loglik, 2 * (len(fit.theta) - loglik)
            holds = fit.solution.converged and not (fit.pseudo_likelihood and fit.robust)
            tested = holds and result.screened_from is None
            result.proportional_hazards = self.test_hazards(fit, timed) if tested else {}

    # Final figures.
    def test_hazards(self, fit: Fit, timed: TimedScore.Total) -> dict[str, Test]:
        """Score tests for adding each term times time, as in R's cox.zph."""
        plain, once, twice = timed.informations
        variance = twice - once @ inference.inverse(plain) @ once
        owner = terms.owners(self.layout, fit.basis.terms)
        scopes = {self.layout.term_name(t): np.flatnonzero(owner == t) for t in np.unique(owner)}
        tests = {}
        for name, columns in (scopes | {"GLOBAL": np.arange(len(owner))}).items():
            size = twice.diagonal().max(initial=0)
            columns = np.delete(columns, exact.aliased(variance[np.ix_(columns, columns)], size))
            score, own = timed.score[columns], inference.inverse(variance[np.ix_(columns, columns)])
            if test := inference.chi_squared(fit.basis.weight * score @ own @ score, len(columns)):
                tests[name] = test
        return tests


def clock_of(pooled: Pooled) -> tuple[float, float]:
    """The centre and scale of time."""
    centre, scale = pooled.summaries["time"]
    return centre, scale or 1.0

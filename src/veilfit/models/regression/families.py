"""What sets linear, logistic and Poisson regression apart."""

import math

import numpy as np
from scipy import special

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Desk, Entry, Lead, Query
from veilfit.models.chunked import Chunked
from veilfit.models.regression.channel import Channel, read_derivatives, required
from veilfit.models.regression.fitting import Pooled
from veilfit.models.regression.glm import Glm
from veilfit.models.regression.lead import Fit
from veilfit.models.regression.queries import ALL_ROWS, Guess, Several
from veilfit.models.regression.sample import Sample
from veilfit.plan.analyses.regression import GlmAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import Counts, require_events
from veilfit.solvers import linear
from veilfit.solvers.newton import Finish
from veilfit.solvers.problem import Request
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design
from veilfit.tables.table import Table


class _Streaming(Chunked, Glm):
    """A table too large to hold is answered for a chunk at a time, where the plan permits."""

    @property
    def additive(self) -> bool:
        return not (self.by_admm or self.folds or self.analysis.cluster)


class Linear(_Streaming):
    finish = Finish.QUADRATIC
    other_parameters = 1

    @property
    def summaries(self) -> list[str]:
        return ["outcome", *self.weight_summaries, *["log weight"] * self.weighted]

    @property
    def measured_summaries(self) -> list[str]:
        return super().measured_summaries + ["outcome"] * (self.outcome.node.kind != "column")

    def summarize(self, design: Design, name: str) -> Floats:
        if name == "outcome":
            return design.responses["y"] - design.offset
        if name == "log weight":
            return np.log(design.roles["weights"])
        return super().summarize(design, name)

    def check_outcome(self, design: Design, table: Table) -> None:
        """Any number will do."""

    def frame(self, pooled: Pooled) -> tuple[float, float]:
        mean, sd = pooled.summaries["outcome"]
        if not sd:
            raise AnalysisRefused(
                f"The outcome {self.outcome.name} is the same in every usable row. "
                "Check how it is coded."
            )
        return (mean, sd) if self.free_intercept else (0.0, math.hypot(mean, sd))

    def curvature(self, pooled: Pooled) -> float:
        return pooled.counts.rows

    def dispersion(self, fit: Fit) -> float:
        return max(2 * fit.value, 0) / fit.df_residual

    def t_df(self, fit: Fit) -> int:
        return fit.df_residual

    def likelihood_ratio(self, fit: Fit, smaller_value: float) -> float:
        return fit.pooled.counts.rows * (_log(smaller_value) - _log(fit.value))

    def loglik(self, fit: Fit, deviance: float) -> float:
        rows = fit.pooled.counts.rows
        return (
            fit.pooled.total("log weight") - rows * (_log(2 * math.pi * deviance / rows) + 1)
        ) / 2

    def conclude(self, fit: Fit) -> Lead[Entry]:
        entry = yield from super().conclude(fit)
        if self.analysis.penalized:
            return entry
        if fit.df_residual < 1:
            raise AnalysisRefused("There are as many terms as rows. Use fewer terms, or set l2.")
        unexplained = entry["deviance"] / entry["null_deviance"] if entry["null_deviance"] else 1
        if unexplained < 1e-18:
            entry["warnings"] = ["The fit is all but perfect, so its errors are those of rounding."]
        rows = fit.pooled.counts.rows - self.intercept
        return entry | {
            "sigma": math.sqrt(entry["deviance"] / fit.df_residual),
            "r_squared": 1 - unexplained,
            "adjusted_r_squared": 1 - unexplained * rows / fit.df_residual,
        }


class _Counted(_Streaming):
    """An outcome that counts events. To the rules, a row has an event if its outcome is not 0."""

    @property
    def summaries(self) -> list[str]:
        return ["outcome", *self.weight_summaries, *["offset"] * bool(self.layout.offsets)]

    def summarize(self, design: Design, name: str) -> Floats:
        if name == "outcome":
            return design.responses["y"] * design.roles.get("weights", 1)
        if name == "fractional":
            return np.sign(design.responses["y"] % 1)
        return super().summarize(design, name)

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        counts = super().pass_gate(sites, total)
        require_events(counts, self.rules, self.outcome.name)
        return counts


class Logistic(_Counted):
    def __init__(self, analysis: GlmAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.sums_loglik = self.weighted

    @property
    def summaries(self) -> list[str]:
        return [*super().summaries, *["fractional"] * self.weighted]

    def check_outcome(self, design: Design, table: Table) -> None:
        y, name = design.responses["y"], self.outcome.name
        # With weights, the outcome may be the share of successes in that many trials.
        odd = (y < 0) | (y > 1) if self.weighted else (y != 0) & (y != 1)
        if odd.any() and self.layout.trials:
            table.reject(f"a count in {name} is negative. Correct the cell.", design.rows[odd])
        elif odd.any():
            table.reject(
                f"the outcome {name} is {y[odd][0]:g}, not 0 or 1. Say which value is the event, "
                f"as in I({name} == {y[odd][0]:g}) ~. A share needs its trials as weights.",
                design.rows[odd],
            )

    def frame(self, pooled: Pooled) -> tuple[float, float]:
        if (share := self.mean_outcome(pooled)) > 1 - 1e-14:
            raise AnalysisRefused(
                f"Every usable row has the event. Check how {self.outcome.name} is coded."
            )
        return float(special.logit(share) - pooled.average("offset")) * self.free_intercept, 1.0

    def curvature(self, pooled: Pooled) -> float:
        share = self.mean_outcome(pooled)
        return pooled.counts.rows * share * (1 - share)

    def loglik(self, fit: Fit, deviance: float) -> float:
        return -deviance / 2

    def conclude(self, fit: Fit) -> Lead[Entry]:
        entry = {"events": fit.pooled.counts.events} | (yield from super().conclude(fit))
        if self.layout.trials or fit.pooled.average("fractional"):
            entry["events"] = round(fit.pooled.total("outcome"))
            entry["trials"] = round(fit.pooled.total("weight"))
        if self.outcome.kind == "factor":
            entry["outcome"] = f"{self.outcome.name} = {self.outcome.levels[1]}"
        return entry


class Poisson(_Counted):
    @property
    def summaries(self) -> list[str]:
        return [*super().summaries, "best loglik", "fractional"]

    def summarize(self, design: Design, name: str) -> Floats:
        y = design.responses["y"]
        if name == "best loglik":
            best: Floats = special.xlogy(y, y) - y - special.gammaln(y + 1)
            return best * design.roles.get("weights", 1)
        return super().summarize(design, name)

    def check_outcome(self, design: Design, table: Table) -> None:
        y = design.responses["y"]
        if (negative := y < 0).any():
            table.reject(
                f"the count {self.outcome.name} is {y[negative][0]:g}, which is negative. Correct "
                "the cell, or declare it missing in the plan's dictionary.",
                design.rows[negative],
            )

    @property
    def allowance(self) -> dict[type[Query], int]:
        allowance, guesses = super().allowance, not (self.by_admm or self.analysis.penalized)
        return allowance | {Guess: int(guesses), Several: allowance[Several] + guesses}

    def sums(self, rows: Sample, query: Query, desk: Desk) -> list[Floats]:
        if not isinstance(query, Guess):
            return super().sums(rows, query, desk)
        parts = self.parts(rows, query.basis, ALL_ROWS, desk)
        approximate = ((loss.first_approximation(), x) for loss, x in parts)
        return self.evaluate(approximate, _at_zero(len(query.basis.terms)))

    def guess(self, channel: Channel) -> Lead[tuple[Floats, list[int] | None]]:
        zero = _at_zero(len(channel.basis.terms))
        at = read_derivatives(required((yield Guess(channel.basis))), zero)
        aliased = linear.aliased(at.hessian)
        free, start = np.delete(zero.working, aliased), zero.beta
        start[free] = -linear.solve(at.hessian[np.ix_(free, free)], at.gradient[free])
        return start, aliased

    def frame(self, pooled: Pooled) -> tuple[float, float]:
        origin = math.log(self.mean_outcome(pooled)) - pooled.average("offset")
        return origin * self.free_intercept, 1.0

    def curvature(self, pooled: Pooled) -> float:
        return pooled.counts.rows * self.mean_outcome(pooled)

    def loglik(self, fit: Fit, deviance: float) -> float:
        return fit.pooled.total("best loglik") - deviance / 2

    def conclude(self, fit: Fit) -> Lead[Entry]:
        entry = yield from super().conclude(fit)
        if fit.pooled.average("fractional"):
            entry |= {"loglik": None} | ({"aic": None} if "aic" in entry else {})
            entry["warnings"] = [
                f"Some counts ({self.outcome.name}) are not whole numbers, so there is no "
                "log-likelihood or AIC. For a rate, use counts and an offset."
            ]
        elif not self.weighted:
            entry["events"] = round(fit.pooled.total("outcome"))
        return entry


def _at_zero(terms: int) -> Request:
    return Request(np.zeros(terms), np.arange(terms))


def _log(value: float) -> float:
    """A perfect fit leaves a sum of squares of zero."""
    return math.log(max(value, 1e-300))

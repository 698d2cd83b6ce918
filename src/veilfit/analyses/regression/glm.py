"""What the generalised linear models share."""

from typing import Any

import numpy as np

from veilfit.analyses.regression.family import ONE_INTERCEPT, Family, Fit, Objective, Pooled
from veilfit.analyses.regression.model import Regression, Summaries
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import AtParameters, Score
from veilfit.common.arrays import Floats
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.sums import Lead, SiteContext, Sum, Symmetric, ask
from veilfit.sums.asking import at_once


def write_deviances(
    fit: Fit, result: RegressionResult, loglik: float | None, others: int = 0
) -> None:
    """For a loss that is half the deviance. `others` are parameters besides the coefficients."""
    result.deviance, result.loglik = deviance(fit, fit.loss), loglik
    if null := fit.without.get(ONE_INTERCEPT) or fit.without.get(None):
        result.null_deviance = deviance(fit, null.loss) if null.converged else None
    if fit.information is not None:
        result.aic = None if loglik is None else 2 * (fit.coefficient_count + others - loglik)
        result.df_residual = fit.df_residual


def deviance(fit: Fit, loss: float) -> float:
    return max(2 * loss, 0) * fit.basis.weight * fit.basis.unit * fit.basis.unit


def weighted_outcome(rows: Design) -> Floats:
    return rows.responses["y"] * rows.roles.get("weights", 1)


class ExpectedInformation(AtParameters[Floats], frozen=True):
    opens = "the expected information at the fit, which gives the standard errors"
    total = Symmetric("q")

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        everything = np.arange(len(self.theta))
        information = np.zeros((len(everything), len(everything)))
        for block, eta, extra in self.blocks(model, rows, site):
            curvature = model.likelihood.expected_curvature(block, eta, extra)
            information += block.x.hessian(block.weights * curvature, len(eta), everything)
        return information


class LogOutcomeSums(Score, frozen=True):
    """A Poisson loss's quadratic approximation around means of y + 0.1, where R starts."""

    opens = "the weighted least-squares sums of log counts, from which the fit starts"

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.most_fits * (not (model.by_admm or model.keys.penalized))

    def sizes(self, model: Regression) -> dict[str, int]:
        return {"q": self.basis.terms.size}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        gradient, hessian = np.zeros(len(self.theta)), np.zeros((len(self.theta),) * 2)
        for block in rows.blocks(self.basis):
            mean = block.y + 0.1
            residual = block.offset - np.log(mean) + 0.1 / mean
            gradient += block.x.sums(block.weights * mean * residual)
            hessian += block.x.gram(block.weights * mean)
        return Score.Total(0.0, gradient, hessian)


class LogLinear(Family):
    """A family whose mean is the exponential of the linear predictor."""

    link = "log"

    def summaries(self) -> Summaries:
        self.require_number_outcome()
        return super().summaries() | {"outcome": weighted_outcome}

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        origin = exact.log(pooled.weighted_mean("outcome")) - pooled.average("offset")
        return at_once(basis.but(origin=float(origin * self.free_intercept)))


class Counting(LogLinear):
    """The same for counts."""

    counts_events = True
    other_sums: tuple[type[Sum[Any]], ...] = (LogOutcomeSums,)

    def check(self, design: Design, table: Table) -> None:
        y = design.responses["y"]
        if (negative := y < 0).any():
            table.reject(
                f"the count {self.layout.responses['y'].name} is {y[negative][0]:g}, which is "
                "negative. Correct the cell, or declare it missing in the plan's dictionary.",
                design.rows[negative],
            )

    def start(self, objective: Objective, pooled: Pooled) -> Lead[tuple[Floats, list[int] | None]]:
        terms = np.arange(len(objective.basis.terms))
        at = yield from ask(LogOutcomeSums(objective.basis, np.zeros(len(terms)), None, terms))
        aliased = exact.aliased(at.hessian)
        free, start = np.delete(terms, aliased), self.null_start(objective.basis, pooled)
        start[free] = -exact.solve(at.hessian[np.ix_(free, free)], at.gradient[free])
        return start, aliased

    def curvature(self, pooled: Pooled) -> float:
        return pooled.counts.rows * pooled.weighted_mean("outcome")

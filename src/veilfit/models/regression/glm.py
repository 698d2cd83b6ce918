"""Linear, logistic and Poisson regression. Every total is a plain sum over rows."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from scipy import special

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Desk, Entry, Lead, Query
from veilfit.models.regression.channel import required
from veilfit.models.regression.fitting import Pooled
from veilfit.models.regression.glm_loss import FAMILIES, GlmLoss
from veilfit.models.regression.lead import Fit, Regression
from veilfit.models.regression.queries import ALL_ROWS, Basis, Evaluate, Inspect
from veilfit.models.regression.sample import Sample
from veilfit.models.regression.site import score_products
from veilfit.plan.analyses.regression import GlmAnalysis
from veilfit.plan.schema import Plan
from veilfit.solvers import linear
from veilfit.sums import fixed
from veilfit.tables.design import Design
from veilfit.tables.table import Table

# From here on, a pass over the rows outweighs the rest of a round.
_MANY_ROWS = 20_000


class Glm(Regression):
    # What the likelihood estimates besides the coefficients.
    other_parameters = 0
    # Whether the log-likelihood follows from the deviance, or sites must add it up.
    sums_loglik = False

    def __init__(self, analysis: GlmAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.family = FAMILIES[analysis.model]
        self.penalizes_intercept = analysis.penalize_intercept and analysis.penalized
        if "y" not in self.layout.responses:
            hint = ' For Surv(), use model = "cox".' * self.layout.survival
            raise PlanError(f"A {self.kind} formula starts with its outcome, as in y ~ age.{hint}")
        self.outcome = self.layout.responses["y"]
        if self.layout.strata:
            name = self.layout.strata[0].name
            raise PlanError(f"Only a Cox model takes strata(). For a term, write C({name}).")
        if not self.names:
            raise PlanError("The formula has neither a term nor an intercept. Add one.")
        if self.outcome.kind == "factor" and self.kind != "logistic":
            name = self.outcome.name
            raise PlanError(
                f"The outcome {name!r} holds categories, and a {self.kind} model needs numbers. "
                f'Use model = "logistic", or write I({name} == "{self.outcome.levels[1]}") ~.'
            )

    @abstractmethod
    def check_outcome(self, design: Design, table: Table) -> None: ...

    @abstractmethod
    def loglik(self, fit: Fit, deviance: float) -> float: ...

    @property
    def free_intercept(self) -> bool:
        return self.intercept and not self.penalizes_intercept

    @property
    def weight_summaries(self) -> list[str]:
        return ["weight", "fractional weight"] * self.weighted

    def prepare(self, table: Table) -> Sample:
        design = self.build_design(table)
        self.check_outcome(design, table)
        if self.kind != "linear":
            design = replace(
                design, responses=design.responses | {"event": np.sign(design.responses["y"])}
            )
        return Sample(design, self.intercept)

    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> GlmLoss:
        y, offset = rows.design.responses["y"][kept], rows.design.offset[kept] + basis.origin
        if self.kind == "linear":
            y, offset = (y - offset) / basis.unit, np.broadcast_to(0.0, len(y))
        return GlmLoss(self.family, kept, y, offset, rows.weights(basis)[kept])

    def parts(
        self, rows: Sample, basis: Basis, fold: int, desk: Desk
    ) -> Iterator[tuple[GlmLoss, Floats]]:
        if fold != ALL_ROWS:
            yield cast(tuple[GlmLoss, Floats], self.bound(rows, basis, fold, desk))
            return
        loss = cast(GlmLoss, self.fold_loss(rows, basis, fold, desk))
        for block in linear.row_blocks(len(rows), len(basis.terms)):
            yield loss.part(block), rows.block(basis, block)

    def sums(self, rows: Sample, query: Query, desk: Desk) -> list[Floats]:
        if (
            isinstance(query, Evaluate)
            and query.fold == ALL_ROWS
            and len(query.working) == len(self.names)
            and len(rows) >= _MANY_ROWS
            and not rows.design.matrix.is_large
        ):
            x = rows.design.x
            loss = cast(GlmLoss, self.fold_loss(rows, query.basis, ALL_ROWS, desk))
            at = loss.standardized(x, query.basis.centre, query.basis.scale, query.beta)
            return [np.array([at.value]), at.gradient, linear.triangle(at.hessian)]
        return super().sums(rows, query, desk)

    def inspected(self, terms: int, robust: bool) -> int:
        return self.sums_loglik + robust * linear.triangle_size(terms)

    def inspect(self, rows: Sample, query: Inspect, desk: Desk) -> list[Floats]:
        loglik, scores = np.zeros(1), []
        products = np.zeros(linear.triangle_size(len(query.beta)))
        for loss, x in self.parts(rows, query.basis, ALL_ROWS, desk):
            eta = x @ query.beta
            if self.sums_loglik:
                trials = rows.design.roles["weights"][loss.order]
                loglik += _binomial_loglik(loss.y, trials, eta + loss.offset)
            if query.robust and rows.design.person is None:
                products += score_products(x * loss.at(eta).slope[:, None], None)[0]
            elif query.robust:
                scores.append(x * loss.at(eta).slope[:, None])
        if scores:
            (products,) = score_products(np.concatenate(scores), rows.design.person)
        return [loglik] * self.sums_loglik + [products] * query.robust

    def conclude(self, fit: Fit) -> Lead[Entry]:
        entry: Entry = {"deviance": self.deviance(fit, fit.value)}
        entry["loglik"] = self.loglik(fit, entry["deviance"])
        if (robust := self.is_robust(fit)) or self.sums_loglik:
            sums = fixed.decode(required((yield Inspect(fit.basis, fit.beta, robust))))
            if self.sums_loglik:
                entry["loglik"], sums = float(sums[0]), sums[1:]
            if robust:
                fit.score_products = linear.from_triangle(sums, len(fit.beta))
        if not self.analysis.penalized:
            null = fit.without[None]
            entry["aic"] = 2 * (len(fit.beta) + self.other_parameters - entry["loglik"])
            entry["null_deviance"] = self.deviance(fit, null.value) if null.converged else None
            entry["df_residual"] = fit.df_residual
        return entry

    def deviance(self, fit: Fit, value: float) -> float:
        return max(2 * value, 0) * fit.basis.weight * fit.basis.unit**2

    def mean_outcome(self, pooled: Pooled) -> float:
        return pooled.average("outcome") / pooled.average("weight", 1.0)


def _binomial_loglik(share: Floats, weights: Floats, eta: Floats) -> float:
    """Weights count trials. As in R, trials and successes are rounded to whole numbers."""
    trials, successes = np.rint(weights), np.rint(weights * share)
    failures = trials - successes
    ways = -np.log1p(trials) - special.betaln(failures + 1, successes + 1)
    return math.fsum(ways + successes * special.log_expit(eta) + failures * special.log_expit(-eta))

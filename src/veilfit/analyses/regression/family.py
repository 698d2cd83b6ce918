"""What a family gives the lead half. Its defaults suit a likelihood with one linear predictor."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Likelihood
from veilfit.analyses.regression.options import HeldOutLoss, Proposal, Screen
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.sums import FitTotals, Score, ScoreProducts
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.display.result import Estimate
from veilfit.numerics import exact
from veilfit.numerics.admm import Proposed
from veilfit.numerics.newton import Finish
from veilfit.numerics.problem import Derivatives, Solution
from veilfit.plan.columns import Dictionary
from veilfit.plan.layout import Layout
from veilfit.privacy.rules import GateCounts
from veilfit.sums import Lead, Sum, ask, attempt
from veilfit.sums.asking import at_once

# Among a fit's smaller models, the one that has neither a term nor an intercept for each site.
ONE_INTERCEPT = -1


@dataclass
class Pooled:
    """What the lead knows of the pooled rows before it fits. `mean` and `sd` are by term."""

    counts: GateCounts
    roster: int
    min_cell: int
    mean: Floats
    sd: Floats
    # The mean and SD of each of the family's summaries.
    summaries: dict[str, tuple[float, float]]

    def average(self, summary: str, default: float = 0.0) -> float:
        return self.summaries[summary][0] if summary in self.summaries else default

    def total(self, summary: str) -> float:
        return self.average(summary) * self.counts.rows

    def weighted_mean(self, summary: str) -> float:
        """Of a summary that is already multiplied by the weights."""
        return self.average(summary) / self.average("weight", 1.0)


@dataclass
class Objective:
    """One fit's loss, as its solver sees it. `dataclasses.replace` gives another fit its own."""

    family: "Family"
    basis: Basis
    fold: int | None = None
    # Tells apart the ADMM fits that run side by side.
    number: int = 0

    def evaluate(self, theta: Floats, working: Ints) -> Lead[Derivatives | None]:
        at = yield from attempt(self.family.score(self.basis, theta, self.fold, working))
        if at and self.family.keys.l1 and not self.family.convex:
            # The lasso's quadratic model must have a floor.
            return at._replace(hessian=_made_positive(at.hessian))
        return at

    def propose(self, z: Floats, rho: float) -> Lead[Proposed | None]:
        query = self.family.proposal(self.basis, z, self.fold, rho, self.number)
        return (yield from attempt(query))


def _made_positive(matrix: Floats) -> Floats:
    """With as much added to its diagonal as turns the sign of each negative pivot."""
    rest, added = matrix.copy(), np.zeros(len(matrix))
    for row in range(len(rest)):
        later, pivot = slice(row + 1, None), rest[row, row]
        added[row] = abs(pivot) - pivot
        rest[later, later] -= rest[later, row, None] * (rest[row, later] / (abs(pivot) or 1))
    return matrix + np.diag(added)


@dataclass
class Fit:
    """A fitted model in its basis's units. The basis has no aliased term."""

    objective: Objective
    pooled: Pooled
    solution: Solution
    theta: Floats
    loss: float
    # The loss's Hessian, in an unpenalised fit.
    information: Floats | None
    # Whether rows are no independent draws from the likelihood, given their clusters or weights.
    pseudo_likelihood: bool
    robust: bool
    # Smaller models: without every term under None, and without a wide term under its number.
    without: dict[int | None, Solution] = field(default_factory=dict)
    # The middle of the sandwich, if errors are robust.
    score_products: Floats | None = None
    # Of the loss as it is summed, whose weights have a mean of 1. It scales covariances and tests.
    dispersion: float = 1.0
    # Set if intervals use Student's t.
    t_df: int | None = None
    # With random effects, that of `theta`. `information` is then that of the fit without them.
    marginal_covariance: Floats | None = None
    # Of `theta`, once it is written up, and only if the result has errors.
    covariance: Floats | None = None

    @property
    def basis(self) -> Basis:
        return self.objective.basis

    @property
    def coefficient_count(self) -> int:
        """The sites' own intercepts included."""
        own = self.objective.family.keys.site_intercepts
        return len(self.basis.terms) + (self.pooled.counts.sites if own else 0)

    @property
    def df_residual(self) -> int:
        return self.pooled.counts.rows - self.coefficient_count

    def typical_row(self, names: list[str]) -> tuple[dict[str, float], float]:
        """Each term at its mean, or at zero if it is 0/1, as in R's survfit; and its predictor."""
        basis = self.basis
        mean, sd = self.pooled.mean[basis.terms], self.pooled.sd[basis.terms]
        at = np.where(np.isclose(sd * sd, mean * (1 - mean), rtol=1e-9, atol=0), 0, mean)
        eta = exact.dot((at - basis.centre) / basis.scale, self.theta[: len(at)])
        return dict(zip((names[term] for term in basis.terms), at.tolist(), strict=True)), eta

    def at_estimate(self, kind: Any) -> Lead[Any]:
        return ask(kind(self.basis, self.theta, None))

    def totals(self) -> Lead[dict[str, float]]:
        """The family's `totals_at_fit`, by name."""
        totals = yield from self.at_estimate(FitTotals)
        return dict(zip(self.objective.family.totals_at_fit, totals.tolist(), strict=True))


class Family(Likelihood):
    """`frame`, `objective` and the start values decide queries, so they use exact arithmetic."""

    result_type: ClassVar[type[RegressionResult]] = RegressionResult
    # How near the optimum Newton must evaluate the loss, in an unpenalised fit.
    finish = Finish.EXACT
    convex = True
    # The sums that do each job, and any that only this family asks.
    score: type[Score] = Score
    screen: type[Screen] = Screen
    proposal: type[Proposal] = Proposal
    held_out_loss: type[HeldOutLoss] = HeldOutLoss
    score_products: Any = ScoreProducts
    other_sums: tuple[type[Sum[Any]], ...] = ()
    asks_plain_scores = True

    def __init__(self, keys: RegressionKeys, dictionary: Dictionary) -> None:
        super().__init__(keys, self.lay_out(keys, dictionary))
        if self.layout.strata and self.by_row:
            name = self.layout.strata[0].name
            raise PlanError(f"Only a Cox model takes strata(). For a term, write C({name}).")

    def lay_out(self, keys: RegressionKeys, dictionary: Dictionary) -> Layout:
        """Raises PlanError for a formula that the family cannot fit."""
        layout = Layout(keys.expanded, dictionary, keys.role_columns, keys.site_intercepts)
        if "y" not in layout.responses:
            hint = ' For Surv(), use model = "cox".' * layout.survival
            raise PlanError(f"A {keys.model} formula starts with its outcome, as in y ~ age.{hint}")
        if keys.site_intercepts:
            self.require_terms(layout)
        if not (layout.names or layout.intercept):
            raise PlanError("The formula has neither a term nor an intercept. Add one.")
        return layout

    def require_number_outcome(self) -> None:
        if (outcome := self.layout.responses["y"]).kind == "factor":
            raise PlanError(
                f"The outcome {outcome.name!r} holds categories, and a {self.keys.model} model "
                f'needs numbers. Use model = "logistic", or write I({outcome.name} == '
                f'"{outcome.levels[1]}") ~.'
            )

    def require_terms(self, layout: Layout) -> Layout:
        if not layout.names:
            raise PlanError("The formula needs a term after the ~.")
        return layout

    @property
    def free_intercept(self) -> bool:
        has_one = self.layout.intercept or self.keys.site_intercepts
        return has_one and not self.keys.penalizes_intercept

    def frame(self, basis: Basis, pooled: Pooled) -> Lead[Basis]:
        """The basis with its origin, unit and fixed numbers. Refuses an outcome that has no fit."""
        return at_once(basis)

    def objective(self, basis: Basis, pooled: Pooled) -> Lead[Objective]:
        """The loss of all rows, once the terms are chosen."""
        return at_once(Objective(self, basis))

    def null_start(self, basis: Basis, pooled: Pooled) -> Floats:
        """About the parameters of the model in which no term has an effect."""
        return np.zeros(self.predictors * len(basis.terms) + len(self.extras))

    def start(self, objective: Objective, pooled: Pooled) -> Lead[tuple[Floats, list[int] | None]]:
        """Where an unpenalised fit starts, and its aliased parameters if they are known by then."""
        return at_once((self.null_start(objective.basis, pooled), None))

    def curvature(self, pooled: Pooled) -> float:
        """About the pooled information of one standardised term, at a mean weight of 1."""
        return pooled.counts.rows

    def conclude(self, fit: Fit, result: Any) -> Lead[None]:
        """Completes the fit, and writes the family's own part of the result. It may ask more."""
        result.loglik = -fit.loss * fit.basis.weight
        if not self.keys.penalized:
            result.deviance, result.aic = -2 * result.loglik, 2 * (len(fit.theta) - result.loglik)
        return at_once(None)

    def likelihood_ratio(self, fit: Fit, smaller_loss: float) -> float:
        return 2 * (smaller_loss - fit.loss) / fit.dispersion

    def log_cumulative_hazard(self, basis: Basis, extras: Floats, times: Floats) -> Floats:
        """Of a family whose extras are a baseline, where the linear predictor is zero."""
        raise NotImplementedError

    def extras_on_own_scale(self, basis: Basis, extras: Floats, centring: Floats) -> Floats:
        """A linear map of columns. `centring` is what centring the terms took off the predictor."""
        return extras

    def coefficient_names(self, terms: list[str]) -> list[str]:
        return terms

    def write_up(self, fit: Fit, result: Any, extras: list[Estimate], covariance: Any) -> None:
        """With the extras on their own scale, and all parameters' covariance if there is one."""

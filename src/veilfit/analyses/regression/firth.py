"""Firth's correction of a logistic fit: half the log-determinant of the information is added.

Each evaluation takes two rounds, since a row's leverage depends on the pooled information.
"""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from scipy.special import expit

from veilfit.analyses.regression.family import Fit, Objective
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Sample
from veilfit.analyses.regression.sums import AtParameters, Score
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.numerics import exact
from veilfit.numerics.problem import Derivatives
from veilfit.sums import Lead, Reals, SiteContext, Sum, ask, attempt

_SECANTS = 6
# As a share of the first loss, a decrement at which the optimum is near.
_NEAR = 1e-8


class LeveragedScore(AtParameters[Score.Total], frozen=True):
    opens = (
        "for Firth's correction, the gradient and Hessian with each row weighted by its leverage"
    )
    inverse_information: Annotated[Floats, Reals("q", "q")]
    total = Score.Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.most_evaluations

    def total_sizes(self, model: Regression) -> dict[str, int]:
        return {"w": len(self.theta)}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        """As if each row had half its leverage in successes, and as many failures."""
        gradient, hessian = np.zeros(len(self.theta)), np.zeros((len(self.theta),) * 2)
        for block, eta, _ in self.blocks(model, rows, site):
            x, chance = block.x.dense(), expit(eta[0] + block.offset)
            variance = chance * (1 - chance)
            leverage = block.weights * variance * ((x @ self.inverse_information) * x).sum(axis=1)
            gradient += (leverage * (chance - 0.5)) @ x
            hessian += block.x.gram(leverage * variance)
        return Score.Total(0.0, gradient, hessian)


@dataclass
class FirthObjective(Objective):
    rank: int = 0
    size: float = 0
    # The parameters and gradient at each point that lowered the loss, and the last such loss.
    trail: list[tuple[Floats, Floats]] = field(default_factory=list)
    least: float = np.inf
    # The Hessian for the last few steps. Were it to change, Newton could take that for separation.
    last_hessian: Floats | None = None

    def evaluate(self, theta: Floats, working: Ints) -> Lead[Derivatives | None]:
        if (plain := (yield from super().evaluate(theta, working))) is None:
            return None
        free = np.ix_(*[np.delete(working, exact.aliased(plain.hessian))] * 2)
        # Only a step that has gone far astray loses a direction that the first point had.
        self.rank = self.rank or len(free[0])
        if len(free[0]) < self.rank:
            return None
        inverse = np.zeros(plain.hessian.shape)
        inverse[free] = exact.inverse(plain.hessian[free])
        if (
            added := (yield from attempt(LeveragedScore(self.basis, theta, None, inverse)))
        ) is None:
            return None
        # The loss is summed with weights whose mean is 1.
        share = 1 / self.basis.weight
        loss = plain.loss - share * exact.log_determinant(plain.hessian[free]) / 2
        gradient = plain.gradient + share * added.gradient
        if loss < self.least:
            self.least, self.trail = loss, [*self.trail[-_SECANTS:], (theta, gradient)]
        hessian = self._corrected(plain.hessian + share * added.hessian)
        if self.last_hessian is not None:
            return Score.Total(loss, gradient, self.last_hessian)
        self.size, own = self.size or max(abs(loss), 1), gradient[free[0].ravel()]
        if exact.dot(own, exact.solve(hessian[free], own)) < _NEAR * self.size:
            self.last_hessian = hessian
        return Score.Total(loss, gradient, hessian)

    def _corrected(self, hessian: Floats) -> Floats:
        """By BFGS updates along the last steps. The true Hessian would open third moments."""
        for (start, first), (end, second) in pairwise(self.trail):
            step, change = end - start, second - first
            expected = exact.times(hessian, step)
            if (bend := exact.dot(step, change)) > 0 and (assumed := exact.dot(step, expected)) > 0:
                hessian = hessian + np.outer(change, change) / bend
                hessian -= np.outer(expected, expected) / assumed
        return hessian


def sums(keys: RegressionKeys, wanted: bool) -> tuple[type[Sum[Any]], ...]:
    if wanted and (keys.penalized or keys.screen or keys.solver == "admm"):
        raise PlanError('firth goes with none of l1, l2, screen and solver = "admm". Remove one.')
    return (LeveragedScore,) * wanted


def conclude(fit: Fit, result: RegressionResult) -> Lead[None]:
    """The log-likelihood and the errors are those of the plain model, at the corrected estimate."""
    plain = yield from ask(Score(fit.basis, fit.theta, None, np.arange(len(fit.theta))))
    fit.loss, fit.information = plain.loss, plain.hessian
    result.method = "Firth's penalised likelihood"

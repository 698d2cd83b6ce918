"""What else leaves a site when the plan has a penalty, screening, cross-validation or ADMM."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import msgspec
import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.model import PENALTIES, Regression
from veilfit.analyses.regression.sample import Basis, Block, Sample
from veilfit.analyses.regression.sums import AtParameters, Score
from veilfit.common import codec
from veilfit.common.arrays import Floats, Ints
from veilfit.data.counting import count_people
from veilfit.numerics import symmetric
from veilfit.numerics.admm_site import LocalProblem, LossAt, SiteIterate
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sum, require

Loss = Callable[[Floats], LossAt]


class WeightedMoments(Sum[Floats], frozen=True):
    opens = "each term's weighted sum and sum of squares"
    total = Reals(2, "p")
    basis: Basis

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(model.likelihood.weighted and model.keys.penalized and model.keys.standardize)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        sums = np.zeros((2, len(self.basis.terms)))
        for block in rows.blocks(self.basis):
            sums += block.x.sums(block.weights), block.weights @ block.x.dense() ** 2
        return sums


class Screen(Sum[Floats], frozen=True):
    """The basis's origin, and `extra`, are the null model's."""

    opens = "each term's score and information in the model without any term"
    total = Reals(2, "p")
    basis: Basis
    extra: Annotated[Floats, Reals("extras")]
    fold: int | None

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.screens * (model.folds + 1)

    def admit(self, model: Regression, asked: Memory) -> None:
        require(self.fold is None or (0 <= self.fold < model.folds and "folds" in asked))

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        sums = np.zeros((2, len(self.basis.terms)))
        for block in rows.blocks(self.basis, folds.outside(self.fold, rows, model.folds, site)):
            at = _loss_at(model, block, self.extra, np.zeros(len(block.x)))
            sums += block.x.sums(at.slope), at.curvature @ block.x.dense() ** 2
        return sums


class AssignFolds(Sum["AssignFolds.Total"], frozen=True):
    opens = "the people, and the rows or their weight, in each fold of the cross-validation"
    basis: Basis
    # The fold that each joins. A second query merges those with too few people.
    into: Annotated[Ints, Counts("folds")]

    class Total(NamedTuple):
        weight: Annotated[Floats, Reals("folds")]
        people: Annotated[Ints, Counts("folds")]

    total = Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return 2 * bool(model.folds)

    def admit(self, model: Regression, asked: Memory) -> None:
        require((self.into < model.folds).all())
        asked["folds"] = np.ones(1)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        folds.remember(self.basis, self.into, site)
        fold = folds.of_rows(rows, model.folds, site)
        weight = np.bincount(fold, rows.weights(self.basis), model.folds).astype(np.float64)
        return self.Total(weight, count_people(fold, model.folds, rows.design.person))


class HeldOutLoss(AtParameters[float], frozen=True):
    opens = (
        "what a fold adds to the loss, at the coefficients that were fitted without it; its part "
        "of the gradient follows by subtraction"
    )
    total = Reals()
    score: ClassVar[type[Score]] = Score

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.folds * PENALTIES

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> float:
        scores = (self.score(self.basis, self.theta, f, np.arange(0)) for f in (None, self.fold))
        whole, without = (score.at_site(model, rows, site).loss for score in scores)
        return whole - without


class Proposal(AtParameters["Proposal.Total"], frozen=True):
    """`theta` is the consensus. `fit` tells apart the fits that run side by side."""

    opens = "the sum of the sites' ADMM proposals, their squared residual and the log-likelihood"
    rho: Annotated[float, msgspec.Meta(gt=0)]
    fit: int

    class Total(NamedTuple):
        residual: Annotated[float, Reals()]
        loss: Annotated[float, Reals()]
        proposals: Annotated[Floats, Reals("q")]

    total: ClassVar[Any] = Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return model.by_admm * model.most_fits * (model.max_iterations + 1)

    def admit(self, model: Regression, asked: Memory) -> None:
        super().admit(model, asked)
        require(model.keys.rho in (None, self.rho) and 0 <= self.fit < model.most_fits)

    def local_loss(self, model: Regression, rows: Sample, site: SiteContext) -> tuple[Loss, Floats]:
        """The loss as a function of the linear predictors, and the matrix that gives those."""
        ((block, _, extra),) = self.blocks(model, rows, site, whole=True)
        return partial(_loss_at, model, block, extra), block.x.dense()

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        def build() -> tuple[Loss, LocalProblem]:
            loss, x = self.local_loss(model, rows, site)
            return loss, LocalProblem(x)

        loss, problem = rows.latest("local problem", self.problem_key(), build)
        names = [f"{field} {self.fit}" for field in SiteIterate._fields]
        last = SiteIterate(self.theta, np.zeros(len(self.theta)), self.rho)
        if names[0] in site.memory:
            x, dual, rho = (site.memory[name] for name in names)
            last = SiteIterate(x, dual, rho.item())
        last, residual, proposal = last.advance(
            self.theta, self.rho, partial(problem.minimize, loss)
        )
        site.memory.update(zip(names, (last.x, last.dual, np.array([last.rho])), strict=True))
        return Proposal.Total(residual, loss(problem.x @ self.theta).value, proposal)

    def problem_key(self) -> bytes:
        return codec.encode((self.basis, self.fold))


class _RowLoss(NamedTuple):
    value: float
    slope: Floats
    curvature: Floats

    def hessian(self, x: Floats) -> Floats:
        return symmetric.gram(x, self.curvature)


def _loss_at(model: Regression, block: Block, extra: Floats, eta: Floats) -> _RowLoss:
    loss, slope, curvature = model.likelihood.terms(block, eta[None], extra)
    weights = block.weights
    return _RowLoss(float(weights @ loss), weights * slope[0], weights * curvature[0, 0])

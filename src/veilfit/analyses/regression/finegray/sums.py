"""What leaves a site in a Fine-Gray fit. Its risk sets and its censoring weights stay there."""

import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.cox.sums import derivatives, sorted_matrix
from veilfit.analyses.regression.finegray.loss import FineGrayLoss, RiskSets
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.options import HeldOutLoss, Loss, Proposal, Screen
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import Score, ScoreProducts, by_person
from veilfit.common.arrays import Floats
from veilfit.sums import SiteContext


def site_loss(
    model: Regression, rows: Sample, basis: Basis, fold: int | None, site: SiteContext
) -> FineGrayLoss:
    design, used = rows.design, folds.outside(fold, rows, model.folds, site)

    def risk_sets() -> RiskSets:
        time, event, cause = (design.responses[role] for role in ("time", "event", "cause"))
        return RiskSets(time, event == 1, cause == 0, design.strata)

    weights = rows.weights(basis) if used is None else rows.weights(basis) * used
    return FineGrayLoss(rows.latest("risk sets", None, risk_sets), design.offset, weights)


class FineGrayScore(Score, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        return derivatives(site_loss(model, rows, self.basis, self.fold, site), rows, self)[2]


class FineGrayScreen(Screen, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss = site_loss(model, rows, self.basis, self.fold, site)
        x, zero = sorted_matrix(rows, self.basis, loss.order), loss.at(np.zeros(len(rows)))
        return np.array([zero.slope @ x, zero.hessian_diagonal(x)])


class FineGrayHeldOutLoss(HeldOutLoss, frozen=True):
    score = FineGrayScore


class FineGrayProposal(Proposal, frozen=True):
    def local_loss(self, model: Regression, rows: Sample, site: SiteContext) -> tuple[Loss, Floats]:
        loss = site_loss(model, rows, self.basis, self.fold, site)
        return loss.at, sorted_matrix(rows, self.basis, loss.order)


class FineGrayScoreProducts(ScoreProducts, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss, person = site_loss(model, rows, self.basis, None, site), rows.design.person
        x = sorted_matrix(rows, self.basis, loss.order)
        residuals = loss.at(x @ self.theta).score_residuals(x)
        scores = by_person(residuals, None if person is None else person[loss.order])
        return scores.T @ scores

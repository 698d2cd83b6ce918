"""What leaves a site in a Cox fit. No risk set crosses a site, so the likelihood is a sum."""

from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.cox import concordance
from veilfit.analyses.regression.cox.loss import CoxAt, CoxLoss, Expected
from veilfit.analyses.regression.cox.risk_sets import Means
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.options import HeldOutLoss, Loss, Proposal, Screen
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import AtParameters, Score, ScoreProducts, by_person
from veilfit.common import codec
from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import symmetric
from veilfit.sums import Reals, SiteContext, Symmetric

# The information is opened three times: weighted by 1, by time and by its square.
POWERS = range(3)


def site_loss(
    model: Regression,
    rows: Sample,
    basis: Basis,
    fold: int | None,
    site: SiteContext,
    ties: str = "",
) -> CoxLoss:
    efron = (ties or model.likelihood.keys.ties) == "efron"

    def build() -> CoxLoss:
        design, used = rows.design, folds.outside(fold, rows, model.folds, site)
        kept = np.arange(len(rows)) if used is None else np.flatnonzero(used)
        given = {role: values[kept] for role, values in design.responses.items()}
        others = design.strata[kept], design.offset[kept], efron, rows.weights(basis)[kept]
        loss = CoxLoss(given["time"], given["event"] == 1, *others, given.get("start"))
        loss.order = kept[loss.order]
        return loss

    return rows.latest(("loss", fold), (efron, basis.weight), build)


def sorted_matrix(rows: Sample, basis: Basis, order: Ints) -> Floats:
    """The basis's columns, with the rows that `order` lists."""

    def build() -> Floats:
        # Rows that are not listed all land in one spare row.
        place = np.full(len(rows), len(order))
        place[order] = np.arange(len(order))
        matrix = np.empty((len(order) + 1, len(basis.terms)))
        # NumPy moves a row faster as one item than as many numbers.
        row = np.dtype((np.void, matrix.strides[0]))
        for block in symmetric.row_blocks(len(rows), len(basis.terms)):
            own = np.ascontiguousarray(rows.columns(basis, block).dense())
            matrix.view(row)[place[block], 0] = own.view(row)[:, 0]
        return matrix[:-1]

    if not len(basis.terms):
        return np.zeros((len(order), 0))
    return rows.latest("matrix", (codec.encode(basis), id(order)), build)


def derivatives(loss: Any, rows: Sample, query: Score) -> tuple[Any, Floats, Score.Total]:
    """The loss at the query's coefficients, the sorted working columns, and the derivatives."""
    working = sorted_matrix(rows, query.basis.subset(query.working), loss.order)
    if len(query.working) == len(query.theta):
        at = loss.at(working @ query.theta)
        gradient = at.slope @ working
    else:
        # The other columns need no copy in the loss's order.
        x, slope = rows.columns(query.basis), np.zeros(len(rows))
        at = loss.at(x.times(query.theta)[loss.order])
        slope[loss.order] = at.slope
        gradient = x.sums(slope)
    return at, working, Score.Total(at.value, gradient, at.hessian(working))


class CoxScore(Score, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        return derivatives(site_loss(model, rows, self.basis, self.fold, site), rows, self)[2]


class CoxScreen(Screen, frozen=True):
    """By Breslow's method, whatever the fit then uses."""

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss = site_loss(model, rows, self.basis, self.fold, site, ties="breslow")
        x, zero = sorted_matrix(rows, self.basis, loss.order), loss.at(np.zeros(len(loss.order)))
        return np.array([zero.slope @ x, zero.hessian_diagonal(x)])


class CoxHeldOutLoss(HeldOutLoss, frozen=True):
    score = CoxScore


class CoxProposal(Proposal, frozen=True):
    def local_loss(self, model: Regression, rows: Sample, site: SiteContext) -> tuple[Loss, Floats]:
        loss = site_loss(model, rows, self.basis, self.fold, site)
        return loss.at, sorted_matrix(rows, self.basis, loss.order)


class Concordance(AtParameters[Floats], frozen=True):
    opens = "the numbers of concordant and of comparable pairs, at the fit"
    total = Reals(2)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss = site_loss(model, rows, self.basis, None, site)
        eta = rows.columns(self.basis).times(self.theta)[loss.order] + loss.offset
        return concordance.pair_counts(loss, eta, loss.stratum_starts)


class TimedScore(AtParameters["TimedScore.Total"], frozen=True):
    opens = (
        "at the fit, the score and information weighted by time, for the standard errors and the "
        "test of proportional hazards"
    )
    time_centre: float
    time_scale: Annotated[float, msgspec.Meta(gt=0)]

    class Total(NamedTuple):
        score: Annotated[Floats, Reals("q")]
        informations: Annotated[Floats, Symmetric(len(POWERS), "q")]

    total = Total

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(not model.keys.penalized)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        loss = site_loss(model, rows, self.basis, None, site)
        x = sorted_matrix(rows, self.basis, loss.order)
        at, clock = loss.at(x @ self.theta), (loss.times - self.time_centre) / self.time_scale
        score, informations = timed_sums(at, x, at.hazards.hazard, at.hazards.spared, clock)
        return self.Total(score, informations - timed_means(at.mean_factors(x), clock, x.shape[1]))


class CoxScoreProducts(ScoreProducts, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss = site_loss(model, rows, self.basis, None, site)
        x = sorted_matrix(rows, self.basis, loss.order)
        at: CoxAt = loss.at(x @ self.theta)
        means = Means(at.hazards)
        by_term = (means.of_term(*loss.sets.sums(at.risk * column, at.scales)) for column in x.T)
        return residual_products(rows, at, x, by_term)


def residual_products(
    rows: Sample, at: Expected, x: Floats, means: Iterable[tuple[Floats, Floats, Floats]]
) -> Floats:
    person = rows.design.person
    scores = by_person(
        at.score_residuals(x, means), None if person is None else person[at.rows.order]
    )
    return scores.T @ scores


def timed_sums(
    at: Expected, x: Floats, hazard: Floats, spared: Floats, clock: Floats
) -> tuple[Floats, Floats]:
    """The score weighted by time, and the informations before the means' part is taken off."""
    sets, informations = at.rows.sets, []
    for power in POWERS:
        expected = at.expect(hazard * clock**power, spared * clock[sets.tied] ** power)
        informations.append(symmetric.gram(x, expected))
        if power == 1:
            score = (at.rows.observed * clock[sets.group] - expected) @ x
    return score, np.array(informations)


def timed_means(
    factors: Iterable[tuple[Floats, Floats, slice | Ints]], clock: Floats, terms: int
) -> Floats:
    means = np.zeros((len(POWERS), terms, terms))
    for factor, weights, groups in factors:
        for power in POWERS:
            means[power] += symmetric.gram(factor, weights * clock[groups] ** power)
    return means

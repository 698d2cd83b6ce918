"""`intercepts = "site"`: each site finds its own best intercept for every query, and sends the
plain sum with that intercept profiled out. No intercept leaves a site.

With H the information and 0 the intercept's place, the profile's is H - H[:, 0] H[0] / H[0, 0].
"""

from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from veilfit.analyses.regression import glm
from veilfit.analyses.regression.family import Objective
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.links import LINKS
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import AtParameters, FitTotals, Score, ScoreProducts
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.counting import count_people
from veilfit.numerics.newton import MAX_EVALUATIONS, Finish, newton
from veilfit.numerics.problem import Penalty, Solution
from veilfit.privacy.merging import is_small
from veilfit.sums import Counts, Lead, SiteContext, Sizes, Sum, ask, attempt

Query = TypeVar("Query", bound=AtParameters[Any])
_PROFILED = ", with each site's own intercept at its best and left out"
_MOST_STEPS = 200


def require_keys(keys: RegressionKeys) -> None:
    unfit = {
        "screen": keys.screen,
        f'l1 = "{keys.l1}"': keys.cross_validated,
        'solver = "admm"': keys.solver == "admm",
        "firth": getattr(keys, "firth", False),
        "penalize_intercept": keys.penalizes_intercept,
    }
    for key in filter(unfit.get, unfit):
        raise PlanError(f'intercepts = "site" cannot go with {key}. Remove one.')


class OwnIntercept(NamedTuple):
    """A site's rows and a query's parameters, with the site's intercept as term 0."""

    rows: Sample
    basis: Basis
    theta: Floats
    # The parameters whose term is the same in all of the site's rows, the intercept aside.
    constant: Bools

    def plain(self, kind: type[Query], *more: Any) -> Query:
        return kind(self.basis, self.theta, None, *more)

    def projection(self, model: Regression, site: SiteContext) -> tuple[Floats, float]:
        """The map from a score with the intercept to the profile's, and H[0, 0]."""
        if ProfiledInformation in model.allowance:
            query = self.plain(glm.ExpectedInformation)
            information = query.at_site(model, self.rows, site)
        else:
            everything = np.arange(len(self.theta))
            information = self.plain(Score, everything).at_site(model, self.rows, site).hessian
        return _projection(information, self.constant), float(information[0, 0])


def limit_of(model: Regression, rows: Sample) -> float | None:
    """The outcome of a site at which every row has the least or the most that a mean can be.

    Its intercept is then infinite and its rows are fitted exactly, so it adds nothing to a sum.
    """
    y = rows.design.responses["y"][rows.weights(_NO_TERMS) > 0]
    limits = LINKS[model.likelihood.link or ""].limits
    return next((limit for limit in limits if (y == limit).all()), None) if len(y) else 0.0


def own_intercept(
    query: AtParameters[Any], model: Regression, rows: Sample, site: SiteContext, best: bool = True
) -> OwnIntercept | None:
    """None at a site that adds nothing. The intercept is zero unless it is to be the `best`."""
    if limit_of(model, rows) is not None:
        return None
    basis = query.basis
    constant = rows.latest("constant columns", None, lambda: _constant_columns(rows))[basis.terms]
    return OwnIntercept(
        Sample(rows.design, True, model.parameters(1) ** 2),
        _with_intercept(basis),
        np.append(_best_intercept(query, model, rows, site) if best else 0, query.theta),
        np.append(constant, np.zeros(len(query.theta) - len(constant), bool)),
    )


_NO_TERMS = Basis(np.arange(0), np.zeros(0), np.ones(0))


def _with_intercept(basis: Basis) -> Basis:
    terms = np.append(0, basis.terms + 1)
    return basis.but(
        terms=terms, centre=np.append(0.0, basis.centre), scale=np.append(1.0, basis.scale)
    )


def _constant_columns(rows: Sample) -> Bools:
    used = rows.weights(_NO_TERMS) > 0
    return np.asarray(np.ptp(rows.design.x if used.all() else rows.design.x[used], axis=0) == 0)


def _best_intercept(
    query: AtParameters[Any], model: Regression, rows: Sample, site: SiteContext
) -> float:
    """Newton's method on a rising slope, kept within the bracket that its signs give."""
    blocks = list(query.blocks(model, rows, site))
    intercept, low, high, reach = 0.0, -np.inf, np.inf, 2.0
    for _ in range(_MOST_STEPS):
        slope = curvature = np.float64(0)
        for block, eta, extra in blocks:
            terms = model.likelihood.terms(block, eta + intercept, extra)
            slope += block.weights @ terms.slope[0]
            curvature += block.weights @ terms.curvature[0, 0]
        step = -slope / curvature if slope else 0.0
        if abs(step) < 1e-9 or high - low < 1e-12:
            return float(intercept + step * (abs(step) < 1e-9))
        # A mean that has overflowed gives no number, and is too large.
        low, high = (intercept, high) if slope < 0 else (low, intercept)
        intercept += float(np.clip(np.nan_to_num(step, nan=-reach), -reach, reach))
        intercept, reach = intercept if low < intercept < high else (low + high) / 2, 2 * reach
    raise ArithmeticError("no best intercept was found for this site")


def _projection(information: Floats, constant: Bools) -> Floats:
    along = information[1:, 0] / (information[0, 0] or np.inf)
    # Exact zeros let the lead tell a term that differs only between sites from rounding.
    return np.asarray(np.column_stack([-along, np.eye(len(along))]) * ~constant[:, None])


def _profiled(at: Score.Total, constant: Bools, working: Ints) -> Score.Total:
    """`at` has the Hessian of the intercept and the working parameters."""
    projection, gradient = _projection(at.hessian, constant[working]), at.gradient[1:] * ~constant
    gradient[working] = projection @ at.gradient[np.append(0, working + 1)]
    return Score.Total(at.loss, gradient, projection @ at.hessian @ projection.T)


def _nothing(query: Score) -> Score.Total:
    return Score.Total(0.0, np.zeros(len(query.theta)), np.zeros((len(query.working),) * 2))


class ProfiledScore(Score, frozen=True):
    opens = Score.opens + _PROFILED + " (a site without events then adds nothing to it)"

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        if not (own := own_intercept(self, model, rows, site)):
            return _nothing(self)
        at = own.plain(Score, np.append(0, self.working + 1)).at_site(model, own.rows, site)
        return _profiled(at, own.constant, self.working)


class ProfiledLogOutcomeSums(glm.LogOutcomeSums, frozen=True):
    opens = glm.LogOutcomeSums.opens + _PROFILED

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        if not (own := own_intercept(self, model, rows, site, best=False)):
            return _nothing(self)
        plain = own.plain(glm.LogOutcomeSums, np.arange(len(own.theta)))
        return _profiled(plain.at_site(model, own.rows, site), own.constant, self.working)


class ProfiledScoreProducts(ScoreProducts, frozen=True):
    opens = ScoreProducts.opens + _PROFILED

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        if not (own := own_intercept(self, model, rows, site)):
            return np.zeros((len(self.theta),) * 2)
        projection, _ = own.projection(model, site)
        return projection @ own.plain(ScoreProducts).at_site(model, own.rows, site) @ projection.T


class ProfiledInformation(glm.ExpectedInformation, frozen=True):
    opens = glm.ExpectedInformation.opens + _PROFILED

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        if not (own := own_intercept(self, model, rows, site)):
            return np.zeros((len(self.theta),) * 2)
        information = own.plain(glm.ExpectedInformation).at_site(model, own.rows, site)
        projection = _projection(information, own.constant)
        return projection @ information @ projection.T


class ProfiledFitTotals(FitTotals, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        if not (own := own_intercept(self, model, rows, site)):
            return np.zeros(len(model.likelihood.totals_at_fit))
        return own.plain(FitTotals).at_site(model, own.rows, site)


class CommonScore(Score, frozen=True):
    """`theta` is one intercept for all sites, and the basis has no term."""

    opens = "the log-likelihood and its derivatives with one intercept for all sites, and no term"

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return MAX_EVALUATIONS * has_common_null(model)

    def sizes(self, model: Regression) -> Sizes:
        return {"q": 1, "p": 0}

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Score.Total:
        plain = Score(_with_intercept(self.basis), self.theta, None, self.working)
        return plain.at_site(model, Sample(rows.design, True), site)


class VariationWithinSites(Sum[Ints], frozen=True):
    opens = (
        "for each term, the people who differ from their own site's median, to which each site "
        "adds at most min_cell"
    )
    total = Counts("columns")

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return int(model.rules.min_cell > 1)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Ints:
        people = np.zeros(model.width, np.int64)
        for place, column in enumerate(rows.design.x.T if limit_of(model, rows) is None else ()):
            median = np.partition(column, len(column) // 2)[len(column) // 2]
            (people[place],) = count_people((column != median) - 1, 1, rows.design.person)
        return np.minimum(people, model.rules.min_cell)


_IN_PLACE_OF: dict[type[Sum[Any]], type[Sum[Any]]] = {
    Score: ProfiledScore,
    glm.LogOutcomeSums: ProfiledLogOutcomeSums,
    ScoreProducts: ProfiledScoreProducts,
    glm.ExpectedInformation: ProfiledInformation,
    FitTotals: ProfiledFitTotals,
}


def sums_in_place_of(plain: list[type[Sum[Any]]]) -> list[type[Sum[Any]]]:
    return [VariationWithinSites, CommonScore, *(_IN_PLACE_OF.get(kind, kind) for kind in plain)]


def profiled(query: Sum[Any]) -> Sum[Any]:
    """The same query of the sum that takes a plain one's place."""
    kind = _IN_PLACE_OF.get(type(query))
    return kind(*msgspec.structs.astuple(query)) if kind else query


def refuse_few_within_sites(model: Regression) -> Lead[None]:
    """A coefficient rests on those who differ from the rest of their site, and on nobody else."""
    if VariationWithinSites in model.allowance:
        people, least = (yield from ask(VariationWithinSites())), model.rules.min_cell
        if few := [model.names[term] for term in np.flatnonzero(is_small(people, least))]:
            raise AnalysisRefused(
                f"Fewer than min_cell = {least} people differ in {listing(few)} from the rest of "
                "their site, so the fit would show their outcome. Leave the term out: the sites' "
                "intercepts take up what differs between sites."
            )


def has_common_null(model: Regression) -> bool:
    """Whether the result has a null deviance, which as in R is that of one intercept."""
    family = model.likelihood
    reported = family.compares_fits and not (model.keys.penalized or family.extras)
    return model.keys.site_intercepts and reported


def solve_common_null(objective: Objective) -> Lead[Solution]:
    basis = objective.basis.subset(np.arange(0))

    def evaluate(theta: Floats, working: Ints) -> Lead[Score.Total | None]:
        return attempt(CommonScore(basis, theta, None, working))

    return newton(evaluate, Penalty.none(1), np.zeros(1), finish=Finish.NEAR)

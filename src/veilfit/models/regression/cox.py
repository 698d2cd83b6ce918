"""Cox regression, stratified by site: no risk set crosses a site, so the likelihood is a sum."""

import math
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Desk, Entry, Lead
from veilfit.models.regression import concordance, inference
from veilfit.models.regression.channel import required
from veilfit.models.regression.cox_loss import CoxAt, CoxLoss, Expected
from veilfit.models.regression.fitting import Pooled
from veilfit.models.regression.lead import Fit, Regression
from veilfit.models.regression.queries import ALL_ROWS, Basis, Inspect
from veilfit.models.regression.risk_sets import Means
from veilfit.models.regression.sample import Sample
from veilfit.models.regression.site import score_products
from veilfit.plan.analyses.regression import CoxAnalysis
from veilfit.plan.schema import Plan
from veilfit.solvers import linear
from veilfit.solvers.newton import Finish
from veilfit.solvers.problem import Loss
from veilfit.sums import fixed
from veilfit.tables.design import Design
from veilfit.tables.table import Table

# The information is opened three times: weighted by 1, by time and by its square.
POWERS = range(3)


class Cox(Regression):
    # The last round gives the information at the optimum.
    finish = Finish.NEAR

    def __init__(self, analysis: CoxAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.ties = analysis.ties
        if not self.layout.survival:
            raise PlanError("A Cox formula starts with Surv(time, event) ~.")
        if not self.layout.names:
            raise PlanError("A Cox formula needs a term after the ~.")

    @property
    def summaries(self) -> list[str]:
        weights = ["weight", "outcome", "fractional weight"] * self.weighted
        return [
            *["time"] * (not self.analysis.penalized),
            *weights,
            *["offset"] * bool(self.layout.offsets),
        ]

    def summarize(self, design: Design, name: str) -> Floats:
        if name == "outcome":
            return design.roles["weights"] * design.responses["event"]
        return design.responses["time"] if name == "time" else super().summarize(design, name)

    def prepare(self, table: Table) -> Sample:
        return Sample(self.build_design(table), intercept=False)

    def loss(self, rows: Sample, basis: Basis, kept: Ints) -> Loss:
        return self.site_loss(rows, basis, kept, self.ties == "efron")

    def site_loss(self, rows: Sample, basis: Basis, kept: Ints, efron: bool) -> CoxLoss:
        design = rows.design
        given = {role: values[kept] for role, values in design.responses.items()}
        others = design.strata[kept], design.offset[kept], efron, rows.weights(basis)[kept]
        loss = CoxLoss(given["time"], given["event"] == 1, *others, given.get("start"))
        loss.order = kept[loss.order]
        return loss

    def scores(self, rows: Sample, basis: Basis, desk: Desk) -> Iterator[Floats]:
        """Screening is within sites, by Breslow's method, whatever the fit then uses."""
        loss = self.site_loss(rows, basis, np.arange(len(rows)), efron=False)
        x, zero = rows.matrix(basis, loss.order), loss.at(np.zeros(len(loss.order)))
        yield np.array([zero.slope @ x, zero.hessian_diagonal(x)])

    def inspected(self, terms: int, robust: bool) -> int:
        triangle = linear.triangle_size(terms)
        checks = terms + len(POWERS) * triangle + robust * triangle
        return 2 + checks * (not self.analysis.penalized)

    def inspect(self, rows: Sample, query: Inspect, desk: Desk) -> list[Floats]:
        loss, x = cast(tuple[CoxLoss, Floats], self.bound(rows, query.basis, ALL_ROWS, desk))
        eta = x @ query.beta + loss.offset
        pairs = concordance.pair_counts(loss, eta, loss.stratum_starts)
        if self.analysis.penalized:
            return [pairs]
        at, clock = CoxAt(loss, eta), (loss.times - query.clock[0]) / query.clock[1]
        score, informations = timed_sums(at, x, at.hazards.hazard, at.hazards.spared, clock)
        informations -= timed_means(at.mean_factors(x), clock, x.shape[1])
        means = Means(at.hazards)
        by_term = (means.of_term(*loss.sets.sums(at.risk * column, at.scales)) for column in x.T)
        robust = self.robust_sums(rows, at, x, by_term) if query.robust else []
        return [pairs, score, *map(linear.triangle, informations), *robust]

    def robust_sums(
        self, rows: Sample, at: Expected, x: Floats, means: Iterable[tuple[Floats, Floats, Floats]]
    ) -> list[Floats]:
        clusters = rows.design.person
        members = None if clusters is None else clusters[at.rows.order]
        return score_products(at.score_residuals(x, means), members)

    def frame(self, pooled: Pooled) -> tuple[float, float]:
        return -pooled.average("offset"), 1.0

    def curvature(self, pooled: Pooled) -> float:
        return max(pooled.counts.events, pooled.roster)

    def last_sums(self, fit: Fit, clock: tuple[float, float]) -> Lead[tuple[Floats, Floats, Entry]]:
        """The total of Inspect, what to take off its informations, and more for the entry."""
        total = required((yield Inspect(fit.basis, fit.beta, self.is_robust(fit), clock)))
        strata = ["site", *(variable.name for variable in self.layout.strata)]
        entry = {"stratified_by": strata, "events": fit.pooled.counts.events}
        return fixed.decode(total), np.zeros(()), entry

    def event_weight(self, fit: Fit) -> float:
        return fit.pooled.total("outcome")

    def conclude(self, fit: Fit) -> Lead[Entry]:
        pooled, terms, weight = fit.pooled, len(fit.beta), fit.basis.weight
        centre, scale = pooled.summaries.get("time", (0.0, 1.0))
        sums, means, entry = yield from self.last_sums(fit, (centre, scale or 1.0))
        # Scaled weights scale the denominators too.
        loglik = -weight * fit.value - math.log(weight) * self.event_weight(fit)
        entry |= {"ties": self.ties, "loglik": loglik}
        entry["concordance"] = float(sums[0] / sums[1]) if sums[1] > 1e-9 else None
        if self.analysis.penalized:
            return entry
        size = linear.triangle_size(terms)
        _, score, *triangles, robust = np.split(sums, np.cumsum([2, terms, size, size, size]))
        informations = np.array([linear.from_triangle(t, terms) for t in triangles]) - means
        fit.information = informations[0]
        if self.is_robust(fit):
            fit.score_products = linear.from_triangle(robust, terms)
        entry |= {"deviance": -2 * loglik, "aic": 2 * (terms - loglik)}
        return entry | {"proportional_hazards": self.test_hazards(fit, score, informations)}

    def test_hazards(self, fit: Fit, score: Floats, informations: Floats) -> Entry:
        """Score tests for adding each term times time, as in R's cox.zph."""
        plain, timed, twice_timed = informations
        variance = twice_timed - timed @ linear.solve(plain, timed)
        owner = self.formula_terms(fit.basis.terms)
        scopes = {self.layout.term_name(t): np.flatnonzero(owner == t) for t in np.unique(owner)}
        tests = {}
        for name, columns in (scopes | {"GLOBAL": np.arange(len(owner))}).items():
            flat = linear.aliased(
                variance[np.ix_(columns, columns)], twice_timed.diagonal().max(initial=0)
            )
            columns = np.delete(columns, flat)
            solved = linear.solve(variance[np.ix_(columns, columns)], score[columns])
            if test := inference.chi_squared(
                fit.basis.weight * score[columns] @ solved, len(columns)
            ):
                tests[name] = test
        return tests


def timed_sums(
    at: Expected, x: Floats, hazard: Floats, spared: Floats, clock: Floats
) -> tuple[Floats, Floats]:
    """The score weighted by time, and the informations before the means' part is taken off."""
    sets, informations = at.rows.sets, []
    for power in POWERS:
        expected = at.expect(hazard * clock**power, spared * clock[sets.tied] ** power)
        informations.append(linear.gram(x, expected))
        if power == 1:
            score = (at.rows.observed * clock[sets.group] - expected) @ x
    return score, np.array(informations)


def timed_means(
    factors: Iterable[tuple[Floats, Floats, slice | Ints]], clock: Floats, terms: int
) -> Floats:
    means = np.zeros((len(POWERS), terms, terms))
    for factor, weights, groups in factors:
        for power in POWERS:
            means[power] += linear.gram(factor, weights * clock[groups] ** power)
    return means

"""The lead's steps towards a fit: pool, standardise, screen, and solve by Newton or ADMM."""

import math
from dataclasses import dataclass, replace

import numpy as np

from veilfit.analyses.regression.family import Family, Objective, Pooled
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.options import WeightedMoments
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.sums import Concentration, Moments
from veilfit.common.arrays import Array, Floats, Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.numerics import admm, exact
from veilfit.numerics.newton import Finish, newton
from veilfit.numerics.problem import Curvature, Derivatives, NoStart, Penalty, Solution
from veilfit.privacy.concentration import is_concentrated
from veilfit.sums import Inputs, Lead, ask


def pool(model: Regression, inputs: Inputs) -> Lead[Pooled]:
    total, rows = (yield from ask(Moments())), inputs.counts.rows
    (mean, sd), others = total.terms.mean_and_sd(rows), total.summaries.mean_and_sd(rows)
    summaries = dict(
        zip(model.summaries, zip(*(o.tolist() for o in others), strict=True), strict=True)
    )
    zero = np.zeros(int(model.intercept))
    mean, sd = np.append(zero, mean), np.append(zero + 1, sd)
    return Pooled(inputs.counts, inputs.roster, model.rules.min_cell, mean, sd, summaries)


def refuse_concentrated(model: Regression, pooled: Pooled) -> Lead[None]:
    """Refuses a term whose coefficient would be the outcome of a few people."""
    counts, terms = pooled.counts, np.array(model.measured_columns, np.int64) + model.intercept
    terms, root = terms[pooled.sd[terms] > 0], math.sqrt(counts.rows)
    guarded = np.zeros((2, len(model.guarded)))
    for index, name in enumerate(model.guarded):
        mean, sd = pooled.summaries[name]
        # A weight counts by its size, and not by how it differs from the others.
        guarded[:, index] = (0, exact.hypot(mean, sd)) if name == "weight" else (mean, sd or 1)
    guarded[1] *= root
    basis = Basis(terms, pooled.mean[terms], pooled.sd[terms] * root)
    shares = yield from ask(Concentration(basis, guarded, counts.people))
    names = [*(model.names[term] for term in terms), *(f"the {name}" for name in model.guarded)]
    if len(few := np.flatnonzero(is_concentrated(shares, counts.people, model.rules.min_cell))):
        raise AnalysisRefused(
            f"Fewer than min_cell = {model.rules.min_cell} people all but determine "
            f"{listing([names[index] for index in few])}, so the fit would show their outcome. "
            "Check for a mistyped value or a missing code, take a logarithm, or leave the term out."
        )


@dataclass(frozen=True)
class Fitter:
    model: Regression
    family: Family
    pooled: Pooled

    @property
    def own_scale(self) -> bool:
        """Columns of unlike size slow ADMM, so they stay scaled unless a setting depends on it."""
        keys = self.model.keys
        return not keys.standardize and bool(keys.rho or keys.tolerance)

    def standardize(self, fixed: Floats | None = None) -> Lead[tuple[Basis, Ints]]:
        """The basis of all terms, and the terms that vary. A refit keeps what a fit has `fixed`."""
        model, pooled, keys = self.model, self.pooled, self.model.keys
        # Centring changes what the intercept means, so it needs one that is free to follow.
        follows = model.layout.formula.intercept or model.layout.absorbs_intercept
        centred = follows and (keys.standardize or not keys.penalizes_intercept)

        def by_moments() -> tuple[Basis, Ints]:
            centre = pooled.mean * centred
            size = exact.hypot(pooled.sd, pooled.mean - centre)
            basis = Basis(np.arange(len(size)), centre, np.where(size > 0, size, 1))
            return basis.but(weight=pooled.average("weight", 1.0)), np.flatnonzero(size)

        basis, varying = by_moments()
        if WeightedMoments in model.allowance:
            first, second = (yield from ask(WeightedMoments(basis))) / pooled.counts.rows
            varies = (pooled.sd > 0) & (basis.terms >= model.intercept)
            pooled.mean[varies] = (basis.centre + basis.scale * first)[varies]
            pooled.sd[varies] = (basis.scale * np.sqrt((second - first * first).clip(0)))[varies]
            basis, varying = by_moments()
        if fixed is not None and self.family.extras and len(fixed):
            basis = basis.but(fixed=fixed)
        else:
            basis = yield from self.family.frame(basis, pooled)
        return (basis.but(unit=1.0, weight=1.0) if self.own_scale or keys.rho else basis), varying

    def screen(self, basis: Basis, varying: Ints, fold: int | None = None) -> Lead[Ints]:
        """The strongest terms by the score test at the null model, and the unpenalised ones."""
        model, null = self.model, np.zeros(0)
        if model.parameters(model.intercept):
            null = (yield from self.solve_null(Objective(self.family, basis, fold))).theta
        if model.intercept:
            basis = basis.but(origin=float(basis.origin + basis.unit * null[0]))
        query = self.family.screen(basis, null[int(model.intercept) :], fold)
        score, information = yield from ask(query)
        # Information that is only rounding error would make a large ratio of no score.
        informative = varying[information[varying] > 1e-11 * information.max()]
        strength = np.zeros(len(score))
        strength[informative] = np.abs(score[informative]) / np.sqrt(information[informative])
        # Rounded, so that terms which tie exactly are taken by position.
        strength = np.where(model.unpenalized, np.inf, np.rint(strength * 1e10))
        strength[: model.intercept] = np.inf
        return np.sort(
            np.argsort(-strength, kind="stable")[: model.counted_terms + model.intercept]
        )

    def by_parameter(self, of_terms: Array, of_extras: float = 0) -> Floats:
        extras = np.full(len(self.family.extras), of_extras)
        return np.append(np.tile(of_terms, self.family.predictors), extras)

    def penalty(self, basis: Basis, l1: float, l2: float) -> Penalty:
        """A plan's penalty, in the basis's units."""
        model, terms = self.model, basis.terms
        factor = (self.pooled.sd[terms] if model.keys.standardize else 1) / basis.scale
        factor = self.by_parameter(np.where(model.unpenalized[terms], 0, factor))
        return Penalty(l1 * factor / basis.unit / basis.weight, l2 * factor * factor / basis.weight)

    def solve_null(self, objective: Objective) -> Lead[Solution]:
        basis = objective.basis.subset(np.arange(int(self.model.intercept)))
        start = self.family.null_start(basis, self.pooled)
        evaluate = replace(objective, basis=basis).evaluate
        return newton(evaluate, Penalty.none(len(start)), start, finish=Finish.NEAR)

    def solve(
        self,
        objective: Objective,
        l1: float = 0,
        l2: float = 0,
        start: Floats | None = None,
        finish: Finish = Finish.EXACT,
    ) -> Lead[Solution]:
        if self.model.by_admm:
            return (yield from self.solve_by_admm(objective, l1, l2))
        aliased = None
        if start is None and self.model.keys.penalized:
            start = self.family.null_start(objective.basis, self.pooled)
        elif start is None:
            start, aliased = yield from self.family.start(objective, self.pooled)
        penalty, finish = self.penalty(objective.basis, l1, l2), min(finish, self.family.finish)
        most = self.model.max_iterations + 1
        return (yield from newton(objective.evaluate, penalty, start, most, finish, aliased))

    def solve_by_admm(self, objective: Objective, l1: float, l2: float) -> Lead[Solution]:
        basis, keys, pooled = objective.basis, self.model.keys, self.pooled
        everything, aliased = np.arange(len(basis.terms)), []
        if self.model.opens_hessian:
            at_zero = yield from _hessian(objective, np.zeros(len(everything)))
            aliased = exact.aliased(at_zero.hessian)
        free = np.delete(everything, aliased)
        inner = basis.subset(free).but(**({"scale": np.ones(len(free))} if self.own_scale else {}))
        curvature = self.family.curvature(pooled) * pooled.average("weight", 1.0) / basis.weight
        settings = admm.Settings(
            rho=keys.rho or curvature / pooled.roster,
            adapt=keys.rho is None,
            tolerance=keys.tolerance or admm.TOLERANCE,
            max_iterations=self.model.max_iterations,
            least_rho=curvature / pooled.roster / 1000,
        )
        propose, penalty = replace(objective, basis=inner).propose, self.penalty(inner, l1, l2)
        solution = yield from admm.admm(propose, penalty, pooled.roster, settings)

        def standardized(z: Floats) -> Floats:
            theta = np.zeros(len(everything))
            theta[free] = z * (basis.scale[free] / inner.scale)
            return theta

        solution.trace.z = list(map(standardized, solution.trace.z))
        solution.theta, solution.aliased = standardized(solution.theta), aliased
        if self.model.opens_hessian:
            at_end = yield from _hessian(objective, solution.theta)
            solution.curvature = Curvature(everything, at_end.hessian)
            # ADMM may stop only because the loss has all but ceased to curve.
            after, before = (
                exact.inverse(at.hessian[np.ix_(free, free)]) for at in (at_end, at_zero)
            )
            growth, step = after - 100 * before, exact.times(after, at_end.gradient[free])
            if ((growth.diagonal() > 0) & (np.abs(step) > 1e-3)).any():
                solution.flattening, solution.converged = growth, False
        return solution


def _hessian(objective: Objective, theta: Floats) -> Lead[Derivatives]:
    if (at := (yield from objective.evaluate(theta, np.arange(len(theta))))) is None:
        raise NoStart
    return at

"""The lead's half of a regression: fit the model beside those that test it, and write it up."""

from dataclasses import replace

import numpy as np

from veilfit.analyses.regression import site_intercepts, terms
from veilfit.analyses.regression.crossvalidation import cross_validate
from veilfit.analyses.regression.effects.lead import ask_predictions, write_effects
from veilfit.analyses.regression.family import ONE_INTERCEPT, Family, Fit, Objective
from veilfit.analyses.regression.fitting import Fitter, pool, refuse_concentrated
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics.newton import MAX_HESSIAN_TERMS, Finish, TooManyActive
from veilfit.numerics.problem import NoStart, Solution
from veilfit.sums import Inputs, Lead, Sum, together
from veilfit.sums.asking import at_once, translated


class Validator:
    """The steps that validation adds to a fit. This one adds nothing."""

    def divide(self, fitter: Fitter, everything: Basis) -> Lead[Ints | None]:
        """Before the fit. Gives the fold that each joins, on which l1 must be chosen too."""
        return at_once(None)

    def measure(self, fitter: Fitter, fit: Fit) -> Lead[None]:
        return at_once(None)

    def write(self, result: RegressionResult) -> None:
        """Once no query is left to derive."""


def lead(family: Family, model: Regression, inputs: Inputs) -> Lead[RegressionResult]:
    return (yield from fit_and_write_up(family, model, inputs)).result


def fit_and_write_up(
    family: Family, model: Regression, inputs: Inputs, validator: Validator | None = None
) -> Lead[WriteUp]:
    asking = _fit(family, model, inputs, validator or Validator())
    return translated(asking, site_intercepts.profiled) if model.keys.site_intercepts else asking


def _fit(family: Family, model: Regression, inputs: Inputs, validator: Validator) -> Lead[WriteUp]:
    first = pool(model, inputs), site_intercepts.refuse_few_within_sites(model)
    pooled, _ = yield from together(first)
    if pooled.counts.concentrated:
        yield from refuse_concentrated(model, pooled)
    try:
        return (yield from _analyse(Fitter(model, family, pooled), validator))
    except NoStart:
        raise AnalysisRefused(Sum.failure) from None
    except TooManyActive:
        raise AnalysisRefused(
            f"Over {MAX_HESSIAN_TERMS:,} terms are non-zero, which makes the Hessian too "
            'large to send. Raise l1, set screen, or use solver = "admm".'
        ) from None


def _analyse(fitter: Fitter, validator: Validator) -> Lead[WriteUp]:
    model, family, pooled, keys = fitter.model, fitter.family, fitter.pooled, fitter.model.keys
    everything, varying = yield from fitter.standardize()
    into = yield from validator.divide(fitter, everything)
    reported, references = everything.terms, dict[int, int]()
    if model.screens:
        reported = yield from fitter.screen(everything, varying)
    elif not keys.penalized:
        reported, references = unpenalized_terms(fitter, everything)
    basis = everything.subset(np.intersect1d(reported, varying))
    objective = yield from family.objective(basis, pooled)

    validated, without = None, {}
    if isinstance(keys.l1, str):
        validated = yield from cross_validate(fitter, objective, everything, varying, into)
        solution = validated.path[validated.chosen]
    elif keys.penalized:
        solution = yield from fitter.solve(objective, keys.l1, keys.l2)
    else:
        smaller = _smaller_fits(fitter, objective)
        solution, *rest = yield from together([fitter.solve(objective), *smaller.values()])
        without = dict(zip(smaller, rest, strict=True))

    fit = without_aliased(fitter, objective, solution, without)
    write_up = WriteUp(fitter, fit, basis, reported, references, validated)
    yield from validator.measure(fitter, fit)
    last = family.conclude(fit, write_up.result), _ask_score_products(family, fit)
    *_, predictions = yield from together([*last, ask_predictions(write_up, everything)])
    write_up.finish()
    write_effects(write_up, predictions)
    validator.write(write_up.result)
    return write_up


def unpenalized_terms(fitter: Fitter, everything: Basis) -> tuple[Ints, dict[int, int]]:
    """The terms to report and, by variable, any level that stands in for an absent first one."""
    model, rows = fitter.model, fitter.pooled.counts.rows
    sums = rows * fitter.pooled.mean[model.intercept :]
    references = terms.moved_references(model.layout, rows, sums)
    dropped = terms.reference_columns(model.layout, references) + model.intercept
    return np.delete(everything.terms, dropped), references


def _ask_score_products(family: Family, fit: Fit) -> Lead[None]:
    if fit.robust and family.score_products:
        fit.score_products = yield from fit.at_estimate(family.score_products)


def _smaller_fits(fitter: Fitter, objective: Objective) -> dict[int | None, Lead[Solution]]:
    model = fitter.model
    if not fitter.family.compares_fits:
        return {}
    fits: dict[int | None, Lead[Solution]] = {None: fitter.solve_null(objective)}
    if site_intercepts.has_common_null(model):
        fits[ONE_INTERCEPT] = site_intercepts.solve_common_null(objective)
    owner = terms.owners(model.layout, objective.basis.terms)
    for number, term in enumerate(model.wide_terms * model.refits_terms, 1):
        smaller = replace(objective, basis=objective.basis.subset(owner != term), number=number)
        fits[term] = fitter.solve(smaller, finish=Finish.NEAR)
    return fits


def without_aliased(
    fitter: Fitter, objective: Objective, solution: Solution, without: dict[int | None, Solution]
) -> Fit:
    model, count = fitter.model, len(objective.basis.terms)
    kept = np.isin(np.arange(count), solution.aliased, invert=True)
    free = np.flatnonzero(fitter.by_parameter(kept, of_extras=True))
    if len(free) + len(solution.aliased) != len(solution.theta):
        raise AnalysisRefused(
            f"These rows leave a parameter of the {model.kind} model open. Use a simpler model."
        )
    information = None
    if solution.curvature and not model.keys.penalized:
        information = solution.curvature.hessian[np.ix_(free, free)]
    keys = model.keys
    pseudo = bool(keys.cluster or keys.weighted_by or fitter.pooled.average("fractional weight"))
    return Fit(
        replace(objective, basis=objective.basis.subset(kept)),
        fitter.pooled,
        solution,
        solution.theta[free],
        solution.loss,
        information,
        pseudo_likelihood=pseudo,
        robust=model.may_be_robust and bool(pseudo or model.keys.robust),
        without=without,
        dispersion=1 / objective.basis.weight,
    )

"""The lead's half of validation: fit without each part, score that part, and measure the scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from veilfit.analyses.regression.cox.shared import SharedCox
from veilfit.analyses.regression.crossvalidation import cross_validate
from veilfit.analyses.regression.family import Family, Fit, Objective
from veilfit.analyses.regression.firth import LeveragedScore
from veilfit.analyses.regression.fitting import Fitter, pool
from veilfit.analyses.regression.lead import Validator, fit_and_write_up
from veilfit.analyses.regression.options import AssignFolds
from veilfit.analyses.regression.refitting import shared_baseline
from veilfit.analyses.regression.refitting.model import ValidatedRegression
from veilfit.analyses.regression.refitting.parts import Part, Parts, into_folds, into_sites
from veilfit.analyses.regression.refitting.sums import (
    CountAllSites,
    CountFolds,
    CountSite,
    refit_of,
)
from veilfit.analyses.regression.refitting.write_up import Measured, Refitted
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.sums import Moments
from veilfit.analyses.validation import own_site
from veilfit.analyses.validation.binary import measure_risks
from veilfit.analyses.validation.risk_groups import (
    Baselines,
    measure_groups,
)
from veilfit.analyses.validation.scorer import Scorer
from veilfit.analyses.validation.sums import BINARY_SUMS
from veilfit.analyses.validation.survival_sums import GROUP_SUMS, PairSums, RisksAtTimes
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import exact
from veilfit.numerics.newton import TooManyActive
from veilfit.numerics.problem import NoStart
from veilfit.sums import Inputs, Lead, Sum, ask, ask_each_site, together
from veilfit.sums.asking import translated


def validation_sums(model: ValidatedRegression, family: Family) -> list[type[Sum[Any]]]:
    """Besides those of the fit itself."""
    found: list[Any] = [*GROUP_SUMS] * bool(model.grouping)
    if not model.keys.validate:
        return found
    repeated = [Moments, AssignFolds, family.screen, family.score, family.proposal]
    repeated += [family.held_out_loss] + [LeveragedScore] * (LeveragedScore in family.other_sums)
    survival = model.layout.survival
    measuring: list[Any] = [CountSite, CountAllSites] if model.by_site else [CountFolds]
    measuring += [refit_of(kind, model.by_site) for kind in repeated]
    measuring += [PairSums] if survival else BINARY_SUMS
    measuring += [own_site.OwnConcordance if survival else own_site.OwnRisks] * model.by_site
    if model.calibrates:
        found += [RisksAtTimes] + [shared_baseline.ExpectedEvents] * isinstance(family, SharedCox)
    return measuring + found


def lead(family: Family, model: ValidatedRegression, inputs: Inputs) -> Lead[RegressionResult]:
    return (yield from fit_and_write_up(family, model, inputs, _Refitting(model))).result


class _Refitting(Validator):
    def __init__(self, model: ValidatedRegression) -> None:
        self.model, self.found = model, Measured(model, None)

    def divide(self, fitter: Fitter, everything: Basis) -> Lead[Ints | None]:
        if not self.model.keys.validate:
            return None
        into_parts = into_sites if self.model.by_site else into_folds
        self.found.parts = yield from into_parts(self.model, everything)
        return self.found.parts.into

    def measure(self, fitter: Fitter, fit: Fit) -> Lead[None]:
        return _measure(fitter, fit, self.found)

    def write(self, result: RegressionResult) -> None:
        self.found.write(result)


def _measure(fitter: Fitter, fit: Fit, found: Measured) -> Lead[None]:
    model, parts, counts = found.model, found.parts, fitter.pooled.counts
    if parts is None:
        found.groups = yield from measure_groups(model, _whole_scorer(fitter, fit), counts.rows)
        return

    found.fits = yield from together([_refit(fitter, fit, part, parts) for part in parts.parts])
    if not (scored := found.scored):
        return
    fit_of_unit, fits = np.full(model.units, len(scored)), [own for _, own in scored]
    for place, (part, _) in enumerate(scored):
        fit_of_unit[part.units] = place
    scorer = _scorer(fitter, fits, fit_of_unit)
    finite = not any(own.separated for own in fits)
    named = np.array([part.units[0] for part, _ in scored if part.named], np.int64)

    def groups() -> Lead[None]:
        baselines = None
        if model.calibrates and finite:
            baselines = yield from _baselines(fitter, fit, fits, scorer)
        rows = sum(part.counts.rows for part, _ in scored)
        found.groups = yield from measure_groups(model, scorer, rows, baselines)

    if model.layout.survival:
        asked: list[Lead[Any]] = [ask(PairSums(scorer))]
        found.pair_sums, *_ = yield from together(asked + ([groups()] if model.grouping else []))
        query: Any = own_site.OwnConcordance(scorer, named)
    else:
        clustered = bool(model.keys.cluster)
        found.risks = yield from measure_risks(scorer, model.rules.min_cell, clustered, finite)
        query = own_site.OwnRisks(scorer, named, found.risks.edges if found.risks else np.zeros(0))
    if model.by_site:
        found.own = yield from ask_each_site(model, query)


def _refit(whole: Fitter, fit: Fit, part: Part, parts: Parts) -> Lead[Refitted | None]:
    model = whole.model

    def without_part(query: Sum[Any]) -> Sum[Any]:
        return refit_of(type(query), parts.into is None)(part.units, query)

    def every_step() -> Lead[Refitted | None]:
        keys, counts = model.keys, part.others(whole.pooled.counts)
        if not counts.events:
            return None
        inputs = Inputs(whole.pooled.roster, counts)
        fitter = replace(whole, pooled=(yield from pool(model, inputs)))
        everything, varying = yield from fitter.standardize(fixed=fit.basis.fixed)
        kept = (yield from fitter.screen(everything, varying)) if model.screens else varying
        basis = everything.subset(np.intersect1d(kept, varying))
        # A shared baseline is not used here, since a fold's part of one step could be one person.
        objective = Objective(whole.family, basis)
        if not isinstance(whole.family, SharedCox):
            objective = yield from whole.family.objective(basis, fitter.pooled)
        if keys.cross_validated:
            chosen = yield from cross_validate(fitter, objective, everything, varying, parts.into)
            solution = chosen.path[chosen.chosen]
        else:
            solution = yield from fitter.solve(objective, float(keys.l1), keys.l2)
        separated = solution.flattening is not None
        return Refitted(objective.basis, solution.theta, separated) if solution.at_optimum else None

    try:
        return (yield from translated(every_step(), without_part))
    except (AnalysisRefused, NoStart, TooManyActive):
        return None


def _baselines(
    fitter: Fitter, fit: Fit, fits: list[Refitted], scorer: Scorer
) -> Lead[Baselines | None]:
    if isinstance(fitter.family, SharedCox):
        return (yield from shared_baseline.rescaled(fit, _whole_scorer(fitter, fit), scorer))

    def at(times: Floats) -> Floats:
        logs = [
            fitter.family.log_cumulative_hazard(own.basis, own.theta[len(own.basis.terms) :], times)
            + _at_means(fitter, own)
            for own in fits
        ]
        return exact.exp(np.array(logs) + fitter.pooled.average("offset"))

    return at


def _at_means(fitter: Fitter, fit: Refitted) -> float:
    """The linear predictor, without any offset, where each term is at its mean over all rows."""
    basis = fit.basis
    row = np.where(basis.terms < fitter.model.intercept, 1, fitter.pooled.mean[basis.terms])
    own = exact.dot(fit.theta[: len(row)], (row - basis.centre) / basis.scale)
    return basis.origin + basis.unit * own


def _whole_scorer(fitter: Fitter, fit: Fit) -> Scorer:
    return _scorer(fitter, [Refitted(fit.basis, fit.theta)], np.arange(1))


def _scorer(fitter: Fitter, fits: list[Refitted], fit_of_unit: Ints) -> Scorer:
    """A survival model's score is zero at the pooled means, whichever fit gives it."""
    model, means = fitter.model, fitter.pooled.mean
    slopes = np.zeros((len(fits), len(means)))
    for own, (basis, theta, _) in zip(slopes, fits, strict=True):
        own[basis.terms] = theta[: len(basis.terms)] * basis.unit / basis.scale
    if model.layout.survival:
        origins = np.full(len(fits), -fitter.pooled.average("offset"))
    else:
        origins = np.array([_at_means(fitter, fit) for fit in fits])
    slopes, means = slopes[:, int(model.intercept) :], means[int(model.intercept) :]
    terms = np.flatnonzero(slopes.any(axis=0))
    return Scorer(terms, means[terms], slopes[:, terms], origins, fit_of_unit)

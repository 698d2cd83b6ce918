"""Chooses l1 by cross-validation. Folds and penalties are fitted in the same rounds.

A few penalties are fitted by Newton's method. All the other fits borrow their Hessians, and ask for
gradients alone. A fold's error is the deviance of all rows less that of the other folds, both at
the coefficients fitted without it. For a GLM that is the fold's own deviance. For Cox it is Verweij
and van Houwelingen's, as in glmnet.
"""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from veilfit.analyses.regression.family import Objective
from veilfit.analyses.regression.fitting import Fitter
from veilfit.analyses.regression.model import PENALTIES, Regression
from veilfit.analyses.regression.options import AssignFolds
from veilfit.analyses.regression.result import CrossValidation
from veilfit.analyses.regression.sample import Basis
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import exact
from veilfit.numerics.newton import Neighbour, from_neighbour, newton
from veilfit.numerics.problem import Derivatives, Penalty, Solution
from veilfit.privacy.merging import is_small
from veilfit.sums import Lead, ask, together

# The path ends at this share of its first penalty: with many rows to a term, and with few.
_DEPTH, _WIDE_DEPTH = 1e-3, 0.05
# Every fifth penalty lends its Hessian to the two on either side.
_ANCHORS = range(2, PENALTIES, 5)
# In standard errors. A fold's fit gives only a deviance per row, so more rows allow more.
_TOLERANCE_PER_ROW = 3e-7


class Validated(NamedTuple):
    # On all rows, at each penalty.
    path: list[Solution]
    chosen: int
    curve: CrossValidation
    converged: bool


class _Training(NamedTuple):
    """Some of the rows. A fit to fewer rows gets as much less penalty."""

    objective: Objective
    share: float


def cross_validate(
    fitter: Fitter, objective: Objective, everything: Basis, varying: Ints, into: Ints | None = None
) -> Lead[Validated]:
    """`everything` is the basis before screening, which each fold does for itself.

    `into` gives the fold that each joins, if a validation has joined some.
    """
    sizes, (start, penalties) = yield from together(
        [_assign_folds(fitter.model, everything, into), _path(fitter, objective)]
    )
    folds = np.flatnonzero(sizes > 0).tolist()
    if len(folds) < 3:
        raise AnalysisRefused(
            "The rows fill fewer than three folds of min_cell people, in which a cluster stays "
            "whole. Give l1 a number."
        )
    sizes, kept = sizes[folds], [varying] * len(folds)
    if fitter.model.screens:
        kept = yield from together([fitter.screen(everything, varying, fold) for fold in folds])
    # A shared baseline is not used here, since a fold's part of one step could be one person.
    training = [
        _Training(
            Objective(fitter.family, everything.subset(np.intersect1d(terms, varying)), fold), share
        )
        for fold, terms, share in zip(folds, kept, 1 - sizes / exact.total(sizes), strict=True)
    ]
    path, *trained = yield from _fit_all(
        fitter, [_Training(objective, 1), *training], start, penalties
    )
    held_out = yield from together(
        [
            ask(fitter.family.held_out_loss(rows.objective.basis, fit.theta, rows.objective.fold))
            for rows, fits in zip(training, trained, strict=True)
            for fit in fits
        ]
    )

    unit, weights = objective.basis.unit, sizes[:, None] / exact.total(sizes)
    errors = 2 * unit * unit * np.reshape(held_out, (len(folds), -1)) / sizes[:, None]
    error = exact.total(errors * weights, axis=0)
    se = np.sqrt(exact.total(np.square(errors - error) * weights, axis=0) / (len(folds) - 1))
    best = _first_within(error, 0)
    sparse = _first_within(error, se[best])
    chosen = sparse if fitter.model.keys.l1 == "1se" else best
    slopes = fitter.by_parameter(objective.basis.terms >= fitter.model.intercept) > 0
    curve = CrossValidation(
        l1=penalties.tolist(),
        error=error.tolist(),
        se=se.tolist(),
        nonzero=[int(np.count_nonzero(fit.theta[slopes])) for fit in path],
        chosen=float(penalties[chosen]),
        within_one_se=float(penalties[sparse]),
        folds=len(folds),
    )
    converged = all(fit.converged for fits in (path, *trained) for fit in fits)
    return Validated(path, chosen, curve, converged)


def _assign_folds(model: Regression, basis: Basis, into: Ints | None) -> Lead[Floats]:
    """Each fold's weight. A fold of a few people joins another, or its totals would show them."""
    into = np.arange(model.folds) if into is None else into.copy()
    first = yield from ask(AssignFolds(basis, into.copy()))
    people = first.people.copy()
    while is_small(people, model.rules.min_cell).any() and np.count_nonzero(people) > 1:
        filled = np.flatnonzero(people)
        smallest, following = filled[np.argsort(people[filled], kind="stable")[:2]]
        into[into == smallest] = following
        people[following], people[smallest] = people[following] + people[smallest], 0
    if (people == first.people).all():
        return first.weight
    return (yield from ask(AssignFolds(basis, into))).weight


def _fit_all(
    fitter: Fitter, training: list[_Training], start: Floats, penalties: Floats
) -> Lead[list[list[Solution]]]:
    """For each set of rows, a fit at each penalty. The first set is all the rows."""
    model, l2 = fitter.model, fitter.model.keys.l2

    def solve(index: int, step: int) -> Lead[Solution]:
        rows = training[index]
        objective = replace(rows.objective, number=index * PENALTIES + step)
        own_start = None if index and model.screens else start
        return fitter.solve(objective, penalties[step] * rows.share, l2 * rows.share, own_start)

    def penalty(index: int, step: int) -> Penalty:
        rows = training[index]
        return fitter.penalty(rows.objective.basis, penalties[step] * rows.share, l2 * rows.share)

    @cache
    def neighbour(index: int, step: int) -> Neighbour:
        return Neighbour(fits[index, step], penalty(index, step))

    def borrow(index: int, step: int) -> Lead[Solution]:
        # Screened folds have terms of their own, and so Hessians of their own.
        lender = index if model.screens else 0
        anchor = neighbour(lender, min(_ANCHORS, key=lambda other: abs(other - step)))
        share = training[index].share / training[lender].share
        evaluate, most = replace(training[index].objective).evaluate, model.max_iterations + 1
        tolerance = min(_TOLERANCE_PER_ROW * fitter.pooled.counts.rows, 0.01) * (index > 0)
        own = penalty(index, step)
        found = yield from from_neighbour(evaluate, own, anchor, share, most, tolerance)
        found.curvature = None
        return found

    every = [(index, step) for index in range(len(training)) for step in range(PENALTIES)]
    anchors = [
        (index, step) for index, step in every if step in _ANCHORS and (model.screens or not index)
    ]
    first = every if model.by_admm else anchors
    fits = dict(zip(first, (yield from together([solve(*at) for at in first])), strict=True))
    rest = [at for at in every if at not in fits]
    fits |= zip(rest, (yield from together([borrow(*at) for at in rest])), strict=True)
    return [[fits[index, step] for step in range(PENALTIES)] for index in range(len(training))]


def _first_within(error: Floats, margin: float) -> int:
    """Errors that differ only by rounding are tied, and the heavier penalty wins."""
    return int(np.argmax(error <= error.min() + margin + 1e-8 * abs(error.min())))


class _Restricted(NamedTuple):
    loss: float
    gradient: Floats
    hessian: Floats


def _path(fitter: Fitter, objective: Objective) -> Lead[tuple[Floats, Floats]]:
    """The fit with every penalised term at zero, and a path from the least l1 that gives it."""
    weights = fitter.penalty(objective.basis, 1, 0).l1
    free = np.flatnonzero(weights == 0)
    theta = fitter.family.null_start(objective.basis, fitter.pooled)
    gradient = np.zeros(len(theta))

    def evaluate(own: Floats, working: Ints) -> Lead[Derivatives | None]:
        theta[free] = own
        if (at := (yield from objective.evaluate(theta.copy(), free))) is None:
            return None
        gradient[:] = at.gradient
        return _Restricted(at.loss, at.gradient[free], at.hessian)

    yield from newton(evaluate, Penalty.none(len(free)), theta[free])
    pull = np.abs(gradient[weights > 0]) / weights[weights > 0]
    if not pull.any():
        raise AnalysisRefused("No term varies with the outcome, so there is no l1 to choose.")
    events = fitter.pooled.counts.events or fitter.pooled.counts.rows
    depth = _DEPTH if events > 2 * len(weights) else _WIDE_DEPTH
    steps = exact.exp(np.arange(PENALTIES, dtype=np.float64) * exact.log(depth) / (PENALTIES - 1))
    # A little above the least, so that rounding lets no term in.
    return theta, pull.max() * (1 + 1e-6) * steps

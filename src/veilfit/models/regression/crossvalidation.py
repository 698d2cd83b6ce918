"""Chooses l1 by cross-validation. Folds and penalties are fitted in the same rounds.

A fold's error is the deviance of all rows less that of the other folds, both at the coefficients
fitted without it. For a GLM that is the fold's own deviance. For Cox it is Verweij and van
Houwelingen's, as in glmnet.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Entry, Lead
from veilfit.models.regression.allowance import PENALTIES
from veilfit.models.regression.channel import Channel, over_sums, required, together
from veilfit.models.regression.fitting import Fitting, Pooled
from veilfit.models.regression.queries import ALL_ROWS, Basis, Deal
from veilfit.solvers.newton import Finish, newton
from veilfit.solvers.problem import Derivatives, Penalty, Request, Solution
from veilfit.sums import fixed

# The path ends at this share of its first penalty: with many rows to a term, and with few.
_DEPTH, _WIDE_DEPTH = 1e-3, 0.05


class Validated(NamedTuple):
    # On all rows, at each penalty.
    path: list[Solution]
    best: int
    curve: Entry
    converged: bool


def cross_validate(
    model: Fitting, channel: Channel, pooled: Pooled, everything: Basis
) -> Lead[Validated]:
    """`everything` is the basis before screening, which the folds are dealt by."""
    basis = channel.basis
    sizes = fixed.decode(required((yield Deal(everything))))
    folds = np.flatnonzero(sizes > 0).tolist()
    if len(folds) < 3:
        raise AnalysisRefused(
            "The rows fall into fewer than three folds, since a cluster stays in one. Use smaller "
            "clusters, or give l1 a number."
        )
    start, penalties = yield from _penalties(model, channel, pooled)
    # A fold's part of a shared baseline's step could be one person, so sites keep their own here.
    within_sites = structs.replace(basis, steps=np.zeros(0))
    opened = [Channel(within_sites, fold) for fold in folds]

    def lane(line: Channel, steps: list[int]) -> Lead[list[Solution]]:
        # A fit to fewer rows gets as much less penalty.
        share = 1 if line.fold == ALL_ROWS else 1 - sizes[line.fold] / sizes.sum()
        line = replace(line, track=(line.fold + 1) * PENALTIES + steps[0])
        found: list[Solution] = []
        for step in steps:
            l1, l2 = penalties[step] * share, model.analysis.l2 * share
            warm = found[-1].beta if found else start
            found.append((yield from model.solve(line, pooled, l1, l2, warm)))
            found[-1].hessian = None
        return found

    stretches = [steps.tolist() for steps in np.array_split(np.arange(PENALTIES), model.lanes)]
    lanes = [lane(line, steps) for line in (channel, *opened) for steps in stretches]
    solved = [fit for found in (yield from together(lanes, model.length)) for fit in found]
    path, trained = solved[:PENALTIES], solved[PENALTIES:]

    requests = [Channel(within_sites).evaluate(Request(fit.beta, np.arange(0))) for fit in trained]
    whole = yield from together(requests, model.length)
    held_out = [required(at).value - fit.value for at, fit in zip(whole, trained, strict=True)]
    errors = 2 * basis.unit**2 * np.reshape(held_out, (len(folds), -1)) / sizes[folds, None]
    error = np.average(errors, axis=0, weights=sizes[folds])
    spread = np.average((errors - error) ** 2, axis=0, weights=sizes[folds])
    se = np.sqrt(spread / (len(folds) - 1))
    best = _first_within(error, 0)
    curve = {
        "l1": penalties.tolist(),
        "error": error.tolist(),
        "se": se.tolist(),
        "nonzero": [int(np.count_nonzero(fit.beta[model.intercept :])) for fit in path],
        "chosen": float(penalties[best]),
        "within_one_se": float(penalties[_first_within(error, se[best])]),
        "folds": len(folds),
    }
    return Validated(path, best, curve, all(fit.converged for fit in solved))


def _first_within(error: Floats, margin: float) -> int:
    """Errors that differ only by rounding are tied, and the heavier penalty wins."""
    return int(np.argmax(error <= error.min() + margin + 1e-9 * abs(error.min())))


def _penalties(model: Fitting, channel: Channel, pooled: Pooled) -> Lead[tuple[Floats, Floats]]:
    """The fit with every penalised term at zero, and a path from the least l1 that gives it."""
    weights = model.penalty(channel.basis, pooled, 1, 0).l1
    free = np.flatnonzero(weights == 0)[:1]
    beta, gradient = np.zeros((2, len(weights)))

    def evaluate(request: Request) -> Lead[Derivatives | None]:
        beta[free] = request.beta
        at = yield from channel.evaluate(Request(beta.copy(), free))
        if at is None:
            return None
        gradient[:] = at.gradient
        return at._replace(gradient=at.gradient[free])

    zero = np.zeros(len(free))
    solver = newton(Penalty(zero, zero), zero, model.null_evaluations, Finish.EXACT)
    yield from over_sums(solver, evaluate)
    pull = np.abs(gradient[weights > 0]) / weights[weights > 0]
    if not pull.any():
        raise AnalysisRefused("No term varies with the outcome, so there is no l1 to choose.")
    events = pooled.counts.events or pooled.counts.rows
    depth = _DEPTH if events > 2 * len(weights) else _WIDE_DEPTH
    # A little above the least, so that rounding lets no term in.
    return beta, pull.max() * (1 + 1e-6) * np.geomspace(1, depth, PENALTIES)

"""The lead's half of cumulative incidence, which merges the steps that have small counts."""

from itertools import pairwise

import numpy as np

from veilfit.analyses.incidence.estimator import Estimates, aalen_johansen
from veilfit.analyses.incidence.result import AtTimes, Curve, IncidenceResult
from veilfit.analyses.incidence.sums import CauseSteps, Incidence
from veilfit.analyses.km.lead import MERGED_DECIMALS
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.privacy.merging import run_ends
from veilfit.sums import Inputs, Lead, ask


def lead(model: Incidence, inputs: Inputs) -> Lead[IncidenceResult]:
    total = yield from ask(CauseSteps())
    column, (censoring, *causes) = model.cause.name, model.cause.levels
    if unseen := [c for c, n in zip(causes, total.events.sum(axis=(0, 2)), strict=True) if not n]:
        raise AnalysisRefused(
            f"No usable row has an event of {column} = {listing(unseen)} within the grid. Check "
            "how it is coded and the grid's end, or take it out of the column's levels."
        )
    curves = {
        group: dict(zip(causes, _group_curves(model, events, leaving), strict=True))
        for group, events, leaving in zip(model.names, total.events, total.leaving, strict=True)
        if leaving.any()
    }
    steps = {f"{c} in {g}": len(own.time) for g, of in curves.items() for c, own in of.items()}
    withheld = [name for name, count in steps.items() if not count]
    merged = any(0 < count < model.grid.steps for count in steps.values())
    return IncidenceResult(
        n=inputs.counts.rows,
        left_out=inputs.counts.left_out,
        # A total would give back a withheld curve's events.
        events=None if withheld else int(total.events.sum()),
        curves=curves,
        cause=column,
        censoring=censoring,
        merged=merged,
        warnings=_warnings(model.rules.min_cell, merged, withheld),
    )


def _group_curves(model: Incidence, events: Ints, leaving: Ints) -> list[Curve]:
    """The causes share their numbers at risk, so each one's runs join those of the leavers."""
    least, steps = model.rules.min_cell, np.arange(model.grid.steps)
    at_risk = leaving[::-1].cumsum()[::-1]
    shared = merged_steps(leaving, steps, model.tabulated, least)
    ends = [merged_steps(own, shared, model.tabulated, least) for own in events]
    curves = []
    for own, last in zip(events, ends, strict=True):
        found = aalen_johansen(at_risk, own, events.sum(axis=0))
        # Each cause's estimates depend on the others' counts.
        if min(map(len, ends)) < len(steps):
            found = Estimates(*np.round(found, MERGED_DECIMALS))
        curves.append(
            Curve(
                model.grid.times[last].tolist(),
                at_risk[np.append(0, last + 1)[:-1]].tolist(),
                **{key: figures[last].tolist() for key, figures in found._asdict().items()},
                events=np.diff(own.cumsum()[last], prepend=0).tolist(),
                n=int(at_risk[0]),
                at=_tabulated(model, found, own, last, at_risk, shared),
            )
        )
    return curves


def _tabulated(
    model: Incidence, found: Estimates, events: Ints, ends: Ints, at_risk: Ints, shared: Ints
) -> AtTimes:
    """Null past the follow-up, and inside a merged step in which the curve rises."""
    table = AtTimes(model.grid.times[model.tabulated].tolist(), [], [], [], [], [])
    before = np.append(0, events.cumsum()[ends])
    for step in model.tabulated:
        run = int(np.searchsorted(ends, step))
        followed = run < len(ends) and at_risk[step] > 0
        known = followed and (ends[run] == step or before[run] == before[run + 1])
        table.at_risk.append(int(at_risk[step + 1]) if step in shared[:-1] else None)
        for key, figures in found._asdict().items():
            getattr(table, key).append(float(figures[step]) if known else None)
    return table


def merged_steps(counts: Ints, candidates: Ints, preferred: Ints, min_cell: int) -> Ints:
    """The last step of each run in which the count is not small, or none if the whole count is.

    Runs end at `candidates` alone, and at the `preferred` ones wherever they safely can.
    """
    running = np.append(0, counts.cumsum())

    def cut(after: int, ends: Ints) -> Ints:
        return ends[run_ends(np.diff(running[np.append(after, ends) + 1])[None], min_cell)]

    if not len(candidates):
        return candidates
    kept = cut(-1, np.union1d(np.intersect1d(candidates, preferred), candidates[-1:]))
    within = (
        cut(after, candidates[(candidates > after) & (candidates <= last)])
        for after, last in pairwise([-1, *kept])
    )
    return np.concatenate([kept[:0], *within])


def _warnings(min_cell: int, merged: bool, withheld: list[str]) -> list[str]:
    rule, warnings = f"min_cell = {min_cell}", []
    if merged:
        warnings.append(
            f"Steps with counts below {rule} are merged with their neighbours, and those groups' "
            f"figures are rounded to {MERGED_DECIMALS} decimals. The estimates use every step."
        )
    if withheld:
        warnings.append(
            f"The curve of {listing(list(map(repr, withheld)))} is withheld, since it has fewer "
            f"events than {rule}. So is the total of events."
        )
    return warnings

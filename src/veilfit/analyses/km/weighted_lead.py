"""The lead's half of weighted curves: count, merge people into blocks, and only then weigh them.

Events and censored rows are merged apart, since few are censored early on and one grid for both
would be coarse. Everyone keeps their own step, and takes the mean weight of their block.
"""

import math
from itertools import pairwise

import numpy as np

from veilfit.analyses.km import restricted_mean, weighted_curves
from veilfit.analyses.km.lead import LifeTable, listed_curve, merged_steps
from veilfit.analyses.km.result import Curve, KmResult
from veilfit.analyses.km.weighted_curves import WeightedTable
from veilfit.analyses.km.weighted_sums import (
    CENSORED,
    EVENT,
    CountExits,
    WeighBlocks,
    WeightedCurves,
)
from veilfit.analyses.weighting import ARMS
from veilfit.common.arrays import Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.plan.causes import NOT_A_RISK
from veilfit.privacy.merging import is_small, run_ends
from veilfit.sums import Inputs, Lead, ask


def lead(model: WeightedCurves, inputs: Inputs) -> Lead[KmResult]:
    counts = (yield from ask(CountExits())).reshape(model.cells)
    _require_people_in_each_arm(model, counts)
    limits = _limits(model, counts)
    ends = [_event_ends(model, own, limits) for own in counts]
    block = _blocks(counts, ends, limits, model.rules.min_cell)
    total = yield from ask(WeighBlocks(block.ravel()))

    people = np.bincount(block.ravel(), counts.ravel()).clip(1)
    by_cell = (counts * (np.append(0, sums) / people)[block] for sums in total)
    table = WeightedTable(*(own.sum(axis=1) for own in by_cell))
    found = {
        name: _curve(model, counts[i], WeightedTable(*(own[i] for own in table)), ends[i])
        for i, name in enumerate(model.names)
        if counts[i].any()
    }
    withheld = [name for name, curve in found.items() if not curve.time]
    merged = bool(is_small(counts[block > 0], model.rules.min_cell).any())
    by_stratum = (own.reshape(*model.shape[:2], *own.shape[1:]) for own in table)
    return KmResult(
        n=inputs.counts.rows,
        left_out=inputs.counts.left_out,
        events=None if withheld else int(counts[:, :, EVENT].sum()),
        curves=found,
        logrank=None if withheld else weighted_curves.logrank(WeightedTable(*by_stratum)),
        rmst_differences=restricted_mean.differences(found, model.names, model.shape[1]),
        stratified_by=model.stratified_by,
        merged=merged or any(0 < len(own.time) < model.grid.steps for own in found.values()),
        warnings=_warnings(model, counts, merged, withheld),
    )


def _require_people_in_each_arm(model: WeightedCurves, counts: Ints) -> None:
    """The score opens each arm's summed weights, so subtraction would give any one group's."""
    for curve, arm in np.argwhere(is_small(counts.sum(axis=(2, 3)), model.rules.min_cell)):
        raise AnalysisRefused(
            f"Fewer than min_cell = {model.rules.min_cell} people in {model.names[curve]!r} are "
            f"{ARMS[arm]}, so the curves would show their weights. Group by fewer columns, or "
            "merge levels."
        )


def _limits(model: WeightedCurves, counts: Ints) -> list[tuple[int, int]]:
    """The stretches of steps, each as its first and the one past its last, that blocks stay in."""
    ends = np.zeros(0, np.int64)
    if model.beside_shared_baseline:
        ends = run_ends(counts.sum(axis=0).reshape(-1, model.grid.steps), model.rules.min_cell)
    return list(pairwise([0, *(ends[:-1] + 1).tolist(), model.grid.steps]))


def _life_table(counts: Ints) -> LifeTable:
    """From one curve's counts, by arm, exit and step."""
    events, leaving = counts[:, EVENT].sum(axis=0), counts.sum(axis=(0, 1))
    return LifeTable(leaving[::-1].cumsum()[::-1], events, leaving, events, leaving)


def _event_ends(model: WeightedCurves, counts: Ints, limits: list[tuple[int, int]]) -> Ints:
    """Those of the unweighted curve, unless an arm needs fewer. None if the curve is withheld."""
    found, least = [], model.rules.min_cell
    if is_small(counts[:, EVENT].sum(axis=-1), least).any():
        return np.zeros(0, np.int64)
    for first, stop in limits:
        own, preferred = counts[..., first:stop], model.tabulated - first
        preferred = preferred[(preferred >= 0) & (preferred < stop - first)]
        ends = merged_steps(_life_table(own), least, preferred)
        by_run = np.diff(own[:, EVENT].cumsum(axis=-1)[:, ends], prepend=0)
        found.append(first + ends[run_ends(by_run, least)])
    return np.concatenate(found)


def _blocks(counts: Ints, ends: list[Ints], limits: list[tuple[int, int]], min_cell: int) -> Ints:
    """Each cell's block, from 1. It is 0 for an empty cell, and in a curve that is withheld."""
    label, steps = np.zeros(counts.shape, np.int64), np.arange(counts.shape[-1])
    for curve, arm in np.argwhere(counts.any(axis=(2, 3))):
        if not len(ends[curve]):
            continue
        own, base = counts[curve, arm], label.max() + 1
        label[curve, arm, EVENT] = of_events = base + np.searchsorted(ends[curve], steps)
        if is_small(own[CENSORED].sum(), min_cell):
            # Too few for a block of their own.
            label[curve, arm, CENSORED] = of_events[np.flatnonzero(own[EVENT])[-1]]
        else:
            runs = [a + run_ends(own[CENSORED, None, a:b], min_cell) for a, b in limits]
            of_censored = np.searchsorted(np.concatenate(runs), steps)
            label[curve, arm, CENSORED] = of_events[-1] + 1 + of_censored
    used = np.append(0, label * (counts > 0))
    return np.asarray(np.unique(used, return_inverse=True)[1][1:].reshape(counts.shape))


def _curve(model: WeightedCurves, counts: Ints, table: WeightedTable, ends: Ints) -> Curve:
    mean = restricted_mean.restricted_mean(
        table.at_risk,
        table.events,
        model.grid.step,
        lambda area_after: math.sqrt(weighted_curves.area_variance(table, area_after)),
    )
    return listed_curve(model, _life_table(counts), weighted_curves.estimate(table), mean, ends)


def _warnings(model: WeightedCurves, counts: Ints, merged: bool, withheld: list[str]) -> list[str]:
    rule, found = f"min_cell = {model.rules.min_cell}", []
    if merged:
        found.append(
            f"Where fewer than {rule} people leave in a step, they take the mean weight of a block "
            "of neighbouring steps. The estimates and the test use every step with those weights, "
            "so they differ a little from those of each person's own."
        )
    if withheld:
        found.append(
            f"The curve of {listing(list(map(repr, withheld)))} is withheld, since it has fewer "
            f"events in an arm than {rule}. So are the total of events and the log-rank test."
        )
    if not counts[:, :, EVENT].any():
        found.append("No event falls within the grid. Check its end and its unit.")
    return found + [NOT_A_RISK] * model.censors_other_causes

"""The Cox partial likelihood, within strata, with weights, late entry and either kind of ties."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from veilfit.analyses.regression.cox.risk_sets import (
    SPAN,
    STAYS,
    Hazards,
    Means,
    RiskSets,
    Scales,
    Ties,
    add_by,
    stable_order,
)
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics.symmetric import gram

# R's survival ties times that differ by less than this share of their mean size.
_SAME_TIME = np.finfo(float).eps ** 0.5
# A risk set that is left with less of what has passed through it is mostly rounding error.
_LEAST_LEFT = 1e-9


def tied_ranks(times: Floats) -> Ints:
    """The rank of each time, equal for times that differ only by rounding."""
    position, distinct = pd.factorize(times, sort=True)
    tolerance = _SAME_TIME * np.abs(distinct).mean() if len(times) else 0
    new_time = np.diff(distinct, prepend=distinct[:1]) > tolerance
    return np.cumsum(new_time, dtype=np.int64)[position]


class SortedRows:
    """Rows in the order of their groups. Those that are in no risk set are left out."""

    sets: RiskSets
    # The time of each group.
    times: Floats

    def sort(
        self, order: Ints, events: Bools | Ints, offset: Floats, weights: Floats | None
    ) -> None:
        self.order, self.events = order, events[order]
        self.event: Bools = self.events.astype(bool, copy=False)
        self.offset = offset[order] if offset.any() else np.broadcast_to(0.0, len(order))
        self.weights = np.ones(len(order)) if weights is None else weights[order]
        self.observed = self.weights * self.events


class CoxLoss(SortedRows):
    def __init__(
        self,
        time: Floats,
        event: Bools,
        strata: Ints,
        offset: Floats,
        efron: bool,
        weights: Floats | None = None,
        start: Floats | None = None,
    ) -> None:
        rows = len(time)
        ranks = tied_ranks(time if start is None else np.append(time, start))
        # One key orders by stratum, then by falling time.
        if strata.any():
            strata = np.unique(strata, return_inverse=True)[1]
        key = strata * (ranks.max(initial=0) + 2) - ranks[:rows]
        order = stable_order(key)
        key = key[order]
        events = np.flatnonzero(event[order])
        firsts = events[np.diff(key[events], prepend=key[:1] - 1) > 0]
        event_keys, group_strata = key[firsts], np.append(strata[order[firsts]], -1)
        self.times = time[order[firsts]]
        self.stratum_starts = np.flatnonzero(np.diff(group_strata[:-1], prepend=-1))
        group, strata = np.searchsorted(event_keys, key), strata[order]
        at_risk, leaves = group_strata[group] == strata, None
        if start is not None:
            # A row keeps some length, even if its two times differ only by rounding.
            length = np.maximum(ranks[:rows] - ranks[rows:], 1)[order]
            leaves = np.searchsorted(event_keys, key + length)
            at_risk &= leaves > group
            leaves = np.where(group_strata[leaves] == strata, leaves, STAYS)[at_risk]
        self.sort(order[at_risk], event, offset, weights)
        group, groups = group[at_risk], len(firsts)
        counts = np.bincount(group[self.event], minlength=groups)
        tied = np.flatnonzero((counts > 1) & efron)
        self.sets = RiskSets(group, leaves, self.event, groups, tied)
        self.ties = Ties(counts, add_by(group, self.observed, groups), tied)
        # Equal arrays, of which a large site should hold one.
        self.sets.tie = self.ties.tie
        self.scales = Scales(self.stratum_starts, groups)

    def at(self, eta: Floats) -> "CoxAt":
        return CoxAt(self, eta + self.offset)


class Expected:
    """Risks and expected events at given linear predictors."""

    rows: SortedRows
    scales: Scales
    risk: Floats
    expected: Floats

    @cached_property
    def slope(self) -> Floats:
        return self.expected - self.rows.observed

    def expect(self, hazard: Floats, spared: Floats) -> Floats:
        return self.risk * self.rows.sets.exposure(hazard, spared, self.scales)

    def score_residuals(self, x: Floats, means: Iterable[tuple[Floats, Floats, Floats]]) -> Floats:
        """Each row's weighted part of the score. `means` are `Means.of_term` for each term."""
        residuals = np.empty(x.shape, order="F")
        for term, (mean, exposed, spared) in enumerate(means):
            at_event = self.rows.observed * mean[self.rows.sets.group]
            residuals[:, term] = self.expect(exposed, spared) - at_event - self.slope * x[:, term]
        return residuals


class CoxAt(Expected):
    def __init__(self, loss: CoxLoss, eta: Floats) -> None:
        self.rows, sets = loss, loss.sets
        self.scales, top = loss.scales, eta.max(initial=-np.inf)
        if top - eta.min(initial=np.inf) > SPAN and not len(sets.leavers):
            shifts = _shifts(loss, eta)
            self.scales = Scales(loss.stratum_starts, sets.groups, shifts)
            eta = eta - shifts[sets.group]
        else:
            eta = eta - top
        self.risk = loss.weights * np.exp(eta)
        totals, tied = sets.sums(self.risk, self.scales)
        if len(sets.leavers):
            totals[totals < _LEAST_LEFT * self.scales.forward(sets.joined(self.risk))] = np.nan
        self.hazards = Hazards(loss.ties, totals, tied)
        self.value = self.hazards.log_denominators() - float(loss.observed @ eta)
        self.expected = self.expect(self.hazards.hazard, self.hazards.spared)

    def mean_factors(self, x: Floats) -> Iterator[tuple[Floats, Floats, slice | Ints]]:
        means = Means(self.hazards)
        for groups, ties, sums, dying in self.rows.sets.sweep(self.risk, x, self.scales):
            yield from means.factors(sums, dying, groups, ties)

    def hessian(self, x: Floats) -> Floats:
        hessian = gram(x, self.expected)
        for factor, weights, _ in self.mean_factors(x) if x.shape[1] else ():
            hessian -= gram(factor, weights)
        return hessian

    def hessian_diagonal(self, x: Floats) -> Floats:
        diagonal = np.einsum("i,ij,ij->j", self.expected, x, x)
        for factor, weights, _ in self.mean_factors(x):
            diagonal -= weights @ factor**2
        return np.asarray(diagonal)


def _shifts(loss: CoxLoss, eta: Floats) -> Floats:
    group_starts = np.flatnonzero(np.diff(loss.sets.group, prepend=-1))
    peaks = np.split(np.maximum.reduceat(eta, group_starts), loss.stratum_starts[1:])
    running = np.concatenate([np.maximum.accumulate(stratum) for stratum in peaks])
    return np.asarray(np.maximum(np.ceil(running / SPAN) * SPAN, running))

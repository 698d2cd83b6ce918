"""Sums over Cox's risk sets, and the arithmetic of tied events.

A group is one event time of one stratum, and a stratum's groups run from the latest time to the
earliest. A row joins the risk set at one group and may leave it at a later one, so each sum is a
running total and a pass is linear in the rows.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics.symmetric import row_blocks

STAYS = -1
# Risks are scaled so that each risk set's largest lies between exp(-SPAN) and 1.
SPAN = 200.0


class Scales:
    """Running totals of risks that may be too far apart for one floating-point scale.

    Groups form runs that share a `shift`. A total crosses into the next run of its stratum
    rescaled, and never into another stratum. Ordinary data has one run for each stratum.
    """

    def __init__(self, stratum_starts: Ints, groups: int, shifts: Floats | None = None) -> None:
        starts = stratum_starts
        self.carry: dict[int, float] = {}
        if shifts is not None:
            continued = np.setdiff1d(np.flatnonzero(np.diff(shifts)) + 1, starts)
            self.carry = {at: np.exp(shifts[at - 1] - shifts[at]) for at in continued.tolist()}
            starts = np.union1d(starts, continued)
        self.edges: list[int] = [*starts.tolist(), groups]

    def forward(self, values: Floats, first: int = 0, before: Floats | float = 0) -> Floats:
        """Totals from the latest time to each group's. Overwrites its argument.

        `values` may start at group `first`, if `before` is the total of the group ahead of it.
        """
        end = first + len(values)
        run = bisect_right(self.edges, first)
        if len(values) and self.edges[run - 1] < first:
            values[0] += before
        for start, stop in pairwise(
            [first, *self.edges[run : bisect_right(self.edges, end - 1)], end]
        ):
            part = values[start - first : stop - first]
            if start in self.carry:
                part[0] += self.carry[start] * (
                    values[start - first - 1] if start > first else before
                )
            np.add.accumulate(part, out=part)
        return values

    def backward(self, values: Floats) -> Floats:
        """Totals from the earliest time, of values on the inverse scale. Overwrites too."""
        for stop, start in pairwise(reversed(self.edges)):
            if stop in self.carry:
                values[stop - 1] += self.carry[stop] * values[stop]
            run = values[start:stop][::-1]
            np.add.accumulate(run, out=run)
        return values


class RiskSets:
    """Rows come sorted by `group`. `leaves` is the first group without the row, or STAYS.

    `tied` lists the groups whose events are also summed apart, for Efron's method.
    """

    def __init__(self, group: Ints, leaves: Ints | None, event: Bools, groups: int, tied: Ints):
        self.group, self.groups, self.tied = group, groups, tied
        self.leavers = np.arange(0) if leaves is None else np.flatnonzero(leaves != STAYS)
        self.leaves = np.arange(0) if leaves is None else leaves[self.leavers]
        is_tied = np.zeros(groups, bool)
        is_tied[tied] = True
        self.tied_events = np.flatnonzero(event & is_tied[group])
        self.tie = np.searchsorted(tied, group[self.tied_events])

    def joined(self, values: Floats) -> Floats:
        return add_by(self.group, values, self.groups)

    def sums(self, values: Floats, scales: Scales) -> tuple[Floats, Floats]:
        """Over each risk set, and over the events of each tied group."""
        changes = self.joined(values)
        if len(self.leavers):
            changes -= add_by(self.leaves, values[self.leavers], self.groups)
        return scales.forward(changes), add_by(self.tie, values[self.tied_events], len(self.tied))

    def exposure(self, hazard: Floats, spared: Floats, scales: Scales) -> Floats:
        """Each row's total of `hazard` while at risk, less `spared` where it is a tied event."""
        cumulative = scales.backward(hazard.copy())
        exposure = cumulative[self.group]
        exposure[self.leavers] -= cumulative[self.leaves]
        exposure[self.tied_events] -= spared[self.tie]
        return exposure

    def sweep(
        self, risk: Floats, x: Floats, scales: Scales
    ) -> Iterator[tuple[slice, slice, Floats, Floats]]:
        """`sums` of risk times x, for a block of groups and its stretch of `tied` at a time."""
        x, before = np.ascontiguousarray(x), np.zeros(x.shape[1])
        for groups, ties, changes, signs, dying in self._blocks:
            changes.data = risk[changes.indices] if signs is None else risk[changes.indices] * signs
            sums = scales.forward(changes @ x, groups.start, before)
            before = sums[-1].copy()
            dying.data = risk[dying.indices]
            yield groups, ties, sums, dying @ x

    @cached_property
    def _blocks(self) -> list[tuple[slice, slice, Any, Floats | None, Any]]:
        rows = len(self.group)
        members, group, signs = np.arange(rows), self.group, None
        if len(self.leavers):
            group = np.append(group, self.leaves)
            order = stable_order(group)
            members, group = np.append(members, self.leavers)[order], group[order]
            signs = np.where(order < rows, 1.0, -1.0)
        blocks = []
        for groups in row_blocks(self.groups, 8):
            ties = slice(*np.searchsorted(self.tied, [groups.start, groups.stop]))
            changes, used = _incidence(group, members, groups, rows)
            dying, _ = _incidence(self.tie, self.tied_events, ties, rows)
            blocks.append((groups, ties, changes, None if signs is None else signs[used], dying))
        return blocks


def _incidence(group: Ints, members: Ints, groups: slice, rows: int) -> tuple[Any, slice]:
    """A sparse matrix that adds up the members of each of `groups`, and which members it used."""
    used = slice(*np.searchsorted(group, [groups.start, groups.stop]))
    count = groups.stop - groups.start
    edges = np.append(0, np.bincount(group[used] - groups.start, minlength=count).cumsum())
    parts = np.ones(edges[-1]), members[used].astype(np.int32), edges.astype(np.int32)
    return sparse.csr_matrix(parts, shape=(count, rows)), used


def stable_order(keys: Ints) -> Ints:
    """Times are mostly whole days, and NumPy sorts keys of 16 bits in linear time."""
    low, high = keys.min(initial=0), keys.max(initial=0)
    if high - low < 2**16:
        return np.argsort((keys - low).astype(np.uint16), kind="stable")
    if int(high - low) * len(keys) < 2**62:
        # Sorting values is much faster than sorting their positions.
        packed: Ints = np.sort((keys - low) * len(keys) + np.arange(len(keys)))
        return packed % len(keys)
    return np.argsort(keys, kind="stable")


def add_by(index: Ints, values: Floats, size: int) -> Floats:
    # Without a value, bincount gives integers.
    return np.bincount(index, values, size).astype(np.float64, copy=False)


class Ties:
    """Each group's events: how many, and their total weight.

    Breslow divides by the whole risk set's risk. For a group in `tied`, Efron has d denominators
    and takes k/d of the events' own risk out of the k-th.
    """

    def __init__(self, counts: Ints, weight: Floats, tied: Ints) -> None:
        self.counts, self.weight, self.tied = counts, weight, tied
        sizes = counts[tied]
        self.tie = np.repeat(np.arange(len(tied)), sizes)
        rank = np.arange(len(self.tie)) - (np.cumsum(sizes) - sizes)[self.tie]
        self.removed = rank / sizes[self.tie]
        self.share = weight[tied][self.tie] / sizes[self.tie]

    def by_tie(self, values: Floats) -> Floats:
        return add_by(self.tie, values, len(self.tied))


class Hazards:
    """The baseline hazard's steps, given each group's summed risk and that of its tied events."""

    def __init__(self, ties: Ties, risk: Floats, tied_risk: Floats) -> None:
        self.ties = ties
        # A step of a grid may have no event, and then nobody at risk either.
        self.risk = np.where(ties.weight > 0, risk, 1)
        self.denominators = self.risk[ties.tied][ties.tie] - ties.removed * tied_risk[ties.tie]
        self.steps = ties.share / self.denominators
        self.hazard = ties.weight / self.risk
        self.hazard[ties.tied] = ties.by_tie(self.steps)
        # What a tied event is spared of its own group's hazard.
        self.spared = ties.by_tie(self.steps * ties.removed)

    def log_denominators(self, log: Any = np.log, dot: Any = np.dot) -> float:
        """The lead gives its exact arithmetic."""
        logs = log(self.risk)
        logs[self.ties.tied] = 0
        return float(dot(self.ties.weight, logs) + dot(self.ties.share, log(self.denominators)))


class Means:
    """Risk-weighted means of terms over the denominators, weighted by the steps of `hazards`.

    `actual` gives the denominators, if the steps were only an estimate.
    """

    def __init__(self, hazards: Hazards, actual: Hazards | None = None) -> None:
        self.hazards, ties = hazards, hazards.ties
        actual = actual or hazards
        per_risk = hazards.steps / actual.denominators
        self.whole = hazards.hazard / actual.risk
        self.whole[ties.tied] = ties.by_tie(per_risk)
        self.cross = ties.by_tie(per_risk * ties.removed)
        self.own = ties.by_tie(per_risk * ties.removed * ties.removed)

    def factors(
        self, sums: Floats, dying: Floats, groups: slice = slice(0, None), ties: slice = slice(None)
    ) -> Iterator[tuple[Floats, Floats, slice | Ints]]:
        """Matrices, their rows' weights and groups, whose Gram matrices add up to the means'."""
        tied = self.hazards.ties.tied[ties]
        if len(tied):
            whole = self.whole[tied]
            ratio = np.divide(self.cross[ties], whole, out=np.zeros(len(tied)), where=whole > 0)
            sums = sums.copy()
            sums[tied - groups.start] -= ratio[:, None] * dying
            yield dying, self.own[ties] - ratio * self.cross[ties], tied
        yield sums, self.whole[groups], groups

    def of_term(self, sums: Floats, dying: Floats) -> tuple[Floats, Floats, Floats]:
        """For score residuals: each group's mean, then its hazard and spared hazard times it."""
        hazards, ties = self.hazards, self.hazards.ties
        mean, exposed = hazards.hazard * sums, self.whole * sums
        mean[ties.tied] -= hazards.spared * dying
        exposed[ties.tied] -= self.cross * dying
        spared = self.cross * sums[ties.tied] - self.own * dying
        return mean / np.where(ties.weight > 0, ties.weight, 1), exposed, spared

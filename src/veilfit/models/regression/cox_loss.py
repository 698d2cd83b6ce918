"""The Cox partial likelihood, within strata, with Efron's or Breslow's ties.

Rows are sorted once, latest first, and grouped by the last event time at which they are at risk.
Each risk-set sum is then a running total over groups, so a pass is linear in the rows.
"""

from itertools import pairwise

import numpy as np

from veilfit.arrays import Bools, Floats, Ints

# R's survival ties times that differ by less than this share of their mean size.
_SAME_TIME = np.finfo(float).eps ** 0.5
# Risks are scaled so that each risk set's largest lies between exp(-_SPAN) and 1.
_SPAN = 200.0


def tied_ranks(times: Floats) -> Ints:
    """The rank of each time, equal for times that differ only by rounding."""
    distinct, position = np.unique(times, return_inverse=True)
    tolerance = _SAME_TIME * np.abs(distinct).mean() if len(times) else 0
    new_time = np.diff(distinct, prepend=distinct[:1]) > tolerance
    return np.cumsum(new_time, dtype=np.int64)[position]


class CoxLoss:
    def __init__(
        self, time: Floats, event: Bools, strata: Ints, offset: Floats, efron: bool
    ) -> None:
        # One key orders by stratum, then by falling time.
        key = strata * (len(time) + 1) - tied_ranks(time)
        event_keys, first_event = np.unique(key[event], return_index=True)
        group_strata = strata[event][first_event]
        group = np.searchsorted(event_keys, key)
        at_risk = np.flatnonzero(np.append(group_strata, -1)[group] == strata)
        # Within a group the events come last.
        self.order = at_risk[np.argsort(2 * group[at_risk] + event[at_risk], kind="stable")]
        self.offset = offset[self.order]
        self.group = group[self.order]
        self.group_starts = np.flatnonzero(np.diff(self.group, prepend=-1))
        self.stratum_starts = np.flatnonzero(np.diff(group_strata, prepend=-1))
        self.events = np.flatnonzero(event[self.order])
        self.event_group = self.group[self.events]
        self.event_starts = np.flatnonzero(np.diff(self.event_group, prepend=-1))
        ties = np.diff(self.event_starts, append=len(self.events))
        # Efron takes k/d of the tied events' risk out of the k-th of d denominators.
        self.efron = efron and len(self.events) > len(ties)
        rank = np.arange(len(self.events)) - self.event_starts[self.event_group]
        self.removed = rank / ties[self.event_group] * self.efron

    def at(self, eta: Floats) -> "CoxAt":
        return CoxAt(self, eta + self.offset)

    def by_group(self, rows: Floats) -> Floats:
        return np.add.reduceat(rows, self.group_starts)

    def by_tie(self, events: Floats) -> Floats:
        return np.add.reduceat(events, self.event_starts)


class CoxAt:
    def __init__(self, loss: CoxLoss, eta: Floats) -> None:
        self.loss = loss
        self.scales = _Scales(loss, eta)
        shift = self.scales.shift
        self.risk = np.exp(eta - shift[loss.group])
        self.denominators = self.scales.forward(loss.by_group(self.risk))[loss.event_group]
        if loss.efron:
            tied_risk = loss.by_tie(self.risk[loss.events])
            self.denominators -= loss.removed * tied_risk[loss.event_group]
        shifted = eta[loss.events] - shift[loss.event_group]
        self.value = float((np.log(self.denominators) - shifted).sum())
        hazard = self.scales.backward(loss.by_tie(1 / self.denominators))[loss.group]
        if loss.efron:
            hazard[loss.events] -= loss.by_tie(loss.removed / self.denominators)[loss.event_group]
        self.expected = self.risk * hazard
        self.slope = self.expected.copy()
        self.slope[loss.events] -= 1

    def hessian(self, x: Floats) -> Floats:
        spread, means = x * np.sqrt(self.expected)[:, None], self.event_means(x)
        return np.asarray(spread.T @ spread - means.T @ means)

    def hessian_diagonal(self, x: Floats) -> Floats:
        means = self.event_means(x)
        return np.asarray(self.expected @ x**2 - (means**2).sum(axis=0))

    def event_means(self, x: Floats) -> Floats:
        """For each event, the risk-weighted mean of x over those at risk."""
        loss = self.loss
        weighted = x * self.risk[:, None]
        sums = self.scales.forward(loss.by_group(weighted))[loss.event_group]
        if loss.efron:
            sums -= loss.removed[:, None] * loss.by_tie(weighted[loss.events])[loss.event_group]
        sums /= self.denominators[:, None]
        return sums


class _Scales:
    """Running totals of risks that are too far apart for one floating-point scale.

    Groups form runs that share a `shift`. A total crosses into the next run of its stratum
    rescaled, and never into another stratum. Ordinary data has one run for each stratum.
    """

    def __init__(self, loss: CoxLoss, eta: Floats) -> None:
        groups = len(loss.group_starts)
        top = eta.max(initial=-np.inf)
        self.shift = np.full(groups, top)
        starts = loss.stratum_starts
        if top - eta.min(initial=np.inf) > _SPAN:
            peaks = np.split(np.maximum.reduceat(eta, loss.group_starts), starts[1:])
            running = np.concatenate([np.maximum.accumulate(stratum) for stratum in peaks])
            self.shift = np.maximum(np.ceil(running / _SPAN) * _SPAN, running)
            starts = np.union1d(starts, np.flatnonzero(np.diff(self.shift)) + 1)
        edges = [*starts.tolist(), groups]
        self.runs = list(pairwise(edges))
        continued = set(edges[:-1]).difference(loss.stratum_starts.tolist())
        self.carry = {at: np.exp(self.shift[at - 1] - self.shift[at]) for at in continued}

    def forward(self, values: Floats) -> Floats:
        """Totals from the latest time to each group's. Overwrites its argument."""
        for start, stop in self.runs:
            if start in self.carry:
                values[start] += self.carry[start] * values[start - 1]
            np.add.accumulate(values[start:stop], out=values[start:stop])
        return values

    def backward(self, values: Floats) -> Floats:
        """Totals from the earliest time, of values on the inverse scale. Overwrites too."""
        for start, stop in reversed(self.runs):
            if stop in self.carry:
                values[stop - 1] += self.carry[stop] * values[stop]
            run = values[start:stop][::-1]
            np.add.accumulate(run, out=run)
        return values

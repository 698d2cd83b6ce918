"""One baseline hazard for all sites, on a grid: a site's loss, and the lead's line to it.

Risk sets cross sites, so the partial likelihood is no sum. But given the baseline's steps it is a
Poisson likelihood, which is. So a query carries the lead's estimate of the steps, the answer adds
each step's summed risks, and from those the lead corrects for its estimate's error.
"""

import copy
from dataclasses import dataclass, field

import numpy as np

from veilfit.arrays import Bools, Floats, Ints
from veilfit.models.base import Lead
from veilfit.models.regression.channel import Channel, read_derivatives, read_proposals
from veilfit.models.regression.cox_loss import Expected, SortedRows
from veilfit.models.regression.merged_grid import MergedGrid
from veilfit.models.regression.queries import Evaluate, Propose
from veilfit.models.regression.risk_sets import (
    STAYS,
    Hazards,
    Means,
    RiskSets,
    Scales,
    Ties,
    stable_order,
)
from veilfit.solvers import admm
from veilfit.solvers.linear import gram
from veilfit.solvers.problem import Derivatives, Request
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots


@dataclass(frozen=True)
class Cells:
    """A group for each stratum and each time of the grid, zero included, latest first."""

    grid_times: Floats
    strata: int
    efron: bool

    @property
    def steps(self) -> int:
        return len(self.grid_times) + 1

    @property
    def groups(self) -> int:
        return self.strata * self.steps

    @property
    def times(self) -> Floats:
        return np.tile(np.append(self.grid_times[::-1], 0), self.strata)

    @property
    def stratum_starts(self) -> Ints:
        return np.arange(self.strata) * self.steps

    @property
    def tied(self) -> Ints:
        return np.arange(self.groups * self.efron)

    @property
    def slots(self) -> int:
        """A number for each risk set, and under Efron's method one for its events."""
        return self.groups * (1 + self.efron)


class GridLoss(SortedRows):
    """Times are in steps. Events and censorings lie on the grid already."""

    def __init__(
        self,
        cells: Cells,
        time: Ints,
        start: Ints,
        events: Ints,
        strata: Ints,
        offset: Floats,
        weights: Floats,
        opened: Bools,
    ) -> None:
        """`opened` marks the groups whose sums leave the site."""
        self.opened = np.tile(opened, 1 + cells.efron)
        at_zero = (strata + 1) * cells.steps - 1
        order = stable_order(at_zero - time)
        self.sort(order, events, offset, weights)
        leaves = np.where(start < 0, STAYS, at_zero - start)[order]
        self.sets = RiskSets((at_zero - time)[order], leaves, self.event, cells.groups, cells.tied)
        self.scales = Scales(cells.stratum_starts, cells.groups)
        self.hazards = np.zeros(cells.slots)

    def given(self, hazards: Floats) -> "GridLoss":
        loss = copy.copy(self)
        loss.hazards = hazards
        return loss

    def at(self, eta: Floats) -> "GridAt":
        return GridAt(self, eta + self.offset)


class GridAt(Expected):
    def __init__(self, loss: GridLoss, eta: Floats) -> None:
        self.rows, self.scales, self.opened = loss, loss.scales, loss.opened
        self.risk = loss.weights * np.exp(eta)
        self.expected = self.expect(*np.split(loss.hazards, [loss.sets.groups]))
        self.value = float(self.expected.sum() - loss.observed @ eta)

    def hessian(self, x: Floats) -> Floats:
        return gram(x, self.expected)

    def hessian_diagonal(self, x: Floats) -> Floats:
        return self.expected @ x**2

    def risk_sums(self) -> Floats:
        return np.concatenate(self.rows.sets.sums(self.risk, self.scales)) * self.opened

    def term_sums(self, x: Floats) -> Floats:
        blocks = list(self.rows.sets.sweep(self.risk, x, self.scales))
        sums = np.concatenate([block[part] for part in (2, 3) for block in blocks])
        return np.where(self.opened[:, None], sums, 0)


@dataclass(kw_only=True)
class GridChannel(Channel):
    ties: Ties
    risk_at_zero: Floats
    grid: MergedGrid
    # The last point whose sums are known: its request, summed risks and working terms' sums.
    known: tuple[Request, Floats, Floats] | None = field(default=None, init=False)

    def hazards(self, risk: Floats) -> Hazards:
        return Hazards(self.ties, *self.halves(risk))

    def halves(self, sums: Floats) -> tuple[Floats, Floats]:
        groups = len(self.ties.weight)
        return sums[:groups], sums[groups:]

    def estimate(self, beta: Floats) -> Hazards:
        """The steps at `beta`, to first order from the last known point."""
        if self.known is None:
            return self.hazards(self.risk_at_zero)
        (last, working), risk, sums = self.known
        change = sums @ (beta - last)[working]
        # Events and survivors move apart, so that no denominator can turn negative.
        tied, (whole, events) = self.ties.tied, self.halves(risk.copy())
        whole[tied] = np.maximum(whole[tied] - events, 0)
        change[tied] -= self.halves(change)[1]
        parts = np.append(whole, events)
        rate = np.divide(
            change, parts, out=np.zeros(len(parts)), where=parts > 1e-9 * abs(risk) + 1e-12
        )
        whole, events = self.halves(parts * np.exp(rate.clip(-3, 3)))
        whole[tied] += events
        return Hazards(self.ties, whole, events)

    def correct(
        self, value: float, estimate: Hazards, request: Request, tail: Slots
    ) -> tuple[float, Hazards, Floats] | None:
        """The partial likelihood's value, the actual steps, and the working terms' sums."""
        slots = len(self.risk_at_zero)
        risk, sums = np.split(fixed.decode(tail), [slots])
        sums = sums.reshape(slots, len(request.working))
        with np.errstate(all="ignore"):
            actual = self.hazards(risk)
            value += actual.log_denominators - float(_signed(estimate) @ risk)
        if not np.isfinite(value):
            return None
        self.known = request, risk, sums
        return float(value), actual, sums

    def evaluate(self, request: Request) -> Lead[Derivatives | None]:
        estimate = self.estimate(request.beta)
        total = yield Evaluate(self.basis, *request, self.fold, wire(estimate))
        if total is None:
            return None
        head = len(total) - len(self.risk_at_zero) * (1 + len(request.working))
        value, gradient, hessian = read_derivatives(total[:head], request)
        if not (found := self.correct(value, estimate, request, total[head:])):
            return None
        value, actual, sums = found
        assert self.known is not None
        # What the estimate got wrong in all steps alike is only a factor.
        factor = self.ties.weight.sum() / (_signed(estimate) @ self.known[1])
        gradient[request.working] += (_signed(actual) - _signed(estimate)) @ sums
        for part, weights, _ in Means(estimate, actual).factors(*self.halves(sums)):
            hessian -= gram(part, weights)
        return Derivatives(value, gradient, hessian * factor)

    def propose(self, asked: admm.Consensus) -> Lead[admm.Proposals | None]:
        estimate = self.estimate(asked.z)
        rest = self.fold, wire(estimate), self.track
        total = yield Propose(self.basis, asked.z, float(asked.rho), *rest)
        if total is None:
            return None
        head = 2 + len(asked.z)
        sent = read_proposals(total[:head])
        found = self.correct(sent.value, estimate, Request(asked.z, np.arange(0)), total[head:])
        return found and sent._replace(value=found[0])


def wire(hazards: Hazards) -> Floats:
    return np.append(hazards.hazard, hazards.spared)


def _signed(hazards: Hazards) -> Floats:
    """Its product with the summed risks is the expected number of events."""
    return np.append(hazards.hazard, -hazards.spared)

"""The lead's side of a shared baseline: it merges the grid, and estimates the steps."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from veilfit.analyses.regression.cox.grid_sums import (
    CountSteps,
    GridProposal,
    GridScore,
    StepProposal,
    StepSums,
)
from veilfit.analyses.regression.cox.merged_grid import EVENT_END, INSIDE, MOST_COUNTS, QUIET_END
from veilfit.analyses.regression.cox.risk_sets import Hazards, Means, Ties
from veilfit.analyses.regression.family import Objective
from veilfit.analyses.regression.sums import Score
from veilfit.analyses.steps import lost_events_refusal
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import exact
from veilfit.numerics.admm import Proposed
from veilfit.numerics.problem import Derivatives
from veilfit.privacy.merging import is_small, run_ends
from veilfit.sums import Lead, ask, attempt


class MergedGrid(NamedTuple):
    # By stratum, then by step from time zero.
    marks: Ints
    # Each stratum's last step at which anyone is at risk.
    last_steps: Ints
    rows_never_at_risk: int
    late_entrants: int


def merge_steps(
    strata: list[str], steps: int, min_cell: int, clustered: bool, late_entry: bool, by_arm: bool
) -> Lead[MergedGrid]:
    """`steps` counts time zero too."""
    marks = np.full((len(strata), steps), QUIET_END)
    for recount in range(MOST_COUNTS):
        total = yield from ask(CountSteps(marks.flatten()))
        if total.loses_events:
            raise lost_events_refusal(clustered, merged=recount > 0)
        counts = total.people.reshape(-1, *marks.shape)
        if not by_arm:
            # Nothing is opened of a step without events, so its survivors need no guard.
            counts[3:] *= counts[0] > 0
        elif min_cell > 1:
            # As in weighted curves, whose blocks then lie within these steps.
            marks[:, 0] = INSIDE
            counts[..., 1] += counts[..., 0]
            counts[..., 0] = 0
        settled = not is_small(counts, min_cell).any()
        for stratum, name in enumerate(strata):
            marks[stratum] = _merged(marks[stratum], counts[:, stratum], min_cell, name, by_arm)
        # Counts of plain rows add up, so they need not be counted again.
        if settled or not (clustered or late_entry):
            last_steps = np.where(counts[:2].any(axis=0), np.arange(steps), -1).max(axis=1)
            return MergedGrid(marks, last_steps, total.rows_never_at_risk, total.late_entrants)
    raise AnalysisRefused(
        f"Merging the grid's steps {MOST_COUNTS} times still leaves some with fewer than min_cell "
        f"= {min_cell} people. Use a longer step."
    )


def _merged(marks: Ints, counts: Ints, min_cell: int, stratum: str, by_arm: bool) -> Ints:
    places, events = np.flatnonzero(marks != INSIDE), counts[0].cumsum()
    ends = places[run_ends(counts[:, places], min_cell)]
    if not len(ends):
        where, few_events = f" in {stratum}" if stratum else "", is_small(events[-1], min_cell)
        what = "have an event" if few_events else "have no event"
        way_on = "Merge strata" if few_events else 'Set ties = "breslow"'
        if by_arm:
            what, way_on = "of one arm have an event, or have none", "Move the grid's end"
        raise AnalysisRefused(
            f"Fewer than min_cell = {min_cell} people{where} {what}, so a shared baseline's totals "
            f'would show them. {way_on}, or use baseline = "site".'
        )
    merged = np.full(len(marks), INSIDE)
    merged[ends] = np.where(np.diff(events[ends], prepend=0), EVENT_END, QUIET_END)
    return merged


class KnownSums(NamedTuple):
    """The summed risks at some coefficients, and the working terms' risk-weighted sums."""

    theta: Floats
    working: Ints
    risk: Floats
    terms: Floats


@dataclass(kw_only=True)
class GridObjective(Objective):
    ties: Ties
    risk_at_zero: Floats
    grid: MergedGrid
    known: KnownSums | None = field(default=None, init=False)

    def halves(self, sums: Floats) -> tuple[Floats, Floats]:
        """Over the risk sets, and over their events alone."""
        groups = len(self.ties.weight)
        return sums[:groups], sums[groups:]

    def hazards(self, risk: Floats) -> Hazards:
        return Hazards(self.ties, *self.halves(risk))

    def estimate(self, theta: Floats) -> Hazards:
        """The steps at `theta`, to first order from the last known point."""
        if (known := self.known) is None:
            return self.hazards(self.risk_at_zero)
        change = exact.times(known.terms, (theta - known.theta)[known.working])
        # Events and survivors move apart, so that no denominator can turn negative.
        tied, (whole, events) = self.ties.tied, self.halves(known.risk.copy())
        whole[tied] = np.maximum(whole[tied] - events, 0)
        change[tied] -= self.halves(change)[1]
        parts = np.append(whole, events)
        held = parts > 1e-9 * abs(known.risk) + 1e-12
        rate = np.divide(change, parts, out=np.zeros(len(parts)), where=held)
        whole, events = self.halves(parts * exact.exp(rate.clip(-3, 3)))
        whole[tied] += events
        return Hazards(self.ties, whole, events)

    def partial_loss(self, loss: float, estimate: Hazards, risk: Floats) -> float:
        """From the loss given the estimate, the partial likelihood's. It may not be finite."""
        with np.errstate(all="ignore"):
            denominators = self.hazards(risk).log_denominators(exact.log, exact.dot)
            return loss + denominators - exact.dot(_signed(estimate), risk)

    def evaluate(self, theta: Floats, working: Ints) -> Lead[Derivatives | None]:
        estimate = self.estimate(theta)
        query = GridScore(self.basis, theta, None, working, steps_of(estimate))
        if (total := (yield from attempt(query))) is None:
            return None
        (loss, gradient, hessian), risk, sums = cast(StepSums, total)
        if not np.isfinite(loss := self.partial_loss(loss, estimate, risk)):
            return None
        self.known, actual = KnownSums(theta, working, risk, sums), self.hazards(risk)
        gradient[working] += exact.times(sums.T, _signed(actual) - _signed(estimate))
        for part, weights, _ in Means(estimate, actual).factors(*self.halves(sums)):
            hessian -= exact.gram(part, weights)
        # What the estimate got wrong in all steps alike is only a factor.
        factor = exact.total(self.ties.weight) / exact.dot(_signed(estimate), risk)
        return Score.Total(loss, gradient, hessian * factor)

    def propose(self, z: Floats, rho: float) -> Lead[Proposed | None]:
        estimate = self.estimate(z)
        query = GridProposal(self.basis, z, None, rho, self.number, steps_of(estimate))
        if (total := (yield from attempt(query))) is None:
            return None
        proposed, risk = cast(StepProposal, total)
        if not np.isfinite(loss := self.partial_loss(proposed.loss, estimate, risk)):
            return None
        self.known = KnownSums(z, np.arange(0), risk, np.zeros((len(risk), 0)))
        corrected: Proposed = proposed._replace(loss=loss)
        return corrected


def steps_of(hazards: Hazards) -> Floats:
    return np.append(hazards.hazard, hazards.spared)


def _signed(hazards: Hazards) -> Floats:
    """Its product with the summed risks is the expected number of events."""
    return np.append(hazards.hazard, -hazards.spared)

"""A shared baseline's steps: people are counted first, and steps merged before any sum is asked."""

from typing import NamedTuple

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Lead
from veilfit.models.regression.channel import required
from veilfit.models.regression.queries import CountSteps
from veilfit.models.steps import ALWAYS, FollowUp, lost_events_refusal
from veilfit.privacy.merging import is_small, run_ends
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.tables.counting import count_people
from veilfit.tables.design import Design

# What a step of the plan's grid is in the merged one. Sums are opened only where there are events.
INSIDE, QUIET_END, EVENT_END = 0, 1, 2
# Merging changes who is at risk when a step begins, so people are counted again, up to this often.
MOST_COUNTS = 8
# Rows at risk at no time, late entrants whose event is lost, and whether any other event is.
_TAIL = 3


class MergedGrid(NamedTuple):
    # By stratum, then by step from time zero.
    marks: Ints
    # Each stratum's last step at which anyone is at risk.
    last_steps: Ints
    rows_never_at_risk: int
    late_entrants: int


def counts_length(cells: int, efron: bool) -> int:
    return (4 if efron else 2) * cells + _TAIL


def on_merged_grid(rows: FollowUp, strata: Ints, marks: Ints) -> FollowUp:
    """Times round up again, to the end of the merged step."""
    steps = np.arange(marks.shape[1])
    ends = np.where(marks != INSIDE, steps, steps[-1])
    next_end = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    start = np.where(rows.start == ALWAYS, ALWAYS, next_end[strata, rows.start.clip(max=steps[-1])])
    return rows.at_times(start, next_end[strata, rows.stop])


def count_steps(design: Design, rows: FollowUp, shape: tuple[int, int], efron: bool) -> Slots:
    """For each step, the people behind its totals and behind their differences from the next.

    Those are the people with an event, and those who leave, enter or change their terms. Efron's
    method also sums the events apart, which adds the same two without the events' rows.
    """
    cells, first = shape[0] * shape[1], design.strata * shape[1]
    leaves = np.where(rows.at_risk, first + rows.stop, -1)
    enters = np.where(rows.at_risk & (rows.start != ALWAYS), first + rows.start, -1)
    with_event = np.where(rows.events > 0, leaves, -1)
    counts = [count_people(with_event, cells, rows.person), _changes(design, leaves, enters, cells)]
    if efron:
        joined = np.where(rows.at_risk, first + rows.start + 1, -1)
        change = count_people(joined, cells + 1, None) - count_people(
            np.where(rows.at_risk, leaves + 1, -1), cells + 1, None
        )
        survivors = change.cumsum()[:-1] - count_people(with_event, cells, None)
        counts += [
            _changes(design, np.where(rows.events > 0, -1, leaves), enters, cells),
            survivors,
        ]
    late = 0 if rows.person is None else rows.late_entrants()
    slots = fixed.encode_integers(np.concatenate([*counts, [(~rows.at_risk).sum(), late, 0]]))
    if rows.loses_unexplained_events:
        slots[-1:] = fixed.noise(1)
    return slots


def _changes(design: Design, leaves: Ints, enters: Ints, cells: int) -> Ints:
    """People whose rows leave or enter, unless one row only takes over from its like."""
    cell = np.append(leaves, enters)
    if design.person is None:
        return count_people(cell, cells, None)
    person = np.tile(design.person, 2)
    terms: Floats = np.column_stack(
        [design.x, design.offset, design.roles.get("weights", leaves * 0)]
    )
    like = np.tile(np.unique(terms, axis=0, return_inverse=True)[1].ravel(), 2)
    kinds, kind = np.unique(np.column_stack([cell, person, like]), axis=0, return_inverse=True)
    changed = kinds[np.bincount(kind.ravel(), np.repeat([-1, 1], len(leaves)), len(kinds)) != 0]
    return count_people(changed[:, 0], cells, changed[:, 1])


def merge_steps(
    strata: list[str], steps: int, min_cell: int, clustered: bool, late_entry: bool
) -> Lead[MergedGrid]:
    """The lead's part. `steps` counts time zero too."""
    marks = np.full((len(strata), steps), QUIET_END)
    for attempt in range(MOST_COUNTS):
        total = fixed.decode_counts(required((yield CountSteps(marks.ravel()))))
        never_at_risk, late_entrants, unexplained = total[-_TAIL:].tolist()
        if unexplained:
            raise lost_events_refusal(clustered, merged=attempt > 0)
        counts = total[:-_TAIL].reshape(-1, *marks.shape)
        # Nothing is opened of a step without events, so its survivors need no guard.
        counts[3:] *= counts[0] > 0
        settled = not is_small(counts, min_cell).any()
        for stratum, name in enumerate(strata):
            marks[stratum] = _merged(marks[stratum], counts[:, stratum], min_cell, name)
        # Counts of plain rows add up, so they need not be counted again.
        if settled or not (clustered or late_entry):
            leaving = counts[1] + counts[0] > 0
            last_steps = np.where(leaving, np.arange(steps), -1).max(axis=1)
            return MergedGrid(marks, last_steps, never_at_risk, late_entrants)
    raise AnalysisRefused(
        f"Merging the grid's steps {MOST_COUNTS} times still leaves some with fewer than min_cell "
        f"= {min_cell} people. Use a longer step."
    )


def _merged(marks: Ints, counts: Ints, min_cell: int, stratum: str) -> Ints:
    places = np.flatnonzero(marks != INSIDE)
    ends = places[run_ends(counts[:, places], min_cell)]
    if not len(ends):
        where = f" in {stratum}" if stratum else ""
        few_events = is_small(counts[0].sum(), min_cell)
        what = "have an event" if few_events else "have no event"
        way_on = "Merge strata" if few_events else 'Set ties = "breslow"'
        raise AnalysisRefused(
            f"Fewer than min_cell = {min_cell} people{where} {what}, so a shared baseline's totals "
            f'would show them. {way_on}, or use baseline = "site".'
        )
    merged = np.full(len(marks), INSIDE)
    merged[ends] = np.where(np.diff(counts[0].cumsum()[ends], prepend=0), EVENT_END, QUIET_END)
    return merged

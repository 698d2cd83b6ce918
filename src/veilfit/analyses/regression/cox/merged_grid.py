"""A site's rows on a merged grid, and the counts of people from which the lead merges it."""

from typing import Annotated, NamedTuple

import numpy as np

from veilfit.analyses.steps import ALWAYS, FollowUp
from veilfit.common.arrays import Floats, Ints
from veilfit.data.counting import count_people
from veilfit.data.design import Design
from veilfit.sums import Counts, Flags

# What a step of the plan's grid is in the merged one. Sums are opened only where there are events.
INSIDE, QUIET_END, EVENT_END = 0, 1, 2
# Merging changes who is at risk when a step begins, so people are counted again, up to this often.
MOST_COUNTS = 8


class StepCounts(NamedTuple):
    people: Annotated[Ints, Counts("kinds", "groups")]
    rows_never_at_risk: Annotated[int, Counts()]
    # Those whose event is lost, and whether any other event is.
    late_entrants: Annotated[int, Counts()]
    loses_events: Annotated[bool, Flags()]


def on_merged_grid(rows: FollowUp, strata: Ints, marks: Ints) -> FollowUp:
    """Times round up again, to the end of the merged step."""
    steps = np.arange(marks.shape[1])
    ends = np.where(marks != INSIDE, steps, steps[-1])
    next_end = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    start = np.where(rows.start == ALWAYS, ALWAYS, next_end[strata, rows.start.clip(max=steps[-1])])
    return rows.at_times(start, next_end[strata, rows.stop])


def count_steps(design: Design, rows: FollowUp, shape: tuple[int, int], efron: bool) -> StepCounts:
    """For each step, the people behind its totals and behind their differences from the next.

    Those are the people with an event, and those who leave, enter or change their terms. Efron's
    method also sums the events apart, which adds the same two without the events' rows. With a
    score's weights, each arm's events and censored rows follow in their place.
    """
    cells, first = shape[0] * shape[1], design.strata * shape[1]
    leaves = np.where(rows.at_risk, first + rows.stop, -1)
    enters = np.where(rows.at_risk & (rows.start != ALWAYS), first + rows.start, -1)
    with_event = np.where(rows.events > 0, leaves, -1)
    counts = [count_people(with_event, cells, rows.person), _changes(design, leaves, enters, cells)]
    if (arms := design.roles.get("arm")) is not None:
        exits = with_event, np.where(rows.events > 0, -1, leaves)
        counts += [count_people(own[arms == arm], cells, None) for arm in (0, 1) for own in exits]
    elif efron:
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
    return StepCounts(
        np.array(counts), int((~rows.at_risk).sum()), late, rows.loses_unexplained_events
    )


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

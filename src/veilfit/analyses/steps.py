"""Rows of follow-up on a grid of times, and the people that each step's totals cover.

Times are counted in steps. A row is at risk in the steps after its `start`, up to its `stop`.
"""

from dataclasses import dataclass, replace

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import AnalysisRefused
from veilfit.data.design import Design
from veilfit.display.result import UNSET, Maybe
from veilfit.plan.grid import Grid

# The start of a row that is at risk at time zero too.
ALWAYS = -1


@dataclass(frozen=True, eq=False)
class FollowUp:
    start: Ints
    stop: Ints
    # A row also takes the events of its person's later rows that lie within its last step.
    events: Ints
    # Each row's person, where that is known; and the rows in the order of person and time.
    person: Ints | None = None
    order: Ints | None = None
    # Whether each row, in that order, starts before the one before it has stopped.
    overlaps: Bools | None = None

    @property
    def at_risk(self) -> Bools:
        """False for a row that starts and stops within one step."""
        return self.stop > self.start

    @property
    def lost_events(self) -> Bools:
        return (self.events > 0) & ~self.at_risk

    def at_times(self, start: Ints, stop: Ints) -> "FollowUp":
        """On these steps. A person who was at risk when a step began keeps all its events."""
        moved = replace(self, start=start, stop=stop)
        if self.person is None or self.order is None or self.overlaps is None:
            return moved
        rows = self.order
        at_risk, person = moved.at_risk[rows], self.person[rows]
        # The latest row that is at risk, at or before each.
        holder = np.maximum.accumulate(np.where(at_risk, np.arange(len(rows)), 0))
        passes_on = at_risk[holder] & (person[holder] == person)
        passes_on &= stop[rows][holder] == stop[rows]
        # Rows that overlap in time are no one person's.
        passes_on &= ~np.isin(person, person[self.overlaps])
        owner = rows[np.where(passes_on, holder, np.arange(len(rows)))]
        events = np.bincount(owner, self.events[rows], len(rows)).astype(np.int64)
        return replace(moved, events=events)

    def late_entrants(self) -> int:
        """The people whose event is lost because they were not at risk when its step began."""
        assert self.person is not None
        return len(np.unique(self.person[self.lost_events]))

    @property
    def loses_unexplained_events(self) -> bool:
        """Without a person, a repeated event cannot be told from a late entrant's."""
        if self.person is None or self.order is None or self.overlaps is None:
            return bool(self.lost_events.any())
        several = self.person[self.order][self.overlaps]
        return bool(np.isin(self.person[self.lost_events], several).any())


def follow_up(design: Design, grid: Grid, first_step: int = 0) -> FollowUp:
    """Times round up to the grid, to `first_step` at least, and are censored at its end."""
    time: Floats = design.responses["time"]
    stop = np.maximum(grid.rounded_up(time), first_step)
    events = ((design.responses["event"] > 0) & (stop <= grid.steps)).astype(np.int64)
    stop, start = np.minimum(stop, grid.steps), np.full(len(time), ALWAYS)
    rows = FollowUp(start, stop, events, design.person)
    if (entry := design.responses.get("start")) is None:
        return rows
    if (person := design.person) is not None:
        order = np.lexsort([entry, person])
        overlaps = np.zeros(len(order), bool)
        overlaps[1:] = (np.diff(person[order]) == 0) & (entry[order][1:] < time[order][:-1])
        rows = replace(rows, order=order, overlaps=overlaps)
    return rows.at_times(np.where(entry <= -grid.step, ALWAYS, grid.rounded_up(entry)), stop)


def lost_events_refusal(clustered: bool, merged: bool = False) -> AnalysisRefused:
    step = "one merged step" if merged else "one step of the grid"
    way_on = "Use a lower min_cell" if merged else "Use a shorter step"
    if clustered:
        return AnalysisRefused(
            f"Some rows start and have their event within {step}, and their cluster's rows overlap "
            f"in time, so it is no person who could keep that event. {way_on}, or let cluster name "
            "the person."
        )
    return AnalysisRefused(
        f"Some rows start and have their event within {step}, so the event would be lost. Add "
        'cluster = "the column that identifies a person", which keeps the events of those who '
        f"were at risk when the step began, and counts the late entrants. Or {way_on.lower()}."
    )


def late_entrants(count: int, min_cell: int) -> Maybe[int]:
    return count if count >= min_cell else None if count else UNSET


def late_entrants_note(count: int, min_cell: int) -> str:
    who = f"Fewer than {min_cell}" if count < min_cell else f"{count:,}"
    return (
        f"{who} late entrants had an event within the step in which they entered. They were not "
        "at risk when it began, so that event is left out. A shorter step keeps more of them."
    )

"""The lead's half of exact Kaplan-Meier curves, which merges the steps that have small counts."""

import numpy as np

from veilfit.arrays import Ints
from veilfit.errors import AnalysisRefused, listing
from veilfit.models.base import Entry, Lead
from veilfit.models.chunked import Chunked
from veilfit.models.descriptive import curves
from veilfit.models.descriptive.asking import opened
from veilfit.models.descriptive.km_site import CurveSite, Steps
from veilfit.models.descriptive.withholding import is_small
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed


class KaplanMeier(Chunked, CurveSite):
    @property
    def additive(self) -> bool:
        return not self.late_entry

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        total = fixed.decode_counts((yield from opened(Steps())))
        tallies = total[: len(total) - self.late_entry].reshape(-1, *self.shape)
        events, leaving = tallies[0], tallies[0] + tallies[1]
        entered = tallies[2].cumsum(-1) if self.late_entry else leaving.sum(-1, keepdims=True)
        at_risk = entered - leaving.cumsum(-1) + leaving
        by_curve = (part.reshape(len(self.names), -1) for part in (at_risk, events, leaving))
        found = {
            name: self._curve(*parts)
            for name, *parts in zip(self.names, *by_curve, strict=True)
            if parts[0].any()
        }
        if not found:
            raise AnalysisRefused("No row is at risk at any time of the grid. Check its unit.")
        withheld = [name for name, curve in found.items() if not curve["time"]]
        merged = [n for n, curve in found.items() if 0 < len(curve["time"]) < self.grid.steps]
        warnings = self._warnings(merged, withheld, counts)
        if not events.any():
            warnings.append("No event falls within the grid. Check its end and its unit.")
        if self.late_entry and total[-1]:
            warnings.append(
                "Some rows start and have their event within one step, so they are at risk at no "
                "time of the grid and their events are left out. Use a shorter step."
            )
        test = curves.logrank(at_risk.astype(float), events.astype(float))
        return {
            "n": counts.rows,
            "left_out": counts.left_out,
            # A total would give back a withheld curve's events, and so would the test.
            "events": None if withheld else int(events.sum()),
            "curves": found,
            "logrank": None if withheld else test,
            "stratified_by": self.stratified_by,
            "merged": bool(merged),
            "warnings": warnings,
        }

    def _curve(self, at_risk: Ints, events: Ints, leaving: Ints) -> Entry:
        """The estimates use every step, and are listed at the end of each merged one."""
        curve = curves.estimate(at_risk.astype(float), events.astype(float))
        ends = merged_steps(at_risk, events, leaving, self.rules.min_cell)
        gone = np.concatenate([[0], leaving.cumsum()[ends]])[:-1]
        entered = at_risk + leaving.cumsum() - leaving
        median = curve.median(self.grid.times)
        return {
            "n": None if is_small(leaving.sum(), self.rules.min_cell) else int(leaving.sum()),
            "time": self.grid.times[ends].tolist(),
            "at_risk": (entered[ends] - gone).tolist(),
            "events": np.diff(events.cumsum()[ends], prepend=0).tolist(),
            **{key: curves.listed(values[ends]) for key, values in curve._asdict().items()},
            "median": median if len(ends) else dict.fromkeys(median),
        }

    def _warnings(self, merged: list[str], withheld: list[str], counts: Counts) -> list[str]:
        rule, warnings = f"min_cell = {self.rules.min_cell}", []
        if merged:
            warnings.append(
                f"Steps with counts below {rule} are merged with their neighbours in "
                f"{listing(list(map(repr, merged)))}. The estimates and the test use every step, "
                "and the coordinator saw every step's total."
            )
        if withheld:
            warnings.append(
                f"The curve of {listing(list(map(repr, withheld)))} is withheld, since it has "
                f"fewer events than {rule}. So are the total of events and the log-rank test."
            )
        if counts.negative_times and not self.late_entry:
            warnings.append(
                f"Some follow-up times ({self.layout.responses['time'].name}) are below zero. "
                "They count in the first step."
            )
        return warnings


def merged_steps(at_risk: Ints, events: Ints, leaving: Ints, min_cell: int) -> Ints:
    """The last step of each run in which no count is small, or none if the whole curve's is.

    A run ends as early as it can without leaving a small count for the steps after it.
    """
    running = np.column_stack([events, leaving]).cumsum(axis=0)
    if is_small(running[-1], min_cell).any():
        return np.zeros(0, np.int64)
    rest_is_fine = ~is_small(running[-1] - running, min_cell).any(axis=1)
    entered = at_risk + running[:, 1] - leaving
    ends, before = [], np.zeros(2, np.int64)
    for step in np.flatnonzero(rest_is_fine):
        shown = np.append(running[step] - before, entered[step] - before[1])
        if not is_small(shown, min_cell).any():
            ends.append(step)
            before = running[step]
    return np.array(ends, np.int64)

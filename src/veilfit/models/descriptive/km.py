"""The lead's half of exact Kaplan-Meier curves, which merges the steps that have small counts."""

from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import AnalysisRefused, listing
from veilfit.models.base import Entry, Lead
from veilfit.models.chunked import Chunked
from veilfit.models.descriptive import curves
from veilfit.models.descriptive.asking import opened
from veilfit.models.descriptive.km_site import FLAGS, CurveSite, Steps
from veilfit.models.steps import late_entrants_entry, late_entrants_note, lost_events_refusal
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed

# At full precision, a search could find the merged steps' counts from their product.
MERGED_DECIMALS = 3


@dataclass(frozen=True)
class LifeTable:
    """Pooled counts, with the steps along the last axis."""

    at_risk: Ints
    events: Ints
    leaving: Ints
    # People at their first event, and where they leave for good.
    first_events: Ints
    last_exits: Ints

    def of_curve(self, curve: int) -> "LifeTable":
        return LifeTable(*(c.reshape(-1, c.shape[-1])[curve] for c in vars(self).values()))


class KaplanMeier(Chunked, CurveSite):
    @property
    def additive(self) -> bool:
        return not (self.late_entry or self.clustered)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        total = fixed.decode_counts((yield from opened(Steps())))
        late_entrants, loses_events, dependent = total[-FLAGS:].tolist()
        if loses_events:
            raise lost_events_refusal(self.clustered)
        table = self._life_table(total[:-FLAGS].reshape(-1, *self.shape))
        found = {
            name: self._curve(own, independent=not dependent)
            for index, name in enumerate(self.names)
            if (own := table.of_curve(index)).at_risk.any()
        }
        if not found:
            raise AnalysisRefused("No row is at risk at any time of the grid. Check its unit.")

        withheld = [name for name, curve in found.items() if not curve["time"]]
        merged = [n for n, curve in found.items() if 0 < len(curve["time"]) < self.grid.steps]
        warnings = self._warnings(merged, withheld, bool(dependent))
        if not table.events.any():
            warnings.append("No event falls within the grid. Check its end and its unit.")
        if late_entrants:
            warnings.append(late_entrants_note(late_entrants, self.rules.min_cell))
        test = curves.logrank(table.at_risk.astype(float), table.events.astype(float))
        return {
            "n": counts.rows,
            "left_out": counts.left_out,
            # A total would give back a withheld curve's events, and so would the test.
            "events": None if withheld else int(table.events.sum()),
            "curves": found,
            "logrank": None if withheld or dependent else test,
            "stratified_by": self.stratified_by,
            "merged": bool(merged),
            "warnings": warnings,
        } | late_entrants_entry(late_entrants, self.rules.min_cell)

    def _life_table(self, tallies: Ints) -> LifeTable:
        events, leaving = tallies[:2]
        entered = tallies[2].cumsum(-1) if self.late_entry else leaving.sum(-1, keepdims=True)
        people = tallies[-2:] if self.clustered else tallies[:2]
        return LifeTable(entered - leaving.cumsum(-1) + leaving, events, leaving, *people)

    def _curve(self, table: LifeTable, independent: bool) -> Entry:
        """The estimates use every step, and are listed at the end of each merged one."""
        # One person's repeated events can outnumber those at risk.
        events = np.minimum(table.events, table.at_risk)
        curve = curves.estimate(table.at_risk.astype(float), events.astype(float))
        if not independent:
            curve = curves.Curve(curve.survival, *np.full((3, len(events)), np.nan))
        ends, least = merged_steps(table, self.rules.min_cell), self.rules.min_cell
        median = curve.median(self.grid.times)
        at_start = table.at_risk[np.append(0, ends + 1)[:-1]].tolist()
        if len(ends) < self.grid.steps:
            curve = curves.Curve(*np.round(curve, MERGED_DECIMALS))
        return {
            "n": None if is_small(table.last_exits.sum(), least) else int(table.leaving.sum()),
            "time": self.grid.times[ends].tolist(),
            "at_risk": [None if is_small(n, least) else n for n in at_start],
            "events": np.diff(table.events.cumsum()[ends], prepend=0).tolist(),
            **{key: curves.listed(values[ends]) for key, values in curve._asdict().items()},
            "median": median if len(ends) else dict.fromkeys(median),
        }

    def _warnings(self, merged: list[str], withheld: list[str], dependent: bool) -> list[str]:
        rule, warnings = f"min_cell = {self.rules.min_cell}", []
        if merged:
            warnings.append(
                f"Steps with counts below {rule} are merged with their neighbours in "
                f"{listing(list(map(repr, merged)))}, and its figures are rounded to "
                f"{MERGED_DECIMALS} decimals. The estimates and the test use every step."
            )
        if withheld:
            warnings.append(
                f"The curve of {listing(list(map(repr, withheld)))} is withheld, since it has "
                f"fewer events than {rule}. So are the total of events and the log-rank test."
            )
        if dependent:
            warnings.append(
                "Some people have several events, or several rows at one time. Greenwood's errors "
                "and the log-rank test would take those as independent, so they are withheld. A "
                "Cox model with cluster gives a test."
            )
        return warnings


def merged_steps(table: LifeTable, min_cell: int) -> Ints:
    """The last step of each run in which no count is small, or none if the whole curve's is.

    A run ends as early as it can without leaving a small count for the steps after it.
    """
    rows = np.column_stack([table.events, table.leaving]).cumsum(axis=0)
    people = np.column_stack([table.first_events, table.last_exits]).cumsum(axis=0)

    def is_safe(rows: Ints, people: Ints) -> Bools:
        """Repeated events may be one person's, so they count only beside enough first ones."""
        few_events = (rows[..., 0] > 0) & (people[..., 0] < min_cell) & (min_cell > 1)
        return np.asarray(~(few_events | is_small(people[..., 1], min_cell)))

    if not is_safe(rows[-1], people[-1]):
        return np.zeros(0, np.int64)
    may_end = is_safe(rows[-1] - rows, people[-1] - people)
    # The next run lists the number at risk as it starts.
    may_end[:-1] &= ~is_small(table.at_risk[1:], min_cell)
    ends, before = [], np.zeros((2, 2), np.int64)
    for step in np.flatnonzero(may_end):
        if is_safe(rows[step] - before[0], people[step] - before[1]):
            ends.append(step)
            before = np.array([rows[step], people[step]])
    return np.array(ends, np.int64)

"""The lead's half of exact Kaplan-Meier curves, which merges the steps that have small counts."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from veilfit.analyses.km import curves, restricted_mean
from veilfit.analyses.km.result import Curve, KmResult, Median, RestrictedMean
from veilfit.analyses.km.sums import KaplanMeier, Steps
from veilfit.analyses.steps import late_entrants, late_entrants_note, lost_events_refusal
from veilfit.common.arrays import Bools, Ints
from veilfit.common.errors import AnalysisRefused, listing
from veilfit.plan.causes import NOT_A_RISK
from veilfit.privacy.merging import is_small
from veilfit.sums import Inputs, Lead, ask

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


def lead(model: KaplanMeier, inputs: Inputs) -> Lead[KmResult]:
    total, min_cell = (yield from ask(Steps())), model.rules.min_cell
    if total.loses_other_events:
        raise lost_events_refusal(model.clustered)
    table = _life_table(model, total.tables)
    found = estimate_curves(model, total)
    if not found:
        raise AnalysisRefused("No row is at risk at any time of the grid. Check its unit.")

    withheld = [name for name, curve in found.items() if not curve.time]
    merged = [name for name, curve in found.items() if 0 < len(curve.time) < model.grid.steps]
    warnings = _warnings(min_cell, merged, withheld, total.dependent)
    warnings += [NOT_A_RISK] * model.censors_other_causes
    if not table.events.any():
        warnings.append("No event falls within the grid. Check its end and its unit.")
    if total.late_entrants:
        warnings.append(late_entrants_note(total.late_entrants, min_cell))
    test = curves.logrank(table.at_risk.astype(float), table.events.astype(float))
    return KmResult(
        n=inputs.counts.rows,
        left_out=inputs.counts.left_out,
        # A total would give back a withheld curve's events, and so would the test.
        events=None if withheld else int(table.events.sum()),
        curves=found,
        logrank=None if withheld or total.dependent else test,
        rmst_differences=restricted_mean.differences(found, model.names, model.shape[1]),
        stratified_by=model.stratified_by,
        merged=bool(merged),
        late_entrants_left_out=late_entrants(total.late_entrants, min_cell),
        warnings=warnings,
    )


def estimate_curves(model: KaplanMeier, total: Steps.Total) -> dict[str, Curve]:
    """Of the groups in which anyone is at risk."""
    table = _life_table(model, total.tables)
    return {
        name: _curve(model, own, independent=not total.dependent)
        for index, name in enumerate(model.names)
        if (own := table.of_curve(index)).at_risk.any()
    }


def _life_table(model: KaplanMeier, tallies: Ints) -> LifeTable:
    events, leaving = tallies[:2]
    entered = tallies[2].cumsum(-1) if model.late_entry else leaving.sum(-1, keepdims=True)
    people = tallies[-2:] if model.clustered else tallies[:2]
    return LifeTable(entered - leaving.cumsum(-1) + leaving, events, leaving, *people)


def _curve(model: KaplanMeier, table: LifeTable, independent: bool) -> Curve:
    # One person's repeated events can outnumber those at risk.
    counts = table.at_risk.astype(float), np.minimum(table.events, table.at_risk).astype(float)
    found = curves.estimate(*counts)
    if not independent:
        found = curves.Estimates(found.survival, *np.full((3, len(table.events)), np.nan))
    error = partial(restricted_mean.greenwood_error, *counts) if independent else lambda _: None
    mean = restricted_mean.restricted_mean(*counts, model.grid.step, error)
    ends = merged_steps(table, model.rules.min_cell, model.tabulated)
    return listed_curve(model, table, found, mean, ends)


def listed_curve(
    model: KaplanMeier, table: LifeTable, found: curves.Estimates, mean: RestrictedMean, ends: Ints
) -> Curve:
    """The estimates use every step, and are listed at the `ends` of the merged ones."""
    least, median = model.rules.min_cell, found.median(model.grid.times)
    if len(ends) < model.grid.steps:
        found = curves.Estimates(*np.round(found, MERGED_DECIMALS))
    at_start = table.at_risk[np.append(0, ends + 1)[:-1]].tolist()
    curve = Curve(
        n=None if is_small(table.last_exits.sum(), least) else int(table.leaving.sum()),
        time=model.grid.times[ends].tolist(),
        at_risk=[None if is_small(n, least) else n for n in at_start],
        events=np.diff(table.events.cumsum()[ends], prepend=0).tolist(),
        median=median if len(ends) else Median(),
        **found.listed(ends),
    )
    curve.at = curve.tabulated(model.grid.times[model.tabulated].tolist())
    curve.rmst = mean
    if not len(ends):
        curve.rmst = RestrictedMean()
    elif len(ends) < model.grid.steps:
        curve.rmst = restricted_mean.rounded(mean, MERGED_DECIMALS)
    return curve


def _warnings(min_cell: int, merged: list[str], withheld: list[str], dependent: bool) -> list[str]:
    rule, warnings = f"min_cell = {min_cell}", []
    if merged:
        warnings.append(
            f"Steps with counts below {rule} are merged with their neighbours in "
            f"{listing(list(map(repr, merged)))}, whose figures are rounded to "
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


def merged_steps(table: LifeTable, min_cell: int, preferred: Ints) -> Ints:
    """The last step of each run in which no count is small, or none if the whole curve's is.

    The `preferred` steps end a run where they safely can. Between them, a run ends as early as it
    can without leaving a small count for the steps after it.
    """
    rows = np.column_stack([table.events, table.leaving]).cumsum(axis=0)
    people = np.column_stack([table.first_events, table.last_exits]).cumsum(axis=0)

    def is_safe(rows: Ints, people: Ints) -> Bools:
        """Repeated events may be one person's, so they count only beside enough first ones."""
        few_events = (rows[..., 0] > 0) & (people[..., 0] < min_cell) & (min_cell > 1)
        return np.asarray(~(few_events | is_small(people[..., 1], min_cell)))

    if not is_safe(rows[-1], people[-1]):
        return np.zeros(0, np.int64)
    # The next run lists the number at risk as it starts.
    may_end = np.append(~is_small(table.at_risk[1:], min_cell), True)

    def cut(after: int, last: int, candidates: Ints) -> list[int]:
        """The ends of the runs that follow step `after`, of which the last is `last`."""
        rest_is_safe = is_safe(rows[last] - rows[candidates], people[last] - people[candidates])
        ends = [after]
        for step in candidates[rest_is_safe & may_end[candidates] & (candidates < last)]:
            before = (rows[ends[-1]], people[ends[-1]]) if ends[-1] >= 0 else (0, 0)
            if is_safe(rows[step] - before[0], people[step] - before[1]):
                ends.append(step)
        return [*ends[1:], last]

    kept = pairwise([-1, *cut(-1, len(rows) - 1, preferred)])
    return np.concatenate([cut(after, last, np.arange(after + 1, last)) for after, last in kept])

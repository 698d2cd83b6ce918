"""What a plan's derived columns and eligibility criteria gave at one site, for its steward."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from veilfit.common.errors import listing
from veilfit.data.cohort import SiteCohort, values
from veilfit.data.subset import by_position
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Dictionary, date_text
from veilfit.plan.expressions import type_of
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import column


def describe(plan: Plan, cohort: SiteCohort) -> Iterator[str]:
    everyone = cohort.everyone.gathering([])
    for name, entry in plan.columns.items():
        if entry.type and name not in cohort.cohort.derived and everyone.matches(name):
            yield f"Dates in {name!r}: {_summary(name, everyone, plan.columns)}."
    for name, text in (plan.derive or {}).items():
        yield f"Derived {name!r} = {text}: {_summary(name, everyone, plan.columns)}."
    met = by_position(everyone, cohort.criteria_met) if plan.eligibility else np.zeros(0)
    for step, criterion in enumerate(plan.eligibility or ()):
        excluded, left = np.count_nonzero(met == step), np.count_nonzero(met > step)
        counts = f"excludes {excluded:,} rows, and leaves {left:,}"
        yield f"Criterion {criterion.label!r} ({criterion.keep}) {counts}."


def _summary(name: str, table: Table, dictionary: Dictionary) -> str:
    found = by_position(table, partial(values, column(name), dictionary))
    known, entry = found[~np.isnan(found)], dictionary.get(name, UNDECLARED)
    missing = f"{len(found) - len(known):,} missing"
    if not len(known):
        return missing
    if entry.categories:
        levels = type_of(column(name), dictionary).levels
        counted = zip(*np.unique(known, return_counts=True), strict=True)
        parts = [f"{levels[int(v)] if levels else f'{v:g}'} in {n:,} rows" for v, n in counted]
        return f"{listing(parts, 12)}; {missing}"
    shown = date_text if entry.type else "{:.6g}".format
    low, middle, high = map(shown, np.quantile(known, [0, 0.5, 1], method="lower").tolist())
    return f"from {low} to {high}, with a median of {middle}; {missing}"

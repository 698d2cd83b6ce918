"""Completes a plan from the tables at hand: levels, two-valued columns, and what `.` means."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from veilfit.data import cells
from veilfit.data.table import Table, name_key
from veilfit.data.tally import ColumnTally
from veilfit.data.uses import Uses
from veilfit.plan import syntax
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.formula import columns_of, has_dot
from veilfit.plan.keys import AnalysisKeys, FormulaKeys, blamed_on
from veilfit.plan.schema import Plan

# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 32


def complete_plan(plan: Plan, tables: Sequence[Table], site_column: str | None = None) -> Plan:
    analyses = []
    uses = Uses()
    for analysis in plan.analysis:
        with blamed_on(analysis):
            analyses.append(completed := with_predictors(analysis, tables, site_column))
            if isinstance(completed, FormulaKeys):
                uses.add(completed)
    dictionary = dict(plan.columns)
    private = set(chain.from_iterable(map(_private_columns, analyses)))
    # Two values would take the place of the bounds, and nothing would be clipped.
    clipped = {
        name
        for name in private
        if dictionary.get(name, UNDECLARED).bounds and name not in uses.factors
    }
    names = [name for name in uses.columns if not dictionary.get(name, UNDECLARED).categories]
    for name, tally in _tallies(names, tables, plan, uses).items():
        if name in private and tally.numbers in ({0}, {1}) and not (tally.texts or tally.labels):
            # Or the plan would show whether anyone has the other value.
            tally.numbers = {0.0, 1.0}
        if name not in clipped and (column := tally.draft(uses)) != UNDECLARED:
            dictionary[name] = column
    return plan.model_copy(update={"columns": dictionary, "analysis": analyses})


def _private_columns(analysis: AnalysisKeys) -> list[str]:
    if analysis.epsilon is None or not isinstance(analysis, FormulaKeys):
        return []
    return list(analysis.expanded.columns)


def with_predictors(
    analysis: AnalysisKeys, tables: Sequence[Table], site_column: str | None = None
) -> AnalysisKeys:
    if not isinstance(analysis, FormulaKeys) or analysis.predictors is not None:
        return analysis
    response, right = syntax.parse(analysis.formula)
    if not has_dot(right):
        return analysis
    taken = {*columns_of([response]), *analysis.role_columns.values(), site_column or ""}
    typed = {name_key(name): name for name in [*columns_of([right]), *taken]}
    columns: dict[str, None] = {}
    for header in dict.fromkeys(tuple(table.columns) for table in tables):
        keys = list(map(name_key, header))
        repeats = Counter(keys)
        for name, key in zip(header, keys, strict=True):
            columns[typed.setdefault(key, name) if repeats[key] == 1 else name] = None
    return analysis.model_copy(update={"predictors": [c for c in columns if c not in taken]})


def _tallies(
    names: list[str], tables: Sequence[Table], plan: Plan, uses: Uses
) -> dict[str, ColumnTally]:
    """A tally of each column that a glance does not show to be plainly continuous."""
    if not names or not tables:
        return {}
    plain = np.all([cells.stored_as_numbers(table, names) for table in tables], axis=0)
    plain &= [name not in uses.factors for name in names]
    numeric = [names[index] for index in np.flatnonzero(plain)]
    largest = max(tables, key=lambda table: np.inf if table.streamed else table.row_count)
    glance = cells.numbers(largest.head(_GLANCE).gathering([]), numeric, plan.columns)
    steps = (np.diff(np.sort(glance, axis=0), axis=0) > 0).sum(axis=0)
    plain[np.flatnonzero(plain)] = steps >= 2
    tallies = {
        names[index]: ColumnTally(names[index], plan.columns.get(names[index], UNDECLARED))
        for index in np.flatnonzero(~plain)
    }
    for chunk in chain.from_iterable(table.chunks() for table in tables) if tallies else ():
        for tally in tallies.values():
            tally.add(chunk)
    return tallies

"""Completes a plan from the tables at hand: levels, two-valued columns, and what `.` means."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from veilfit.data import cells
from veilfit.data.cohort import SiteCohort
from veilfit.data.date_cells import holds_dates
from veilfit.data.table import Table, name_key
from veilfit.data.tally import ColumnTally
from veilfit.data.uses import Uses, uses_of
from veilfit.plan import syntax
from veilfit.plan.cohort import Cohort, with_derived_columns
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.formula import columns_of, has_dot
from veilfit.plan.keys import AnalysisKeys, FormulaKeys, blamed_on
from veilfit.plan.schema import Plan

# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 32


def complete_plan(plan: Plan, tables: Sequence[Table], site_column: str | None = None) -> Plan:
    return complete_derived(complete_sources(plan, tables, site_column), tables)


def complete_sources(plan: Plan, tables: Sequence[Table], site_column: str | None = None) -> Plan:
    """The entries of the tables' own columns."""
    analyses, cohort = [], Cohort(plan)
    for analysis in plan.analysis:
        with blamed_on(analysis):
            analyses.append(with_predictors(analysis, tables, site_column, cohort.derived))
    uses, dictionary = uses_of(plan, analyses), dict(plan.columns)
    for name in cohort.sources(columns_of(cohort.expressions)):
        column = dictionary.get(name, UNDECLARED)
        undecided = not (column.type or column.categories or column.bounds)
        if undecided and any(holds_dates(table, name, column) for table in tables):
            dictionary[name] = column.model_copy(update={"type": "date"})
    plan = plan.model_copy(update={"columns": dictionary, "analysis": analyses})
    return _drafted(plan, [n for n in uses.columns if n not in cohort.derived], tables, uses)


def complete_derived(plan: Plan, tables: Sequence[Table]) -> Plan:
    """The entries of the derived columns. Only a number's values can need the rows."""
    plan = with_derived_columns(plan)
    if not plan.derive:
        return plan
    uses, private = uses_of(plan, plan.analysis), _private_columns(plan)
    names = [n for n in _open(plan, plan.derive) if n in uses.columns and n not in private]

    def derived(table: Table) -> Table:
        return SiteCohort(plan, table.gathering([]), []).everyone

    # A glance shows most to be measurements, and spares deriving them twice.
    glance = derived(tables[0].head(8 * _GLANCE)) if names else tables[0]
    names = [name for name in names if name in uses.factors or glance.column(name).nunique() < 3]
    return _drafted(plan, names, list(map(derived, tables)), uses) if names else plan


def _open(plan: Plan, names: Iterable[str]) -> list[str]:
    """Those of which the plan does not say what they may hold."""
    declared = {name for name, own in plan.columns.items() if own.categories or own.type}
    return [name for name in names if name not in declared]


def _drafted(plan: Plan, names: Sequence[str], tables: Sequence[Table], uses: Uses) -> Plan:
    dictionary, private = dict(plan.columns), _private_columns(plan)
    # Two values would take the place of the bounds, and nothing would be clipped.
    clipped = {
        name
        for name in private
        if dictionary.get(name, UNDECLARED).bounds and name not in uses.factors
    }
    for name, tally in _tallies(_open(plan, names), tables, plan, uses).items():
        if name in private and tally.numbers in ({0}, {1}) and not (tally.texts or tally.labels):
            # Or the plan would show whether anyone has the other value.
            tally.numbers = {0.0, 1.0}
        if name not in clipped and (column := tally.draft(uses)) != UNDECLARED:
            dictionary[name] = column
    return plan.model_copy(update={"columns": dictionary})


def _private_columns(plan: Plan) -> set[str]:
    return set(uses_of(plan, [own for own in plan.analysis if own.epsilon is not None]).columns)


def with_predictors(
    analysis: AnalysisKeys,
    tables: Sequence[Table],
    site_column: str | None = None,
    derived: Iterable[str] = (),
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
    columns |= dict.fromkeys(derived)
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

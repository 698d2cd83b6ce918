"""Completes a plan from a rehearsal's tables: levels, two-valued columns, and what `.` means."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from veilfit.errors import DataError
from veilfit.plan import syntax
from veilfit.plan.analyses import Analysis, FormulaAnalysis, blamed_on
from veilfit.plan.columns import MAX_LEVELS, UNDECLARED, Column, Level, level_key
from veilfit.plan.formula import columns_of, has_dot
from veilfit.plan.schema import Plan
from veilfit.tables import cells
from veilfit.tables.table import Table

# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 8


def complete_plan(plan: Plan, tables: Sequence[Table], site_column: str | None = None) -> Plan:
    analyses = []
    used: dict[str, None] = {}
    factors: set[str] = set()
    for analysis in plan.analysis:
        with blamed_on(analysis):
            analyses.append(completed := _with_predictors(analysis, tables, site_column))
            if isinstance(completed, FormulaAnalysis):
                used |= dict.fromkeys(completed.expanded.columns)
                factors.update(completed.expanded.factor_columns)
    dictionary = dict(plan.columns)
    names = [name for name in used if not dictionary.get(name, UNDECLARED).categories]
    for name, plain in zip(names, _plainly_continuous(tables, names), strict=True):
        if not plain or name in factors or name in dictionary:
            column = _draft(name, dictionary.get(name, UNDECLARED), tables, name in factors)
            if column != UNDECLARED:
                dictionary[name] = column
    return plan.model_copy(update={"columns": dictionary, "analysis": analyses})


def _with_predictors(
    analysis: Analysis, tables: Sequence[Table], site_column: str | None
) -> Analysis:
    if not isinstance(analysis, FormulaAnalysis) or analysis.predictors is not None:
        return analysis
    response, right = syntax.parse(analysis.formula)
    if not has_dot(right):
        return analysis
    taken = {*columns_of([response]), *analysis.role_columns.values(), site_column}
    columns = dict.fromkeys(name for table in tables for name in table.columns)
    return analysis.model_copy(update={"predictors": [c for c in columns if c not in taken]})


def _plainly_continuous(tables: Sequence[Table], names: list[str]) -> list[bool]:
    plain = np.all([cells.stored_as_numbers(table, names) for table in tables], axis=0)
    numeric = [names[index] for index in np.flatnonzero(plain)]
    largest = max(tables, key=lambda table: len(table.frame))
    glance = cells.numbers(Table(largest.site, largest.frame.iloc[:_GLANCE]), numeric, {})
    steps = (np.diff(np.sort(glance, axis=0), axis=0) > 0).sum(axis=0)
    plain[np.flatnonzero(plain)] = steps >= 2
    return list(plain)


def _draft(name: str, column: Column, tables: Sequence[Table], factor: bool) -> Column:
    spellings: Counter[str] = Counter()
    numbers: set[float] = set()
    number_cells = 0
    for table in tables:
        found = cells.distinct(table, name, column)
        uses = np.bincount(found.rows[found.rows != cells.MISSING]).tolist()
        for cell, key, count in zip(found.cells, found.keys, uses, strict=True):
            if isinstance(key, str):
                spellings[str(cell).strip()] += count
            elif np.isfinite(key):
                numbers.add(key)
                number_cells += count
    values: list[Level] = [int(v) if v.is_integer() else v for v in sorted(numbers)]
    if spellings.total() > number_cells:
        commonest_last = sorted(spellings, key=lambda text: (spellings[text], text.swapcase()))
        texts = {level_key(text): text for text in commonest_last}
        key, listed = "levels", sorted([*texts.values(), *values], key=str)
    elif factor or (len(values) == 2 and not spellings):
        key, listed = "values", values
    else:
        return column
    if len(listed) > MAX_LEVELS:
        raise DataError(
            f"Column {name!r} has {len(listed):,} different values, such as {listed[0]!r}, and a "
            f"categorical column may have {MAX_LEVELS:,}. Group them, or leave the column out."
        )
    if key == "levels" and column.bounds:
        return column
    return column.model_copy(update={key: listed or None})

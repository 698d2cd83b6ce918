"""Completes a plan from the tables at hand: levels, two-valued columns, and what `.` means."""

import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from datetime import date, timedelta
from itertools import chain

import numpy as np
import pandas as pd

from veilfit.errors import DataError
from veilfit.plan import syntax
from veilfit.plan.analyses import Analysis, FormulaAnalysis, blamed_on
from veilfit.plan.columns import MAX_LEVELS, UNDECLARED, Column, Level, level_key
from veilfit.plan.formula import columns_of, has_dot
from veilfit.plan.schema import Plan
from veilfit.tables import cells
from veilfit.tables.numerals import has_marks
from veilfit.tables.table import Table, name_key
from veilfit.tables.uses import Uses

# Enough rows to show, cheaply, that most number columns have more than two values.
_GLANCE = 32


def complete_plan(plan: Plan, tables: Sequence[Table], site_column: str | None = None) -> Plan:
    analyses = []
    uses = Uses()
    for analysis in plan.analysis:
        with blamed_on(analysis):
            analyses.append(completed := with_predictors(analysis, tables, site_column))
            if isinstance(completed, FormulaAnalysis):
                uses.add(completed)
    dictionary = dict(plan.columns)
    # Two values would take the place of the bounds, and nothing would be clipped.
    clipped = {
        name
        for name in chain.from_iterable(map(private_columns, analyses))
        if dictionary.get(name, UNDECLARED).bounds and name not in uses.factors
    }
    names = [name for name in uses.columns if not dictionary.get(name, UNDECLARED).categories]
    for name, tally in _tallies(names, tables, plan, uses).items():
        if name not in clipped and (column := tally.draft(uses)) != UNDECLARED:
            dictionary[name] = column
    return plan.model_copy(update={"columns": dictionary, "analysis": analyses})


def private_columns(analysis: Analysis) -> list[str]:
    if analysis.epsilon is None or not isinstance(analysis, FormulaAnalysis):
        return []
    return list(analysis.expanded.columns)


def with_predictors(
    analysis: Analysis, tables: Sequence[Table], site_column: str | None = None
) -> Analysis:
    if not isinstance(analysis, FormulaAnalysis) or analysis.predictors is not None:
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
) -> dict[str, "_Tally"]:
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
        names[index]: _Tally(names[index], plan.columns.get(names[index], UNDECLARED))
        for index in np.flatnonzero(~plain)
    }
    for chunk in chain.from_iterable(table.chunks() for table in tables) if tallies else ():
        for tally in tallies.values():
            tally.add(chunk)
    return tallies


class _Tally:
    """What one column holds at all sites. Past the most levels allowed, only counts are kept."""

    def __init__(self, name: str, column: Column) -> None:
        self.name = name
        self.column = column
        self.spellings: Counter[str] = Counter()
        self.labels: Counter[str] = Counter()
        self.numbers: set[float] = set()
        self.labelled_numbers: set[float] = set()
        self.text_cells = self.number_cells = 0

    def add(self, table: Table) -> None:
        labels = table.labels(self.name)
        if not labels and (series := table.column(self.name)).dtype.kind in "biuf":
            values = series.to_numpy(float, na_value=np.nan)
            missing = [k for k in map(level_key, self.column.missing or ()) if isinstance(k, float)]
            if not (known := np.isfinite(values) & ~np.isin(values, missing)).all():
                values = values[known]
            self.number_cells += len(values)
            if len(self.numbers) <= MAX_LEVELS:
                self.numbers.update(pd.unique(values)[: MAX_LEVELS + 1].tolist())
            return
        found = cells.distinct(table, self.name, self.column)
        counts = np.bincount(found.rows[found.rows != cells.MISSING]).tolist()
        for cell, key, count in zip(found.cells, found.keys, counts, strict=True):
            if isinstance(key, float) and cell in labels:
                self.labels[_tidy(labels[cell])] += count
                self.labelled_numbers.add(key)
            elif isinstance(key, float) or has_marks(cell) or isinstance(cell, date | timedelta):
                # A date, or a number with unsettled marks, is refused later with its line.
                self.number_cells += count
                if isinstance(key, float) and np.isfinite(key) and len(self.numbers) <= MAX_LEVELS:
                    self.numbers.add(key)
            else:
                self.text_cells += count
                if len(self.spellings) <= 10 * MAX_LEVELS:
                    self.spellings[_tidy(cell)] += count

    def draft(self, uses: Uses) -> Column:
        mostly_text = self.text_cells > self.number_cells
        labelled = bool(self.labels) and not (self.number_cells or uses.prefers_codes(self.name))
        if (mostly_text or labelled) and not (uses.only_numbers(self.name) or self.column.bounds):
            spellings = self.spellings + self.labels
            commonest_last = sorted(spellings, key=lambda text: (spellings[text], text.swapcase()))
            texts: dict[float | str, Level] = {level_key(text): text for text in commonest_last}
            # Left out, a level with a stray full stop is refused with its line.
            texts = {key: text for key, text in texts.items() if not _stray_stop(key, texts)}
            texts |= {number: _plain(number) for number in self.numbers}
            return self._listing("levels", sorted(texts.values(), key=str))
        values: list[Level] = list(map(_plain, sorted(self.numbers | self.labelled_numbers)))
        if self.name in uses.factors or (len(values) == 2 and not self.text_cells):
            return self._listing("values", values)
        return self.column

    def _listing(self, key: str, listed: list[Level]) -> Column:
        if len(listed) > MAX_LEVELS:
            raise DataError(
                f"Column {self.name!r} has over {MAX_LEVELS:,} different values, such as "
                f"{listed[0]!r:.40}, which is the limit for a categorical column. Group them, or "
                "leave the column out."
            )
        return self.column.model_copy(update={key: listed or None})


def _stray_stop(key: float | str, keys: Container[float | str]) -> bool:
    return isinstance(key, str) and (bare := key.rstrip(".,;")) != key and bare in keys


def _tidy(cell: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(cell)).split())


def _plain(number: float) -> Level:
    return int(number) if number.is_integer() else number

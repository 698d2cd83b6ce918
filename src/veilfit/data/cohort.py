"""A site's table as its analyses take it: dates read, columns derived, ineligible rows left out."""

import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veilfit.common.arrays import Bools, Floats
from veilfit.data.date_cells import DateReader
from veilfit.data.evaluate import Cells
from veilfit.data.subset import changed, where
from veilfit.data.table import Table, name_key
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Column, Dictionary
from veilfit.plan.expressions import type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import AnalysisKeys
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node, parse_expression


class SiteCohort:
    """`columns` are those that the analyses read. A streamed table stays streamed."""

    def __init__(self, plan: Plan, table: Table, columns: Iterable[str]) -> None:
        self.cohort, self.dictionary = Cohort(plan), plan.columns
        read = self.cohort.columns_read(columns)
        _require_new_names(table, self.cohort.derived, read)
        self.everyone = with_derived(table, read, self.cohort.derived, plan.columns)
        self.eligible = self._meeting(self.everyone, self.cohort.criteria)

    def rows_of(self, analysis: AnalysisKeys) -> Table:
        subset = self.cohort.subsets.get(analysis.name)
        return self._meeting(self.eligible, [subset] if subset else [])

    def criteria_met(self, chunk: Table) -> Floats:
        """How many criteria each of everyone's rows meets before one excludes it."""
        met, left = np.zeros(chunk.row_count), np.ones(chunk.row_count, bool)
        for criterion in self.cohort.criteria:
            left &= values(criterion, self.dictionary, chunk) == 1
            met += left
        return met

    def _meeting(self, table: Table, conditions: Sequence[Node]) -> Table:
        def keep(chunk: Table) -> Bools:
            return np.asarray(
                np.all([_holds(n, self.dictionary, chunk) for n in conditions], axis=0)
            )

        return where(table, keep) if conditions else table


def values(node: Node, dictionary: Dictionary, table: Table) -> Floats:
    return Cells.read(table, columns_of([node]), dictionary).values(node)


def _holds(condition: Node, dictionary: Dictionary, table: Table) -> Bools:
    """A row whose condition is missing does not meet it."""
    found = values(condition, dictionary, table)
    if len(odd := np.flatnonzero((found != 0) & (found != 1) & ~np.isnan(found))):
        table.reject(
            f"the condition {condition.typed} is {found[odd[0]]:g}, and not true or false. The "
            f"plan must say which value to keep, as in {condition.typed} == 1.",
            odd,
        )
    return np.asarray(found == 1)


def with_derived(
    table: Table, read: Sequence[str], derived: dict[str, Node], dictionary: Dictionary
) -> Table:
    """The table with the dates among the `read` columns as days, and the derived columns added."""
    dates = [name for name in read if dictionary.get(name, UNDECLARED).type] if dictionary else []
    if not (dates or derived):
        return table
    table.positions(read)
    reader = DateReader(table, dates, dictionary)

    def complete(chunk: Table) -> Table:
        frame = chunk.frame.copy(deep=False)
        for name, position in zip(dates, chunk.positions(dates), strict=True):
            frame.isetitem(position, reader.days(chunk, name))
        return derive(chunk.with_frame(frame), derived, dictionary)

    return changed(table, complete)


def derive(table: Table, derived: dict[str, Node], dictionary: Dictionary) -> Table:
    """Adds these columns, or makes them anew, in a table whose dates are days already."""
    for name, node in derived.items():
        read = Cells.read(table, columns_of([node]), dictionary)
        column: Floats | pd.Categorical[str]
        if levels := type_of(node, dictionary).levels:
            codes = np.nan_to_num(read.texts(node, levels), nan=-1).astype(np.int64)
            column = pd.Categorical.from_codes(codes, pd.Index(levels, dtype=object))
        else:
            column = read.values(node)
        frame = table.frame.copy(deep=False)
        # One block for each column costs less than copying a large table to join them.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.PerformanceWarning)
            frame[name] = column
        table = table.with_frame(frame)
    return table


def _require_new_names(table: Table, derived: Collection[str], read: Sequence[str]) -> None:
    """Letter case aside, unless the plan itself has both spellings."""
    headers = [*table.columns, *table.origin.unread] if derived else []
    taken = set(map(name_key, headers)) - set(map(name_key, read))
    for name in derived:
        if name in table.columns or name_key(name) in taken:
            raise table.error(
                f"the plan derives {name!r}, which would hide this table's column of that name. "
                "Ask the lead to give the derived column another name, or rename yours."
            )


def with_what_follows(frame: pd.DataFrame, plan: Mapping[str, Any]) -> pd.DataFrame:
    """New rows for a prediction, with each derived column that they lack and can be given."""
    declared = plan.get("columns", {})
    # A number column may take new values, though the study saw only two.
    dictionary = {name: Column(**keys | {"values": None}) for name, keys in declared.items()}
    table, derived = Table("new rows", frame), {}
    for name, text in plan.get("derive", {}).items():
        needed = columns_of([node := parse_expression(text)])
        if not table.matches(name) and all(n in derived or table.matches(n) for n in needed):
            derived[name] = node
    dates = [name for name, column in dictionary.items() if column.type and table.matches(name)]
    return with_derived(table, dates, derived, dictionary).frame

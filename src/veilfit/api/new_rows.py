"""New rows on their way to a prediction. A level that the plan lacks costs only its own row."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from veilfit.common.arrays import Bools
from veilfit.common.errors import listing
from veilfit.data import cells
from veilfit.data.cohort import with_what_follows
from veilfit.data.table import Table
from veilfit.display.view import View
from veilfit.plan.columns import Column
from veilfit.plan.formula import columns_of, expand_stored
from veilfit.plan.syntax import parse_expression


def predictions(view: View[Any], frame: pd.DataFrame, type: str | None, times: Any) -> Any:
    table, lost, said = Table("new rows", frame), np.zeros(len(frame), bool), []
    used = source_columns(view, view.predictors(with_strata=type == "survival"), table)
    cleared = frame.copy(deep=False)
    for name, column in _categorical_columns(view).items():
        if len(places := table.matches(name)) != 1:
            continue
        rows, levels = _unseen(table, name, column)
        if levels:
            cleared.isetitem(places[0], table.column(name).astype(object).mask(rows).to_numpy())
        if levels and name in used:
            lost |= rows
            said.append(f"{name} is {listing(levels, 3)}, which the plan lacks")
    for name in used:
        values = table.column_at(places[0]) if len(places := table.matches(name)) == 1 else None
        if values is not None and values.dtype.kind == "f" and (rows := _infinite(values)).any():
            cleared.isetitem(places[0], values.mask(rows).to_numpy(float, na_value=np.nan))
            lost |= rows
            said.append(f"{name} is infinite")
    found = view.predict(with_what_follows(cleared, view.plan), type, times)
    if said:
        found.iloc[lost] = np.nan
        warnings.warn(
            f"{lost.sum():,} of {len(lost):,} rows have no prediction, since {'; '.join(said)}.",
            stacklevel=3,
        )
    return found


def source_columns(view: View[Any], names: Iterable[str], given: Table | None = None) -> list[str]:
    """With a derived column's own sources in its place, unless the rows bring it along."""
    found: list[str] = []
    for name in names:
        text = view.plan.get("derive", {}).get(name)
        if text is None or (given is not None and given.matches(name)):
            found.append(name)
        else:
            found += source_columns(view, columns_of([parse_expression(text)]), given)
    return list(dict.fromkeys(found))


def _categorical_columns(view: View[Any]) -> dict[str, Column]:
    """A number column may take new values, unless the formula makes it a factor."""
    if not view.keys.get("formula"):
        return {}
    factors = expand_stored(view.keys).factor_columns
    return {
        name: Column(**keys)
        for name, keys in view.plan.get("columns", {}).items()
        if "levels" in keys or ("values" in keys and name in factors)
    }


def _infinite(values: "pd.Series[Any]") -> Bools:
    return np.asarray(np.isinf(values.to_numpy(float, na_value=np.nan)))


def _unseen(table: Table, name: str, column: Column) -> tuple[Bools, list[str]]:
    found = cells.distinct(table, name, column)
    unknown = [index for index, place in enumerate(found.places) if place is None]
    return np.isin(found.rows, unknown), [f"{found.cells[index]!r:.40}" for index in unknown]

"""Cells as the numbers or levels that the plan's dictionary says they are."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from veilfit.arrays import Floats, Ints
from veilfit.errors import listing
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, level_key
from veilfit.tables.hashing import EXACT_BELOW
from veilfit.tables.numerals import Doubtful, has_marks
from veilfit.tables.table import Table

MISSING = -1
_ALWAYS_MISSING = ("", "NA", "NaN", "nan")
# A column's bad values are reported one by one up to here, and the rest together.
_MOST_VALUES = 10
# Up to here columns are taken one by one, which copies nothing twice.
_NARROW = 200


class Distinct(NamedTuple):
    """A column's distinct cells, and each row's index among them or MISSING."""

    rows: Ints
    cells: list[object]
    keys: list[float | str]


def distinct(table: Table, name: str, column: Column) -> Distinct:
    try:
        rows, uniques = pd.factorize(table.column(name))
    except (TypeError, NotImplementedError):
        raise table.error(f"column {name!r} holds lists or records, not single values.") from None
    missing = set(map(level_key, column.missing or ()))
    listed = set(map(level_key, column.categories))
    declared = missing | listed
    labels = table.labels(name)
    renumber = np.full(len(uniques) + 1, MISSING)
    cells: list[object] = []
    keys = []
    for index, cell in enumerate(uniques.tolist()):
        key = cell if type(cell) is float else level_key(cell)
        if cell in labels and key not in declared and level_key(labels[cell]) in declared:
            cell, key = labels[cell], level_key(labels[cell])
        elif isinstance(cell, Doubtful) and key not in missing:
            key = cell.text
        blank = isinstance(key, str) and str(cell).strip() in _ALWAYS_MISSING
        if key in listed or not (key in missing or blank):
            renumber[index] = len(cells)
            cells.append(cell)
            keys.append(key)
    return Distinct(renumber[rows], cells, keys)


def codes(table: Table, name: str, column: Column) -> Ints:
    """Each row's index among the column's declared levels or values, or MISSING."""
    found = distinct(table, name, column)
    position = {level_key(level): index for index, level in enumerate(column.categories)}
    numeric = not any(isinstance(key, str) for key in position)

    def problem(cell: object) -> str:
        advice = "Correct it, map it in a map file (--map), or add it to the plan's dictionary."
        label = table.labels(name).get(cell)
        return (
            f"column {name!r} holds {_shown(cell)}{f' ({label!r})' if label else ''}, but the plan "
            f"allows only {listing(column.categories)}. "
            + (_mark_advice(cell) if numeric and has_marks(cell) else advice)
        )

    _reject(table, name, found, [key not in position for key in found.keys], problem)
    known = [position.get(key, MISSING) for key in found.keys]
    return np.array([*known, MISSING], np.int64)[found.rows]


def identifiers(table: Table, name: str, column: Column) -> Floats:
    """A number from zero up for each different value, or NaN for a missing cell."""
    found = distinct(table, name, column)
    _reject_case_twins(table, name, found)
    number: dict[object, int] = {}
    numbered = [
        number.setdefault(_identity(cell, key), len(number))
        for cell, key in zip(found.cells, found.keys, strict=True)
    ]
    return np.array([*numbered, np.nan], np.float64)[found.rows]


def _reject_case_twins(table: Table, name: str, found: Distinct) -> None:
    """Pseudonyms can differ in case alone, and so can two typings of one."""
    first: dict[str, str] = {}
    twins = []
    for index, (cell, key) in enumerate(zip(found.cells, found.keys, strict=True)):
        if isinstance(key, str):
            text = str(cell).strip()
            if (other := first.setdefault(key, text)) != text and other.lower() == text.lower():
                twins.append((index, other, text))
    if twins:
        table.reject(
            f"column {name!r} holds {_shown(twins[0][1])} and {_shown(twins[0][2])}, which differ "
            "only in letter case. If they are one cluster, spell them alike; if not, export "
            "numbers in place of these identifiers.",
            np.flatnonzero(np.isin(found.rows, [twin[0] for twin in twins])),
        )


def _identity(cell: object, key: float | str) -> object:
    # Long account numbers can differ where their floats do not.
    return str(cell).strip() if isinstance(key, float) and abs(key) >= EXACT_BELOW else key


def stored_as_numbers(table: Table, names: Sequence[str]) -> list[bool]:
    """Whether each column is plain numbers, with no text and no value labels."""
    dtypes = table.sample.dtypes.tolist()
    labelled = bool(table.origin.labels)
    return [
        dtypes[position].kind in "biuf" and not (labelled and table.labels(name))
        for name, position in zip(names, table.positions(names), strict=True)
    ]


def numbers(table: Table, names: Sequence[str], dictionary: Dictionary) -> Floats:
    """A new rows-by-names matrix, with NaN for a missing cell."""
    if table.streamed:
        table = table.with_frame(table.frame)
    ready = np.array(stored_as_numbers(table, names), dtype=bool)
    positions = np.array(table.positions(names), dtype=int)
    matrix = np.empty((table.row_count, len(names)), order="F")
    if len(names) > _NARROW:
        matrix[:, ready] = _floats(table.frame.take(positions[ready], axis=1))
    else:
        for index in np.flatnonzero(ready).tolist():
            matrix[:, index] = _floats(table.column_at(positions[index]))
    declared = np.array([name in dictionary for name in names], dtype=bool)
    for index in np.flatnonzero(declared | ~ready).tolist():
        name = names[index]
        column = dictionary.get(name, UNDECLARED)
        if column.values:
            if not (ready[index] and np.isin(matrix[:, index], column.values).all()):
                matrix[:, index] = np.array([*column.values, np.nan])[codes(table, name, column)]
        elif not ready[index]:
            matrix[:, index] = _parse(table, name, column)
        elif column.missing:
            codes_as_numbers = [k for k in map(level_key, column.missing) if isinstance(k, float)]
            matrix[np.isin(matrix[:, index], codes_as_numbers), index] = np.nan
    return matrix


def _floats(data: "pd.DataFrame | pd.Series[Any]") -> Any:
    if isinstance(data, pd.Series) and isinstance(data.dtype, np.dtype):
        return data.to_numpy()
    return data.to_numpy(float, na_value=np.nan)


def _parse(table: Table, name: str, column: Column) -> Floats:
    found = distinct(table, name, column)

    def problem(cell: object) -> str:
        advice = (
            "Correct the cell, or list it under missing in the plan's dictionary or in a map file "
            "(--map)."
        )
        return f"column {name!r} needs numbers, but holds {_shown(cell)}. " + (
            _mark_advice(cell) if has_marks(cell) else advice
        )

    _reject(table, name, found, [isinstance(key, str) for key in found.keys], problem)
    values = [np.nan if isinstance(key, str) else key for key in found.keys]
    return np.array([*values, np.nan], np.float64)[found.rows]


def _reject(
    table: Table, name: str, found: Distinct, bad: list[bool], problem: Callable[[object], str]
) -> None:
    indices = np.flatnonzero(bad).tolist()
    # One setting cures all the cells with decimal or thousands marks, so they are one problem.
    marked = [index for index in indices if has_marks(found.cells[index])]
    others = sorted(set(indices).difference(marked))
    for group in [marked] * bool(marked) + [[index] for index in others[:_MOST_VALUES]]:
        table.reject(problem(found.cells[group[0]]), np.flatnonzero(np.isin(found.rows, group)))
    if rest := others[_MOST_VALUES:]:
        table.reject(
            f"column {name!r} holds {len(rest):,} more such values, from "
            f"{_shown(found.cells[rest[0]])} on.",
            np.flatnonzero(np.isin(found.rows, rest)),
        )


def _mark_advice(cell: object) -> str:
    cause = (
        "Its mark may be a decimal or a thousands mark."
        if isinstance(cell, Doubtful)
        else "It has a decimal comma or a thousands mark that the file does not settle."
    )
    return f'{cause} Set decimal = "," or decimal = "." in a map file (--map).'


def _shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else repr(str(cell)[:40])

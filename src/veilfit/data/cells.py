"""Cells as the numbers or levels that the plan's dictionary says they are."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, time, timedelta
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import listing
from veilfit.data import lookalikes
from veilfit.data.numerals import BLANKS, Doubtful, has_marks
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, LevelFinder, level_key, spelling

MISSING = -1
_ALWAYS_MISSING = (*BLANKS, "NaN", "nan")
# What pandas adds to whole numbers in a column with a gap.
_EMPTY_FRACTION = re.compile(r"^(-?[0-9]+)\.0$")
# A column's bad values are reported one by one up to here, and the rest together.
_MOST_VALUES = 10
# Up to here columns are taken one by one, which copies nothing twice.
_NARROW = 200


class Distinct(NamedTuple):
    """A column's distinct cells, and each row's index among them or MISSING."""

    rows: Ints
    cells: list[object]
    keys: list[float | str]
    # Each cell's index among the column's declared levels or values.
    places: list[int | None]


def distinct(table: Table, name: str, column: Column) -> Distinct:
    rows, uniques = factorized(table, name)
    listed, missing = LevelFinder(column.categories), LevelFinder(column.missing or (), False)
    labels = table.labels(name)
    # Levels that name labels must not meet codes: the label of 2 may be "1".
    by_label = any(
        isinstance(level_key(label), str) and listed.find(label) is not None
        for label in labels.values()
    )
    renumber = np.full(len(uniques) + 1, MISSING)
    found = Distinct(rows, [], [], [])
    for index, cell in enumerate(map(decoded, uniques)):
        readings = [cell, labels[cell]] if cell in labels else [cell]
        place = None
        for reading in reversed(readings) if by_label else readings:
            if (place := listed.find(reading)) is not None:
                cell = reading
                break
        key = cell if type(cell) is float else level_key(cell)
        if isinstance(cell, Doubtful):
            key = cell.text
            place = place if place is not None and column.categories[place] == key else None
        blank = isinstance(key, str) and str(cell).strip() in _ALWAYS_MISSING
        if place is not None or not (blank or any(missing.find(r) is not None for r in readings)):
            renumber[index] = len(found.cells)
            found.cells.append(cell)
            found.keys.append(key)
            found.places.append(place)
    return found._replace(rows=renumber[rows])


def factorized(table: Table, name: str) -> tuple[Ints, list[Any]]:
    with suppress(TypeError, NotImplementedError):
        rows, uniques = pd.factorize(table.column(name))
        cells = uniques.tolist()
        if not (cells and isinstance(cells[0], tuple)):
            return rows, cells
    raise table.error(
        f"column {name!r} holds lists or records, not single values. Leave it out of the formula."
    )


def decoded(cell: Any) -> Any:
    """Some writers store text as bytes."""
    if isinstance(cell, bytes):
        with suppress(UnicodeDecodeError):
            return cell.decode()
    return cell


def code_of(cell: object) -> str:
    """What an identifier or a code shares with its repeats: 007 is not 7, but 7.0 is."""
    return _EMPTY_FRACTION.sub(r"\1", spelling(cell))


def codes(table: Table, name: str, column: Column) -> Ints:
    """Each row's index among the column's declared levels or values, or MISSING."""
    found = distinct(table, name, column)
    numeric = not any(isinstance(level_key(level), str) for level in column.categories)

    def problem(cell: object) -> str:
        advice = "Correct it, map it in a map file (--map), or add it to the plan's dictionary."
        if lookalikes.looks_missing(cell):
            advice = (
                "If it marks a missing cell, list it under missing in the plan's dictionary or in "
                "a map file (--map). If it is a level, declare the levels."
            )
        elif isinstance(cell, bytes | date) or (numeric and has_marks(cell)):
            advice = _advice(name, cell)
        label = table.labels(name).get(cell)
        return (
            f"column {name!r} holds {_shown(cell)}{f' ({label!r})' if label else ''}, but the plan "
            f"allows only {listing(column.categories)}. {advice}"
        )

    _reject(table, name, found, [place is None for place in found.places], problem)
    known = [MISSING if place is None else place for place in found.places]
    return np.array([*known, MISSING], np.int64)[found.rows]


def identifiers(table: Table, name: str, column: Column) -> Floats:
    """A number from zero up for each different value, or NaN for a missing cell."""
    found = distinct(table, name, column)
    written = list(map(code_of, found.cells))
    _reject_case_twins(table, name, found, written)
    number: dict[str, int] = {}
    numbered = [number.setdefault(code, len(number)) for code in written]
    return np.array([*numbered, np.nan], np.float64)[found.rows]


def _reject_case_twins(table: Table, name: str, found: Distinct, written: list[str]) -> None:
    """Pseudonyms can differ in case alone, and so can two typings of one."""
    first: dict[str, str] = {}
    twins = [
        (index, other, code)
        for index, code in enumerate(written)
        if (other := first.setdefault(code.lower(), code)) != code
    ]
    if twins:
        table.reject(
            f"column {name!r} holds {_shown(twins[0][1])} and {_shown(twins[0][2])}, which differ "
            "only in letter case. If they are one cluster, spell them alike; if not, export "
            "numbers in place of these identifiers.",
            np.flatnonzero(np.isin(found.rows, [twin[0] for twin in twins])),
        )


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
    confirmed = table.confirmed(name)
    values = [
        key if isinstance(key, float) else lookalikes.percentage(cell) if confirmed else None
        for cell, key in zip(found.cells, found.keys, strict=True)
    ]

    def problem(cell: object) -> str:
        return f"column {name!r} needs numbers, but holds {_shown(cell)}. {_advice(name, cell)}"

    _reject(table, name, found, [value is None for value in values], problem)
    return np.array([*values, None], np.float64)[found.rows]


def _reject(
    table: Table, name: str, found: Distinct, bad: list[bool], problem: Callable[[object], str]
) -> None:
    # One step cures all the cells with decimal marks, or all the dates, so they are one problem.
    alike: dict[str | None, list[int]] = {}
    for index in np.flatnonzero(bad).tolist():
        alike.setdefault(_column_advice(name, found.cells[index]), []).append(index)
    others = alike.pop(None, [])
    for group in [*alike.values(), *([index] for index in others[:_MOST_VALUES])]:
        table.reject(problem(found.cells[group[0]]), np.flatnonzero(np.isin(found.rows, group)))
    if rest := others[_MOST_VALUES:]:
        table.reject(
            f"column {name!r} holds {len(rest):,} more such values, from "
            f"{_shown(found.cells[rest[0]])} on.",
            np.flatnonzero(np.isin(found.rows, rest)),
        )


def _advice(name: str, cell: object) -> str:
    return _column_advice(name, cell) or (
        "Correct the cell, or list it under missing in the plan's dictionary or in a map file "
        "(--map). If the column is categories, declare its levels."
    )


def _column_advice(name: str, cell: object) -> str | None:
    """What to do about a cell, if the cure is one for its whole column."""
    text = str(cell).strip()
    if has_marks(cell):
        return (
            "Its mark may be a decimal or a thousands mark, or part two codes. Set decimal for "
            f'this column in a map file (--map), as in "{name}" = {{ decimal = "," }} or "." '
            "under [columns], or declare its levels."
        )
    if isinstance(cell, date | time | timedelta) or lookalikes.is_date(text):
        return (
            'A date or a time is no number. Declare a date with type = "date" under the plan\'s '
            "[columns], and take days or years from it under [derive]."
        )
    if isinstance(cell, bytes):
        return "These bytes are not UTF-8 text. Set encoding in a map file (--map)."
    if lookalikes.percentage(text) is not None:
        return (
            "Other sites may hold 25% as 25 or as 0.25. To read it as 25, set confirmed = true "
            "for this column in a map file (--map). If it is a category, declare the levels."
        )
    return None


def _shown(cell: object) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else repr(str(cell)[:40])

"""Cells as the numbers or levels that the plan's dictionary says they are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from veilfit.arrays import Floats, Ints
from veilfit.errors import listing
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, level_key
from veilfit.tables.table import Table

MISSING = -1
_ALWAYS_MISSING = ("", "NA", "NaN")


class Distinct(NamedTuple):
    """A column's distinct cells, and each row's index among them or MISSING."""

    rows: Ints
    cells: list[object]
    keys: list[float | str]

    def first_row(self, index: int) -> int:
        return int(np.argmax(self.rows == index))


def distinct(table: Table, name: str, column: Column) -> Distinct:
    rows, uniques = pd.factorize(table.column(name))
    declared = set(map(level_key, column.missing or ()))
    renumber = np.full(len(uniques) + 1, MISSING)
    cells: list[object] = []
    keys = []
    for index, cell in enumerate(uniques.tolist()):
        key = level_key(cell)
        if key not in declared and str(cell).strip() not in _ALWAYS_MISSING:
            renumber[index] = len(cells)
            cells.append(cell)
            keys.append(key)
    return Distinct(renumber[rows], cells, keys)


def codes(table: Table, name: str, column: Column) -> Ints:
    """Each row's index among the column's declared levels or values, or MISSING."""
    found = distinct(table, name, column)
    position = {level_key(level): index for index, level in enumerate(column.categories)}
    for index, key in enumerate(found.keys):
        if key not in position:
            raise table.error(
                f"column {name!r} holds {found.cells[index]!r:.40}, but the plan allows only "
                f"{listing(column.categories)}. Recode it, or add it to the plan's dictionary.",
                found.first_row(index),
            )
    return np.array([*(position[key] for key in found.keys), MISSING], np.int64)[found.rows]


def identifiers(table: Table, name: str, column: Column) -> Floats:
    """A number from zero up for each different value, or NaN for a missing cell."""
    found = distinct(table, name, column)
    number: dict[float | str, int] = {}
    numbered = [number.setdefault(key, len(number)) for key in found.keys]
    return np.array([*numbered, np.nan], np.float64)[found.rows]


def stored_as_numbers(table: Table, names: Sequence[str]) -> list[bool]:
    dtypes = table.frame.dtypes.tolist()
    return [dtypes[position].kind in "biuf" for position in table.positions(names)]


def numbers(table: Table, names: Sequence[str], dictionary: Dictionary) -> Floats:
    """A rows-by-names matrix, with NaN for a missing cell."""
    ready = np.array(stored_as_numbers(table, names), dtype=bool)
    positions = np.array(table.positions(names), dtype=int)
    matrix = np.empty((len(table.frame), len(names)), order="F")
    matrix[:, ready] = table.frame.take(positions[ready], axis=1).to_numpy(float, na_value=np.nan)
    declared = np.array([name in dictionary for name in names], dtype=bool)
    for index in np.flatnonzero(declared | ~ready).tolist():
        name = names[index]
        column = dictionary.get(name, UNDECLARED)
        if column.values:
            matrix[:, index] = np.array([*column.values, np.nan])[codes(table, name, column)]
        elif not ready[index]:
            matrix[:, index] = _parse(table, name, column)
        elif column.missing:
            codes_as_numbers = [k for k in map(level_key, column.missing) if isinstance(k, float)]
            matrix[np.isin(matrix[:, index], codes_as_numbers), index] = np.nan
    return matrix


def _parse(table: Table, name: str, column: Column) -> Floats:
    found = distinct(table, name, column)
    for index, key in enumerate(found.keys):
        if isinstance(key, str):
            raise table.error(
                f"column {name!r} holds numbers, but also {found.cells[index]!r:.40}. Correct the "
                "cell, or declare it in the plan's dictionary under missing or levels.",
                found.first_row(index),
            )
    return np.array([*found.keys, np.nan], np.float64)[found.rows]

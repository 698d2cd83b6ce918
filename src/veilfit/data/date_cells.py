"""Cells as dates, counted in days from 1970. Whether day or month comes first is never guessed."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data import cells, lookalikes
from veilfit.data.numerals import BLANKS
from veilfit.data.table import Table
from veilfit.plan.columns import Column, Dictionary, LevelFinder, date_text, day_number, spelling

# A time of day, with any zone. The date is taken as it is written.
_TIME = r"(?i)(T|[ :,]+)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?$"
# Once every run of separators is one space: the shapes that can be read in one way only.
_PLAIN_SHAPES = {
    r"\d{4} \d\d? \d\d?": ["%Y %m %d"],
    r"(18|19|2[01])\d\d(0\d|1[0-2])\d\d": ["%Y%m%d"],
    r"\d\d? \pL+ \d{4}": ["%d %b %Y", "%d %B %Y"],
    r"\d\d?\pL+\d{4}": ["%d%b%Y"],
    r"\pL+ \d\d? \d{4}": ["%b %d %Y", "%B %d %Y"],
    r"\d{4} \pL+ \d\d?": ["%Y %b %d"],
}
_EITHER_WAY = r"\d\d? \d\d? \d{4}"
_DAY_FIRST, _MONTH_FIRST = "%d %m %Y", "%m %d %Y"
_TWO_DIGIT_YEAR = re.compile(r"\d\d?\W*(\W\d\d?\W|[^\W\d]+)\W*\d\d(\W+\d\d?:.*)?")
_EARLIEST, _LATEST = day_number(date(1800, 1, 1)), day_number(date(2199, 12, 31))
# What Excel and databases make of an empty or zero cell.
_BLANK_DAYS = [day_number(date(1899, 12, 30)) + days for days in range(3)]
_LIST_AS_MISSING = "list it under missing in the plan's dictionary or in a map file (--map)."


class _Distinct(NamedTuple):
    """A column's different cells, and each row's index among them or -1."""

    rows: Ints
    cells: list[Any]
    # Those that are stored as dates; NaN for the others.
    stored: Floats
    # The others as they are written, and less their time, with one space for each separator.
    written: Any
    bare: Any


class _Order(NamedTuple):
    """Of a column whose dates are numbers with the year last."""

    separator: str
    # The formats that alone can read some cell.
    shown: set[str]


# An export that holds several sites is looked through once.
_ORDERS: "WeakKeyDictionary[Table, dict[str, _Order | None]]" = WeakKeyDictionary()


def _order_of(table: Table, name: str) -> _Order | None:
    known = _ORDERS.setdefault(table, {})
    if name in known:
        return known[name]
    order, stored = None, table.sample.dtypes.iloc[table.positions([name])[0]].kind == "M"
    for chunk in () if stored or table.date_format(name) else table.chunks():
        found = _distinct(chunk, name)
        if (doubtful := _matches(found.bare, _EITHER_WAY)).any():
            order = order or _Order(_separator(found, doubtful), set())
            by_day, by_month = (~np.isnan(days) for days in _both_ways(found, doubtful))
            order.shown.update([_DAY_FIRST] if (by_day & ~by_month).any() else [])
            order.shown.update([_MONTH_FIRST] if (by_month & ~by_day).any() else [])
    return known.setdefault(name, order)


def _separator(found: _Distinct, among: Bools) -> str:
    return str(found.written[int(among.argmax())].as_py().lstrip("0123456789")[:1])


def _both_ways(found: _Distinct, among: Bools) -> list[Floats]:
    return [_parsed(found.bare.filter(pa.array(among)), way) for way in (_DAY_FIRST, _MONTH_FIRST)]


class DateReader:
    """A column whose own cells show no order takes that of the others that are written like it."""

    def __init__(self, table: Table, names: Sequence[str], dictionary: Dictionary) -> None:
        self._dictionary = dictionary
        found = {name: order for name in names if (order := _order_of(table.export, name))}
        self._orders: dict[str, set[str]] = {}
        for name, own in found.items():
            alike = {way for o in found.values() if o.separator == own.separator for way in o.shown}
            self._orders[name] = own.shown or (alike if len(alike) == 1 else set())

    def days(self, table: Table, name: str) -> Floats:
        """Each row's date, or NaN. Rejects the cells that are no date."""
        column, found = self._dictionary[name], _distinct(table, name)
        if given := table.date_format(name):
            days = _by_format(found, given)
        else:
            days = self._by_shape(table, name, found)
        days = np.where(np.isnan(found.stored), days, found.stored)
        codes = [*(column.missing or ()), *table.missing_codes(name)]
        days[
            np.isin(days, _parsed(pa.array(list(map(str, codes)), pa.string()), "%Y-%m-%d"))
        ] = -np.inf
        odd = ~((days >= _EARLIEST) & (days <= _LATEST))
        odd |= np.isin(days, _BLANK_DAYS) & (not table.confirmed(name))
        listed, problems = LevelFinder(codes, among_text=False), defaultdict(list)
        for index in np.flatnonzero(odd & (days != -np.inf)).tolist():
            cell = found.cells[index]
            if spelling(cell) not in BLANKS and listed.find(cell) is None:
                problems[_advice(name, cell, days[index], given)].append(index)
        for advice, indices in problems.items():
            problem = f"column {name!r} holds {spelling(found.cells[indices[0]])[:40]!r}, {advice}"
            table.reject(problem, np.flatnonzero(np.isin(found.rows, indices)))
        return np.append(np.where(odd, np.nan, days), np.nan)[found.rows]

    def _by_shape(self, table: Table, name: str, found: _Distinct) -> Floats:
        """A cell that has been rejected is minus infinity."""
        days, orders = np.full(len(found.cells), np.nan), self._orders.get(name, set())
        for shape, formats in (_PLAIN_SHAPES | {_EITHER_WAY: sorted(orders)}).items():
            for format in formats:
                if (fits := _matches(found.bare, shape) & np.isnan(days)).any():
                    days[fits] = _parsed(found.bare.filter(pa.array(fits)), format)
        doubtful = _matches(found.bare, _EITHER_WAY)
        if not orders:
            readings = _both_ways(found, doubtful)
            # Such as 05/05/2020, and what is no date either way.
            one_way = (readings[0] == readings[1]) | np.isnan(readings[0])
            days[doubtful], doubtful[doubtful] = np.where(one_way, readings[0], np.nan), ~one_way
        if doubtful.any() and (problem := _doubt(name, found, doubtful, len(orders))):
            table.reject(problem, np.flatnonzero(np.append(doubtful, False)[found.rows]))
            days[doubtful] = -np.inf
        return days


def _doubt(name: str, found: _Distinct, doubtful: Bools, orders: int) -> str | None:
    example = found.written[int(doubtful.argmax())].as_py()
    mark = _separator(found, doubtful)
    stored = found.stored[~np.isnan(found.stored)].astype("M8[D]")
    if len(stored) and (stored - stored.astype("M8[M]")).max() < np.timedelta64(12, "D"):
        return (
            f"column {name!r} holds the text {example!r} beside dates that all fall before the "
            "13th. A spreadsheet does that when it swaps day and month. Export the column again."
        )
    if orders == 1:
        return None
    cause = "it has some days first and some months first" if orders else "no cell shows which"
    return (
        f"column {name!r} holds {example!r}. The day or the month may come first, and {cause}. "
        f'In a map file (--map), under [columns], write "{name}" = {{ date_format = '
        f'"{_DAY_FIRST.replace(" ", mark)}" }} or "{_MONTH_FIRST.replace(" ", mark)}".'
    )


def _advice(name: str, cell: object, day: float, given: str | None) -> str:
    text = spelling(cell)
    if not np.isnan(day):
        meant = " If it is meant, set confirmed = true for the column there." * (day in _BLANK_DAYS)
        return f"which is {date_text(day)}. If that stands for no date, {_LIST_AS_MISSING}{meant}"
    if re.search("9999|000[01]", text):
        return f"which is no real date. If it stands for none, {_LIST_AS_MISSING}"
    if _TWO_DIGIT_YEAR.fullmatch(text):
        return "whose year has two digits. Its century is never guessed: export all four."
    if given:
        return f"which is no date of the form {given}. Correct the cell or date_format."
    if isinstance(cell, int | float):
        return (
            "a number where the plan has a date. Programs count days from different origins, so "
            "export it as a date."
        )
    if lookalikes.is_date(text) and len(re.findall(r"\d+|[^\W\d]+", text)) > 2:
        return "which is no day of the calendar. Correct the cell."
    return (
        f"which is no date. Correct it, give its date_format in a map file, or {_LIST_AS_MISSING}"
    )


def _distinct(table: Table, name: str) -> _Distinct:
    column = table.column(name)
    if column.dtype.kind == "M":
        rows, stamps = pd.factorize(
            column.dt.tz_localize(None).to_numpy().astype("M8[D]").astype("M8[s]")
        )
        days = stamps.astype("M8[D]")
        nothing = pa.nulls(len(days), pa.string())
        return _Distinct(rows, days.astype(str).tolist(), days.astype(np.float64), nothing, nothing)
    rows, found = cells.factorized(table, name)
    stored = np.array([day_number(c) if isinstance(c, date) else np.nan for c in found], np.float64)
    texts = [
        None if isinstance(c, date) else c if type(c) is str else spelling(cells.decoded(c))
        for c in found
    ]
    written = pc.utf8_trim_whitespace(pa.array(texts, pa.string()))
    bare = pc.replace_substring_regex(
        pc.replace_substring_regex(written, _TIME, ""), "[-/., ]+", " "
    )
    return _Distinct(rows, found, stored, written, pc.utf8_trim_whitespace(bare))


def _by_format(found: _Distinct, format: str) -> Floats:
    """Any time of day is passed over, whether or not the format has one."""
    day_part = re.sub(r"(T|[ :,]*)%[HI].*", "", format)
    whole = _parsed(found.written, format) if "%z" not in format.lower() else np.nan
    texts = pc.replace_substring_regex(found.written, _TIME, "")
    if re.fullmatch("(%[dmY]){3}", day_part):
        # Read as a number, 01021967 has lost its zero.
        texts = pc.utf8_lpad(texts, 8, "0")
    days = _parsed(texts, day_part)
    return np.where(np.isnan(days), whole, days)


def _parsed(texts: Any, format: str) -> Floats:
    coded = pc.dictionary_encode(pc.fill_null(texts, ""))
    stamps = pd.to_datetime(coded.dictionary.to_pylist(), format=format, errors="coerce")
    days = np.where(stamps.isna(), np.nan, stamps.to_numpy().astype("M8[D]").astype(np.float64))
    return np.asarray(days[coded.indices.to_numpy()])


def _matches(texts: Any, shape: str) -> Bools:
    found = pc.fill_null(pc.match_substring_regex(texts, f"^({shape})$"), False)
    return np.array(found.to_numpy(zero_copy_only=False))


def holds_dates(table: Table, name: str, column: Column) -> bool:
    """By a glance, for a column that the plan does not declare."""
    first = next(table.chunks())
    series = first.column(name)
    if table.date_format(name) or series.dtype.kind in "Mbiuf":
        return bool(table.date_format(name)) or series.dtype.kind == "M"
    held = cells.distinct(first.with_frame(first.frame[series.notna()].iloc[:100]), name, column)
    dated = [isinstance(c, date) or lookalikes.is_date(spelling(c)) for c in held.cells]
    return 2 * sum(dated) > len(dated)

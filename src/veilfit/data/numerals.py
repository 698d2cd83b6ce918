"""Numbers written as text. A mark that could be read two ways is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from veilfit.data.hashing import EXACT_BELOW
from veilfit.plan.columns import MAX_LEVELS, level_key

Array = np.ndarray[Any, Any]

# An empty cell, R's missing one and SAS's.
BLANKS = ("", "NA", ".")

_EXPONENT = "([eE][+-]?[0-9]+)?"
_WHOLE = f"^[+-]?[0-9]+{_EXPONENT}$"
_DECIMAL = {m: f"^[+-]?([0-9]+[{m}][0-9]*|[{m}][0-9]+){_EXPONENT}$" for m in ".,"}
# 1.234 is a little over one, or a little over a thousand.
_TWO_WAYS = {m: f"^[+-]?[1-9][0-9]{{0,2}}[{m}][0-9]{{3}}$" for m in ".,"}
_THOUSANDS = {".": "[, '\u2019\xa0\u202f]", ",": "[. '\u2019\xa0\u202f]"}
_GROUPED = {
    m: f"^[+-]?[1-9][0-9]{{0,2}}({between}[0-9]{{3}})+([{m}][0-9]*)?$"
    for m, between in _THOUSANDS.items()
}
_MARKED = re.compile("|".join([*_DECIMAL.values(), *_GROUPED.values()]))
# A number that is written as its value prints, so that nothing is lost with its text.
_USUAL = r"^(0|-?[1-9][0-9]{0,14}|-?(0|[1-9][0-9]{0,6})\.[0-9]{0,7}[1-9])$"
# Several ticked boxes, numbered from 1 to 20.
_BOXES = "^(1?[1-9]|[12]0)(,(1?[1-9]|[12]0))+$"
_BLANK = pc.SetLookupOptions(pa.array(BLANKS))


class Reading(NamedTuple):
    """What the plan and the map say about one column's text."""

    # The column's own decimal mark.
    decimal: str | None = None
    # Its cells are matched with codes, so 042 and NA must not become 42 and nothing.
    coded: bool = False
    # Its commas and points are no part of numbers, as in identifiers.
    verbatim: bool = False
    # The source has other means to store a fraction, so 1,2 may well be two ticked boxes.
    typed: bool = False


@dataclass(frozen=True)
class Doubtful:
    """A cell such as 1.234, in a column that does not show which mark is the decimal one."""

    text: str

    def __str__(self) -> str:
        return self.text


def has_marks(cell: object) -> bool:
    """Whether a cell that was not read as a number would be one, given its decimal mark."""
    unread = isinstance(cell, Doubtful) or (isinstance(cell, str) and type(level_key(cell)) is str)
    return unread and bool(_MARKED.match(str(cell).strip()))


def may_be_list(text: str) -> bool:
    return bool(re.match(_BOXES, text))


def read_columns(
    columns: Sequence[Any], readings: Sequence[Reading], decimal: str | None, separator: str = ""
) -> list[Array]:
    """Arrow text columns as numbers where every cell is one, else as numbers beside text.

    `decimal` is the mark that the map states for the whole file.
    """
    pairs = zip(columns, readings, strict=True)
    if decimal or separator == ",":
        return [_stated(text, reading, decimal) for text, reading in pairs]
    texts = list(map(_tidy, columns))
    shown = [
        set() if reading.verbatim or _holds_lists(text, reading.typed) else _marks_shown(text)
        for text, reading in zip(texts, readings, strict=True)
    ]
    anywhere = set().union(*shown)
    return [
        _stated(text, reading, None)
        if reading.decimal or reading.verbatim or _holds_lists(text, reading.typed)
        else _inferred(text, reading, own, anywhere, "," if separator == ";" else ".")
        for text, reading, own in zip(texts, readings, shown, strict=True)
    ]


def _stated(text: Any, reading: Reading, of_file: str | None) -> Array:
    """Unless another is stated the mark is a point, and no thousands mark is dropped."""
    decimal = None if reading.verbatim else reading.decimal or of_file
    if decimal != "," and (plain := _all_numbers(text, reading.coded)) is not None:
        return plain
    text = _tidy(text)
    if not reading.decimal and _holds_lists(text, decimal != ","):
        decimal = None
    mark = decimal or "."
    readable = _matches(text, f"{_WHOLE}|{_DECIMAL[mark]}")
    digits, doubtful = text, np.zeros(len(text), bool)
    if decimal and not readable.all():
        grouped = _matches(text, _GROUPED[mark]) & ~readable
        if not reading.decimal:
            # One export can have a comma in one column and a point in the next.
            other, shown = ".,".replace(mark, ""), _marks_shown(text)
            if shown == {other}:
                return _inferred(text, reading, shown, shown, other)
            # Beside 987, a 1.234 is thousands. Alone it may be a pH.
            if not (shown or _matches(text, "^[+-]?[1-9][0-9][0-9]$").any()):
                doubtful = _matches(text, _TWO_WAYS[other])
        digits = pc.if_else(grouped, pc.replace_substring_regex(text, _THOUSANDS[mark], ""), text)
        readable |= grouped & ~doubtful
        doubtful |= _matches(text, _DECIMAL["."]) & ~readable
    return _cells(text, digits, readable, doubtful, reading.coded)


def _holds_lists(text: Any, pairs_too: bool) -> bool:
    """Whether the commas part ticked boxes: 1,2,3 shows so, and 1,2 leaves it open."""
    commas = pc.filter(text, pc.match_substring(text, ","))
    if not len(commas) or not _matches(commas, _BOXES).all():
        return False
    return pairs_too or bool(_matches(commas, ",.*,").any())


def _marks_shown(text: Any) -> set[str]:
    """The marks that some cell can only be using as its decimal mark."""
    return {
        mark
        for mark in ".,"
        if pc.any(pc.match_substring(text, mark)).as_py()
        and (
            (_matches(text, _DECIMAL[mark]) & ~_matches(text, _TWO_WAYS[mark])).any()
            or _matches(text, f"^[+-]?[0-9]+({_THOUSANDS[mark]}[0-9]{{3}})+[{mark}][0-9]+$").any()
        )
    }


def _inferred(text: Any, reading: Reading, own: set[str], anywhere: set[str], usual: str) -> Array:
    whole = _matches(text, _WHOLE)
    readable, doubtful = whole.copy(), np.zeros(len(text), bool)
    for mark in ".,":
        if not pc.any(pc.match_substring(text, mark)).as_py():
            continue
        readable |= _matches(text, _DECIMAL[mark])
        # Beside 987 and no 98.7, a 1.234 looks like thousands.
        alone = not whole.any()
        if own:
            settled = own == {mark}
        elif anywhere:
            settled = anywhere == {mark} and (alone or mark == usual)
        else:
            settled = alone and mark == usual
        if not settled:
            doubtful |= _matches(text, _TWO_WAYS[mark])
    return _cells(text, text, readable & ~doubtful, doubtful, reading.coded)


def _cells(text: Any, digits: Any, readable: Array, doubtful: Array, coded: bool) -> Array:
    """Beside text, a number that is written unusually stays text: 042 may be a code."""
    pointed = pc.if_else(readable, pc.replace_substring(digits, ",", "."), text)
    if not doubtful.any() and (plain := _all_numbers(pointed, coded)) is not None:
        return plain
    encoded = pc.dictionary_encode(pc.fill_null(pointed, "")).combine_chunks()
    spellings = np.array([cell or None for cell in encoded.dictionary.to_pylist()], object)
    cells: Array = spellings[encoded.indices.to_numpy()]
    usual = readable & _matches(pointed, _USUAL)
    cells[usual] = pc.cast(pc.filter(pointed, usual), pa.float64()).to_numpy()
    cells[doubtful] = [Doubtful(cell) for cell in cells[doubtful]]
    return cells


def _all_numbers(text: Any, coded: bool) -> Array | None:
    """None unless every cell is blank or a number, and their spelling says nothing more."""
    if coded and not _matches(text, f"^$|{_USUAL}").all():
        return None
    blank = pc.is_in(text, options=_BLANK)
    if blank.to_numpy().any():
        text = pc.if_else(blank, None, text)
    try:
        # Arrow is slow to fail on a long column of words, so its start is tried first.
        for part in (text[:50], text) if len(text) > 1000 else (text,):
            values = part.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    numbers: Array = values.to_numpy()
    # A column of nothing but NA may be a level: North America.
    if np.isnan(numbers).all() or _too_long(text, numbers) or _may_be_codes(text, numbers):
        return None
    small = (np.abs(numbers) < EXACT_BELOW).all()
    return numbers.astype(np.int64) if small and (numbers == numbers.round()).all() else numbers


def _too_long(text: Any, values: Array) -> bool:
    """Whole numbers with more digits than a float holds. They stay text, to stay different."""
    large: Array = np.abs(values) >= EXACT_BELOW
    return bool(large.any() and (large & _matches(text, "^[0-9]+$")).any())


def _may_be_codes(text: Any, values: Array) -> bool:
    """Whether few enough values for levels have leading zeros, or are written as 3.1 and 3.10."""
    known = values[~np.isnan(values)]
    most = min(MAX_LEVELS, max(100, len(known) // 2))
    # The start of a long column is tried first, to spare the sorting.
    if len(np.unique(known[: 10 * MAX_LEVELS])) > most or len(different := np.unique(known)) > most:
        return False
    if pc.count_distinct(text).as_py() > len(different):
        return True
    zero_first = pc.indices_nonzero(pc.starts_with(text, "0"))
    return bool((values[zero_first.to_numpy()] >= 1).any())


def _tidy(text: Any) -> Any:
    text = pc.utf8_trim_whitespace(text)
    minus = pc.starts_with(text, "\u2212")
    if not pc.any(minus).as_py():
        return text
    return pc.replace_substring_regex(text, "^\u2212([0-9.,]+([eE][+-]?[0-9]+)?)$", r"-\1")


def _matches(text: Any, pattern: str) -> Array:
    found: Array = pc.fill_null(pc.match_substring_regex(text, pattern), False).to_numpy()
    return found


def read_text_cells(
    columns: Sequence[Array], readings: Sequence[Reading], decimal: str | None
) -> list[Array]:
    """The same for columns in which only some cells are text, as in a spreadsheet."""
    is_text = [np.array([isinstance(cell, str) for cell in column], bool) for column in columns]
    texts = [
        pa.chunked_array([column[where]], pa.string())
        for column, where in zip(columns, is_text, strict=True)
    ]
    readings = [
        reading._replace(typed=not any(type(cell) is float and cell % 1 > 0 for cell in column))
        for column, reading in zip(columns, readings, strict=True)
    ]
    found = [column.astype(object) for column in columns]
    read = read_columns(texts, readings, decimal)
    for column, where, cells in zip(found, is_text, read, strict=True):
        column[where] = cells
    return found

"""Numbers written as text. A mark that could be read two ways is never guessed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from veilfit.tables.hashing import EXACT_BELOW

Array = np.ndarray[Any, Any]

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
_BLANK = pc.SetLookupOptions(pa.array(["", "NA"]))


@dataclass(frozen=True)
class Doubtful:
    """A cell such as 1.234, in a file that does not show which mark is the decimal one."""

    text: str

    def __str__(self) -> str:
        return self.text


def has_marks(cell: object) -> bool:
    """Whether a cell that was not read as a number would be one, given its decimal mark."""
    return isinstance(cell, str | Doubtful) and bool(_MARKED.match(str(cell).strip()))


def read_columns(columns: Sequence[Any], decimal: str | None, separator: str = "") -> list[Array]:
    """Arrow text columns as numbers where every cell is one, else as numbers beside text."""
    if decimal or separator == ",":
        return [_stated(text, decimal) for text in columns]
    texts = [_tidy(pc.utf8_trim_whitespace(text)) for text in columns]
    shown = [_marks_shown(text) for text in texts]
    anywhere = set().union(*shown)
    return [
        _inferred(text, own, anywhere, "," if separator == ";" else ".")
        for text, own in zip(texts, shown, strict=True)
    ]


def _stated(text: Any, decimal: str | None) -> Array:
    """Between commas the mark is a point. Thousands marks are dropped only if it was stated."""
    if decimal != "," and (plain := _all_numbers(text)) is not None:
        return plain
    text, mark = _tidy(pc.utf8_trim_whitespace(text)), decimal or "."
    readable = _matches(text, f"{_WHOLE}|{_DECIMAL[mark]}")
    digits = text
    if decimal and (grouped := _matches(text, _GROUPED[mark])).any():
        digits = pc.if_else(grouped, pc.replace_substring_regex(text, _THOUSANDS[mark], ""), text)
        readable |= grouped
    stray_point = _matches(text, _DECIMAL["."]) & ~readable
    return _cells(text, digits, readable, stray_point)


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


def _inferred(text: Any, own: set[str], anywhere: set[str], usual: str) -> Array:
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
    return _cells(text, text, readable & ~doubtful, doubtful)


def _cells(text: Any, digits: Any, readable: Array, doubtful: Array) -> Array:
    pointed = pc.if_else(readable, pc.replace_substring(digits, ",", "."), text)
    if not doubtful.any() and (plain := _all_numbers(pointed)) is not None:
        return plain
    coded = pc.dictionary_encode(pc.fill_null(text, "")).combine_chunks()
    spellings = np.array([cell or None for cell in coded.dictionary.to_pylist()], object)
    cells: Array = spellings[coded.indices.to_numpy()]
    values = pc.cast(pc.filter(pointed, readable), pa.float64()).to_numpy()
    exact = ~_too_long(pc.filter(pointed, readable), values)
    cells[np.flatnonzero(readable)[exact]] = values[exact]
    cells[doubtful] = [Doubtful(cell) for cell in cells[doubtful]]
    return cells


def _all_numbers(text: Any) -> Array | None:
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
    if np.isnan(numbers).all() or _too_long(text, numbers).any():
        return None
    small = (np.abs(numbers) < EXACT_BELOW).all()
    return numbers.astype(np.int64) if small and (numbers == numbers.round()).all() else numbers


def _too_long(text: Any, values: Array) -> Array:
    """Whole numbers with more digits than a float holds. They stay text, to stay different."""
    large: Array = np.abs(values) >= EXACT_BELOW
    return large & _matches(text, "^[0-9]+$") if large.any() else large


def _tidy(text: Any) -> Any:
    minus = pc.starts_with(text, "\u2212")
    if not pc.any(minus).as_py():
        return text
    return pc.replace_substring_regex(text, "^\u2212([0-9.,]+([eE][+-]?[0-9]+)?)$", r"-\1")


def _matches(text: Any, pattern: str) -> Array:
    found: Array = pc.fill_null(pc.match_substring_regex(text, pattern), False).to_numpy()
    return found


def read_text_cells(columns: Sequence[Array], decimal: str | None) -> list[Array]:
    """The same for columns in which only some cells are text, as in a spreadsheet."""
    is_text = [np.array([isinstance(cell, str) for cell in column], bool) for column in columns]
    texts = [
        pa.chunked_array([column[where]], pa.string())
        for column, where in zip(columns, is_text, strict=True)
    ]
    found = [column.astype(object) for column in columns]
    for column, where, read in zip(found, is_text, read_columns(texts, decimal), strict=True):
        column[where] = read
    return found

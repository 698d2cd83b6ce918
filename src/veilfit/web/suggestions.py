"""Likely matches between an export and a plan. They are shown, for the steward to take."""

import difflib
import re
from collections.abc import Sequence

from veilfit.data.lookalikes import looks_missing, says_no_answer
from veilfit.plan.columns import Column, LevelFinder, level_key, level_label
from veilfit.web.export import Export, Value

MISSING = "missing"
_LIKELY = 0.7
# Looking at cells takes time, so a wider export is matched by its headers alone.
_MOST_SEARCHED = 200
_YES = {"1", "yes", "y", "true", "ja", "j", "oui", "si", "sí", "checked"}
_NO = {"0", "no", "n", "false", "nein", "nee", "nej", "non", "unchecked"}
_SYNONYMS = [
    _YES,
    _NO,
    {"male", "m", "man", "men", "männlich", "homme"},
    {"female", "f", "woman", "women", "w", "weiblich", "femme"},
]


def likely_header(name: str, column: Column, export: Export, free: Sequence[str]) -> str | None:
    """By its likeness to the plan's name or label, or else as the only one with its levels."""
    wanted = [_words(text) for text in (name, column.label) if text]
    scores = {header: max(_likeness(own, _words(header)) for own in wanted) for header in free}
    if best := _only_best(scores):
        return best
    # Yes and no would fit any question.
    words = {level_key(level) for level in column.categories} - {0, 1} - _YES - _NO
    if not words or len(free) > _MOST_SEARCHED:
        return None
    return _only_best({header: _share_matched(export, header, column) for header in free})


def likely_meaning(value: Value, column: Column) -> str | None:
    """MISSING, or the place of one of the plan's levels. A number's meaning is not guessed."""
    if looks_missing(value.text) or says_no_answer(value.label or value.text):
        return MISSING
    if value.is_number and not value.label:
        return None
    text = (value.label or value.text).casefold()
    scores = {
        str(place): max(_same_meaning(text, name) for name in names)
        for place, names in enumerate(_level_names(column))
    }
    return _only_best(scores)


def level_titles(column: Column) -> list[str]:
    """Each of the plan's levels, with its label if it has one."""
    levels = map(level_label, column.categories)
    pairs = zip(levels, _labels(column), strict=True)
    return [f"{level} ({label})" if label else level for level, label in pairs]


def _labels(column: Column) -> Sequence[str | None]:
    if not isinstance(column.labels, dict):
        return column.labels or [None] * len(column.categories)
    finder = LevelFinder(column.categories)
    by_place = {finder.find(level): label for level, label in column.labels.items()}
    return [by_place.get(place) for place in range(len(column.categories))]


def _level_names(column: Column) -> list[list[str]]:
    """A 1 means yes only beside a 0, and where no label says otherwise."""
    is_flag = set(map(level_key, column.categories)) == {0, 1}
    names = []
    for level, label in zip(column.categories, _labels(column), strict=True):
        is_word = isinstance(level_key(level), str) or (is_flag and not label)
        own = [level_label(level) if is_word else "", label or ""]
        names.append([name.casefold() for name in own])
    return names


def _same_meaning(text: str, name: str) -> float:
    if text == name or any({text, name} <= group for group in _SYNONYMS):
        return 1.0
    # Spelling is no guide: "female" is very like "male", and "non-smoker" like "smoker".
    return _LIKELY if text and name.startswith(text) else 0.0


def _share_matched(export: Export, header: str, column: Column) -> float:
    values = export.values(header, column, sampled=True)
    matched = [
        value
        for value in values
        if (value.place is not None and not value.is_number)
        or likely_meaning(value, column) not in (None, MISSING)
    ]
    return sum(v.rows for v in matched) / sum(v.rows for v in values) if matched[1:] else 0.0


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


def _likeness(wanted: list[str], header: list[str]) -> float:
    if not (wanted and header):
        return 0.0
    ratio = difflib.SequenceMatcher(None, "".join(wanted), "".join(header)).ratio()
    contained = set(wanted) <= set(header) or set(header) <= set(wanted)
    return max(ratio, _LIKELY + ratio / 4) if contained else ratio


def _only_best(scores: dict[str, float]) -> str | None:
    best = max(scores.values(), default=0.0)
    found = [key for key, score in scores.items() if score == best]
    return found[0] if best >= _LIKELY and len(found) == 1 else None

"""The data dictionary: what a plan says about each column."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

MAX_LEVELS = 1000
MAX_LABEL = 300
# Zero-width spaces and direction marks come along when text is pasted from the web.
INVISIBLE = str.maketrans("", "", "\u200b\u200e\u200f\u2060\ufeff")
# East Asian keyboards type ASCII's letters, digits and signs at twice the width.
_AS_TYPED = {**INVISIBLE, **{code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}}
_LEADING_ZERO = re.compile("0[0-9]")

_EPOCH = date(1970, 1, 1).toordinal()

Number = int | float
Level = bool | int | float | str
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]


class Section(BaseModel):
    """A table of the plan. Unknown keys and values of another type are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Column(Section):
    type: Literal["date"] | None = None
    levels: Annotated[list[Level], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    values: Annotated[list[Number], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    # A date column's are days, but are written and stored as dates.
    bounds: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    missing: list[Level] | None = None
    # For tables and figures. `labels` name the levels or values: by level, or in their order.
    label: Label | None = None
    unit: Label | None = None
    labels: dict[str, Label] | list[Label] | None = None

    @field_validator("bounds", mode="before")
    @classmethod
    def _dates_as_days(cls, bounds: object, known: ValidationInfo) -> object:
        if not (known.data.get("type") and isinstance(bounds, list)):
            return bounds
        try:
            return [day_number(date.fromisoformat(str(end))) for end in bounds]
        except ValueError:
            raise ValueError("needs two dates, as in [2015-01-01, 2020-12-31]") from None

    @field_serializer("bounds")
    def _days_as_dates(self, bounds: list[Number] | None) -> Sequence[Number | str] | None:
        return list(map(date_text, bounds)) if self.type and bounds else bounds

    @field_validator("missing", mode="before")
    @classmethod
    def _dates_as_text(cls, codes: object) -> object:
        return dates_as_text(codes)

    @field_validator("labels", mode="before")
    @classmethod
    def _levels_as_keys(cls, labels: object) -> object:
        """TOML's keys are text, and it reads the key 0.5 as a table 0 with a key 5."""
        if not isinstance(labels, Mapping):
            return labels
        if any(isinstance(label, Mapping) for label in labels.values()):
            raise ValueError('needs quotes around a level with a dot, as in { "0.5" = "Half" }')
        return {level_label(level): label for level, label in labels.items()}

    @field_validator("levels", "values")
    @classmethod
    def _distinct(cls, levels: list[Level] | None) -> list[Level] | None:
        if levels is not None and has_repeats(levels):
            raise ValueError('lists one value twice (the number 1 equals 1.0 and "01")')
        return levels

    @model_validator(mode="after")
    def _consistent(self) -> "Column":
        if self.levels is not None and (self.values or self.bounds):
            raise ValueError("has levels, so it is no number column: remove values and bounds")
        if self.type and self.categories:
            raise ValueError("is a date, so it has no levels or values: remove them")
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("needs bounds = [lowest, highest]")
        if any(has_repeats([code, *self.categories]) for code in self.missing or ()):
            raise ValueError("lists one value both as missing and as a level or value")
        return self

    @model_validator(mode="after")
    def _labels_fit(self) -> "Column":
        if isinstance(self.labels, list) and len(self.labels) != len(self.categories):
            raise ValueError(
                f"has {len(self.labels)} labels for {len(self.categories)} levels or values. "
                'List one for each, or write labels = { 1 = "Male", 2 = "Female" }'
            )
        if isinstance(self.labels, dict) and self.categories:
            finder = LevelFinder(self.categories)
            for level in self.labels:
                if finder.find(level) is None:
                    raise ValueError(
                        f"has a label for {level!r}, which is none of its levels or values. "
                        "Correct it, or list the level"
                    )
        return self

    @property
    def categories(self) -> list[Level]:
        """What the column may hold, if the plan lists it."""
        return self.levels or list(self.values or ())


Dictionary = Mapping[str, Column]


def day_number(day: date) -> int:
    """Dates are counted in days from 1970, as in R."""
    return day.toordinal() - _EPOCH


def date_text(days: float) -> str:
    inside = min(max(days + _EPOCH, 1), date.max.toordinal())
    return date.fromordinal(int(inside)).isoformat()


def dates_as_text(codes: object) -> object:
    """TOML reads 9999-12-31 as a date."""
    if not isinstance(codes, list):
        return codes
    return [str(code) if isinstance(code, date) else code for code in codes]


def level_key(cell: object) -> float | str:
    """What two spellings of one cell share: a number's value, else its text without case."""
    text = str(cell).translate(_AS_TYPED).strip().casefold()
    if text in ("true", "false"):
        return float(text == "true")
    try:
        # Python alone reads 1_0 as ten.
        number = math.nan if "_" in text else float(text)
    except ValueError:
        number = math.nan
    if not math.isnan(number):
        return number
    # Only now, since this would turn 10² into 102. It joins macOS's accents, among others.
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def level_label(level: Level) -> str:
    if isinstance(level, bool):
        return str(level).upper()
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def spelling(cell: object) -> str:
    """A cell as it is written, but for what cannot be seen."""
    text = level_label(cell) if isinstance(cell, bool | float) else str(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_AS_TYPED))
    return " ".join(text.split())


def has_repeats(listed: Sequence[Level]) -> bool:
    """Texts are equal only if they are spelled alike. A number equals any text of its value."""
    texts = [level for level in listed if isinstance(level, str)]
    numbers = [level_key(level) for level in listed if not isinstance(level, str)]
    return (
        len(set(map(spelling, texts))) < len(texts)
        or len(set(numbers)) < len(numbers)
        or (bool(numbers) and not set(numbers).isdisjoint(map(level_key, texts)))
    )


class LevelFinder:
    """Which of some listed values a cell is: the one spelled so, or else the only one like it.

    Among text, a code in quotes matches as text alone, so that 0042 is not "042". `among_text`
    is by default whether any listed value is no number.
    """

    def __init__(self, listed: Sequence[Level], among_text: bool | None = None) -> None:
        self._listed = listed
        keys = list(map(level_key, listed))
        holds_text = any(isinstance(key, str) for key in keys)
        self._among_text = holds_text if among_text is None else among_text
        self._spelled = {spelling(v): i for i, v in enumerate(listed) if isinstance(v, str)}
        uses = Counter(keys)
        self._alike = {key: place for place, key in enumerate(keys) if uses[key] == 1}

    def find(self, cell: object) -> int | None:
        if not self._listed:
            return None
        text = spelling(cell)
        if text in self._spelled:
            return self._spelled[text]
        key = level_key(cell)
        place = self._alike.get(key)
        if place is None or isinstance(key, str) or not self._among_text:
            return place
        if isinstance(level := self._listed[place], str):
            return place if spelling(level).casefold() == text.casefold() else None
        return None if _LEADING_ZERO.match(text) else place


UNDECLARED = Column()

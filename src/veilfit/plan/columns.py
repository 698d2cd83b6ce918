"""The data dictionary: what a plan says about each column."""

import math
import unicodedata
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_LEVELS = 1000
MAX_LABEL = 300
# Zero-width spaces and direction marks come along when text is pasted from the web.
INVISIBLE = str.maketrans("", "", "\u200b\u200e\u200f\u2060\ufeff")

Number = int | float
Level = bool | int | float | str
Label = Annotated[str, Field(min_length=1, max_length=MAX_LABEL)]


class Section(BaseModel):
    """A table of the plan. Unknown keys and values of another type are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Column(Section):
    levels: Annotated[list[Level], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    values: Annotated[list[Number], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    bounds: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    missing: list[Level] | None = None
    # For tables and figures. `labels` name the levels or values: by level, or in their order.
    label: Label | None = None
    unit: Label | None = None
    labels: dict[str, Label] | list[Label] | None = None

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
        if levels is not None and len(set(map(level_key, levels))) < len(levels):
            raise ValueError("lists one value twice (1 equals 1.0, and letter case is ignored)")
        return levels

    @model_validator(mode="after")
    def _consistent(self) -> "Column":
        if self.levels is not None and (self.values or self.bounds):
            raise ValueError("has levels, so it is no number column: remove values and bounds")
        if self.bounds and not self.bounds[0] < self.bounds[1]:
            raise ValueError("needs bounds = [lowest, highest]")
        if set(map(level_key, self.missing or ())) & set(map(level_key, self.categories)):
            raise ValueError("lists one value both as missing and as a level or value")
        return self

    @model_validator(mode="after")
    def _labels_fit(self) -> "Column":
        if isinstance(self.labels, list) and len(self.labels) != len(self.categories):
            raise ValueError(
                f"has {len(self.labels)} labels for {len(self.categories)} levels or values. "
                'List one for each, or write labels = { 1 = "Male", 2 = "Female" }'
            )
        if isinstance(self.labels, dict) and (known := set(map(level_key, self.categories))):
            for level in self.labels:
                if level_key(level) not in known:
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


def level_key(cell: object) -> float | str:
    """What two spellings of one cell share: a number's value, else its text without case."""
    text = str(cell).translate(INVISIBLE).strip().casefold()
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


UNDECLARED = Column()

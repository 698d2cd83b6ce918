"""The data dictionary: what a plan says about each column."""

import math
from collections.abc import Mapping
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

MAX_LEVELS = 1000

Number = int | float
Level = bool | int | float | str


class Section(BaseModel):
    """A table of the plan. Unknown keys and values of another type are errors."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Column(Section):
    levels: Annotated[list[Level], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    values: Annotated[list[Number], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    bounds: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = None
    missing: list[Level] | None = None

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

    @property
    def categories(self) -> list[Level]:
        """What the column may hold, if the plan lists it."""
        return self.levels or list(self.values or ())


Dictionary = Mapping[str, Column]


def level_key(cell: object) -> float | str:
    """What two spellings of one cell share: a number's value, else its text without case."""
    text = str(cell).strip().casefold()
    if text in ("true", "false"):
        return float(text == "true")
    try:
        # Python alone reads 1_0 as ten.
        number = math.nan if "_" in text else float(text)
    except ValueError:
        return text
    return text if math.isnan(number) else number


def level_label(level: Level) -> str:
    if isinstance(level, bool):
        return str(level).upper()
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


UNDECLARED = Column()

"""Table 1 in the result. A figure is null where it is withheld."""

import math

import msgspec

from veilfit.display.result import UNSET, Figure, Maybe, Result

# The overall column.
ALL = "all"


class NumberCell(msgspec.Struct):
    n: int | None
    missing: int | None
    mean: Figure = None
    sd: Figure = None
    median: Figure = None
    q1: Figure = None
    q3: Figure = None
    noise_sd: Maybe[dict[str, float]] = UNSET


class LevelsCell(msgspec.Struct):
    missing: int | None
    counts: dict[str, int | None]
    percent: dict[str, Figure]
    noise_sd: Maybe[dict[str, float]] = UNSET
    # With weights: each level's summed weights, from which `percent` then comes.
    weighted: Maybe[dict[str, Figure]] = UNSET


class Described(msgspec.Struct, tag_field="kind", kw_only=True):
    smd: Figure
    # JSON has no infinity.
    smd_infinite: bool = False

    def __post_init__(self) -> None:
        if self.smd == math.inf:
            self.smd, self.smd_infinite = None, True

    @property
    def difference(self) -> float | None:
        return math.inf if self.smd_infinite else self.smd


class Number(Described, tag="number", kw_only=True):
    groups: dict[str, NumberCell]
    resolution: float = 0.0
    rounding: Maybe[float] = UNSET
    # In a private table, the range beyond which values are pulled in.
    followed: Maybe[list[float]] = UNSET


class Levels(Described, tag="levels", kw_only=True):
    levels: list[str]
    groups: dict[str, LevelsCell]


class Table1Result(Result, kw_only=True):
    by: str | None
    groups: dict[str, int | None]
    weighted_n: dict[str, float] | None = None
    noise_sd: dict[str, float] | None = None
    variables: dict[str, Number | Levels]

"""Boosted trees in the result."""

import msgspec

from veilfit.analyses.boost.trees import Tree
from veilfit.analyses.trained.result import TrainedResult
from veilfit.display.result import UNSET, Maybe, Part


class Forest(msgspec.Struct):
    """What `start_from` carries."""

    family: str
    intercept: float
    trees: list[Tree]


class Shape(Part):
    """How far each value of a column moves the score, on average over the other columns."""

    value: list[float | str]
    effect: list[float]
    # Of the people, at each level. A rare level's effect is mostly that of those it was split with.
    share: list[float] | None = None
    # Of a missing value, if any was seen.
    missing: float | None = None


class BoostResult(TrainedResult, kw_only=True):
    # A score is the intercept plus each tree's value, and is held within any bounds.
    intercept: Maybe[float] = UNSET
    trees: Maybe[list[Tree]] = UNSET
    bounds: tuple[float, float] | None = None
    # By column, from the most important. They add up to 1.
    importance: dict[str, float] = {}
    shapes: dict[str, Shape] = {}

"""What every analysis's entry in a result is made of. Its JSON is these structures' fields."""

from typing import Any, TypeVar, Union

import msgspec
from msgspec import UNSET, UnsetType

__all__ = ["UNSET", "Estimate", "Figure", "Maybe", "Part", "Result", "Test", "known"]

T = TypeVar("T")
# Null where it is withheld, or is not finite.
Figure = float | None
# A key that may be absent, or else null because its figure is withheld.
Maybe = Union[T, None, UnsetType]  # noqa: UP007


def known(value: Maybe[T]) -> T | None:
    return None if value is UNSET else value


class Part(msgspec.Struct, omit_defaults=True):
    """A key that keeps its default is left out."""


class Estimate(msgspec.Struct):
    estimate: Figure = None
    se: Figure = None
    lower: Figure = None
    upper: Figure = None
    p: Figure = None
    # Of a penalised fit: the estimate for one SD of the term.
    standardized: Maybe[float] = UNSET
    # Pooled over imputations: its degrees of freedom, and the fraction of missing information.
    df: Maybe[float] = UNSET
    fmi: Maybe[float] = UNSET

    @classmethod
    def alone(cls, estimate: Figure, standardized: Maybe[float] = UNSET) -> "Estimate":
        """Of a penalised or trained fit, whose JSON has no keys for an interval."""
        absent: Any = UNSET
        return cls(estimate, absent, absent, absent, absent, standardized)


class Test(Part):
    chisq: Figure
    df: int
    p: Figure
    # Set if chisq / df was referred to an F distribution.
    df_residual: int | None = None


class Result(Part, kw_only=True):
    refused: str | None = None
    n: Maybe[int] = UNSET
    left_out: Maybe[int] = UNSET
    events: Maybe[int] = UNSET
    clusters: int | None = None
    pooled_imputations: int | None = None
    privacy: dict[str, float] | None = None
    warnings: list[str] = []
    # The protocol adds these.
    model: str = ""
    sites: int | None = None
    common_rows_with: list[str] | None = None
    checked: bool | None = None

"""The keys that make an analysis, or a whole plan, differentially private."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import (
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from veilfit.plan.columns import Section

LEAST_EPSILON, MOST_EPSILON = 0.001, 1e6
DEFAULT_DELTA = 1e-5
LEAST_DELTA, MOST_DELTA = 1e-30, 1e-3


class BudgetKeys(Section):
    """With `epsilon`, `delta` and `colluding` are always set."""

    epsilon: float | None = None
    delta: float | None = None
    colluding: Annotated[int, Field(ge=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _write_defaults(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        defaults = {"delta": DEFAULT_DELTA, "colluding": 1}
        given = {
            key: entry[key] for key in (*defaults, "expected_rows") if entry.get(key) is not None
        }
        if entry.get("epsilon") is not None:
            return entry | defaults | given
        if given and entry.keys() <= cls.model_fields.keys():
            raise ValueError(f"sets {next(iter(given))} without epsilon. Add epsilon, such as 1")
        return entry

    @field_validator("epsilon")
    @classmethod
    def _usable_epsilon(cls, epsilon: float | None) -> float | None:
        if epsilon is not None and not LEAST_EPSILON <= epsilon <= MOST_EPSILON:
            raise ValueError(
                f"is {epsilon:g}, but must lie between {LEAST_EPSILON} and {MOST_EPSILON:,.0f}. "
                "1 is usual, and smaller is more private"
            )
        return epsilon

    @field_validator("delta")
    @classmethod
    def _small_delta(cls, delta: float | None) -> float | None:
        if delta is not None and not LEAST_DELTA <= delta <= MOST_DELTA:
            raise ValueError(
                f"is {delta:g}, but must lie between {LEAST_DELTA} and {MOST_DELTA}. It is the "
                "chance that epsilon fails, so keep it well below 1 over the number of people"
            )
        return delta


class PrivacyKeys(BudgetKeys):
    """Under a plan's `epsilon`, an analysis holds the plan's budget keys and its `fraction`."""

    # A public guess at the pooled rows, for planning. It has no part in the guarantee.
    expected_rows: Annotated[int, Field(ge=1, le=10**9)] | None = None
    # Its weight among the plan's analyses. One that gives none has 1.
    share: Annotated[float, Field(gt=0, le=1e12)] | None = None
    _fraction: float | None = PrivateAttr(None)

    @property
    def fraction(self) -> float | None:
        """Its part of the plan's rho. None unless the budget is the plan's."""
        return self._fraction

    @model_serializer(mode="wrap")
    def _as_written(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """What it took from the plan is written once, at the plan's top."""
        inherited = () if self._fraction is None else BudgetKeys.model_fields
        return {key: value for key, value in dump(self).items() if key not in inherited}


def split_budget(analyses: Sequence[PrivacyKeys]) -> None:
    """Give newly parsed analyses their fractions of the plan's budget."""
    shares = [analysis.share or 1.0 for analysis in analyses]
    whole = math.fsum(shares)
    for analysis, share in zip(analyses, shares, strict=True):
        analysis._fraction = share / whole

"""The keys that make an analysis differentially private."""

from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from veilfit.plan.columns import Section

LEAST_EPSILON, MOST_EPSILON = 0.001, 1e6
DEFAULT_DELTA = 1e-5
LEAST_DELTA, MOST_DELTA = 1e-30, 1e-3


class PrivacyKeys(Section):
    """With `epsilon`, `delta` and `colluding` are always set."""

    epsilon: float | None = None
    delta: float | None = None
    colluding: Annotated[int, Field(ge=0)] | None = None
    # A public guess at the pooled rows, for planning. It has no part in the guarantee.
    expected_rows: Annotated[int, Field(ge=1, le=10**9)] | None = None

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

"""The keys of boosted trees."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from veilfit.analyses.trained.holdout import Holdout
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.start import StartFrom

MOST_DEPTH = 6


class BoostKeys(FormulaKeys):
    family: Literal["logistic", "linear"] | None = None
    holdout: Holdout = 0.2
    rounds: Annotated[int, Field(ge=1, le=200)] = 30
    depth: Annotated[int, Field(ge=1, le=MOST_DEPTH)] = 3
    start_from: StartFrom | None = None

    @model_validator(mode="after")
    def _needs_epsilon(self) -> "BoostKeys":
        if self.epsilon is None:
            raise ValueError(
                "has no epsilon, and boosted trees need one: without noise, their sums give rows "
                'back. Add epsilon, such as 1, or use model = "logistic" or "fedavg"'
            )
        return self

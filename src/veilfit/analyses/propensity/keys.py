"""The keys of a propensity analysis."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, model_validator

from veilfit.analyses.regression.families.logistic import LogisticKeys
from veilfit.plan.keys import FormulaKeys

# Those of a logistic regression that a score takes too.
_SHARED = {"l1", "l2", "folds", "unpenalized", "standardize", "max_iterations", "imputed_by"}


class PropensityKeys(LogisticKeys):
    outcome: ClassVar = "binary"
    takes_random_terms: ClassVar = False
    estimand: Literal["ATE", "ATT", "ATO"] = "ATE"
    max_weight: Annotated[float, Field(gt=1)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _only_what_a_score_takes(cls, entry: Any) -> Any:
        for key, field in LogisticKeys.model_fields.items():
            taken = key in _SHARED or key in FormulaKeys.model_fields
            if not taken and entry.get(key, field.default) != field.default:
                raise ValueError(f"sets {key}, which a propensity model does not take. Remove it")
        return entry

    @model_validator(mode="after")
    def _overlap_weights_need_no_limit(self) -> "PropensityKeys":
        if self.max_weight and self.estimand == "ATO":
            raise ValueError("sets max_weight, but no overlap weight is above 1. Remove it")
        return self

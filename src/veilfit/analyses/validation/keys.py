"""The keys that ask for a validation, or for risk groups."""

import warnings
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from veilfit.plan.keys import FormulaKeys

GroupCount = Annotated[int, Field(ge=2, le=10)]

_MODELS = {"validate": ("logistic", "cox", "parametric"), "risk_groups": ("cox", "parametric")}
# Under these, a score is more than coefficients times a row's terms, or rows count unequally.
_NOT_WITH = ("weights", "weighted_by", "imputed_by", "intercepts", "epsilon")
_APART = ("subgroups", "by_site")


class _WithoutValidateMethod:
    """Hides pydantic's deprecated method of that name, which would pass for the key's default."""

    validate: Any = None


with warnings.catch_warnings():
    warnings.filterwarnings("ignore", 'Field name "validate"')

    class ValidationKeys(_WithoutValidateMethod, FormulaKeys):
        validate: Literal["folds", "sites"] | None = None  # type: ignore[assignment]
        risk_groups: GroupCount | None = None

        @model_validator(mode="after")
        def _can_be_validated(self) -> "ValidationKeys":
            for key in (key for key in _MODELS if getattr(self, key)):
                if self.model not in _MODELS[key]:
                    raise ValueError(
                        f"sets {key}, which only {', '.join(_MODELS[key])} models take"
                    )
                for other in (name for name in _NOT_WITH + _APART if getattr(self, name, None)):
                    way_on = "Give each its own analysis" if other in _APART else "Remove one"
                    raise ValueError(f"sets {key}, which cannot go with {other}. {way_on}")
            return self

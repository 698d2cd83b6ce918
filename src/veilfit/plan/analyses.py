"""The keys that each kind of analysis takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from pydantic import Field, model_validator

from veilfit.errors import PlanError
from veilfit.plan.columns import Section
from veilfit.plan.formula import Formula, expand

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


class Analysis(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    model: str


class FormulaAnalysis(Analysis):
    formula: str
    predictors: list[str] | None = None

    @property
    def expanded(self) -> Formula:
        return expand(self.formula, None if self.predictors is None else tuple(self.predictors))

    @property
    def role_columns(self) -> dict[str, str]:
        """The columns that keys other than `formula` name, by key."""
        return {}


class RegressionAnalysis(FormulaAnalysis):
    l1: NotNegative = 0.0
    l2: NotNegative = 0.0
    standardize: bool = True
    screen: Annotated[int, Field(ge=1)] | None = None
    solver: Literal["newton", "admm"] = "newton"
    rho: Positive | None = None
    tolerance: Positive | None = None
    max_iterations: Annotated[int, Field(ge=1, le=100_000)] | None = None

    @model_validator(mode="after")
    def _admm_keys_need_admm(self) -> "RegressionAnalysis":
        for key in ("rho", "tolerance"):
            if self.solver != "admm" and getattr(self, key) is not None:
                raise ValueError(f'sets {key}, which only solver = "admm" uses')
        return self

    @property
    def penalized(self) -> bool:
        return bool(self.l1 or self.l2)


class CoxAnalysis(RegressionAnalysis):
    model: Literal["cox"]
    ties: Literal["efron", "breslow"] = "efron"


ANALYSES: dict[str, type[Analysis]] = {
    "cox": CoxAnalysis,
}


@contextmanager
def blamed_on(analysis: Analysis) -> Iterator[None]:
    """Names the analysis in any PlanError."""
    try:
        yield
    except PlanError as error:
        raise PlanError(f"Analysis {analysis.name!r}: {error}") from None

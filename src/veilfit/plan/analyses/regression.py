"""The keys of linear, logistic, Poisson and Cox regression."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from veilfit.plan.analyses.base import FormulaAnalysis, NotNegative, Positive
from veilfit.plan.grid import Grid


class RegressionAnalysis(FormulaAnalysis):
    l1: NotNegative = 0.0
    l2: NotNegative = 0.0
    standardize: bool = True
    screen: Annotated[int, Field(ge=1)] | None = None
    solver: Literal["newton", "admm"] = "newton"
    rho: Positive | None = None
    tolerance: Positive | None = None
    max_iterations: Annotated[int, Field(ge=1, le=100_000)] | None = None
    weights: str | None = None
    robust: bool = False

    @model_validator(mode="after")
    def _admm_keys_need_admm(self) -> "RegressionAnalysis":
        for key in ("rho", "tolerance"):
            if self.solver != "admm" and getattr(self, key) is not None:
                raise ValueError(f'sets {key}, which only solver = "admm" uses')
        return self

    @property
    def penalized(self) -> bool:
        return bool(self.l1 or self.l2)


class GlmAnalysis(RegressionAnalysis):
    model: Literal["linear", "logistic", "poisson"]
    penalize_intercept: bool = False


class CoxAnalysis(RegressionAnalysis):
    model: Literal["cox"]
    ties: Literal["efron", "breslow"] = "efron"
    baseline: Literal["site", "shared"] = "site"
    grid: Grid | None = None

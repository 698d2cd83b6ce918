"""The keys of linear, logistic, Poisson and Cox regression."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from veilfit.plan.analyses.base import FormulaAnalysis, NotNegative, Positive
from veilfit.plan.grid import Grid

FOLDS = 10


class RegressionAnalysis(FormulaAnalysis):
    l1: NotNegative | Literal["cv"] = 0.0
    l2: NotNegative = 0.0
    folds: Annotated[int, Field(ge=3, le=20)] | None = None
    standardize: bool = True
    screen: Annotated[int, Field(ge=1)] | None = None
    solver: Literal["newton", "admm"] = "newton"
    rho: Positive | None = None
    tolerance: Positive | None = None
    max_iterations: Annotated[int, Field(ge=1, le=100_000)] | None = None
    weights: str | None = None
    robust: bool | None = None

    @field_validator("l1", mode="before")
    @classmethod
    def _number_or_cv(cls, l1: object) -> object:
        if isinstance(l1, str) and l1 != "cv":
            raise ValueError(f'should be a number or "cv", but is {l1!r:.60}')
        return l1

    @model_validator(mode="after")
    def _keys_agree(self) -> "RegressionAnalysis":
        for key in ("rho", "tolerance"):
            if self.solver != "admm" and getattr(self, key) is not None:
                raise ValueError(f'sets {key}, which only solver = "admm" uses')
        if self.folds is not None and self.l1 != "cv":
            raise ValueError('sets folds, which only l1 = "cv" uses')
        if self.cluster is not None and self.robust is False:
            raise ValueError("sets cluster, which makes errors robust, and robust = false")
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

    @model_validator(mode="after")
    def _grid_goes_with_a_shared_baseline(self) -> "CoxAnalysis":
        if self.baseline == "shared" and self.grid is None:
            raise ValueError(
                'has baseline = "shared", which needs grid = { step = ..., end = ... }'
            )
        if self.baseline == "site" and self.grid is not None and self.epsilon is None:
            raise ValueError('sets grid, which only baseline = "shared" uses')
        return self

"""The keys that every regression takes."""

from typing import Annotated, Literal

from pydantic import Field, field_validator, model_validator

from veilfit.analyses.validation.keys import ValidationKeys
from veilfit.plan.keys import NotNegative, Positive

FOLDS = 10
MOST_SUBGROUPS = 30
# With these, a site's own fit would have no standard error, or would not be its own.
_NOT_BY_SITE = "l1", "l2", "screen", "weighted_by", "imputed_by"


class RegressionKeys(ValidationKeys):
    l1: NotNegative | Literal["cv", "1se"] = 0.0
    l2: NotNegative = 0.0
    folds: Annotated[int, Field(ge=3, le=20)] | None = None
    unpenalized: list[str] | None = None
    standardize: bool = True
    screen: Annotated[int, Field(ge=1)] | None = None
    solver: Literal["newton", "admm"] = "newton"
    rho: Positive | None = None
    tolerance: Positive | None = None
    max_iterations: Annotated[int, Field(ge=1, le=100_000)] | None = None
    weights: str | None = None
    weighted_by: str | None = None
    imputed_by: str | None = None
    robust: bool | None = None
    exposure: str | None = None
    subgroups: Annotated[list[str], Field(min_length=1, max_length=MOST_SUBGROUPS)] | None = None
    by_site: bool = False

    @field_validator("l1", mode="before")
    @classmethod
    def _number_or_cv(cls, l1: object) -> object:
        if isinstance(l1, str) and l1 not in ("cv", "1se"):
            raise ValueError(f'should be a number, "cv" or "1se", but is {l1!r:.60}')
        return l1

    @model_validator(mode="after")
    def _keys_agree(self) -> "RegressionKeys":
        for key in ("rho", "tolerance"):
            if self.solver != "admm" and getattr(self, key) is not None:
                raise ValueError(f'sets {key}, which only solver = "admm" uses')
        if self.folds is not None and not (self.cross_validated or self.validate == "folds"):
            raise ValueError('sets folds, which only l1 = "cv" or "1se" and validate = "folds" use')
        if self.unpenalized and not (self.penalized or self.screen):
            raise ValueError("sets unpenalized, but none of l1, l2 and screen")
        if self.cluster is not None and self.robust is False:
            raise ValueError("sets cluster, which makes errors robust, and robust = false")
        return self

    @model_validator(mode="after")
    def _subgroups_have_an_effect(self) -> "RegressionKeys":
        if self.subgroups and self.exposure is None:
            raise ValueError('sets subgroups, which needs exposure = "the column to compare"')
        if self.subgroups and self.epsilon is not None:
            raise ValueError("sets subgroups, which epsilon cannot cover. Remove one of the two")
        if self.subgroups and (self.penalized or self.screen):
            raise ValueError("sets subgroups, whose tests cannot go with l1, l2 or screen")
        if self.subgroups and len(set(self.subgroups)) < len(self.subgroups):
            raise ValueError("lists a column twice in subgroups")
        return self

    @model_validator(mode="after")
    def _sites_have_an_estimate(self) -> "RegressionKeys":
        if self.by_site and self.exposure is None:
            raise ValueError('sets by_site, which needs exposure = "the column to compare"')
        if self.by_site and self.epsilon is not None:
            raise ValueError("sets by_site, which epsilon cannot cover. Remove one of the two")
        for key in _NOT_BY_SITE if self.by_site else ():
            if vars(self).get(key):
                raise ValueError(f"sets by_site, which cannot go with {key}. Remove one of the two")
        return self

    @property
    def further_columns(self) -> list[str]:
        return [*super().further_columns, *(self.subgroups or ())]

    @property
    def category_columns(self) -> list[str]:
        return [*super().category_columns, *(self.subgroups or ())]

    @property
    def penalized(self) -> bool:
        return bool(self.l1 or self.l2)

    @property
    def cross_validated(self) -> bool:
        return isinstance(self.l1, str)

    @property
    def penalizes_intercept(self) -> bool:
        return False

    @property
    def site_intercepts(self) -> bool:
        return False

    @property
    def uses_exposure_otherwise(self) -> bool:
        """Whether a key needs `exposure`, so that the plan may not be after its effects."""
        return any(getattr(self, key, None) for key in ("subgroups", "by_site"))


class GlmKeys(RegressionKeys):
    penalize_intercept: bool = False
    intercepts: Literal["site"] | None = None

    @property
    def site_intercepts(self) -> bool:
        return self.intercepts == "site"

    @property
    def penalizes_intercept(self) -> bool:
        return self.penalize_intercept and self.penalized

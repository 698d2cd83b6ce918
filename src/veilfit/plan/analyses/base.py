"""The keys that several kinds of analysis share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from veilfit.errors import PlanError
from veilfit.plan.analyses.privacy import PrivacyKeys
from veilfit.plan.columns import Section
from veilfit.plan.formula import Formula, expand

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]


class _Named(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    model: str


class Analysis(PrivacyKeys, _Named):
    pass


class FormulaAnalysis(Analysis):
    formula: str
    predictors: list[str] | None = None
    cluster: str | None = None

    @property
    def expanded(self) -> Formula:
        formula = expand(self.formula, None if self.predictors is None else tuple(self.predictors))
        exact_logistic = self.model == "logistic" and self.epsilon is None
        if formula.trials and (not exact_logistic or "weights" in self.role_columns):
            raise PlanError(
                'cbind() is the outcome of model = "logistic" without epsilon. Its counts are the '
                "weights, so the analysis takes no others."
            )
        return formula

    @property
    def role_columns(self) -> dict[str, str]:
        """The columns that keys other than `formula` name, by key."""
        named = {key: getattr(self, key, None) for key in ("weights", "cluster", "holdout")}
        return {key: column for key, column in named.items() if isinstance(column, str)}


@contextmanager
def blamed_on(analysis: Analysis) -> Iterator[None]:
    """Names the analysis in any PlanError."""
    try:
        yield
    except PlanError as error:
        raise PlanError(f"Analysis {analysis.name!r}: {error}") from None

"""The keys that several kinds of analysis share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from veilfit.common.errors import PlanError
from veilfit.plan.budget import PrivacyKeys
from veilfit.plan.columns import Section
from veilfit.plan.expressions import only_argument
from veilfit.plan.formula import Formula, expand
from veilfit.plan.syntax import Node

# In characters. A steward is shown each in full.
MAX_EXPRESSION = 10_000

Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Times = Annotated[list[Positive], Field(min_length=1, max_length=100)]
Expression = Annotated[str, Field(min_length=1, max_length=MAX_EXPRESSION)]


class _Named(Section):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    model: str


class AnalysisKeys(PrivacyKeys, _Named):
    subset: Expression | None = None

    @property
    def person_column(self) -> str | None:
        """The column whose values the rules count as people, if rows are not."""
        return getattr(self, "cluster", None)


class FormulaKeys(AnalysisKeys):
    formula: str
    predictors: list[str] | None = None
    cluster: str | None = None

    # What the left of the formula is to the model, if it is an outcome at all.
    outcome: ClassVar[Literal["number", "binary", "ordered", "unordered"] | None] = "number"
    takes_random_terms: ClassVar[bool] = False

    @property
    def category_columns(self) -> list[str]:
        """The columns that the analysis takes as categories, with or without C()."""
        left = self.expanded.response
        if self.outcome in ("ordered", "unordered") and left and left.kind == "column":
            return [left.value]
        return []

    @property
    def further_columns(self) -> list[str]:
        """The columns that the analysis reads besides those of its formula and its roles."""
        return []

    @property
    def expanded(self) -> Formula:
        formula = expand(self.formula, None if self.predictors is None else tuple(self.predictors))
        if formula.trials and (
            self.outcome != "binary" or self.epsilon or "weights" in self.role_columns
        ):
            raise PlanError(
                'cbind() is the outcome of model = "logistic" without epsilon. Its counts are the '
                "weights, so the analysis takes no others."
            )
        if formula.random and (self.epsilon or not self.takes_random_terms):
            why = "epsilon cannot cover it" if self.epsilon else f"a {self.model} model takes none"
            raise PlanError(
                f"{formula.random[0][0].typed} is a random term, and {why}. Linear, logistic and "
                "Poisson models take one, without epsilon. For a condition, write I()."
            )
        return formula

    @property
    def role_columns(self) -> dict[str, str]:
        """The columns that keys other than `formula` name, by key."""
        named = {key: getattr(self, key, None) for key in ("weights", "cluster", "holdout")}
        named["cluster"] = self.person_column
        return {key: column for key, column in named.items() if isinstance(column, str)}


class GroupedKeys(FormulaKeys):
    """An analysis that describes groups of rows, and has no outcome to model."""

    outcome: ClassVar[None] = None

    @property
    def grouping(self) -> list[Node]:
        """What splits the rows into groups. It is categorical, with or without C()."""
        return [only_argument(n) if n.calls("C", "factor") else n for n in self.grouped_by()]

    @property
    def category_columns(self) -> list[str]:
        return [node.value for node in self.grouping if node.kind == "column"]

    def grouped_by(self) -> list[Node]:
        raise NotImplementedError


@contextmanager
def blamed_on(analysis: AnalysisKeys) -> Iterator[None]:
    """Names the analysis in any PlanError."""
    try:
        yield
    except PlanError as error:
        raise PlanError(f"Analysis {analysis.name!r}: {error}") from None

"""The keys of an imputation."""

from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from veilfit.common.errors import PlanError
from veilfit.plan.formula import Formula
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.syntax import Node


class ImputeKeys(FormulaKeys):
    imputations: Annotated[int, Field(ge=2, le=200)] = 20
    iterations: Annotated[int, Field(ge=1, le=100)] = 10

    outcome: ClassVar[None] = None

    @property
    def listed(self) -> list[Node]:
        """Columns and Surv() calls, from either side of the ~."""
        formula = super().expanded
        if formula.strata or formula.offsets or any(term[1:] for term in formula.terms):
            raise PlanError(
                "An imputation takes no interaction, strata() or offset(). List its columns, as "
                "in ~ bmi + smoker + Surv(time, event). A product can be made under [derive]."
            )
        return [*filter(None, [formula.response]), *formula.variables]

    @property
    def expanded(self) -> Formula:
        """With the arguments of Surv() as variables, so that they are read like any other."""
        parts = [
            p for node in self.listed for p in (node.children if node.calls("Surv") else [node])
        ]
        terms = [(position,) for position in range(len(parts))]
        return replace(super().expanded, response=None, variables=parts, terms=list(terms))

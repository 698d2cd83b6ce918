"""The keys of Kaplan-Meier curves and of Table 1."""

from typing import Literal

from veilfit.plan.analyses.base import FormulaAnalysis
from veilfit.plan.grid import Grid
from veilfit.plan.syntax import Node
from veilfit.plan.variables import only_argument


class DescriptiveAnalysis(FormulaAnalysis):
    @property
    def grouping(self) -> list[Node]:
        """What splits the rows into groups. It is categorical, with or without C()."""
        return [only_argument(n) if n.calls("C", "factor") else n for n in self._grouped_by()]

    @property
    def grouping_columns(self) -> list[str]:
        return [node.value for node in self.grouping if node.kind == "column"]

    def _grouped_by(self) -> list[Node]:
        raise NotImplementedError


class KmAnalysis(DescriptiveAnalysis):
    model: Literal["km"]
    grid: Grid

    def _grouped_by(self) -> list[Node]:
        return [*self.expanded.variables, *self.expanded.strata]


class Table1Analysis(DescriptiveAnalysis):
    model: Literal["table1"]

    def _grouped_by(self) -> list[Node]:
        return [self.expanded.response] if self.expanded.response else []

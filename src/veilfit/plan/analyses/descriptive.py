"""The keys of Kaplan-Meier curves and of Table 1."""

from typing import Literal

from veilfit.plan.analyses.base import FormulaAnalysis
from veilfit.plan.grid import Grid


class KmAnalysis(FormulaAnalysis):
    model: Literal["km"]
    grid: Grid


class Table1Analysis(FormulaAnalysis):
    model: Literal["table1"]

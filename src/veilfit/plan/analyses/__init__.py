"""The keys that each kind of analysis takes."""

from veilfit.plan.analyses.base import Analysis, FormulaAnalysis, Positive, blamed_on
from veilfit.plan.analyses.custom import CustomAnalysis
from veilfit.plan.analyses.descriptive import KmAnalysis, Table1Analysis
from veilfit.plan.analyses.fedavg import FedAvgAnalysis
from veilfit.plan.analyses.regression import CoxAnalysis, GlmAnalysis

__all__ = ["ANALYSES", "Analysis", "FormulaAnalysis", "Positive", "blamed_on"]

ANALYSES: dict[str, type[Analysis]] = {
    "cox": CoxAnalysis,
    "linear": GlmAnalysis,
    "logistic": GlmAnalysis,
    "poisson": GlmAnalysis,
    "km": KmAnalysis,
    "table1": Table1Analysis,
    "fedavg": FedAvgAnalysis,
    "custom": CustomAnalysis,
}

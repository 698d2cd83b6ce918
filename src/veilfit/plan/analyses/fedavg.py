"""The keys of federated averaging."""

from typing import Literal

from veilfit.plan.analyses.base import FormulaAnalysis


class FedAvgAnalysis(FormulaAnalysis):
    model: Literal["fedavg"]

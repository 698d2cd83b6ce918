"""Kaplan-Meier curves and Table 1, exact or differentially private."""

from typing import Any

from veilfit.errors import PlanError
from veilfit.models.base import Model
from veilfit.models.descriptive.km import KaplanMeier
from veilfit.models.descriptive.private_km import PrivateKaplanMeier
from veilfit.models.descriptive.private_table1 import PrivateTable1
from veilfit.models.descriptive.table1 import Table1
from veilfit.plan.analyses.descriptive import KmAnalysis, Table1Analysis
from veilfit.plan.schema import Plan


def build(analysis: KmAnalysis | Table1Analysis, plan: Plan) -> Model[Any]:
    private = analysis.epsilon is not None
    if analysis.cluster is not None and not private and analysis.model != "km":
        raise PlanError(
            f"Without epsilon, {analysis.model} counts rows and has no use for cluster. Remove it."
        )
    if isinstance(analysis, KmAnalysis):
        return (PrivateKaplanMeier if private else KaplanMeier)(analysis, plan)
    return (PrivateTable1 if private else Table1)(analysis, plan)

"""Exact linear, logistic, Poisson and Cox regression."""

from typing import Any

from veilfit.models.base import Model
from veilfit.models.regression.cox import Cox
from veilfit.plan.analyses.regression import CoxAnalysis
from veilfit.plan.schema import Plan


def build(analysis: CoxAnalysis, plan: Plan) -> Model[Any]:
    return Cox(analysis, plan)

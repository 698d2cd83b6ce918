"""Exact linear, logistic, Poisson and Cox regression.

A model is built in layers: `allowance` (what a site admits), `site` (what it answers), `fitting`
and `lead` (what the lead does with the totals), and then the model's own module.
"""

from typing import Any

from veilfit.models.base import Model
from veilfit.models.regression.cox import Cox
from veilfit.models.regression.families import Linear, Logistic, Poisson
from veilfit.models.regression.shared_cox import SharedCox
from veilfit.plan.analyses.regression import CoxAnalysis, GlmAnalysis
from veilfit.plan.schema import Plan


def build(analysis: CoxAnalysis | GlmAnalysis, plan: Plan) -> Model[Any]:
    if isinstance(analysis, CoxAnalysis):
        return (SharedCox if analysis.baseline == "shared" else Cox)(analysis, plan)
    if analysis.model == "linear":
        return Linear(analysis, plan)
    return (Logistic if analysis.model == "logistic" else Poisson)(analysis, plan)

"""Models of one's own: an installed plug-in in a study, or plain functions in a rehearsal."""

from typing import Any

from veilfit.models.base import Model
from veilfit.models.custom.installed import Custom
from veilfit.plan.analyses.custom import CustomAnalysis
from veilfit.plan.schema import Plan


def build(analysis: CustomAnalysis, plan: Plan) -> Model[Any]:
    return Custom(analysis, plan)

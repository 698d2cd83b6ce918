"""The analyses. Each is two halves: what a site adds up, and what the lead does with totals."""

from collections.abc import Callable
from typing import Any

from veilfit.models.base import Model
from veilfit.models.cox import Cox
from veilfit.plan.analyses import blamed_on
from veilfit.plan.schema import Plan

_MODELS: dict[str, Callable[[Any, Plan], Model[Any]]] = {
    "cox": Cox,
}


def build_models(plan: Plan) -> list[Model[Any]]:
    models = []
    for analysis in plan.analysis:
        with blamed_on(analysis):
            models.append(_MODELS[analysis.model](analysis, plan))
    return models

"""The analyses. Each is two halves: what a site adds up, and what the lead does with totals."""

import pkgutil
from typing import Any

from veilfit.models.base import Model
from veilfit.plan.analyses import blamed_on
from veilfit.plan.schema import Plan

# What builds each model from its analysis and the plan: without epsilon, and with it. They load on
# first use, so that a study pays only for its own.
_BUILDERS = {
    "cox": ("regression:build", "private:build"),
    "linear": ("regression:build", "private:build"),
    "logistic": ("regression:build", "private:build"),
    "poisson": ("regression:build", "private:build"),
    "km": ("descriptive:build", "descriptive:build"),
    "table1": ("descriptive:build", "descriptive:build"),
    "fedavg": ("fedavg:build", "fedavg:build"),
    "custom": ("custom:build", "custom:build"),
}


def build_models(plan: Plan) -> list[Model[Any]]:
    models = []
    for analysis in plan.analysis:
        builder = _BUILDERS[analysis.model][analysis.epsilon is not None]
        with blamed_on(analysis):
            models.append(pkgutil.resolve_name(f"{__name__}.{builder}")(analysis, plan))
    return models

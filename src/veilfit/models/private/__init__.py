"""Differentially private regression, and what every private model builds on."""

from typing import Any

from veilfit.errors import PlanError
from veilfit.models.base import Model
from veilfit.plan.analyses.privacy import PrivacyKeys
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan

# Any other key, today's or a later one, is refused unless it keeps its default.
_PROVED = {
    *PrivacyKeys.model_fields,
    *("name", "model", "formula", "predictors", "cluster", "solver"),
    *("l2", "standardize", "penalize_intercept", "grid", "baseline", "ties"),
}
_PROVED_FOR = {"newton": {"robust"}, "admm": {"rho", "max_iterations"}}
_WHY_NOT = {
    "l1": "Which terms a lasso keeps would be noise. Use l2, or fewer terms.",
    "screen": "Screening opens exact scores. Name the terms in the formula.",
    "weights": "A weight would scale what one person can reveal. Remove it.",
    "tolerance": "The number of rounds is fixed in advance. Set max_iterations, or neither.",
    "max_iterations": "The number of rounds is fixed in advance. Remove it.",
    "robust": "Noisy ADMM gives no intervals. Use the default solver.",
}


def build(analysis: RegressionAnalysis, plan: Plan) -> Model[Any]:
    from veilfit.models.private.admm import NoisyAdmm
    from veilfit.models.private.lead import PrivateRegression

    for key, field in type(analysis).model_fields.items():
        value = getattr(analysis, key)
        if key not in _PROVED | _PROVED_FOR[analysis.solver] and value and value != field.default:
            raise PlanError(f"epsilon cannot go with {key}. {_WHY_NOT.get(key, 'Remove it.')}")
    if analysis.expanded.strata:
        raise PlanError("epsilon cannot go with strata(). Make the column a term instead.")
    if getattr(analysis, "baseline", None) == "site":
        raise PlanError(
            "With epsilon the sites cannot each have their own baseline hazard, and where they "
            "differ, a term that differs between them takes up that difference. To accept one "
            'baseline for all, add baseline = "shared" and grid = { step = ..., end = ... }, and '
            "put what sets the sites apart in the formula."
        )
    if analysis.solver != "admm":
        return PrivateRegression(analysis, plan)
    if analysis.model != "logistic":
        raise PlanError(
            'With epsilon, solver = "admm" is proved for logistic regression only. Remove it.'
        )
    return NoisyAdmm(analysis, plan)

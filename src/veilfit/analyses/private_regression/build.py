"""Refuses the keys that have no proof, and joins a private regression's two halves."""

from typing import Any

from veilfit.analyses.private_regression.admm import NoisyAdmm, NoisyProposal
from veilfit.analyses.private_regression.admm_lead import lead_admm
from veilfit.analyses.private_regression.lead import lead
from veilfit.analyses.private_regression.sums import ROUNDS, PrivateRegression
from veilfit.analyses.private_regression.survey import SURVEY
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.common.errors import PlanError
from veilfit.plan.budget import PrivacyKeys
from veilfit.plan.schema import Plan
from veilfit.sums import Model

# Any other key, today's or a later one, is refused unless it keeps its default.
_PROVED = {
    *PrivacyKeys.model_fields,
    *("name", "model", "formula", "predictors", "subset", "cluster", "solver"),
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


def build(analysis: RegressionKeys, plan: Plan) -> Model[Any]:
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
        return PrivateRegression(analysis, plan).with_halves([*SURVEY, *ROUNDS], lead)
    if analysis.model != "logistic":
        raise PlanError(
            'With epsilon, solver = "admm" is proved for logistic regression only. Remove it.'
        )
    return NoisyAdmm(analysis, plan).with_halves([*SURVEY, NoisyProposal], lead_admm)

"""Joins a family to the regression's two halves."""

from collections.abc import Callable
from functools import partial
from typing import Any

from veilfit.analyses.kind import Kind
from veilfit.analyses.regression import site_intercepts, weighted
from veilfit.analyses.regression.by_site.lead import with_site_estimates
from veilfit.analyses.regression.effects.sums import Predictions
from veilfit.analyses.regression.exposure import require_exposure
from veilfit.analyses.regression.family import Family
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.lead import lead
from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.mixed.lead import build_mixed
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.options import AssignFolds, WeightedMoments
from veilfit.analyses.regression.refitting.lead import lead as with_validation
from veilfit.analyses.regression.refitting.lead import validation_sums
from veilfit.analyses.regression.refitting.model import ValidatedRegression
from veilfit.analyses.regression.subgroups.lead import lead as with_subgroups
from veilfit.analyses.regression.subgroups.model import Subgrouped
from veilfit.analyses.regression.subgroups.sums import ArmCounts, in_refit
from veilfit.analyses.regression.sums import Concentration, Moments
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.errors import PlanError
from veilfit.plan.columns import Dictionary
from veilfit.plan.schema import Plan


def family_kind(
    keys: type[RegressionKeys],
    family: Callable[[Any, Dictionary], Family],
    view: type[RegressionView[Any]],
    model: type[Regression] = Regression,
) -> Kind:
    return Kind(keys, partial(_build, family, kind=model), view)


def _build(
    make: Callable[[Any, Dictionary], Family],
    keys: RegressionKeys,
    plan: Plan,
    kind: type[Regression],
) -> Regression:
    if keys.by_site:
        return with_site_estimates(partial(_build_pooled, make, plan=plan), keys, plan)
    if keys.weighted_by is not None:
        weighted.require_keys(keys)
        kind = weighted.WeightedRegression
    return _build_pooled(make, keys, plan, kind)


def _build_pooled(
    make: Callable[[Any, Dictionary], Family],
    keys: RegressionKeys,
    plan: Plan,
    kind: type[Regression] = Regression,
) -> Regression:
    family = make(keys, plan.columns)
    if isinstance(keys, MixedKeys):
        keys.require_fitting_keys()
        if family.layout.formula.random:
            return build_mixed(keys, plan, family)
    if keys.exposure is not None:
        require_exposure(family.layout, keys.exposure)
    if keys.solver == "admm" and (family.extras or family.predictors > 1):
        raise PlanError(
            f'A {keys.model} model is fitted by Newton\'s method. Remove solver = "admm".'
        )
    if keys.screen and family.predictors > 1:
        raise PlanError(f"A {keys.model} model has no one score for a term. Use l1, not screen.")
    sums: list[Any] = [Moments, Concentration, WeightedMoments, AssignFolds, family.screen]
    sums += [family.score, family.proposal] * family.asks_plain_scores
    sums += [family.held_out_loss, *filter(None, [family.score_products])]
    sums += family.other_sums
    sums.append(Predictions)
    if keys.site_intercepts:
        site_intercepts.require_keys(keys)
        sums = site_intercepts.sums_in_place_of(sums)
    if keys.subgroups:
        model = Subgrouped(keys, plan, family, partial(_build_pooled, make, plan=plan))
        halves = [*sums, ArmCounts, in_refit(model)], partial(with_subgroups, partial(lead, family))
        return model.with_halves(*halves)
    if keys.validate or keys.risk_groups:
        validated = ValidatedRegression(keys, plan, family)
        sums += validation_sums(validated, family)
        return validated.with_halves(sums, partial(with_validation, family))
    return kind(keys, plan, family).with_halves(sums, partial(lead, family))

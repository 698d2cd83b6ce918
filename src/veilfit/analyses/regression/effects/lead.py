"""The lead's half of `effects`: average predictions, and their errors by the delta method."""

import math

import numpy as np

from veilfit.analyses.regression import inference
from veilfit.analyses.regression.effects.sums import Predictions, compared_arms
from veilfit.analyses.regression.estimable import are_estimable
from veilfit.analyses.regression.exposure import Arms, exposure_columns
from veilfit.analyses.regression.family import Pooled
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.result import Effect
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import listing
from veilfit.plan.columns import UNDECLARED
from veilfit.sums import Lead, attempt


def ask_predictions(write_up: WriteUp, everything: Basis) -> Lead[Predictions.Total | None]:
    """`everything` has the terms without an estimate too, to show whether an arm needs one."""
    model, fit = write_up.model, write_up.fit
    if not (model.has_tests and fit.solution.at_optimum and _arms_in_rows(model, fit.pooled)):
        return None
    theta = np.zeros(model.parameters(len(everything.terms)))
    theta[_estimated(write_up)] = fit.theta
    return (yield from attempt(Predictions(everything, theta, None, _size(write_up), fit.robust)))


def write_effects(write_up: WriteUp, total: Predictions.Total | None) -> None:
    """Once the coefficients are written."""
    model, result, keys = write_up.model, write_up.result, write_up.model.keys
    if keys.exposure is None or not model.likelihood.link:
        return
    if not (arms := _arms_in_rows(model, write_up.fit.pooled)):
        result.effects = None
        if not keys.uses_exposure_otherwise:
            result.warnings.append(
                f"There are no effects of {keys.exposure}. They compare levels or two values, of a "
                "column that stands by itself in one variable, such as arm, C(dose) or "
                "I(dose > 0). Write an interaction with * or :, and not inside I()."
            )
        return
    unseen = write_up.fit.pooled.counts.unseen
    present = [i for i, own in enumerate(arms.levels) if {arms.variable.name: own} not in unseen]
    reference, *others = present
    result.effects = {
        arms.term(arm): Effect(arms.levels[arm], arms.levels[reference]) for arm in others
    }
    if (why := _why_withheld(write_up)) or total is None:
        why = why or "a site could not compute its predictions"
        result.warnings.append(f"The effects of {keys.exposure} are withheld, since {why}.")
        return
    estimable = are_estimable(write_up, total.gradients[:, : len(model.names)])
    for arm in others:
        if estimable[arm] and estimable[reference]:
            _compare(write_up, total, np.array([arm, reference]), result.effects[arms.term(arm)])
    if lost := [term for term, effect in result.effects.items() if effect.mean is None]:
        result.warnings.append(
            f"The effect of {listing(lost)} is withheld, since some rows' prediction in another "
            "arm needs a term that has no estimate. Merge levels, or drop that term."
        )


def _arms_in_rows(model: Regression, pooled: Pooled) -> Arms | None:
    """A number whose values the plan does not list must have the moments of a 0/1 column."""
    arms = compared_arms(model)
    if not arms or not arms.values:
        return arms
    name = arms.variable.name
    if model.layout.dictionary.get(name, UNDECLARED).values:
        return arms
    if name not in model.names:
        return None
    mean, sd = (moment[model.names.index(name)] for moment in (pooled.mean, pooled.sd))
    return arms if math.isclose(sd * sd, mean * (1 - mean), rel_tol=1e-9) else None


def _estimated(write_up: WriteUp) -> Ints:
    """Among the parameters of all terms, those of the fit."""
    kept = np.isin(np.arange(len(write_up.model.names)), write_up.fit.basis.terms)
    return np.flatnonzero(write_up.fitter.by_parameter(kept, of_extras=True))


def _size(write_up: WriteUp) -> float:
    fit = write_up.fit
    by_mean = write_up.model.likelihood.link == "log"
    return fit.pooled.weighted_mean("outcome") if by_mean else fit.basis.unit


def _why_withheld(write_up: WriteUp) -> str | None:
    model, keys = write_up.model, write_up.model.keys
    if not model.has_tests:
        return f"{'a penalty' if keys.penalized else 'screening'} biases the predictions"
    if not write_up.fit.solution.at_optimum:
        return "the fit has not converged"
    own = {model.layout.names[c] for c in exposure_columns(model.layout, keys.exposure or "")}
    if separated := [name for name in write_up.result.separated or () if name in own]:
        return f"{listing(separated)} has no finite estimate"
    return None


def _compare(write_up: WriteUp, total: Predictions.Total, pair: Ints, effect: Effect) -> None:
    # The weights were summed at a mean of 1.
    fit = write_up.fit
    weight = fit.pooled.counts.rows * fit.pooled.average("weight", 1.0) / fit.basis.weight
    share = _size(write_up) / weight
    means = total.sums[pair] * share
    effect.mean, effect.reference_mean = means.tolist()
    estimates, along = np.array([means[0] - means[1], np.nan]), np.array([[1.0, -1.0], [0, 0]])
    if (means > 0).all():
        estimates[1], along[1] = math.log(means[0] / means[1]), along[0] / means
    variances = np.einsum("ij,jk,ik->i", along, _covariance(write_up, total, pair), along)
    errors = np.where(np.isnan(estimates), np.nan, share * np.sqrt(variances.clip(0)))
    effect.difference, effect.log_ratio = inference.wald_table(
        estimates, errors, write_up.result.t_df
    )


def _covariance(write_up: WriteUp, total: Predictions.Total, pair: Ints) -> Floats:
    """Of two arms' sums. It is NaN where the fit's errors are withheld."""
    fit, estimated = write_up.fit, _estimated(write_up)
    if fit.covariance is None or fit.information is None:
        return np.full((2, 2), np.nan)
    gradients = total.gradients[np.ix_(pair, estimated)]
    covariance = gradients @ fit.covariance @ gradients.T
    if len(total.added_covariance):
        scale = 1 if fit.robust else fit.dispersion
        covariance += scale * total.added_covariance[np.ix_(pair, pair)]
    if len(total.with_scores):
        crossed = total.with_scores[np.ix_(pair, estimated)] @ inference.inverse(fit.information)
        covariance += crossed @ gradients.T + gradients @ crossed.T
    return np.asarray(covariance)

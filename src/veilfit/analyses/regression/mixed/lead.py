"""The lead's half of a mixed model: fit it without random effects, and go on from there."""

from functools import partial
from typing import Any

import numpy as np

from veilfit.analyses.regression import pairs
from veilfit.analyses.regression.family import Family, Pooled
from veilfit.analyses.regression.fitting import Fitter, pool, refuse_concentrated
from veilfit.analyses.regression.lead import unpenalized_terms, without_aliased
from veilfit.analyses.regression.mixed.criteria import Criterion
from veilfit.analyses.regression.mixed.keys import MixedKeys
from veilfit.analyses.regression.mixed.model import MixedModel
from veilfit.analyses.regression.mixed.search import minimize
from veilfit.analyses.regression.mixed.sums import MarginalScore, OwnEffects, WhitenedSums
from veilfit.analyses.regression.mixed.write_up import write_up_mixed
from veilfit.analyses.regression.result import RegressionResult
from veilfit.analyses.regression.sums import Concentration, Moments, Score
from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.numerics import exact
from veilfit.numerics.newton import Finish
from veilfit.numerics.problem import NoStart
from veilfit.plan.schema import Plan
from veilfit.sums import Inputs, Lead, Sum, ask

# Most SDs between groups are well below the residuals', or below 1 on the scale of a link.
_START_SD = 0.5


def build_mixed(keys: MixedKeys, plan: Plan, family: Family) -> MixedModel:
    sums: list[type[Sum[Any]]] = [
        Moments,
        Concentration,
        Score,
        *family.other_sums,
        WhitenedSums,
        MarginalScore,
    ]
    return MixedModel(keys, plan, family).with_halves([*sums, OwnEffects], partial(lead, family))


def lead(family: Family, model: MixedModel, inputs: Inputs) -> Lead[RegressionResult]:
    pooled = yield from pool(model, inputs)
    if pooled.average("fractional weight") and model.keys.robust is None:
        raise AnalysisRefused(
            "Some weights are not whole numbers, and a mixed model has no robust errors for them. "
            "If they are precisions, as lme4 takes them, set robust = false."
        )
    if pooled.counts.concentrated:
        yield from refuse_concentrated(model, pooled)
    try:
        return (yield from _analyse(model, Fitter(model, family, pooled)))
    except NoStart:
        raise AnalysisRefused(Sum.failure) from None


def _analyse(model: MixedModel, fitter: Fitter) -> Lead[RegressionResult]:
    family, pooled, frame = fitter.family, fitter.pooled, _frame(model, fitter.pooled)
    everything, varying = yield from fitter.standardize()
    reported, references = unpenalized_terms(fitter, everything)
    basis = everything.subset(np.intersect1d(reported, varying))
    objective = yield from family.objective(basis, pooled)
    # This fit finds what is aliased or separated, which random effects do not change.
    solution = yield from fitter.solve(objective, finish=Finish.NEAR)
    plain = without_aliased(fitter, objective, solution, {})
    write_up = WriteUp(fitter, plain, basis, reported, references, None)
    yield from family.conclude(plain, write_up.result)
    if model.linear:
        pairs.refuse_near_twins(model, plain)

    # Weights count trials, so only a linear model's may be rescaled.
    own = plain.basis if model.linear else plain.basis.but(weight=1.0)
    criterion = Criterion(model, own, frame, pooled.counts.rows)
    start = np.append(plain.theta[: 0 if model.linear else None], _START_SD * model.structure.start)
    found = yield from minimize(criterion, start)
    beta, theta = np.split(found.point.parameters, [-model.structure.size])
    beta = found.point.profile.beta if found.point.profile else beta
    if model.has_site_effect and found.converged:
        yield from ask(OwnEffects(own, frame, theta, beta))
    return write_up_mixed(write_up, criterion, found, beta)


def _frame(model: MixedModel, pooled: Pooled) -> Floats:
    """Each effect's centre and scale."""
    structure = model.structure
    frame = np.array([[0.0], [1.0]]).repeat(len(structure.effects), axis=1)
    for place, effect in enumerate(structure.effects):
        if effect.column is not None:
            mean, sd = pooled.summaries[model.slope_name(place)]
            if not sd:
                raise AnalysisRefused(
                    f"{effect.name} is the same in every usable row, so it has no random slope. "
                    "Take it out of the random term, or declare only levels that occur."
                )
            centred = structure.may_centre(place)
            frame[:, place] = (mean, sd) if centred else (0, exact.hypot(mean, sd))
    return frame

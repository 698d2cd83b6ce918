"""The lead's half of noisy ADMM."""

import math

import numpy as np

from veilfit.analyses.private_regression.admm import (
    LEAST_FACTOR,
    MOST_FACTOR,
    NoisyAdmm,
    NoisyProposal,
)
from veilfit.analyses.private_regression.proximal import BOX
from veilfit.analyses.private_regression.survey_lead import (
    null_model,
    own_scale_matrix,
    ridge,
    standard_deviations,
    take_survey,
    write_up,
)
from veilfit.analyses.regression.result import RegressionResult
from veilfit.common.arrays import Floats
from veilfit.display.result import Estimate
from veilfit.numerics import exact
from veilfit.sums import Inputs, Lead
from veilfit.sums.noisy import ask_noisy

# The most noise in the linear predictor of a person whose row has length C.
_MOST_NOISE = 2


def lead_admm(model: NoisyAdmm, inputs: Inputs) -> Lead[RegressionResult]:
    roster = inputs.roster
    survey, sd, factor = None, None, 1.0
    origin, scale = np.zeros(model.terms), np.ones(model.terms)
    if not model.own_scale:
        survey = yield from take_survey(model, roster)
        origin, scale = survey.centre[: model.terms], survey.spread[: model.terms]
        if model.analysis.l2:
            scale = sd = yield from standard_deviations(model, survey, roster)
        if not model.leading:
            origin, scale = 0 * origin, exact.hypot(origin, scale)
        information = survey.rows * null_model(model, survey).variance
        factor = min(max(4 * information / model.expected_rows, LEAST_FACTOR), MOST_FACTOR)
    to_own, rho = own_scale_matrix(model, model.leading, origin, scale), model.rho(roster, factor)
    pull = roster * rho * np.eye(model.size) + ridge(model, to_own, survey, sd)
    path = [np.zeros(model.size)]
    for iteration in range(1, model.schedule.iterations + 1):
        query = NoisyProposal(iteration, path[-1], origin, scale, float(factor))
        total, noise = (yield from ask_noisy(query, model, roster))["message"]
        z = exact.solve(pull, rho * total)
        path.append(z.clip(-BOX / model.norm, BOX / model.norm))
    beta = exact.times(to_own, exact.mean(np.array(path[-model.schedule.averaged :]), axis=0))
    result = write_up(model, beta, survey, sd, roster)
    result.method, result.solver, result.rho = "noisy consensus ADMM", "admm", rho
    result.iterations = model.schedule.iterations
    if cause := _why_unreliable(np.array(path) * model.norm, noise / roster * model.norm):
        result.coefficients = {name: Estimate() for name in model.names}
        result.warnings = [f"The estimates are withheld: {cause}"]
    elif not model.analysis.l2:
        result.warnings = [
            "Noisy ADMM gives no intervals. The default solver does, with less noise."
        ]
    return result


def _why_unreliable(path: Floats, noise: float) -> str | None:
    """The iterates from the start on, and the noise in each, are in units of C."""
    if noise > _MOST_NOISE:
        return (
            "there are too few rows for this epsilon and these ADMM settings. The default solver "
            "needs fewer."
        )
    # If the second half still went a quarter of the way, over a tenth of it is left to go.
    moved = exact.norm(path[-1] - path[(len(path) - 1) // 2])
    if moved > exact.norm(path[-1]) / 4 + 4 * noise * math.sqrt(path.shape[1]) + 0.05:
        return (
            "ADMM had not come to rest when its iterations ran out. Raise max_iterations, leave "
            "out rho, or use the default solver."
        )
    return None

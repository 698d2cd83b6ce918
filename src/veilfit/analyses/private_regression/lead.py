"""The lead's half of a private regression: survey, search, and write up."""

import numpy as np

from veilfit.analyses.private_regression.intervals import precision
from veilfit.analyses.private_regression.search import Found, Search
from veilfit.analyses.private_regression.sums import ROUNDS, PrivateRegression
from veilfit.analyses.private_regression.survey_lead import (
    Survey,
    own_scale_matrix,
    ridge,
    standard_deviations,
    take_survey,
    write_up,
)
from veilfit.analyses.regression.inference import wald_table
from veilfit.analyses.regression.result import RegressionResult
from veilfit.common.arrays import Floats
from veilfit.common.errors import listing
from veilfit.display.result import Estimate
from veilfit.sums import Inputs, Lead


def lead(model: PrivateRegression, inputs: Inputs) -> Lead[RegressionResult]:
    roster = inputs.roster
    survey = yield from take_survey(model, roster)
    sd = (yield from standard_deviations(model, survey, roster)) if model.analysis.l2 else None
    to_own = own_scale_matrix(model, model.leading, model.origin, model.scale)
    found = yield from Search(model, survey, roster, ridge(model, to_own, survey, sd)).run()
    known = precision(found, to_own, _levers(model, to_own @ found.frame, survey))

    result = write_up(model, to_own @ found.theta, survey, sd, roster)
    if known.errors is not None:
        result.se_type = "cluster" if model.cluster else "robust" if model.robust else "model"
        tests = wald_table(to_own @ found.theta, known.errors, None)
        result.coefficients |= zip(model.names, tests, strict=True)
    # Noise alone now and then makes some direction look informed.
    supported = known.supported & survey.sees_people
    if withheld := [model.names[term] for term in np.flatnonzero(~supported)]:
        result.coefficients |= {name: Estimate() for name in withheld}
        result.warnings = [_why(model, withheld, found, survey)]
    if model.pieces:
        result.method, result.pieces = "piecewise-exponential model", model.pieces
        result.events = result.n and round(survey.people * survey.centre[model.terms])
    result.solver = "newton"
    result.iterations = sum(ROUNDS.values())
    result.converged = found.settled
    return result


def _levers(model: PrivateRegression, contrasts: Floats, survey: Survey) -> Floats:
    """How far a unit of each coefficient moves the linear predictor of those who inform it."""
    if model.kind == "linear":
        # Its information is the same at any linear predictor.
        return np.zeros(len(model.names))
    levers = 1.5 / np.linalg.norm(contrasts, axis=1)
    terms, slopes = slice(model.terms), slice(int(model.layout.intercept), None)
    # The frame makes too little of a column that is zero for nearly everyone.
    numeric = np.maximum(levers[slopes], survey.spread[terms] / 3)
    levers[slopes] = np.where(survey.two_valued[terms], 2 * model.scale, numeric)
    return np.asarray(levers)


def _why(model: PrivateRegression, withheld: list[str], found: Found, survey: Survey) -> str:
    if found.tail.dominant:
        return (
            "The estimates are withheld: a few people with extreme values decide the exact "
            "fit, and epsilon must hide them. Take logarithms of skewed columns, or narrow "
            "their bounds."
        )
    if not found.settled:
        return (
            "The estimates are withheld: the fit had not come to rest when its rounds ran out. "
            "The usual cause is too few rows for this epsilon, or a term that separates the "
            "outcomes."
        )
    which = "" if withheld == model.names else f" for {listing(withheld, 20)}"
    return (
        f"The estimates are withheld{which}: there are too few rows for epsilon = "
        f"{model.spend.epsilon:g}. Among about {survey.people:,.0f} people, noise hides what "
        "the rows say. Use fewer terms, merge rare levels, take logarithms of skewed columns, "
        "drop collinear ones, narrow the bounds, or raise epsilon; `veilfit forecast` shows "
        "what to expect."
    )

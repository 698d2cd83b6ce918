"""What the lead makes of the survey, and how it writes a private fit up."""

from dataclasses import dataclass

import numpy as np

from veilfit.analyses.private_regression.families import NullModel
from veilfit.analyses.private_regression.survey import (
    NoisyMeans,
    NoisySpreads,
    NoisyVariances,
    SurveyedModel,
)
from veilfit.analyses.regression.cox.result import CoxResult
from veilfit.common.arrays import Bools, Floats
from veilfit.display.result import Estimate
from veilfit.numerics import exact
from veilfit.sums import Lead
from veilfit.sums.noisy import ask_noisy


@dataclass(frozen=True)
class Survey:
    """Noisy, and on the columns' own scale: the terms, then the family's own columns."""

    people: float
    rows_each: float
    centre: Floats
    spread: Floats
    # The standard deviation of the noise in each centre.
    doubt: Floats
    # The columns that are declared to hold two values, or seem to.
    two_valued: Bools
    # Whether the number of people stands out from its noise.
    sees_people: bool

    @property
    def rows(self) -> float:
        return self.people * self.rows_each


def take_survey(model: SurveyedModel, roster: int) -> Lead[Survey]:
    sums, noise = (yield from ask_noisy(NoisyMeans(), model, roster))["sums"]
    people = max(float(sums[-1]), noise, 1)
    sees_people = people > 2 * noise
    centre, doubt = (sums[:-1] / people).clip(-1, 1), noise / people
    sums, noise = (yield from ask_noisy(NoisySpreads(centre), model, roster))["sums"]
    deviation = sums / people
    # Too wide a spread is mended sooner than too narrow a one.
    spread = np.minimum(1.25 * deviation.clip(0) + 2 * noise / people, 1)
    # An indicator is often declared by its bounds. No other column deviates as much as one.
    at_the_ends = deviation > 0.8 * (1 - centre * centre) - 3 * noise / people
    indicator = (model.high - model.low == 1) & at_the_ends & (np.arange(len(centre)) < model.terms)
    two_valued = model.two_valued | indicator
    spread = np.where(two_valued, np.sqrt(np.minimum(1 - centre * centre + doubt, 1)), spread)
    centre = model.middle + centre * model.half
    rows_each = 1.0 if model.cluster is None else exact.exp(centre[-1])
    return Survey(
        people, rows_each, centre, spread * model.half, doubt * model.half, two_valued, sees_people
    )


def null_model(model: SurveyedModel, survey: Survey) -> NullModel:
    own = (figures[model.terms :] for figures in (survey.centre, survey.spread, survey.doubt))
    return model.family.start(*own)


def standard_deviations(model: SurveyedModel, survey: Survey, roster: int) -> Lead[Floats]:
    """The terms', which a standardised penalty needs more exactly than the survey has them."""
    terms = slice(model.terms)
    half, spread = model.half[terms], survey.spread[terms]
    growth = exact.power(model.spend.rho * survey.people, 0.125)
    reach = np.minimum(spread * max(3, 1.5 * growth), 4 * half)
    query = NoisyVariances((survey.centre - model.middle)[terms] / half, reach / half)
    sums = (yield from ask_noisy(query, model, roster))["sums"].values
    mean, square = sums.reshape(2, -1) / survey.people
    sd = np.sqrt(np.maximum(square - mean * mean, 0)) * reach
    return np.asarray(sd.clip(spread / 3, half))


def own_scale_matrix(model: SurveyedModel, leading: int, origin: Floats, scale: Floats) -> Floats:
    """The matrix that gives the reported coefficients.

    It takes those of `leading` columns, the constant first, and then of (x - origin) / scale.
    """
    matrix = np.diag(np.concatenate([np.ones(leading), 1 / scale]))
    if not model.layout.intercept:
        return matrix[leading:]
    matrix[0, 1:] = -origin / scale
    return matrix


def ridge(model: SurveyedModel, to_own: Floats, survey: Survey | None, sd: Floats | None) -> Floats:
    """The plan's penalty as a matrix, on the coefficients that `to_own` takes."""
    penalized = to_own.copy()
    first = int(model.layout.intercept)
    if model.analysis.standardize and survey is not None and sd is not None:
        penalized[:first] += exact.matmul(survey.centre[: model.terms], to_own[first:])
        penalized[first:] *= sd[:, None]
    if not getattr(model.analysis, "penalize_intercept", False):
        penalized = penalized[first:]
    return np.asarray(model.analysis.l2 * exact.product(penalized.T, penalized))


def write_up(
    model: SurveyedModel, beta: Floats, survey: Survey | None, sd: Floats | None, roster: int
) -> CoxResult:
    """The result's type has room for a hazard model's pieces."""
    terms = dict(zip(model.names, map(Estimate, beta.tolist()), strict=True))
    result = CoxResult(
        formula=model.analysis.formula, coefficients=terms, privacy=model.spend.entry(roster)
    )
    if survey is not None and model.cluster:
        # Nothing bounds a person's rows, so their number is known only within a factor.
        result.n, result.clusters = None, round(survey.people)
    elif survey is not None:
        result.n = round(survey.people)
    if model.analysis.l2:
        result.l1, result.l2, result.nonzero = 0.0, model.analysis.l2, model.terms
    if survey is not None and sd is not None:
        slopes = beta[int(model.layout.intercept) :]
        at_centre = beta[0] + exact.dot(survey.centre[: model.terms], slopes)
        standardized = [at_centre] * model.layout.intercept + list(slopes * sd)
        for term, value in zip(terms.values(), standardized, strict=True):
            term.standardized = float(value)
    return result

"""Tables of two two-valued terms, which no gate counts but the information holds.

A cell is measured by its share of the information, which is all that a reader could find. In a
linear or gamma fit that is its number of people.
"""

import numpy as np

from veilfit.analyses.regression.family import Fit
from veilfit.analyses.regression.model import Regression
from veilfit.common.arrays import Bools, Floats
from veilfit.common.errors import AnalysisRefused
from veilfit.plan.columns import UNDECLARED


def in_small_cells(model: Regression, fit: Fit) -> Bools:
    """The fit's terms whose covariances would count a few people."""
    small = np.zeros(len(fit.basis.terms), bool)
    for predictor in range(model.likelihood.predictors):
        small |= _are_few(_tables(model, fit, predictor), fit).any(axis=(0, 1))
    return small


def refuse_near_twins(model: Regression, fit: Fit) -> None:
    """Where two terms all but agree, their coefficients give a few people's outcome."""
    both, first_alone, second_alone, neither = _tables(model, fit, 0)
    twins = _are_few(first_alone + second_alone, fit) | _are_few(both + neither, fit)
    if model.keys.site_intercepts:
        twins = np.logical_or(*_are_few(_apart_within_sites(model, fit), fit))
    if twins.any():
        first, second = (model.names[term] for term in fit.basis.terms[np.argwhere(twins)[0]])
        raise AnalysisRefused(
            f"Fewer than min_cell = {fit.pooled.min_cell} people tell {first} from {second}, so "
            "the fit would show their outcome. Leave one of the two out."
        )


def _tables(model: Regression, fit: Fit, predictor: int) -> Floats:
    """Four cells for each pair of terms. They are zero unless both terms have two values."""
    basis, size = fit.basis, len(fit.basis.terms)
    if not model.intercept or fit.information is None:
        return np.zeros((4, size, size))
    low, high, paired = _two_valued_pairs(model, fit)
    own = slice(predictor * size, (predictor + 1) * size)
    information = fit.information[own, own]
    people = information * (fit.pooled.counts.people / information[0, 0])
    # From the standardised terms to indicators of the higher value. Term 0 is the intercept.
    scale, shift = basis.scale / (high - low), (basis.centre - low) / (high - low)
    each = scale * people[0] + shift * people[0, 0]
    both = (
        np.outer(scale, scale) * people + np.outer(scale * people[0], shift) + np.outer(shift, each)
    )
    first, second = each[:, None], each[None, :]
    cells = np.array([both, first - both, second - both, people[0, 0] - first - second + both])
    return np.asarray(cells * paired)


def _apart_within_sites(model: Regression, fit: Fit) -> Floats:
    """For two indicators, the sums of squares within sites of their difference and their sum."""
    assert fit.information is not None
    low, high, paired = _two_valued_pairs(model, fit)
    scale = fit.basis.scale / (high - low)
    people = fit.pooled.counts.people / fit.pooled.counts.rows
    products = people * np.outer(scale, scale) * fit.information
    squares = products.diagonal() + products.diagonal()[:, None]
    return np.asarray(np.array([squares - 2 * products, squares + 2 * products]) * paired)


def _two_valued_pairs(model: Regression, fit: Fit) -> tuple[Floats, Floats, Bools]:
    """Each term's lower and higher value, and the pairs of terms that both have no third."""
    terms = fit.basis.terms
    low, high = np.array([_two_values(model, term) for term in terms]).reshape(-1, 2).T
    share = (fit.pooled.mean[terms] - low) / (high - low)
    spread = fit.pooled.sd[terms] / (high - low)
    two_valued = np.isclose(spread * spread, share * (1 - share), rtol=1e-9, atol=0)
    return low, high, np.outer(two_valued, two_valued) & ~np.eye(len(terms), dtype=bool)


def _are_few(people: Floats, fit: Fit) -> Bools:
    least = fit.pooled.min_cell
    return np.asarray((people > 1e-4) & (people < least - 0.5) & (least > 1))


def _two_values(model: Regression, term: int) -> tuple[float, float]:
    values = model.layout.dictionary.get(model.names[term], UNDECLARED).values or ()
    return (min(values), max(values)) if len(values) == 2 else (0, 1)

"""Which terms' covariances to withhold. The matrix's inverse counts the people with each pair."""

import numpy as np

from veilfit.analyses.regression.family import Fit
from veilfit.analyses.regression.model import Regression
from veilfit.common.arrays import Bools
from veilfit.plan.columns import UNDECLARED


def in_small_cells(model: Regression, fit: Fit) -> Bools:
    """By the fit's terms: the two-valued ones whose table with another has a cell of a few people.

    A cell is measured by its share of the information, which is all that a reader could find.
    """
    basis, pooled, small = fit.basis, fit.pooled, np.zeros(len(fit.basis.terms), bool)
    if not model.intercept or fit.information is None:
        return small
    low, high = np.array([_two_values(model, term) for term in basis.terms]).T
    share, spread = (
        (pooled.mean[basis.terms] - low) / (high - low),
        pooled.sd[basis.terms] / (high - low),
    )
    paired = np.flatnonzero(np.isclose(spread * spread, share * (1 - share), rtol=1e-9, atol=0))
    # From the standardised terms to indicators of the higher value. Term 0 is the intercept.
    to_indicators = np.diag(basis.scale / (high - low))[paired]
    to_indicators[:, 0] = ((basis.centre - low) / (high - low))[paired]
    for start in range(0, model.likelihood.predictors * len(small), len(small)):
        information = fit.information[start:, start:][: len(small), : len(small)]
        people = information * (pooled.counts.people / information[0, 0])
        both, each = to_indicators @ people @ to_indicators.T, to_indicators @ people[0]
        cells = np.array(
            [both, each - both, each[:, None] - both, people[0, 0] - each - each[:, None] + both]
        )
        few = ((cells > 1e-4) & (cells < pooled.min_cell - 0.5)).any(axis=0)
        np.fill_diagonal(few, False)
        small[paired] |= few.any(axis=0) & (pooled.min_cell > 1)
    return small


def _two_values(model: Regression, term: int) -> tuple[float, float]:
    values = model.layout.dictionary.get(model.names[term], UNDECLARED).values or ()
    return (min(values), max(values)) if len(values) == 2 else (0, 1)

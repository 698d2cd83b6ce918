"""Probit regression by Newton's method, for model = "custom"."""

import numpy as np
from scipy.special import log_ndtr


def site(x, y, query, memory, **options):
    """All that leaves a site: the score and the information at the coefficients in `query`."""
    if not np.isin(y, (0, 1)).all():
        raise ValueError("the response must be 0 or 1")
    sign, eta = 2 * y - 1, x @ query
    ratio = sign * np.exp(-(eta**2 + np.log(2 * np.pi)) / 2 - log_ndtr(sign * eta))
    information = (x.T * ratio * (ratio + eta)) @ x
    return np.vstack([ratio @ x, information])


def lead(total, terms, tolerance=1e-10):
    """Sees totals only. What it returns is the result's `value`."""
    size = len(terms)
    beta = np.zeros(size)
    while True:
        opened = total(beta, size + size * size)
        score, covariance = opened[:size], np.linalg.inv(opened[size:].reshape(size, size))
        beta = beta + covariance @ score
        if score @ covariance @ score < tolerance:
            se = np.sqrt(np.diag(covariance))
            return {term: {"estimate": beta[i], "se": se[i]} for i, term in enumerate(terms)}

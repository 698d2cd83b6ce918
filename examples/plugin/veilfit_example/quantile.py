"""Quantile regression, as a cvxpy problem."""

import cvxpy as cp


def problem(x, y, tau=0.5):
    """One site's part of the objective. veilfit minimises the sum of these."""
    beta = cp.Variable(x.shape[1])
    errors = y - x @ beta
    return cp.Problem(cp.Minimize(cp.sum(cp.maximum(tau * errors, (tau - 1) * errors))))

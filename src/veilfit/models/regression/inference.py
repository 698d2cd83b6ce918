"""From standardised coefficients to a table on the data's own scale."""

import math
from statistics import NormalDist

import numpy as np

from veilfit.arrays import Floats
from veilfit.models.base import Entry
from veilfit.solvers import linear
from veilfit.solvers.problem import Solution

Z_95 = NormalDist().inv_cdf(0.975)


def penalized_terms(names: list[str], beta: Floats, sd: Floats) -> dict[str, Entry]:
    return {
        name: {"estimate": estimate, "standardized": standardized}
        for name, estimate, standardized in zip(
            names, (beta / sd).tolist(), beta.tolist(), strict=True
        )
    }


def tested_terms(names: list[str], solution: Solution, sd: Floats) -> dict[str, Entry]:
    """Wald intervals and p-values of the terms that are not aliased."""
    assert solution.hessian is not None
    free = np.delete(np.arange(len(names)), solution.aliased)
    covariance = linear.solve(solution.hessian[np.ix_(free, free)], np.eye(len(free)))
    errors = np.sqrt(covariance.diagonal()) / sd[free]
    return {
        names[term]: wald(float(solution.beta[term] / sd[term]), float(se))
        for term, se in zip(free, errors, strict=True)
    }


def wald(estimate: float, se: float) -> Entry:
    return {
        "estimate": estimate,
        "se": se,
        "lower": estimate - Z_95 * se,
        "upper": estimate + Z_95 * se,
        "p": math.erfc(abs(estimate / se) / math.sqrt(2)),
    }


def aliased() -> Entry:
    return dict.fromkeys(("estimate", "se", "lower", "upper", "p"))

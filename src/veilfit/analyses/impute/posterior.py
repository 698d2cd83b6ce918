"""From each chain's totals to the posterior of one column's model, in exact arithmetic.

The chains run along the first axis of every array.
"""

from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics import exact

# A predictor is aliased when less than this share of the largest curvature is its own.
_ALIASED = 1e-10
# The normal prior of a log odds ratio, for a level or for one SD of a number. It matters only
# where one chain's draws happen to empty a cell, as the pseudo-rows of mice do.
PRIOR_SD = 5.0
# Newton's step is cut to this length in any coefficient, since no second round can correct it.
_LONGEST_STEP = 1.0


class Posterior(NamedTuple):
    estimate: Floats
    root: Floats
    # For a number: the residuals' sum of squares, and its degrees of freedom.
    residuals: Floats

    @property
    def aliased(self) -> Bools:
        """The coefficients that some chain holds at zero."""
        return np.asarray((self.root.diagonal(axis1=1, axis2=2) == 0).any(axis=0))


def of_number(products: Floats, predictors: Ints, own: int, rows: int) -> Posterior:
    """Of least squares under the usual flat prior, as in mice's `norm`."""
    root = inverse_root(products[:, predictors[:, None], predictors])
    turned = exact.total(root * products[:, predictors, own, None], axis=1)
    squares = (products[:, own, own] - exact.total(turned * turned)).clip(0)
    df = rows - np.count_nonzero(root.diagonal(axis1=1, axis2=2), axis=1)
    return Posterior(exact.total(root * turned[:, None]), root, np.array([squares, df]))


def of_category(theta: Floats, gradient: Floats, hessian: Floats, free: Bools) -> Posterior:
    """Normal, one Newton step from the chain's last estimate. What is not `free` is zero.

    The estimate moves by under a standard error between iterations, and a step squares that.
    """
    gradient = gradient - exact.total(hessian * (theta * ~free)[:, None])
    theta, precision = theta * free, 1 / (PRIOR_SD * PRIOR_SD)
    root = inverse_root((hessian + precision * np.eye(len(free))) * (free & free[:, None]))
    turned = exact.total(root * (gradient + precision * theta)[:, :, None], axis=1)
    step = exact.total(root * turned[:, None])
    length = np.abs(step).max(axis=1, keepdims=True, initial=0) / _LONGEST_STEP
    return Posterior(theta - step / length.clip(1), root, np.zeros((2, len(theta))))


def inverse_root(matrices: Floats) -> Floats:
    """Upper triangles R such that R R' is each matrix's inverse, without its aliased terms."""
    rest, size = matrices.copy(), matrices.shape[-1]
    least = _ALIASED * matrices.diagonal(axis1=1, axis2=2).max(axis=1, initial=0)
    root = np.tile(np.eye(size), (len(rest), 1, 1))
    for term in range(size):
        pivot, later = rest[:, term, term], slice(term + 1, None)
        pivot = np.where(pivot > least, pivot, np.inf)[:, None]
        share = (rest[:, term, later] / pivot)[:, None]
        rest[:, later, later] -= rest[:, later, term, None] * share
        root[:, : term + 1, later] -= root[:, : term + 1, term, None] * share
        root[:, :, term] /= np.sqrt(pivot)
    return root

"""Which combinations of coefficients the rows determine, where some terms have no estimate."""

import numpy as np

from veilfit.analyses.regression.write_up import WriteUp
from veilfit.common.arrays import Bools, Floats


def are_estimable(write_up: WriteUp, along: Floats) -> Bools:
    """For one linear predictor's combinations, each a row with a weight for every term.

    The fit takes a constant or aliased term's coefficient as zero. A combination is estimable if
    no other choice would change it. Weights are in the basis's units.
    """
    fit, fitted = write_up.fit, write_up.fitted.terms
    assert fit.solution.curvature is not None
    hessian, kept = fit.solution.curvature.hessian, np.isin(fitted, fit.basis.terms)
    free, aliased = np.flatnonzero(kept), np.flatnonzero(~kept)
    unexplained = along[:, np.setdiff1d(write_up.reported, fitted)]
    if len(aliased):
        relation = np.linalg.solve(hessian[np.ix_(free, free)], hessian[np.ix_(free, aliased)])
        rest = along[:, fitted[aliased]] - along[:, fitted[free]] @ relation
        unexplained = np.hstack([unexplained, rest])
    size = np.abs(along).max(axis=1, initial=0)
    return np.asarray(np.abs(unexplained).max(axis=1, initial=0) <= 1e-6 * size)

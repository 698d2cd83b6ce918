"""A random-effects meta-analysis by REML, as metafor's rma. These are final figures."""

import math

import numpy as np
import scipy
from scipy import special

from veilfit.analyses.regression.inference import wald_table
from veilfit.analyses.regression.result import Meta
from veilfit.common.arrays import Floats

_GRID = 200


def pool_estimates(term: str, estimates: Floats, errors: Floats) -> Meta:
    """It takes two or more."""
    variances, df = errors**2, len(estimates) - 1
    tau2, weights = between_variance(estimates, variances), 1 / variances
    q = float(weights @ (estimates - np.average(estimates, weights=weights)) ** 2)
    # Higgins and Thompson's typical variance within a site.
    typical = df * weights.sum() / (2 * np.triu(np.outer(weights, weights), 1).sum())
    weights = 1 / (variances + tau2)
    mean, se = float(np.average(estimates, weights=weights)), float(weights.sum() ** -0.5)
    (pooled,) = wald_table(np.array([mean]), np.array([se]), None)
    reach = float(special.ndtri(0.975)) * math.sqrt(tau2 + se * se)
    return Meta(
        mean,
        se,
        pooled.lower,
        pooled.upper,
        pooled.p,
        term=term,
        sites=len(estimates),
        tau2=tau2,
        q=q,
        q_p=float(special.chdtrc(df, q)),
        i2=float(tau2 / (tau2 + typical)),
        prediction_lower=mean - reach,
        prediction_upper=mean + reach,
    )


def between_variance(estimates: Floats, variances: Floats) -> float:
    """The restricted likelihood can have several peaks, so each is found and the highest taken."""

    def weights_and_squares(tau2: float) -> tuple[Floats, Floats]:
        weights = 1 / (variances + tau2)
        return weights, (estimates - np.average(estimates, weights=weights)) ** 2

    def loglik(tau2: float) -> float:
        weights, squares = weights_and_squares(tau2)
        return float(np.log(weights).sum() - np.log(weights.sum()) - weights @ squares)

    def slope(tau2: float) -> float:
        weights, squares = weights_and_squares(tau2)
        return float(weights**2 @ (squares + 1 / weights.sum()) - weights.sum())

    least = variances.min() / 1000
    grid = np.append(0, np.geomspace(least, 4 * (np.ptp(estimates) ** 2 + variances.max()), _GRID))
    rises = np.array(list(map(slope, grid))) > 0
    peaks = [
        scipy.optimize.brentq(slope, grid[place], grid[place + 1], xtol=least * 1e-12, rtol=1e-13)
        for place in np.flatnonzero(rises[:-1] & ~rises[1:])
    ]
    return float(max([0.0, *peaks], key=loglik))

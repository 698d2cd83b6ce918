"""The Aalen-Johansen estimator, from pooled counts at each step."""

from typing import NamedTuple

import numpy as np
from scipy import special

from veilfit.common.arrays import Floats, Ints

_Z = float(special.ndtri(0.975))


class Estimates(NamedTuple):
    incidence: Floats
    se: Floats
    lower: Floats
    upper: Floats


def aalen_johansen(at_risk: Ints, events: Ints, any_events: Ints) -> Estimates:
    """Of the cause with these `events`, with a 95% band on the log scale, as in R's survfit.

    The variance is the delta method's. Without late entry it equals the infinitesimal jackknife's.
    """
    size = np.where(at_risk > 0, at_risk, np.inf)
    hazard = events / size
    free_before = np.append(1, np.cumprod(1 - any_events / size)[:-1])
    incidence = np.cumsum(free_before * hazard)

    def carried(weights: Floats) -> Floats:
        """The sum, over steps s up to t, of weights[s] * (incidence[t] - incidence[s])."""
        return np.cumsum(free_before * hazard * np.append(0, np.cumsum(weights)[:-1]))

    survivors = np.where(at_risk > any_events, at_risk - any_events, np.inf)
    greenwood = any_events / size / survivors
    # The same sum with the differences squared, by its increments, which are never negative.
    once = carried(greenwood)
    variance = np.cumsum(free_before * hazard * (once + np.append(0, once[:-1])))
    variance += np.cumsum(free_before**2 * hazard * (1 - hazard) / size)
    variance -= 2 * carried(free_before * hazard / size)
    se = np.sqrt(variance.clip(0))
    spread = np.exp(_Z * se / np.where(incidence > 0, incidence, np.nan))
    return Estimates(incidence, se, incidence / spread, np.minimum(1, incidence * spread))

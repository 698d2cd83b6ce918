"""From pooled counts at each step to curves, medians and the log-rank test, as in R's survival."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from veilfit.analyses.km.result import Median
from veilfit.common.arrays import Floats, Ints
from veilfit.display.result import Test

_Z = float(special.ndtri(0.975))
# How near to one half a curve must be to count as lying on it; R uses the same.
_ON_HALF = float(np.sqrt(np.finfo(float).eps))


class Estimates(NamedTuple):
    survival: Floats
    se: Floats
    lower: Floats
    upper: Floats

    def median(self, times: Floats) -> Median:
        return Median(*(_reaches_half(times, c) for c in (self.survival, self.lower, self.upper)))

    def listed(self, steps: Ints | slice = slice(None)) -> dict[str, Any]:
        return {key: values[steps].tolist() for key, values in self._asdict().items()}


def product_limit(at_risk: Floats, events: Floats) -> Floats:
    """Steps run along the last axis."""
    return np.cumprod(1 - ratio(events, at_risk), axis=-1, dtype=np.float64)


def estimate(at_risk: Floats, events: Floats, added_variance: Floats | float = 0) -> Estimates:
    """With Greenwood's error."""
    survival = product_limit(at_risk, events)
    greenwood = np.cumsum(ratio(events, at_risk * (at_risk - events)))
    return with_band(survival, survival**2 * greenwood + added_variance)


def with_band(survival: Floats, variance: Floats) -> Estimates:
    """A 95% band on the log scale. A curve at zero has neither that nor an error."""
    alive = np.where(survival > 0, survival, np.nan)
    se = np.sqrt(np.where(survival > 0, variance, np.nan))
    with np.errstate(over="ignore"):
        spread = np.exp(_Z * se / alive)
    return Estimates(survival, se, alive / spread, np.minimum(1, alive * spread))


def excess_events(at_risk: Floats, events: Floats) -> Floats:
    """Observed less expected events in each group. The last axes are group, stratum and step."""
    hazard = ratio(events.sum(axis=-3, keepdims=True), at_risk.sum(axis=-3, keepdims=True))
    return np.asarray((events - at_risk * hazard).sum(axis=(-2, -1)))


def logrank(at_risk: Floats, events: Floats, added_variance: Floats | float = 0) -> Test | None:
    """None unless two groups were at risk together at an event."""
    excess = excess_events(at_risk, events)
    at_risk = at_risk.reshape(len(excess), -1)
    everyone, died = at_risk.sum(axis=0), events.sum(axis=0).ravel()
    shares = ratio(at_risk, everyone)
    weighted = shares * ratio(died * (everyone - died), everyone - 1)
    variance = np.diag(weighted.sum(axis=1)) - weighted @ shares.T + added_variance
    return chi_squared(excess, variance)


def chi_squared(excess: Floats, variance: Floats) -> Test | None:
    """On as many degrees of freedom as the variance has directions."""
    sizes, directions = np.linalg.eigh(variance)
    kept = sizes > 1e-10 * max(1, sizes[-1])
    if not (df := int(kept.sum())):
        return None
    chisq = float(((excess @ directions[:, kept]) ** 2 / sizes[kept]).sum())
    return Test(chisq, df, float(special.chdtrc(df, chisq)))


def ratio(top: Floats, bottom: Floats) -> Floats:
    return np.asarray(top / np.where(bottom > 0, bottom, np.inf))


def _reaches_half(times: Floats, curve: Floats) -> float | None:
    """The first time at or below one half; the middle of the stretch if it lies on it."""
    reached = np.flatnonzero(curve < 0.5 + _ON_HALF)
    if not len(reached):
        return None
    first = last = reached[0]
    if curve[first] > 0.5 - _ON_HALF and len(lower := np.flatnonzero(curve < curve[first])):
        last = lower[0]
    return float(times[first] + times[last]) / 2

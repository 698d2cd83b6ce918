"""From opened totals to the figures of a result. Nothing here decides a query."""

import math

import numpy as np
from scipy import special

from veilfit.analyses.operating_points import points
from veilfit.analyses.validation.result import Bins
from veilfit.common.arrays import Floats, Ints
from veilfit.display.result import Estimate

_Z = float(special.ndtri(0.975))


def wald(estimate: float, variance: float, null: float = 0.0) -> Estimate:
    """NaN is withheld. So is a variance of zero, as of an AUC of 1, which gives no interval."""
    if math.isnan(estimate):
        return Estimate()
    if not variance > 1e-20:
        return Estimate(float(estimate))
    estimate, se = float(estimate), math.sqrt(variance)
    p = float(2 * special.ndtr(-abs(estimate - null) / se))
    return Estimate(estimate, se, estimate - _Z * se, estimate + _Z * se, p)


def share_of_pairs(estimate: float, variance: float) -> Estimate:
    """An AUC or a concordance. Its p tests one half."""
    found = wald(estimate, variance, null=0.5)
    if found.lower is not None and found.upper is not None:
        found.lower, found.upper = max(found.lower, 0.0), min(found.upper, 1.0)
    return found


def placements(counts: Floats) -> Floats:
    """By class and bin, the share of the other class that a row there is ranked rightly against."""
    below = (np.cumsum(counts, axis=1) - counts / 2) / counts.sum(axis=1, keepdims=True)
    return np.array([1 - below[1], below[0]])


def delong_variance(counts: Floats) -> float:
    """`counts` has the rows of each class in each bin. Rows in one bin count as tied."""
    sizes, placed = counts.sum(axis=1), placements(counts)
    spread = placed - (counts * placed).sum(axis=1, keepdims=True) / sizes[:, None]
    return float(((counts * spread**2).sum(axis=1) / (sizes * (sizes - 1))).sum())


def calibration_bins(counts: Ints, risks: Floats, independent: bool) -> Bins:
    """`counts` has the rows of each class in each bin."""
    n, events = counts.sum(axis=0), counts[1]
    middle = (events + _Z**2 / 2) / (n + _Z**2)
    reach = _Z * np.sqrt(events * (n - events) / n + _Z**2 / 4) / (n + _Z**2)
    limits = np.array([middle - reach, middle + reach]).clip(0, 1)
    lower, upper = (limits if independent else np.full(limits.shape, None)).tolist()
    predicted, observed = (risks / n).tolist(), (events / n).tolist()
    return Bins(n.tolist(), events.tolist(), predicted, observed, lower, upper)


def operating_points(counts: Ints, edges: Floats) -> points.OperatingPoints:
    """At each edge between two bins, with the net benefit."""
    (negatives, positives), n, odds = counts.sum(axis=1), counts.sum(), np.exp(edges)
    found, (false, true) = points.operating_points(counts, edges), points.above_edges(counts)
    found.net_benefit = ((true - false * odds) / n).tolist()
    found.net_benefit_of_all = ((positives - negatives * odds) / n).tolist()
    return found

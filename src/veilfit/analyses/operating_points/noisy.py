"""Operating points and average precision from noisy counts by class, laid out as in `points`."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from veilfit.analyses.operating_points.points import (
    LEAST_POINTS,
    OperatingPoints,
    above_edges,
    points_from,
    precision_averaged,
)
from veilfit.common.arrays import Floats

# A count must be this many SDs of its noise before anything is divided by it.
_CLEAR = 3
_REDRAWS = 40


class NoisyPoints(NamedTuple):
    """Each is None if the noise hides it."""

    points: OperatingPoints | None = None
    average_precision: float | None = None
    average_precision_noise: float | None = None


# Final figures.
def noisy_points(counts: Floats, edges: Floats, sd: float) -> NoisyPoints:
    """`sd` is the noise in each count."""
    bins, classes = counts.shape[1], counts.sum(axis=1)
    bins_above, above = np.arange(bins - 1, 0, -1), _monotone_above(counts)
    clear = above.sum(axis=0) > _CLEAR * sd * np.sqrt(2 * bins_above)
    clear &= above.sum(axis=0) < classes.sum()
    if classes.min() <= _CLEAR * sd * np.sqrt(bins) or not clear.any():
        return NoisyPoints()
    above, bins_above = above[:, clear], bins_above[clear]
    points = points_from(above, classes, edges[clear])
    recall, precision = np.array(points.recall), np.array(points.precision)
    of_recall = bins_above * (1 - recall) ** 2 + (bins - bins_above) * recall**2
    of_precision = bins_above * (precision**2 + (1 - precision) ** 2)
    points.recall_noise = (sd * np.sqrt(of_recall) / classes[1]).tolist()
    points.precision_noise = (sd * np.sqrt(of_precision) / above.sum(axis=0)).tolist()

    if clear.sum() < LEAST_POINTS:
        return NoisyPoints(points)
    # The figure is no smooth function of the counts, so its noise is found by adding more.
    redrawn = counts + np.random.default_rng(0).normal(0, sd, (_REDRAWS, *counts.shape))
    others = [
        precision_averaged(_monotone_above(other)[:, clear], other.sum(axis=1))
        for other in redrawn
        if other.sum(axis=1).min() > 1
    ]
    return NoisyPoints(points, precision_averaged(above, classes), float(np.std(others, ddof=1)))


def _monotone_above(counts: Floats) -> Floats:
    """Clipping each count at zero would bias their sums."""
    falling = [isotonic_regression(own, increasing=False).x for own in above_edges(counts)]
    return np.asarray(np.clip(falling, 0, counts.sum(axis=1, keepdims=True)))

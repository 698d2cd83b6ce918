"""A classifier's operating points and average precision, from its counts by class in bins.

`counts` has a row for the negatives and one for the positives, and a column for each bin of the
score, from the lowest. `edges` lie between the bins, on the log-odds scale.
"""

import numpy as np
from scipy.special import expit, logit

from veilfit.common.arrays import Array, Floats
from veilfit.display.result import Part

# The slope of the ROC curve, as log-odds against log-odds, beyond its last point.
_TAIL_SLOPES = 0.4, 1.0
_STEPS = 2000
# With fewer, the curve between them can put the average precision off by a factor of four.
LEAST_POINTS = 3


class OperatingPoints(Part):
    """A row is flagged if its predicted probability is above the threshold."""

    threshold: list[float]
    # A share of all rows.
    flagged: list[float]
    recall: list[float]
    precision: list[float]
    false_positive_rate: list[float]
    # In a validation: that of Vickers and Elkin, and that of flagging everyone.
    net_benefit: list[float] | None = None
    net_benefit_of_all: list[float] | None = None
    # In a private fit, the SD that noise adds.
    recall_noise: list[float] | None = None
    precision_noise: list[float] | None = None


def above_edges(counts: Array) -> Floats:
    """The rows of each class above each edge."""
    return np.cumsum(counts[:, :0:-1], axis=1, dtype=np.float64)[:, ::-1]


# Final figures.
def operating_points(counts: Array, edges: Floats) -> OperatingPoints:
    return points_from(above_edges(counts), counts.sum(axis=1), edges)


def points_from(above: Floats, classes: Array, edges: Floats) -> OperatingPoints:
    false, true = above
    return OperatingPoints(
        threshold=expit(edges).tolist(),
        flagged=((false + true) / classes.sum()).tolist(),
        recall=(true / classes[1]).tolist(),
        precision=(true / (false + true)).tolist(),
        false_positive_rate=(false / classes[0]).tolist(),
    )


# Final figure.
def average_precision(counts: Array, running: Array) -> float | None:
    """The mean of the precision at each positive row, as scikit-learn defines it.

    Only wide bins are counted by class, so the ROC curve is drawn straight between their edges,
    as log-odds against log-odds. `running` are the rows up to each change of the score: rows
    between two of them are tied. None if the bins are too few to show the curve.
    """
    if counts.shape[1] <= min(LEAST_POINTS, len(running) - 1):
        return None
    return precision_averaged(above_edges(counts), counts.sum(axis=1), running)


def precision_averaged(above: Floats, classes: Array, running: Array | None = None) -> float:
    rows = float(classes.sum())
    false, true = _smooth_curve(above, classes)
    if running is None:
        flagged = np.geomspace(1, max(rows, 1), _STEPS)
    else:
        flagged = np.append(rows - running[-2::-1], rows)
    found = np.interp(flagged, false + true, true)
    return float(np.diff(found, prepend=0) @ (found / flagged) / classes[1])


def _smooth_curve(above: Floats, classes: Array) -> Floats:
    """The false and the true positives along the whole curve, from the highest threshold."""
    # A bin with one class only is a corner of the curve, and half a row stands in for none.
    margin = np.minimum(0.5 / classes[:, None], 0.25)
    x, y = logit(np.clip(above[:, ::-1] / classes[:, None], margin, 1 - margin))
    slope = 1.0
    if len(x) > 1 and (run := x[:3][-1] - x[0]) > 0:
        slope = float(np.clip((y[:3][-1] - y[0]) / run, *_TAIL_SLOPES))
    x, y = np.r_[x[0] - 20, x, x[-1] + 20], np.r_[y[0] - 20 * slope, y, y[-1] + 20]
    places = np.linspace(0, len(x) - 1, 200 * (len(x) - 1) + 1)
    rates = [expit(np.interp(places, np.arange(len(x)), side)) for side in (x, y)]
    return np.asarray(np.c_[[0, 0], rates, [1, 1]] * classes[:, None])

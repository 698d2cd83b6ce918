"""Loss, AUC and the ROC curve, from sums over held-out rows."""

import numpy as np

from veilfit.analyses.trained.result import Roc
from veilfit.common.arrays import Floats, Ints

_ROC_POINTS = 200


def losses(scores: Floats, y: Floats, logistic: bool) -> Floats:
    """Each row's log loss or squared error."""
    return np.asarray(np.logaddexp(0, scores) - y * scores if logistic else (scores - y) ** 2)


def bins_of(scores: Floats, y: Floats, edges: Floats) -> Ints:
    """Each row's slot in a histogram of the negatives that is followed by one of the positives."""
    return np.asarray(np.searchsorted(edges, scores) + (len(edges) + 1) * (y == 1), np.int64)


def histogram(scores: Floats, y: Floats, edges: Floats) -> Ints:
    return np.bincount(bins_of(scores, y, edges), minlength=2 * (len(edges) + 1))


# Final figure.
def auc(counts: Floats) -> float | None:
    """Rows in one bin count as tied. Noisy counts may be negative; clipping them would bias it."""
    negatives, positives = counts.reshape(2, -1)
    if min(negatives.sum(), positives.sum()) <= 0:
        return None
    pairs = positives @ (np.cumsum(negatives) - negatives / 2)
    return float(np.clip(pairs / (negatives.sum() * positives.sum()), 0, 1))


def exact_auc(scores: Floats, y: Floats) -> float | None:
    return auc(histogram(scores, y, np.unique(scores)).astype(np.float64))


# Final figure.
def auc_noise(counts: Floats, sd: float) -> float | None:
    """The SD that noise of `sd` in each count adds to the AUC, to first order."""
    if (area := auc(counts)) is None:
        return None
    halves = counts.reshape(2, -1)
    totals = halves.sum(axis=1, keepdims=True)
    below = (np.cumsum(halves, axis=1) - halves / 2) / totals
    slopes = np.array([1 - below[1] - area, below[0] - area]) / totals
    return float(sd * np.linalg.norm(slopes))


def roc(counts: Floats) -> Roc:
    """Made monotone, for noisy counts, and thinned to what a figure needs."""
    falling = counts.reshape(2, -1)[:, ::-1]
    rates = np.cumsum(falling, axis=1) / falling.sum(axis=1, keepdims=True)
    rates = np.maximum.accumulate(rates.clip(0, 1), axis=1)
    rates = np.hstack([np.zeros((2, 1)), rates[:, :-1], np.ones((2, 1))])
    _, kept = np.unique((rates.sum(axis=0) * _ROC_POINTS / 2).astype(int), return_index=True)
    return Roc(*rates[:, kept].tolist())

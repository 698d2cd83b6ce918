"""The trees that a site could grow by itself, for its steward to compare. Nothing here leaves it.

They need no noise and choose each split greedily, or the comparison would flatter the shared model.
The work depends on the table's size alone.
"""

import numpy as np
from scipy.special import expit, logit

from veilfit.analyses.boost.trees import Rows
from veilfit.analyses.trained.scores import losses
from veilfit.common.arrays import Array, Floats, Ints

_TREES, _DEPTH, _RATE, _BINS = 150, 4, 0.1, 32
# Added to a leaf's curvature.
_RIDGE = 10
# A tree's splits are chosen on a sample of about so many cells, and its values on all rows.
_SAMPLED_CELLS = 300_000
# One row in so many chooses the number of trees.
_TUNING = 8


def scores_alone(training: Rows, y: Floats, held_out: Rows, logistic: bool) -> Floats:
    """Of the held-out rows."""
    rng, count = np.random.default_rng(0), len(y)
    bins = np.array([_binned(name, training, y, held_out) for name in training.columns])
    tuning, fitting = np.split(rng.permutation(count), [count // _TUNING])
    first = float(logit((y.sum() + 0.5) / (count + 1)) if logistic else y.mean())
    scores = np.full(bins.shape[1], first)
    best, least = scores[count:].copy(), np.inf
    for _ in range(_TREES):
        mean = expit(scores[fitting]) if logistic else scores[fitting]
        terms = np.array([y[fitting] - mean, mean * (1 - mean) if logistic else np.ones(len(mean))])
        some = rng.permutation(len(fitting))[: max(_SAMPLED_CELLS // len(bins), 2000)]
        leaves = np.zeros(bins.shape[1], np.int64)
        for column, cut in _best_splits(bins[:, fitting[some]], terms[:, some]):
            leaves = 2 * leaves + (bins[column] > cut)
        errors, curvatures = (np.bincount(leaves[fitting], own, 1 << _DEPTH) for own in terms)
        scores += (_RATE * errors / (curvatures + _RIDGE))[leaves]
        loss = losses(scores[tuning], y[tuning], logistic).sum()
        best, least = np.where(loss <= least, scores[count:], best), min(loss, least)
    return best


def _binned(name: str, training: Rows, y: Floats, held_out: Rows) -> Array:
    """The training rows, and then the held-out ones. A missing number has the last bin."""
    own = training.columns[name]
    values = np.append(own, held_out.columns[name])
    if (variable := training.variables[name]).kind == "factor":
        levels = len(variable.levels) + 1
        lift = np.bincount(own, y - y.mean(), levels) / (np.bincount(own, minlength=levels) + 50)
        own, values = lift[own], lift[values]
    known = np.sort(np.append(own[~np.isnan(own)], np.inf))
    edges = known[np.arange(1, _BINS - 1) * len(known) // (_BINS - 1)]
    return np.searchsorted(np.append(edges, np.inf), values).astype(np.uint8)


def _best_splits(bins: Array, terms: Floats) -> list[tuple[int, int]]:
    """For each level of a symmetric tree, the column and the last bin that says no."""
    columns, found = len(bins), []
    cells: Ints = bins + _BINS * np.arange(columns)[:, None]
    repeated, leaves = np.tile(terms, columns), np.zeros(bins.shape[1], np.int64)
    for level in range(_DEPTH):
        places, size = (cells + leaves * columns * _BINS).ravel(), columns * _BINS << level
        sums = np.array([np.bincount(places, own, size) for own in repeated])
        below = sums.reshape(2, -1, columns, _BINS).cumsum(axis=-1)
        gains = sum(side[0] ** 2 / (side[1] + _RIDGE) for side in (below, below[..., -1:] - below))
        column, cut = divmod(int(np.sum(gains, axis=0).argmax()), _BINS)
        found.append((column, cut))
        leaves = 2 * leaves + (bins[column] > cut)
    return found

"""A tree's leaf values from its noisy signed sums, and how much each split seemed to matter.

A Newton step would give each leaf its errors over its curvature, G / H. Here the values are the
posterior mean under a normal prior on their signed sums, given G = H * value + noise. So a small or
empty leaf takes its value from its neighbours, and noise alone moves nothing far.
"""

import itertools
from typing import NamedTuple

import numpy as np

from veilfit.analyses.boost import signs
from veilfit.common.arrays import Floats
from veilfit.numerics import exact

# An interaction of one more split is expected to have this share of the variance.
_DEEPER = 0.4
# A leaf's curvature is raised by so many SDs of its noise, since too little would overstep.
_CAUTION = 0.3
# Most of a round's trees miss any one effect, so each goes further. At 2 it could diverge.
_OVERSTEP = 1.8


class Prior(NamedTuple):
    # Of a split's own effect, for a column of usual promise.
    sd: float
    # The variance of G from sampling, for each unit of H.
    sampling: float
    # No value goes beyond this.
    limit: float


class Evidence(NamedTuple):
    """Squared z-scores less 1, so about zero for what has no effect."""

    splits: list[float]
    pairs: dict[tuple[int, int], float]


def leaf_values(
    opened: Floats, noise: float, curvature_weight: float, prior: Prior, promise: Floats
) -> tuple[Floats, Evidence]:
    """`opened` has a row of weighted sums for G, and one for H times its weight.

    `promise` is that of each split's column, and about 1.
    """
    depth = len(promise)
    plain, weights, leaves = signs.plain(depth).astype(np.float64), signs.weights(depth), 1 << depth
    errors, curvatures = (exact.times(plain, own / weights) / leaves for own in opened)
    covariance = _from_signed(np.square(noise / weights / leaves), depth)
    curvatures = (curvatures.clip(0) + _CAUTION * np.sqrt(covariance[0, 0])) / curvature_weight
    covariance += np.diag(prior.sampling * curvatures)

    variances = np.full(leaves, prior.sd * prior.sd / _DEEPER)
    for split, own in enumerate(promise):
        variances[np.arange(leaves) >> split & 1 == 1] *= _DEEPER * np.sqrt(own)
    variances[0] = prior.sd * prior.sd
    expected = _from_signed(variances, depth) * curvatures
    solved = exact.solve(curvatures[:, None] * expected + covariance, errors)
    values = exact.times(expected, solved).clip(-prior.limit, prior.limit)
    # Every tree of a round finds the same mean, so only the rest may be overstepped.
    mean = exact.dot(values, curvatures) / exact.total(curvatures)
    return mean + _OVERSTEP * (values - mean), _evidence(errors, curvatures, covariance, depth)


def _from_signed(variances: Floats, depth: int) -> Floats:
    """The covariance of the leaves, if their signed sums are independent with these variances."""
    numbers = np.arange(1 << depth)
    by_difference = exact.times(signs.plain(depth).astype(np.float64), variances)
    return np.asarray(by_difference[numbers[:, None] ^ numbers])


def _evidence(errors: Floats, curvatures: Floats, covariance: Floats, depth: int) -> Evidence:
    def centred(contrasts: Floats) -> Floats:
        return np.asarray(contrasts - exact.times(contrasts, shares)[:, None])

    shares, pairs = curvatures / exact.total(curvatures), itertools.combinations(range(depth), 2)
    own, paired = centred(signs.plain(depth)[1 << np.arange(depth)].astype(np.float64)), list(pairs)
    contrasts = centred(np.array([*own, *(own[a] * own[b] for a, b in paired)]))
    variances = exact.total(exact.product(contrasts, covariance) * contrasts)
    excess = (np.square(exact.times(contrasts, errors)) / variances - 1).tolist()
    return Evidence(excess[:depth], dict(zip(paired, excess[depth:], strict=True)))

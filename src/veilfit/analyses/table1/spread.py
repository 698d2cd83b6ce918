"""Where a private Table 1 centres each number, and how far out it follows it.

Noise grows with that reach, and honest bounds are far wider than the data. So the reach comes from
a noisy histogram. It decides what is lost to clipping, and never how much a person is protected.
"""

import math
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.numerics import exact

EVEN_BINS = 128
# Towards zero, where skewed columns crowd, each doubling has four bins.
_NEAR_ZERO = np.ldexp([[1.0], [1.25], [1.5], [1.75]], np.arange(-18, -4)).ravel()
_DECILES = np.array([0.1, 0.5, 0.9])
# A normal column's outer deciles lie this many SDs from its median.
_DECILE_SDS = 1.28
# With more noise than this in a share of the people, the deciles say too little.
_MOST_SHARE_NOISE = 0.08
# Width is free while its noise is less: in standard errors of a mean, and as a share of a variance.
_FREE_IN_MEAN, _FREE_IN_VARIANCE = 1.0, 0.05


class Spread(NamedTuple):
    centre: float
    # The SD of the bulk of the values, and the distance that next to nobody passes.
    scale: float
    reach: float
    # The distance to the further bound.
    furthest: float
    # The longer side of the middle 80%, over the shorter.
    skew: float = 1


def bin_edges(low: float, high: float) -> Floats:
    even = low + (high - low) * (np.arange(1, EVEN_BINS) / EVEN_BINS)
    near = min(max(0, low), high) + (high - low) * np.concatenate([-_NEAR_ZERO, _NEAR_ZERO])
    return np.unique(np.concatenate([[low, high], even, near[(near > low) & (near < high)]]))


def find_spread(edges: Floats, below: Floats, noise: float, people: float) -> Spread:
    """`below` counts the people below each edge, with noise of that SD."""
    low, high = edges[[0, -1]].tolist()
    if noise > _MOST_SHARE_NOISE * people:
        half = (high - low) / 2
        return Spread(low + half, half, half, half)
    first, centre, last = exact.interpolate(_DECILES * people, below, edges).tolist()
    furthest = max(centre - low, high - centre)
    short, long = sorted([centre - first, last - centre])
    if not short or not ((edges > first) & (edges < last)).any():
        # Most people share one value, which says nothing of where the others are.
        return Spread(centre, furthest, furthest, furthest)
    # In a lognormal column, with any origin, quantiles at equal steps of the normal score are
    # spaced geometrically. Two steps lead to the decile, and five to the last person in 1,500.
    # Noise alone makes the two sides unequal, so that much of their ratio is discounted.
    ratio = max(1, long / short / (1 + 6 * noise / people))
    growth, reach = math.sqrt(ratio), 0.0
    step = (last - first) * ratio / (1 + ratio) / (1 + growth)
    for _ in range(5 + (people > 10_000) + (people > 100_000)):
        reach, step = reach + step, step * growth
    # A second hump need not follow that curve, so go well past any people who can be seen.
    outermost = exact.interpolate(np.array([4 * noise, people - 4 * noise]), below, edges)
    if 4 * noise < _DECILES[0] * people:
        reach = max(reach, 1.5 * float(np.abs(outermost - centre).max()))
    scale = (last - first) / (2 * _DECILE_SDS)
    return Spread(centre, scale, min(reach, furthest), furthest, ratio)


def with_tail(spread: Spread, beyond: float, noise: float) -> Spread:
    """If people are seen `beyond` the reach, it grows until three would be left of a heavy tail.

    That is one whose count falls with the square of the distance.
    """
    if beyond < max(3, 2 * noise):
        return spread
    return spread._replace(reach=min(spread.reach * math.sqrt(beyond / 3), spread.furthest))


def mean_width(spread: Spread, numbers: int, people: float, noise: float) -> float:
    """The unit of a number's deviations. A person's, over all `numbers`, are clipped to length 1.

    It leaves room for a far value of this number beside ordinary values of the others.
    """
    _, scale, reach, furthest, skew = spread
    needed = math.sqrt(reach * reach + 2 * (numbers - 1) * scale * scale)
    # A skewed column has a larger SD than its bulk, and more to lose.
    free = _FREE_IN_MEAN * min(skew, 2) * scale * math.sqrt(max(people, 0)) / noise
    return min(max(needed, free), furthest * math.sqrt(numbers))


def square_width(spread: Spread, numbers: int, people: float, noise: float) -> float:
    """The same for squared deviations, whose unit is the square of this."""
    _, scale, reach, furthest, _ = spread
    far, ordinary = reach * reach, scale * scale
    needed = math.sqrt(far * far + 6 * (numbers - 1) * ordinary * ordinary)
    free = _FREE_IN_VARIANCE * ordinary * people / noise
    return min(math.sqrt(max(needed, free)), furthest * math.sqrt(math.sqrt(numbers)))

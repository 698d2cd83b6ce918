"""Signed sums over a tree's leaves: the Walsh-Hadamard transform, with whole-number weights.

Sum number s adds a leaf if that says yes to an even number of the splits in the bits of s, and
subtracts it otherwise. So one bit gives a split's own effect, two bits an interaction, and so on.
Noise on plain leaves would spend as much on the deepest interaction as on a split's own effect.
"""

from functools import cache

import numpy as np

from veilfit.common.arrays import Ints

# By the number of splits in a sum.
_WEIGHTS = np.array([5, 10, 6, 3, 1, 1, 1])


@cache
def orders(depth: int) -> Ints:
    return np.array([number.bit_count() for number in range(1 << depth)])


@cache
def plain(depth: int) -> Ints:
    """By sum and leaf, 1 or -1. It is symmetric, and its square is 2^depth times the identity."""
    numbers = np.arange(1 << depth)
    return np.asarray(1 - 2 * (orders(depth)[numbers[:, None] & numbers] % 2))


def weights(depth: int) -> Ints:
    return np.asarray(_WEIGHTS[orders(depth)])


def weighted(depth: int) -> Ints:
    return np.asarray(weights(depth)[:, None] * plain(depth))


def copies(depth: int) -> int:
    """The squared length of what a 1 in any leaf adds to the weighted sums."""
    return int((weights(depth) * weights(depth)).sum())

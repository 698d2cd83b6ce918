"""Terms that a few people all but determine, so that a coefficient would be their outcome.

Each site says at the gate whether any term might be one. Only then does the lead ask, after the
pooled moments are known, who holds how much of each term's sum of squares.
"""

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints

# A term is refused if fewer than min_cell people hold this share, and nobody else a notable one.
_DOMINANT = 0.95
# Where everyone else has one value, k of n people hold only 1 - k/n. The limit follows, to here.
_DOMINANT_AMONG_FEW = 0.9
# Shares are counted in whole steps of this size, and a smaller one is not notable.
_STEP = 0.02
# If they hold that much of the pooled sum, those at one site hold more than this of its own.
_DOMINANT_AT_A_SITE = 0.65
_GLANCE = 4096
COUNTS_PER_TERM = 3


def may_be_concentrated(x: Floats, min_cell: int) -> bool:
    """For one site's rows, each of which is a person. It is true of any term that is refused."""
    rows, few = len(x), min_cell - 1
    if rows < 2 * min_cell:
        return rows > 0
    # Taking the few away also moves the mean.
    limit = _DOMINANT_AT_A_SITE * (rows - few) / rows
    if rows > _GLANCE:
        least_sum = _GLANCE * x[:_GLANCE].var(axis=0)
        x = x[:, few * np.ptp(x, axis=0) ** 2 > limit * least_sum]
    squares = (x - x.mean(axis=0)) ** 2
    squares = squares[:, few * squares.max(axis=0) > limit * squares.sum(axis=0)]
    largest = np.partition(squares, -few, axis=0)[-few:]
    return bool((largest.sum(axis=0) > limit * squares.sum(axis=0)).any())


def count_shares(shares: Floats, people: int) -> Ints:
    """By term: the people with a notable share, their shares in steps, and any dominant person."""
    notable = shares > _STEP
    steps = np.where(notable, np.rint(shares / _STEP), 0)
    dominant = shares >= _limit(1, people)
    return np.array([counted.sum(axis=0) for counted in (notable, steps, dominant)], np.int64)


def is_concentrated(counts: Ints, people: int, min_cell: int) -> Bools:
    notable, steps, dominant = counts.reshape(COUNTS_PER_TERM, -1)
    holds_most = steps * _STEP >= _limit(notable, people)
    return np.asarray((dominant > 0) | ((notable > 0) & (notable < min_cell) & holds_most))


def _limit(few: Ints | int, people: int) -> Floats:
    return np.asarray(np.maximum(_DOMINANT * (1 - few / people), _DOMINANT_AMONG_FEW))

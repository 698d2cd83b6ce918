"""Standardised differences between the groups of a Table 1."""

import itertools
import math

import numpy as np

from veilfit.common.arrays import Floats


def number_difference(means: Floats, sds: Floats) -> float | None:
    """The absolute standardised difference, averaged over pairs of groups."""
    first, second = np.triu_indices(len(means), 1)
    gaps = np.abs(means[first] - means[second])
    with np.errstate(all="ignore"):
        spreads = np.sqrt((sds[first] ** 2 + sds[second] ** 2) / 2)
        return _average(np.where(gaps == 0, 0, gaps / spreads).tolist())


def level_difference(counts: Floats) -> float | None:
    """Yang and Dalton's, for levels by groups: a Mahalanobis distance between groups' shares."""
    found = []
    shares = [column / column.sum() for column in counts.T if column.any()]
    for first, second in itertools.combinations(shares, 2):
        seen = first + second > 0
        # The average of two multinomial covariances has this inverse, by Sherman and Morrison.
        distance = float((2 * (first - second)[seen] ** 2 / (first + second)[seen]).sum())
        overlap = (first * second).any()
        found.append(math.sqrt(distance / (1 - distance / 4)) if overlap else math.inf)
    return _average(found)


def _average(differences: list[float]) -> float | None:
    """Infinite if any pair of groups has nothing in common. None if there is nothing to compare."""
    defined = differences and not any(map(math.isnan, differences))
    return sum(differences) / len(differences) if defined else None

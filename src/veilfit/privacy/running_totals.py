"""Noisy running totals of a histogram, by the square root of the matrix that sums it up.

With noise on each of n counts, a running total's noise grows as sqrt(n). Let C be the lower
triangular matrix whose square takes running totals. Sites release C times the counts, and the lead
applies C again, so that the noise grows as log(n).
"""

from dataclasses import asdict, dataclass
from functools import lru_cache

import numpy as np
from scipy import linalg, optimize

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact
from veilfit.privacy.mechanism import People, Release
from veilfit.sealing.fixed import Slots


@lru_cache(maxsize=2)
def root(length: int) -> Floats:
    """C. Its first column, the longest, holds the series of 1 / sqrt(1 - x)."""
    series = np.cumprod([1, *(1 - 0.5 / np.arange(1, length))])
    return np.asarray(linalg.toeplitz(series, np.zeros(length)), np.float64)


def bound(length: int) -> float:
    """The length of the longest column, and a margin for rounding."""
    return exact.norm(root(length)[:, 0]) * (1 + 1e-6)


def rows_of_person(people: People) -> Ints:
    """For each row, how many its person has. Each weighs the inverse, so a person counts once."""
    return np.bincount(people.of_row)[people.of_row]


@dataclass(frozen=True)
class _Repeated(Release):
    def answer_repeated(self, vectors: Floats, repeats: Ints) -> Slots:
        return self.with_noise(repeats @ self._clipped(vectors))


def answer(
    release: Release, shape: tuple[int, int], histogram: Ints, place: Ints, rows: Ints
) -> Slots:
    """`shape[0]` histograms of `shape[1]` places. A row adds to one place, or to no histogram.

    Each of a person's m `rows` adds a column of C over m, truncated towards zero. By the triangle
    inequality the person moves the whole answer by no more than `bound`.
    """
    repeated, parts = _Repeated(**asdict(release)), []
    for index in range(shape[0]):
        codes = (rows * shape[1] + place)[histogram == index]
        kinds, repeats = np.unique(codes, return_counts=True)
        sizes, places = np.divmod(kinds, shape[1])
        parts.append(repeated.answer_repeated(root(shape[1]).T[places] / sizes[:, None], repeats))
    return np.concatenate(parts)


def totals(released: Floats) -> Floats:
    """Unbiased running totals along the last axis."""
    return released @ root(released.shape[-1]).T


def rising(running: Floats) -> Floats:
    """The nearest running totals that counts of zero or more can have."""
    flat = running.reshape(-1, running.shape[-1])
    fitted = [optimize.isotonic_regression(row).x for row in flat]
    return np.maximum(fitted, 0).reshape(running.shape)

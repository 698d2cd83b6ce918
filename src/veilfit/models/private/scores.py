"""A site's weighted scores and information, person by person.

Weights keep each person's terms within the limits that the lead names. They ignore the outcome,
so under a correct model they cost some efficiency and add no bias. Privacy does not rest on them:
the mechanism clips whatever comes out.
"""

from dataclasses import dataclass
from functools import lru_cache

import msgspec
import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.models.base import Array
from veilfit.models.private.families import Family, Hazards
from veilfit.models.private.survey import Cohort


class Point(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the lead asks. A row u is its mapped terms, after the constant and any time trend."""

    # The linear predictor is u . theta.
    theta: Array
    # A square matrix, row by row, such that z = u . frame is about white.
    frame: Array
    # The most that a row's weighted z, a person's information and a person's score may measure.
    radius: float
    cap: float
    clip: float
    # The same for a score that is squared, where a loose limit costs far more noise.
    square_clip: float
    # For hazards, by piece of the grid: the baseline's log shape, and the time trend.
    shape: Array
    trend: Array


@dataclass(frozen=True)
class Terms:
    """By row. The information is weight * variance * (z z' + wander * drift drift')."""

    z: Floats
    score: Floats
    weight: Floats
    variance: Floats
    # For hazards: how z moves with the trend, and the trend's variance over the row's follow-up.
    drift: Floats | None = None
    wander: Floats | None = None

    def information(self, rows: Ints, weight: Floats) -> Floats:
        """Packed, then the weighted variance itself."""
        packed = outer(self.z[rows])
        if self.drift is not None and self.wander is not None:
            packed += self.wander[rows, None] * outer(self.drift[None])
        mass = (weight * self.variance)[rows, None]
        return np.hstack([packed * mass, mass])


def regression_terms(cohort: Cohort, family: Family, u: Floats, at: Point) -> Terms:
    z = times(u, at.frame.reshape(len(at.theta), -1))
    eta = times(u, at.theta[:, None])[:, 0] + cohort.design.offset
    residual, variance = family.residuals(cohort.design.responses["y"], eta)
    squared = np.einsum("ij,ij->i", z, z)
    weight = np.minimum(1, at.radius / np.sqrt(squared))
    weight *= _within_cap(cohort, weight * variance * np.hypot(squared, 1), at.cap)
    return Terms(z, z * (weight * residual)[:, None], weight, variance)


class FollowUp:
    """The piecewise-exponential model's rows. `edges` cut the grid's span, from 0 to 1.

    A row's residual is its event less its cumulative hazard. Follow-up stops where that hazard
    would pass the limits: a stopping time, which like the weights adds no bias.
    """

    def __init__(self, cohort: Cohort, family: Hazards, edges: Floats, u: Floats, at: Point):
        frame = at.frame.reshape(len(at.theta), -1)
        self.cohort, self.edges, self.at = cohort, edges, at
        self.z, self.drift = times(u, frame), frame[1]
        self.risk = np.exp(times(u, at.theta[:, None])[:, 0] + cohort.design.offset)
        self.rate = np.exp(at.shape + at.theta[1] * at.trend)
        squared = np.einsum("ij,ij->i", self.z, self.z) + 2 * self.drift @ self.drift
        self.weight = np.minimum(1, at.radius / np.sqrt(squared))
        limit = np.minimum(at.radius / np.sqrt(squared), at.cap / squared) / self.weight
        self.start, stop, event = family.follow_up(cohort.design)
        cumulative = self._cumulative(self.rate)
        entered = np.interp(self.start, edges, cumulative)
        last = np.interp(entered + limit / self.risk, cumulative, edges)
        self.stop = np.minimum(stop, last)
        self.event = event * (stop <= last)
        self.piece = np.searchsorted(edges[1:-1] + 1e-12, stop)

    def _cumulative(self, rate: Floats) -> Floats:
        return np.concatenate([[0], np.cumsum(rate * np.diff(self.edges))])

    def _integral(self, of: Floats | float) -> Floats:
        cumulative = self._cumulative(self.rate * of)
        ends = [np.interp(time, self.edges, cumulative) for time in (self.start, self.stop)]
        return np.asarray(self.risk * (ends[1] - ends[0]))

    def terms(self) -> Terms:
        trend = self.at.trend
        hazard = self._integral(1.0)
        mean, square = (self._integral(trend**k) / np.where(hazard > 0, hazard, 1) for k in (1, 2))
        z, wander = self.z + mean[:, None] * self.drift, square - mean**2
        score = z * (self.event - hazard)[:, None]
        score += (self.event * (trend[self.piece] - mean))[:, None] * self.drift
        weight = self.weight
        # By the plan, never by the rows, or one person could change everyone's weight.
        if "cluster" in self.cohort.design.roles:
            weight = weight * self._shared_cap(hazard * np.einsum("ij,ij->i", z, z))
        return Terms(z, score * weight[:, None], weight, hazard, self.drift, wander)

    def _shared_cap(self, sizes: Floats) -> Floats:
        return _within_cap(self.cohort, self.weight * sizes, self.at.cap)

    def by_piece(self, rows: Ints) -> Floats:
        """Each row's events in each piece, then the events that the model expects there."""
        reached = np.minimum(self.stop[rows, None], self.edges[1:])
        time = (reached - np.maximum(self.start[rows, None], self.edges[:-1])).clip(0)
        events = self.event[rows, None] * (self.piece[rows, None] == np.arange(len(self.rate)))
        expected = time * self.rate * self.risk[rows, None]
        return np.asarray(np.hstack([events, expected]) * self.weight[rows, None])


def _within_cap(cohort: Cohort, sizes: Floats, cap: float) -> Floats:
    person = cohort.people.of_row
    return np.asarray(np.minimum(1, cap / np.bincount(person, sizes))[person])


def times(u: Floats, matrix: Floats) -> Floats:
    """u @ matrix. BLAS rounds a row by its place, which would let one person move another's."""
    product = np.zeros((matrix.shape[1], len(u)))
    for column, factors in zip(u.T, matrix, strict=True):
        product += factors[:, None] * column
    return product.T


@lru_cache(maxsize=8)
def _triangle(size: int) -> tuple[Ints, Ints, Floats]:
    first, second = np.triu_indices(size)
    return first, second, np.where(first == second, 1, np.sqrt(2))


def outer(z: Floats) -> Floats:
    """Each row's z z' as its upper triangle, scaled so that its length is the Frobenius norm."""
    first, second, scale = _triangle(z.shape[1])
    return np.asarray(z[:, first] * z[:, second] * scale)


def unpacked(packed: Floats, size: int) -> Floats:
    first, second, scale = _triangle(size)
    matrix = np.empty((size, size))
    matrix[first, second] = matrix[second, first] = packed[: len(first)] / scale
    return matrix

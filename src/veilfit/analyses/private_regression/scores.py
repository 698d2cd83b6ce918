"""Each row's score and information at the point that the lead names, before any weight."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np

from veilfit.analyses.private_regression.families import HazardResiduals, Residuals
from veilfit.analyses.private_regression.survey import SurveyedRows
from veilfit.common.arrays import Floats, Ints
from veilfit.sums import Reals

# Under a correct model, 2% of people at most outlive this cumulative hazard.
_SELDOM_OUTLIVED = 4
Limit = Annotated[float, msgspec.Meta(gt=0)]


class Point(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the lead asks. A row u is its mapped terms, after the constant and any time trend."""

    # The linear predictor is u . theta.
    theta: Annotated[Floats, Reals("size")]
    # A whitening transform: z = u . frame has about the identity as its covariance.
    frame: Annotated[Floats, Reals("size", "size")]
    # The most that a person's information and a person's score may measure.
    cap: Limit
    clip: Limit
    # The same for a score or residual that is squared, where a loose limit costs far more noise.
    square_clip: Limit
    # The same for a person's events and expected events by piece of the grid.
    piece_clip: Limit
    # For hazards, by piece of the grid: the baseline's log shape, and the time trend.
    shape: Annotated[Floats, Reals("pieces")]
    trend: Annotated[Floats, Reals("pieces")]


@dataclass(frozen=True)
class RowScores:
    """By row. The information is variance * (z z' + wander * drift drift')."""

    z: Floats
    score: Floats
    residual: Floats
    variance: Floats
    # From the predictors alone: how long the score can be, and how large the information is.
    reach: Floats
    leverage: Floats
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


def regression_terms(cohort: SurveyedRows, family: Residuals, u: Floats, at: Point) -> RowScores:
    z = times(u, at.frame)
    eta = times(u, at.theta[:, None])[:, 0] + cohort.design.offset
    residual, variance = family.residuals(cohort.design.responses["y"], eta)
    squared = squared_lengths(z)
    reach = np.sqrt(squared) * family.residual_reach(eta)
    return RowScores(
        z, z * residual[:, None], residual, variance, reach, variance * np.hypot(squared, 1)
    )


class PiecewiseHazards:
    """The piecewise-exponential model's rows. `edges` cut the grid's span, from 0 to 1.

    A row's residual is its event less its cumulative hazard.
    """

    def __init__(
        self, cohort: SurveyedRows, family: HazardResiduals, edges: Floats, u: Floats, at: Point
    ):
        frame = at.frame
        self.edges, self.at = edges, at
        self.z, self.drift = times(u, frame), frame[1]
        self.risk = np.exp(times(u, at.theta[:, None])[:, 0] + cohort.design.offset)
        self.rate = np.exp(at.shape + at.theta[1] * at.trend)
        self.start, self.stop, self.event = family.follow_up(cohort.design)
        self.piece = np.searchsorted(edges[1:-1] + 1e-12, self.stop)

    def _integral(self, of: Floats | float, stop: Floats | float) -> Floats:
        """Of the hazard times `of`, from each row's start."""
        cumulative = np.concatenate([[0], np.cumsum(self.rate * of * np.diff(self.edges))])
        ends = [np.interp(time, self.edges, cumulative) for time in (self.start, stop)]
        return np.asarray(self.risk * (ends[1] - ends[0]))

    def terms(self) -> RowScores:
        trend, hazard = self.at.trend, self._integral(1.0, self.stop)
        mean, square = (
            self._integral(trend**k, self.stop) / np.where(hazard > 0, hazard, 1) for k in (1, 2)
        )
        z, residual = self.z + mean[:, None] * self.drift, self.event - hazard
        score = z * residual[:, None]
        score += (self.event * (trend[self.piece] - mean))[:, None] * self.drift
        # The hazard to the grid's end, since the time of a row's own event is part of its outcome.
        ahead = self._integral(1.0, 1.0)
        squared = squared_lengths(self.z) + self.drift @ self.drift
        reach = np.sqrt(squared) * ahead.clip(1, _SELDOM_OUTLIVED)
        leverage = squared * np.minimum(ahead, 1)
        return RowScores(z, score, residual, hazard, reach, leverage, self.drift, square - mean**2)

    def by_piece(self, rows: Ints) -> Floats:
        """Each row's events in each piece, then the events that the model expects there."""
        reached = np.minimum(self.stop[rows, None], self.edges[1:])
        time = (reached - np.maximum(self.start[rows, None], self.edges[:-1])).clip(0)
        events = self.event[rows, None] * (self.piece[rows, None] == np.arange(len(self.rate)))
        expected = time * self.rate * self.risk[rows, None]
        return np.hstack([events, expected])


def squared_lengths(vectors: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", vectors, vectors))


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

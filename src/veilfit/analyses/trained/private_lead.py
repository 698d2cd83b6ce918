"""The lead's last steps with a privately trained model: it calibrates it, and then judges it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from veilfit.analyses.operating_points import cuts
from veilfit.analyses.trained.private_figures import Judgement
from veilfit.analyses.trained.private_sums import (
    ERROR_WEIGHTS,
    Errors,
    FinalEvaluation,
    ScoreSpread,
)
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.sums import Lead
from veilfit.sums.noisy import Opened, ask_noisy

# The SDs of the calibration's shift and slope before its total is seen, and the slope's range. The
# key is whether the model is a classifier. Clipping can shrink a skewed response's scores far.
_SHIFT_DOUBT = {True: 0.1, False: 0.3}
_SLOPE_DOUBT = {True: 0.15, False: 0.5}
_SLOPES = {True: (0.2, 1.5), False: (0.2, 4.0)}
_NEWTON_STEPS = 12
# Three neighbouring bins must hold so many SDs of their noise to count at all.
_CLEAR = 2.5


@dataclass(frozen=True)
class Untrained:
    """What is known before training, which is all that an intercept alone would use."""

    n: float
    # The same, kept clear of zero.
    people: float
    intercept: float
    # The SD of a linear model's response, and the share of a classifier's rarer class.
    spread: float = 1.0
    rarer: float = 0.5

    @classmethod
    def of_classes(cls, sizes: Floats, noise: float) -> "Untrained":
        n, sizes = float(exact.total(sizes)), np.maximum(sizes, noise)
        log_odds, rarer = exact.log(sizes[1] / sizes[0]), sizes.min() / exact.total(sizes)
        return cls(n, max(n, 3 * noise, 1), float(log_odds), rarer=float(rarer))

    def most_loss(self, logistic: bool, noise: float, error_sd: float | None = None) -> float:
        """A rare class's loss is about the size of the intercept, and must count in full.

        A squared error counts up to as many variances as `noise` leaves room for.
        """
        if logistic:
            return abs(self.intercept) + 4
        variance = np.square(error_sd or self.spread)
        return float(np.clip(0.7 * np.sqrt(self.people / noise), 9, 2500) * variance)


class FinalSums(NamedTuple):
    """A kind's own forms of them. It may leave `errors` out of its allowance."""

    spread: type[ScoreSpread]
    errors: type[Errors]
    evaluation: type[FinalEvaluation]


class _Spread(NamedTuple):
    """People by their score, with the bins that hold only noise emptied."""

    edges: Floats
    counts: Floats

    @classmethod
    def of(cls, edges: Floats, opened: Opened, untrained: Untrained) -> "_Spread":
        padded = np.pad(opened.values, 1)
        near = padded[:-2] + padded[1:-1] + padded[2:]
        counts = np.where(near >= _CLEAR * np.sqrt(3) * opened.noise, opened.values, 0).clip(0)
        # If noise has hidden many people, they are taken to lie widely around the intercept.
        hidden = max(0.95 * untrained.people - exact.total(counts), 0)
        below = exact.expit((edges - untrained.intercept) / untrained.spread / 1.2)
        return cls(edges, counts + hidden * np.diff(below, prepend=0, append=1) + 1e-9)

    @property
    def middles(self) -> Floats:
        ends = np.concatenate([self.edges[:1], self.edges, self.edges[-1:]])
        return np.asarray((ends[1:] + ends[:-1]) / 2)


def calibrate_and_judge(
    model: Any,
    sums: FinalSums,
    fitted: Any,
    untrained: Untrained,
    roster: int,
    slope: bool = True,
    error_sd: float | None = None,
) -> Lead[tuple[Any, Judgement]]:
    """The final model, and its totals. Without `slope`, only its intercept is calibrated.

    `error_sd` is that of a linear model's errors, if training has found it.
    """
    grid = untrained.intercept + untrained.spread * cuts.SCORE_GRID
    spreads = {}
    if sums.spread in model.allowance:
        opened = yield from ask_noisy(sums.spread(fitted, grid), model, roster)
        spreads = {which: _Spread.of(grid, own, untrained) for which, own in opened.items()}
    if sums.errors in model.allowance:
        spread = spreads["new"]
        shift, factor = yield from _line(model, sums, fitted, spread, untrained, roster, slope)
        fitted = fitted.rescaled(model, shift, factor)
        spreads["new"] = spread._replace(edges=shift + factor * grid)

    noise = sums.evaluation.held_out_release(model, roster).sd
    # A holdout column's share is not known yet.
    share = 0.2 if isinstance(model.keys.holdout, str) else model.keys.holdout
    held_out, edges = untrained.people * share / (1 - share), {}
    for which, spread in spreads.items() if model.logistic and model.holds_out else ():
        edges[which] = cuts.noisy_edges(*spread, untrained.rarer, held_out, noise)
    query = sums.evaluation(
        fitted,
        edges=edges.get("new", np.zeros(0)),
        earlier_edges=edges.get("earlier", np.zeros(0)),
        most_loss=untrained.most_loss(model.logistic, noise, error_sd),
        intercept=untrained.intercept,
        spread=untrained.spread,
    )
    opened = yield from ask_noisy(query, model, roster)
    return fitted, Judgement(model.logistic, query, opened, untrained.people)


def _line(
    model: Any,
    sums: FinalSums,
    fitted: Any,
    spread: _Spread,
    untrained: Untrained,
    roster: int,
    slope: bool,
) -> Lead[tuple[float, float]]:
    """The shift and the factor of the scores under which the errors would sum to zero.

    The histogram says how far a line moves the sums, so one total of the errors is enough.
    """
    middles, counts = spread.middles, spread.counts * untrained.people / exact.total(spread.counts)

    def means(scores: Floats) -> Floats:
        return exact.expit(scores) if model.logistic else np.asarray(model.bounded(scores))

    def slopes(scores: Floats) -> Floats:
        if model.logistic:
            return means(scores) * (1 - means(scores))
        return np.where(means(scores) == scores, 1, 0.01)

    weights = counts * slopes(middles) / exact.dot(counts, slopes(middles))
    centre = exact.dot(weights, middles)
    distances = middles - centre
    reach = max(2 * np.sqrt(exact.dot(weights, distances * distances)), 0.1 * untrained.spread)
    query = sums.errors(fitted, centre, float(reach), 1.0)
    if not model.logistic:
        # A skewed response's long errors count for as much as adds little noise.
        noise = query.releases(model, roster)["training"].sd
        limit = np.clip(0.01 * untrained.people / noise, 3, 50) * untrained.spread
        query = sums.errors(fitted, centre, float(reach), float(limit))
    summed, noise = (yield from ask_noisy(query, model, roster))["training"]

    # Each row of `tests` gives one of the two sums, in SDs of its noise.
    places = np.array([np.ones(len(middles)), (distances / reach).clip(-1, 1)])
    tests = places * counts * np.array(ERROR_WEIGHTS)[:, None] / (query.limit * noise)
    directions = np.array([np.ones(len(middles)), distances])
    shift_doubt = _SHIFT_DOUBT[model.logistic] * untrained.spread
    doubts = np.array([shift_doubt, _SLOPE_DOUBT[model.logistic] if slope else 1e-6])
    prior, line = np.diag(1 / (doubts * doubts)), np.zeros(2)
    for _ in range(_NEWTON_STEPS):
        moved = middles + exact.matmul(line, directions)
        left = summed / noise - exact.matmul(tests, means(moved) - means(middles))
        jacobian = exact.matmul(tests * slopes(moved), directions.T)
        gradient = exact.matmul(left, jacobian) - exact.matmul(prior, line)
        step = exact.solve(exact.matmul(jacobian.T, jacobian) + prior, gradient)
        line = line + step.clip(-4 * doubts, 4 * doubts)
        line[1] = np.clip(1 + line[1], *_SLOPES[model.logistic]) - 1
    return float(line[0] - line[1] * centre), float(1 + line[1])

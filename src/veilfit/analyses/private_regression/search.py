"""The lead's search for the fit. It only post-processes noisy totals.

A few Newton steps on weighted rows approach the fit, and learn a whitening transform, the
frame: W with W' G W = I, for the rows' Gram matrix G.
Then the frame stays fixed, the clip is set where it loses little of the exact score, most of the
budget goes on scores, and the estimate averages over them.
"""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from veilfit.analyses.private_regression import matrices, tails
from veilfit.analyses.private_regression.baseline import BaselineShape
from veilfit.analyses.private_regression.scores import Point, unpacked
from veilfit.analyses.private_regression.sums import (
    ROUNDS,
    TAIL_EDGES,
    Approach,
    Assess,
    AtPoint,
    Curvature,
    Lengths,
    PrivateRegression,
    Refine,
)
from veilfit.analyses.private_regression.survey import row_radius
from veilfit.analyses.private_regression.survey_lead import Survey, null_model
from veilfit.common.arrays import Floats
from veilfit.numerics import exact
from veilfit.sums import Lead
from veilfit.sums.noisy import ask_noisy

# None of these bears on privacy. A person's information is capped at no less than a multiple of
# the mean, and higher as long as its noise stays well within a share of the total.
_APPROACH_CAP, _FINAL_CAP, _NOISE_SHARE = 1.3, 2.5, 0.04
# The longest step in the frame, and the longest for a column that holds -1 and 1.
_STRIDE, _LEVEL_STRIDE = 1.5, 0.75
# The total length of score that the clip may take, in standard deviations of the score's noise.
_LOST = 0.55
# The mean of a column that holds -1 and 1, and one of them in a twentieth of the rows.
_RARE = 0.9
# Information under this many standard deviations of its noise counts as hidden.
_HIDDEN = 3
# In standard deviations of the terms: a longer last step shows a search still under way, and more
# noise than this leaves the range in which the score is about linear.
_AT_REST, _ABOUT_LINEAR = 0.4, 0.3


@dataclass(frozen=True)
class Answer:
    """One round's parts, and the standard deviation of the noise in each."""

    values: dict[str, Floats]
    noise: dict[str, float]


@dataclass(frozen=True)
class Found:
    theta: Floats
    frame: Floats
    # The rest is in the frame. The information holds any penalty, and is floored above its noise.
    information: Floats
    # The projection on the directions whose information is hidden by noise.
    hidden: Floats
    # The last Newton step, and whether it shows that the search came to rest.
    step: Floats
    settled: bool
    # The score's variance under sampling. None for a penalised fit.
    score_variance: Floats | None
    # The standard deviation of the noise in each number of the score, and of the information.
    score_noise: float
    information_noise: float
    tail: tails.Tail


class Search:
    def __init__(
        self, model: PrivateRegression, survey: Survey, roster: int, penalty: Floats
    ) -> None:
        self.model, self.survey, self.roster, self.penalty = model, survey, roster, penalty
        terms, leading = model.terms, model.leading
        self.start = null_model(model, survey)
        self.theta, mean, spread = np.zeros((3, model.size))
        spread[1:leading] = 1
        if leading:
            self.theta[0], mean[0] = self.start.intercept, 1
        mean[leading:] = (survey.centre[:terms] - model.origin) / model.scale
        spread[leading:] = survey.spread[:terms] / model.scale
        # The information is about mass * gram, and a person's score about score_size long.
        self.gram = np.outer(mean, mean) + np.diag(spread * spread)
        self.mass = survey.people * survey.rows_each * self.start.variance
        self.score_size = (
            self.start.residual * math.sqrt(model.size) * exact.power(survey.rows_each, 0.75)
        )
        self.baseline = BaselineShape(model.edges)
        self.frame = self.unframe = np.eye(model.size)
        self.two_valued = np.concatenate([np.zeros(leading, bool), survey.two_valued[:terms]])

    def run(self) -> Lead[Found]:
        for number in range(ROUNDS[Approach]):
            yield from self._approach(first=not number)
        at = self._point(Curvature, _FINAL_CAP)
        opened = yield from self._ask(Curvature(replace(at, clip=at.clip * 3)))
        self._learn_information(opened)
        self._learn_baseline(opened)
        at = self._point(Assess, _FINAL_CAP)
        noise = Refine(at).releases(self.model, self.roster)["score_or_tail"].sd
        start = yield from self._tail_start(at, noise)
        # A tail that seems light may still hide a few people, and only weights take them kindly.
        least = 0.85 * at.clip if self.model.family.bounded else max(at.clip, 3 * start)
        at = replace(at, clip=self._widened(least, noise))
        path = [(yield from self._refine(at, gain=0.8))]
        count = tails.TailCount(start, noise)
        yield from self._count_tail(at, count)
        rounds = ROUNDS[Refine] - count.rounds - 1
        tail = count.fitted(_LOST * noise / math.sqrt(rounds))
        if tail.clip > at.clip:
            at, path = replace(at, clip=self._widened(tail.clip, noise)), []
        for _ in range(rounds):
            path.append((yield from self._refine(at, gain=0.8 / (1 + len(path) / 2))))
        last = yield from self._ask(Assess(replace(at, theta=self.theta)))
        visited, scores = map(np.array, zip(*path, strict=True))
        return self._estimate(visited, scores, noise * at.clip, last, tail)

    def _point(self, kind: type[AtPoint], least_cap: float) -> Point:
        """Sets the frame, and limits that loosen as the noise matters less."""
        model, people, size = self.model, self.survey.people, self.model.size
        informative = people if model.kind == "linear" else min(people, 4 * self.mass)
        radius = row_radius(size, model.spend.rho * informative / size)
        # Whitening a rare level in full would only push its people past the radius.
        variance = self.gram.diagonal() - np.square(self.gram[0]) * bool(model.leading)
        # Those who outlive a high hazard pass it by far, so hazards leave them more room.
        rare_length = radius * (1 if model.pieces else 1.3)
        ridge = self.two_valued * (4 / (rare_length * rare_length) - variance).clip(0)
        self.frame, self.unframe = matrices.whitener(
            self.gram + np.diag(ridge) + self.penalty / self.mass
        )
        each = self.mass / people
        if model.pieces:
            # Weights lower the mass, which must not lower the cap in turn.
            each = max(each, min(1.8 * self.start.variance, 0.8) * self.survey.rows_each)
        clip, square_clip = self._clips(radius)
        at = Point(
            theta=self.theta,
            frame=self.frame,
            cap=1.0,
            clip=clip,
            square_clip=square_clip,
            piece_clip=max(1.5, clip / math.sqrt(2 * size)),
            shape=self.baseline.shape,
            trend=self.baseline.trend,
        )
        noise = kind(at).releases(model, self.roster)["information"].sd
        least, affordable = least_cap * size * each, _NOISE_SHARE * self.mass / noise
        cap = max(least, min(affordable, 2 * math.sqrt(least * affordable)))
        return replace(at, cap=float(cap))

    def _clips(self, radius: float) -> tuple[float, float]:
        """For scores and for squares. Each grows more slowly than its noise shrinks."""
        model = self.model
        growth = exact.power(2 * model.spend.rho * self.survey.people / model.size, 0.125)
        clip = self.score_size * max(3, 2.5 * growth * min(growth, 2))
        usual = self.score_size
        if model.kind != "linear":
            # However rare events are, one event must pass.
            clip, usual = clip + radius, usual + math.sqrt(model.size) / 2
        if model.family.bounded:
            clip = min(clip, radius * self.survey.rows_each) if model.cluster else radius
        square_clip = min(clip, usual * max(3, 2.5 * growth))
        if model.lengths["squares"]:
            square_clip /= math.sqrt(model.size)
        return float(clip), float(square_clip)

    def _tail_start(self, at: Point, tail_noise: float) -> Lead[float]:
        """The length at which the longest scores start."""
        least = 0.7 * at.clip if self.model.family.bounded else 2 * float(self.score_size)
        opened = yield from self._ask(Lengths(replace(at, clip=least)))
        return least * tails.start(opened.values["lengths"], opened.noise["lengths"], tail_noise)

    def _count_tail(self, at: Point, count: tails.TailCount) -> Lead[None]:
        theta = self._with_rare_hazards_lowered() if self.model.pieces else self.theta
        while not count.done:
            query = Refine(replace(at, theta=theta, clip=count.start), counting=True)
            opened = yield from self._ask(query)
            count.add(opened.values["score_or_tail"][: len(TAIL_EDGES)])

    def _refine(self, at: Point, gain: float) -> Lead[tuple[Floats, Floats]]:
        """Takes a step, and gives the point that it left and the score there."""
        theta = self.theta
        opened = yield from self._ask(Refine(replace(at, theta=theta)))
        score = opened.values["score_or_tail"][: self.model.size] * at.clip
        expected = self.mass * self._in_frame(self.gram)
        self._move(self._newton(expected, score) * gain)
        return theta, score

    def _with_rare_hazards_lowered(self) -> Floats:
        """Noise can leave them too high by a factor of e, which would look like a long tail."""
        means = self.gram[0]
        towards_rare = -np.sign(means) * (self.two_valued & (np.abs(means) > _RARE))
        change = -towards_rare * (towards_rare * self.theta).clip(0, 0.5)
        change[0] -= exact.dot(means, change)
        return np.asarray(self.theta + change)

    def _widened(self, clip: float, noise: float) -> float:
        """Where noise is far below the sampling error, a wider clip is nearly free."""
        model = self.model
        each = self.score_size * self.score_size / model.size if model.kind == "linear" else 1
        affordable = math.sqrt(self.mass * each * (ROUNDS[Refine] - 1)) / noise / 2
        return clip * min(max(math.sqrt(affordable / clip), 1), 2.5)

    def _ask(self, query: AtPoint) -> Lead[Answer]:
        model, at = self.model, query.at
        opened = yield from ask_noisy(query, model, self.roster)
        units = {"score": at.clip, "sizes": at.clip, "information": at.cap, "pieces": at.piece_clip}
        units["squares"] = units["variance"] = at.square_clip * at.square_clip
        return Answer(
            {name: part.values * units.get(name, 1) for name, part in opened.items()},
            {name: part.noise * units.get(name, 1) for name, part in opened.items()},
        )

    def _approach(self, first: bool) -> Lead[None]:
        opened = yield from self._ask(Approach(self._point(Approach, _APPROACH_CAP)))
        information = self._learn_information(opened)
        self._move(self._newton(information, opened.values["score"], opened.noise["score"]))
        if "sizes" in opened.values:
            total = max(opened.values["sizes"][0], 0) + opened.noise["sizes"] / 2
            self.score_size = total / self.survey.people
        self._learn_baseline(opened)
        if first and self.model.pieces:
            events = opened.values["pieces"][: self.model.pieces]
            self.baseline.follow_events(events, opened.noise["pieces"], self.theta[1])
            self.theta[1] = self.gram[1] = self.gram[:, 1] = 0
            self.gram[1, 1] = 1
            # Without a trend its coefficient is held at zero, and is no sign of weak data.
            self.penalty[1, 1] = self.mass * (not self.baseline.trend.any())

    def _learn_information(self, opened: Answer) -> Floats:
        """Sets the mass and the Gram matrix, and gives the information in the frame."""
        least = opened.noise["information"] * max(2, math.sqrt(self.model.size))
        information = matrices.floored(self._information(opened), least)
        back = self.unframe
        unframed = exact.matmul(back.T, information, back)
        seen_mass = max(opened.values["information"][-1], least)
        self.mass = unframed[0, 0] if self.model.leading else seen_mass
        self.gram = unframed / self.mass
        return information

    def _learn_baseline(self, opened: Answer) -> None:
        if self.model.pieces:
            events, expected = opened.values["pieces"].reshape(2, -1)
            self.baseline.reshape(events, expected, opened.noise["pieces"])

    def _move(self, step: Floats) -> None:
        change = self._within_reach(step)
        if self.model.family.log_link and self.model.leading:
            # Along the constant, the exact step is the logarithm of Newton's.
            level = exact.dot(self.gram[0], change)
            factor = max(1 + level, 0.2)
            change[0] += exact.log(factor) - level
            self.mass *= factor
        self.theta = self.theta + change

    def _in_frame(self, matrix: Floats) -> Floats:
        return exact.product(exact.product(self.frame.T, matrix), self.frame)

    def _information(self, opened: Answer) -> Floats:
        """In the frame."""
        packed, noise = opened.values["information"], opened.noise["information"]
        seen, expected = unpacked(packed, self.model.size), self._in_frame(self.gram)
        scale = max((exact.trace(seen) + packed[-1]) / (exact.trace(expected) + 1), noise)
        return matrices.denoised(seen, expected * scale, noise)

    def _newton(self, information: Floats, score: Floats, noise: float = 0) -> Floats:
        """A step in the frame. Given the score's noise, it shrinks what may be noise alone."""
        values, vectors = exact.eigh(information + self._in_frame(self.penalty))
        pull = exact.times(vectors.T, score - exact.matmul(self.theta, self.penalty, self.frame))
        if noise:
            pull = matrices.shrunk(pull, noise)
        return exact.times(vectors, pull / values)

    def _within_reach(self, step: Floats) -> Floats:
        """The change in theta for a step in the frame, cut short since the curvature changes."""
        if self.model.kind == "linear":
            return exact.times(self.frame, step)
        change = exact.times(self.frame, step) * _STRIDE / max(exact.norm(step), _STRIDE)
        # A short step in the frame can still be a long one for the few at a rare level.
        excess = self.two_valued * (change - change.clip(-_LEVEL_STRIDE, _LEVEL_STRIDE))
        change -= excess
        change[0] += exact.dot(self.gram[0], excess) * bool(self.model.leading)
        return np.asarray(change)

    def _estimate(
        self, visited: Floats, scores: Floats, scatter: float, last: Answer, tail: tails.Tail
    ) -> Found:
        """One Newton step from the mean of the points visited, by the mean of their scores."""
        model, noise = self.model, last.noise["information"]
        # As it was opened. Earlier rounds' floors would make a hidden direction look informed.
        seen = unpacked(last.values["information"], model.size)
        penalty, least = self._in_frame(self.penalty), _HIDDEN * noise
        values, vectors = exact.eigh(seen + penalty)
        jitter = scatter * math.sqrt(model.size / len(scores)) / np.median(values.clip(noise))
        swamped = model.kind != "linear" and jitter > _ABOUT_LINEAR
        weak = vectors[:, (values < least) | swamped]
        hidden, information = weak @ weak.T, matrices.floored(seen + penalty, least)
        # Rounds that were still far from the fit count for less.
        away = np.linalg.solve(self.frame, (visited - self.theta).T).T @ information
        weights = 1 / (scatter**2 + 0.04 * np.mean(away**2, axis=1))
        weights /= weights.sum()
        self.theta = weights @ visited
        step = self._newton(information - penalty, weights @ scores)
        rest = _AT_REST
        if model.kind == "linear":
            rest = rest * self.score_size / math.sqrt(model.size) + 3 * jitter
        return Found(
            theta=self.theta + self._within_reach(step),
            frame=self.frame,
            information=information,
            hidden=hidden,
            step=step,
            settled=bool(np.linalg.norm(step - hidden @ step) < rest),
            score_variance=None if model.analysis.l2 else self._score_variance(last, information),
            score_noise=scatter * math.sqrt(weights @ weights),
            information_noise=noise,
            tail=tail,
        )

    def _score_variance(self, last: Answer, information: Floats) -> Floats:
        if "variance" in last.values:
            seen, noise = unpacked(last.values["variance"], self.model.size), last.noise["variance"]
            expected = information * max(exact.trace(seen), 0) / exact.trace(information)
            return matrices.floored(matrices.denoised(seen, expected, noise), 0)
        if "squares" in last.values:
            squares = max(last.values["squares"][0], last.noise["squares"])
            return np.asarray(information * squares / self.survey.people)
        return information

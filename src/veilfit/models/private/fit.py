"""The lead's search for the fit. It only post-processes noisy totals.

A few Newton steps approach the fit, and learn a frame in which the rows are white. Then the frame
stays fixed, most of the budget goes on scores, and the estimate averages over them.
"""

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from veilfit.arrays import Floats
from veilfit.models.base import Lead
from veilfit.models.private import matrices
from veilfit.models.private.base import ask_parts
from veilfit.models.private.baseline import Baseline
from veilfit.models.private.scores import Point, unpacked
from veilfit.models.private.site import ROUNDS, Approach, Assess, AtPoint, PrivateSite, Refine
from veilfit.models.private.survey import Survey, row_radius

# None of these bears on privacy. A person's information is capped at no less than a multiple of
# the mean, and higher as long as its noise stays well within a share of the total.
_APPROACH_CAP, _FINAL_CAP, _NOISE_SHARE = 1.3, 1.7, 0.04
# The longest step in the frame, and the longest for a column that holds -1 and 1.
_STRIDE, _LEVEL_STRIDE = 1.5, 0.75
# Information under this many standard deviations of its noise counts as hidden.
_HIDDEN = 3
# In standard deviations of the terms: a longer last step shows a search still under way, and more
# noise than this leaves the range in which the score is about linear.
_AT_REST, _ABOUT_LINEAR = 0.4, 0.3


@dataclass(frozen=True)
class Opened:
    """One round's parts, and the standard deviation of the noise in each."""

    values: dict[str, Floats]
    noise: dict[str, float]


@dataclass(frozen=True)
class Estimate:
    theta: Floats
    # None for a penalised fit.
    covariance: Floats | None
    # How noise spreads to theta: through directions whose information it hides, and through all.
    hidden: Floats
    whole: Floats
    # Whether the search came to rest.
    settled: bool
    # The share of people whose score was clipped, if it stood clear of its noise.
    clipped: float


class Search:
    def __init__(self, model: PrivateSite, survey: Survey, roster: int, penalty: Floats) -> None:
        self.model, self.survey, self.roster, self.penalty = model, survey, roster, penalty
        terms, leading = model.terms, model.leading
        own = (figures[terms:] for figures in (survey.centre, survey.spread, survey.doubt))
        self.start = model.family.start(*own)
        self.theta, mean, spread = np.zeros((3, model.size))
        spread[1:leading] = 1
        if leading:
            self.theta[0], mean[0] = self.start.intercept, 1
        mean[leading:] = (survey.centre[:terms] - model.origin) / model.scale
        spread[leading:] = survey.spread[:terms] / model.scale
        # The information is about mass * gram, and a person's score about score_size long.
        self.gram = np.outer(mean, mean) + np.diag(spread**2)
        self.mass = survey.people * survey.rows_each * self.start.variance
        self.score_size = self.start.residual * math.sqrt(model.size) * survey.rows_each**0.75
        self.baseline = Baseline(model.edges)
        self.frame = np.eye(model.size)
        self.two_valued = np.concatenate([np.zeros(leading, bool), model.two_valued[:terms]])

    def run(self) -> Lead[Estimate]:
        for number in range(ROUNDS[Approach]):
            yield from self._approach(first=not number)
        at = self._point(Assess, _FINAL_CAP)
        expected = self.mass * self.frame.T @ self.gram @ self.frame
        visited, scores = [], []
        for number in range(ROUNDS[Refine]):
            opened = yield from self._ask(Refine(replace(at, theta=self.theta)))
            visited.append(self.theta)
            scores.append(opened.values["score"])
            step = self._newton(expected, scores[-1]) * 0.8 / (1 + number / 2)
            self.theta = self.theta + self._within_reach(step)
        last = yield from self._ask(Assess(replace(at, theta=self.theta)))
        return self._estimate(np.array(visited), np.array(scores), opened.noise["score"], last)

    def _point(self, kind: type[AtPoint], least_cap: float) -> Point:
        """Sets the frame, and limits that loosen as the noise matters less."""
        model, people, size = self.model, self.survey.people, self.model.size
        informative = people if model.kind == "linear" else min(people, 4 * self.mass)
        reach = size + bool(model.pieces)
        radius = row_radius(reach, model.spend.rho * informative / size)
        # Whitening a rare level in full would only push its people past the radius.
        variance = self.gram.diagonal() - self.gram[0] ** 2 * bool(model.leading)
        ridge = self.two_valued * (4 / (1.5 * radius**2) - variance).clip(0)
        self.frame = matrices.whitener(self.gram + np.diag(ridge) + self.penalty / self.mass)
        each = self.mass / people
        if model.pieces:
            # Stopping follow-up lowers the mass, which must not lower the cap in turn.
            each = min(1.8 * self.start.variance, 0.8) * self.survey.rows_each
        shape, trend = self.baseline.shape, self.baseline.trend
        at = Point(self.theta, self.frame.ravel(), radius, 1.0, *self._clips(radius), shape, trend)
        noise = model.releases(kind(at), self.roster)["information"].sd
        least, affordable = least_cap * reach * each, _NOISE_SHARE * self.mass / noise
        cap = max(least, min(affordable, 2 * math.sqrt(least * affordable)))
        return replace(at, cap=float(cap))

    def _clips(self, radius: float) -> tuple[float, float]:
        """For scores and for their squares. Each grows more slowly than its noise shrinks."""
        model = self.model
        growth = (2 * model.spend.rho * self.survey.people / model.size) ** 0.125
        clip = self.score_size * max(3, 2.5 * growth * min(growth, 2))
        usual = self.score_size
        if model.kind != "linear":
            # However rare events are, one event must pass.
            clip, usual = clip + radius, usual + math.sqrt(model.size) / 2
        if model.family.bounded:
            clip = min(clip, radius * self.survey.rows_each) if model.cluster else radius
        return float(clip), float(min(clip, usual * max(3, 2.5 * growth)))

    def _ask(self, query: AtPoint) -> Lead[Opened]:
        model, at = self.model, query.at
        releases = model.releases(query, self.roster)
        opened = yield from ask_parts(query, releases, model.lengths)
        units = {"score": at.clip, "sizes": at.clip, "information": at.cap}
        units["squares"] = at.square_clip**2
        units["variance"] = units["squares"] if model.robust else at.cap
        return Opened(
            {name: values * units.get(name, 1) for name, values in opened.items()},
            {name: release.sd * units.get(name, 1) for name, release in releases.items()},
        )

    def _approach(self, first: bool) -> Lead[None]:
        model = self.model
        opened = yield from self._ask(Approach(self._point(Approach, _APPROACH_CAP)))
        least = opened.noise["information"] * max(2, math.sqrt(model.size))
        information = matrices.floored(self._information(opened), least)
        back = np.linalg.inv(self.frame)
        unframed = back.T @ information @ back
        self.mass = (
            unframed[0, 0] if model.leading else max(opened.values["information"][-1], least)
        )
        self.gram = unframed / self.mass
        step = self._newton(information, opened.values["score"], opened.noise["score"])
        step = self._within_reach(step)
        if model.family.log_link and model.leading:
            # Along the constant, the exact step is the logarithm of Newton's.
            level = self.gram[0] @ step
            factor = max(1 + level, 0.2)
            step[0] += math.log(factor) - level
            self.mass *= factor
        self.theta = self.theta + step
        if "sizes" in opened.values:
            total = max(opened.values["sizes"][0], 0) + opened.noise["sizes"] / 2
            self.score_size = total / self.survey.people
        if model.pieces:
            events, expected = opened.values["pieces"].reshape(2, -1)
            self.baseline.reshape(events, expected, opened.noise["pieces"])
            if first:
                self.baseline.follow_events(events, opened.noise["pieces"], self.theta[1])
                self.theta[1] = self.gram[1] = self.gram[:, 1] = 0
                self.gram[1, 1] = 1
                # Without a trend its coefficient is held at zero, and is no sign of weak data.
                self.penalty[1, 1] = self.mass * (not self.baseline.trend.any())

    def _information(self, opened: Opened) -> Floats:
        """In the frame."""
        packed, noise = opened.values["information"], opened.noise["information"]
        seen, expected = unpacked(packed, self.model.size), self.frame.T @ self.gram @ self.frame
        scale = max((np.trace(seen) + packed[-1]) / (np.trace(expected) + 1), noise)
        return matrices.denoised(seen, expected * scale, noise)

    def _newton(self, information: Floats, score: Floats, noise: float = 0) -> Floats:
        """A step in the frame. Given the score's noise, it shrinks what may be noise alone."""
        values, vectors = np.linalg.eigh(information + self.frame.T @ self.penalty @ self.frame)
        pull = vectors.T @ (score - self.frame.T @ self.penalty @ self.theta)
        if noise:
            pull = matrices.shrunk(pull, noise)
        return np.asarray(vectors @ (pull / values))

    def _within_reach(self, step: Floats) -> Floats:
        """The change in theta for a step in the frame, cut short since the curvature changes."""
        if self.model.kind == "linear":
            return self.frame @ step
        change = self.frame @ step * _STRIDE / max(float(np.linalg.norm(step)), _STRIDE)
        # A short step in the frame can still be a long one for the few at a rare level.
        excess = self.two_valued * (change - change.clip(-_LEVEL_STRIDE, _LEVEL_STRIDE))
        change -= excess
        change[0] += self.gram[0] @ excess * bool(self.model.leading)
        return np.asarray(change)

    def _estimate(self, visited: Floats, scores: Floats, scatter: float, last: Opened) -> Estimate:
        """One Newton step from the mean of the points visited, by the mean of their scores."""
        model, noise = self.model, last.noise["information"]
        information = self._information(last)
        values, vectors = np.linalg.eigh(information + self.frame.T @ self.penalty @ self.frame)
        edge = noise * math.sqrt(2 * model.size)
        jitter = scatter * math.sqrt(model.size / len(scores)) / np.median(values.clip(noise))
        swamped = edge > self.mass or (model.kind != "linear" and jitter > _ABOUT_LINEAR)
        weak = (values < _HIDDEN * noise) | swamped
        blur = self.frame @ vectors / np.maximum(values, _HIDDEN * noise)
        information = matrices.floored(information, _HIDDEN * noise)
        # Rounds that were still far from the fit count for less.
        away = np.linalg.solve(self.frame, (visited - self.theta).T).T @ information
        weights = 1 / (scatter**2 + 0.04 * np.mean(away**2, axis=1))
        weights /= weights.sum()
        self.theta = weights @ visited
        step = self._newton(information, weights @ scores)
        unit = self.score_size / math.sqrt(model.size) if model.kind == "linear" else 1
        covariance = None
        if "variance" in last.values:
            # The scores' noise, and what the information's noise does to the step.
            added = scatter**2 * weights @ weights + noise**2 * step @ step
            middle = self._score_variance(last, information) + added * np.eye(model.size)
            bread = self.frame @ np.linalg.inv(information)
            # Intervals widen a little, since the information is itself uncertain.
            covariance = bread @ middle @ bread.T * (1 + 0.4 * (edge / self.mass) ** 2)
        clipped = last.values.get("clipped", [0.0])[0]
        return Estimate(
            theta=self.theta + self._within_reach(step),
            covariance=covariance,
            hidden=blur[:, weak] @ blur[:, weak].T,
            whole=blur @ blur.T,
            settled=bool(np.linalg.norm(step @ vectors[:, ~weak]) < _AT_REST * unit),
            clipped=clipped / self.survey.people * (clipped > 4 * last.noise.get("clipped", 0)),
        )

    def _score_variance(self, last: Opened, information: Floats) -> Floats:
        seen, noise = unpacked(last.values["variance"], self.model.size), last.noise["variance"]
        expected = information * max(np.trace(seen), 0) / np.trace(information)
        variance = matrices.floored(matrices.denoised(seen, expected, noise), 0)
        if "squares" in last.values:
            # The residual variance is what makes the trace equal the scores' sum of squares.
            squares = max(last.values["squares"][0], self.survey.people * self.score_size**2)
            variance *= squares / max(np.trace(variance), noise)
        return variance

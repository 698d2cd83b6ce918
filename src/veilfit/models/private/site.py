"""The site's half of a private regression: all that leaves a site after the survey.

Each part of an answer is a sum of people's terms, divided by a limit that the query names and
then clipped to length 1. A query thus sets the scale of a total, and never its noise.
"""

from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.models.base import Desk, Memory, Query, require, require_reals
from veilfit.models.private.base import Stage
from veilfit.models.private.families import Hazards
from veilfit.models.private.scores import FollowUp, Point, Terms, outer, regression_terms
from veilfit.models.private.survey import Cohort, SurveyedModel
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.sums.fixed import Slots

# A finer grid is merged to this many pieces, since each gets its own noise.
MOST_PIECES = 24


class AtPoint(Query, frozen=True):
    at: Point
    # The weight of each part of the answer in the round's budget.
    parts: ClassVar[dict[str, float]]


class Approach(AtPoint, frozen=True):
    opens = "a noisy score and information matrix"
    parts: ClassVar = {"score": 2.0, "information": 2.6, "sizes": 0.4, "pieces": 1.0}


class Refine(AtPoint, frozen=True):
    opens = "a noisy score"
    parts: ClassVar = {"score": 7.0}


class Assess(AtPoint, frozen=True):
    opens = "a noisy information matrix and variance of the score"
    parts: ClassVar = {"information": 11.0, "variance": 4.0, "squares": 2.0, "clipped": 1.0}


ROUNDS: dict[type[AtPoint], int] = {Approach: 5, Refine: 8, Assess: 1}


class PrivateSite(SurveyedModel):
    def __init__(self, analysis: RegressionAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.edges = np.zeros(1)
        if isinstance(self.family, Hazards):
            steps = analysis.grid.steps  # type: ignore[attr-defined]
            self.edges = np.linspace(0, steps, min(steps, MOST_PIECES) + 1).round() / steps
        self.pieces = len(self.edges) - 1
        # A row starts with the constant and, for hazards, the time trend.
        self.leading = 2 if self.pieces else int(self.layout.intercept)
        self.size = self.leading + self.terms
        self.robust = analysis.robust or self.cluster is not None
        self.scale = self.half[: self.terms]
        self.origin = self.middle[: self.terms] * bool(self.leading)
        packed = self.size * (self.size + 1) // 2
        self.lengths = {
            "score": self.size,
            "information": packed + 1,
            "variance": 0 if analysis.l2 else packed,
            "sizes": int(not self.family.bounded or self.cluster is not None),
            "squares": int(self.kind == "linear" and not (self.robust or analysis.l2)),
            "clipped": int(not self.family.bounded),
            "pieces": 2 * self.pieces,
        }

    def parts(self, kind: type[AtPoint]) -> dict[str, float]:
        return {name: weight for name, weight in kind.parts.items() if self.lengths[name]}

    @property
    def stages(self) -> dict[type[Query], Stage]:
        return self.survey_stages(variances=bool(self.analysis.l2)) | {
            kind: Stage(rounds, rounds * sum(self.parts(kind).values()))
            for kind, rounds in ROUNDS.items()
        }

    def releases(self, query: AtPoint, roster: int) -> dict[str, Release]:
        parts = self.parts(type(query))
        whole = sum(parts.values())
        return {name: self.release(query, 1, roster, part / whole) for name, part in parts.items()}

    def admit(self, query: Query, asked: Memory) -> int:
        if not isinstance(query, AtPoint):
            return super().admit(query, asked)
        at = query.at
        require_reals(at.theta, self.size)
        require_reals(at.frame, self.size**2)
        require_reals(at.shape, self.pieces)
        require_reals(at.trend, self.pieces)
        require(all(0 < limit < np.inf for limit in (at.radius, at.cap, at.clip, at.square_clip)))
        return sum(self.lengths[name] for name in self.parts(type(query)))

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if not isinstance(query, AtPoint):
            return super().answer(rows, query, desk)
        vectors = self.vectors(rows, query.at)
        return np.concatenate(
            [
                release.answer(vectors[name](), self.lengths[name])
                for name, release in self.releases(query, desk.roster).items()
            ]
        )

    def vectors(self, cohort: Cohort, at: Point) -> dict[str, Callable[[], Iterable[Floats]]]:
        """For each part, what gives its people's vectors in blocks."""
        u = np.zeros((len(cohort), self.size), order="F")
        u[:, :1] = 1
        u[:, self.leading :] = (cohort.design.x - self.origin) / self.scale
        if isinstance(self.family, Hazards):
            follow_up = FollowUp(cohort, self.family, self.edges, u, at)
            terms: Terms = follow_up.terms()
        else:
            terms = regression_terms(cohort, self.family, u, at)

        def blocks(part: str, of_rows: Callable[[Ints], Floats]) -> Iterable[Floats]:
            return cohort.people.blocks(of_rows, self.lengths[part])

        def scores(limit: float, part: str = "score") -> Iterable[Floats]:
            return blocks(part, lambda rows: terms.score[rows] / limit)

        def squares(limit: float) -> Iterable[Floats]:
            return (np.einsum("ij,ij->i", score, score)[:, None] for score in scores(limit))

        def variance() -> Iterable[Floats]:
            if self.robust:
                return map(outer, scores(at.square_clip, "variance"))
            weight = terms.weight**2 / at.cap
            return blocks("variance", lambda rows: terms.information(rows, weight)[:, :-1])

        weight = terms.weight / at.cap
        return {
            "score": lambda: scores(at.clip),
            "information": lambda: blocks("information", lambda r: terms.information(r, weight)),
            "variance": variance,
            "sizes": lambda: map(np.sqrt, squares(at.clip)),
            "squares": lambda: squares(at.square_clip),
            "clipped": lambda: ((square > 1).astype(np.float64) for square in squares(at.clip)),
            "pieces": lambda: blocks("pieces", follow_up.by_piece),
        }

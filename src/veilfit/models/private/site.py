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
from veilfit.models.private.scores import (
    FollowUp,
    Point,
    Terms,
    outer,
    regression_terms,
    squared_lengths,
)
from veilfit.models.private.survey import Cohort, SurveyedModel
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.sums.fixed import Slots

# A finer grid is merged to this many pieces, since each gets its own noise.
MOST_PIECES = 24
# The lower edges of two histograms' bins, as multiples of the query's clip. The last has no end.
LENGTH_EDGES = np.ldexp(1.0, np.arange(20))
TAIL_EDGES = np.array([1, 2.5])


class AtPoint(Query, frozen=True):
    at: Point
    # The weight of each part of the answer in the round's budget.
    parts: ClassVar[dict[str, float]]


class Approach(AtPoint, frozen=True):
    opens = "a noisy score and information matrix"
    parts: ClassVar = {"score": 1.5, "information": 2.0, "sizes": 0.4, "pieces": 0.7}


class Curvature(AtPoint, frozen=True):
    opens = "a noisy information matrix"
    parts: ClassVar = {"information": 3.5, "pieces": 2.0}


class Lengths(AtPoint, frozen=True):
    opens = "noisy counts of people by the length of their score"
    parts: ClassVar = {"lengths": 2.5}


class Refine(AtPoint, frozen=True):
    opens = "a noisy score, or noisy counts of the people whose scores are longest"
    parts: ClassVar = {"score_or_tail": 7.5}
    # A long tail takes more rounds to count than a short one, and leaves fewer for scores.
    counting: bool = False


class Assess(AtPoint, frozen=True):
    opens = "a noisy information matrix and variance of the score"
    parts: ClassVar = {"information": 17.0, "variance": 4.0, "squares": 2.0}


ROUNDS: dict[type[AtPoint], int] = {Approach: 5, Curvature: 1, Lengths: 1, Refine: 9, Assess: 1}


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
            "variance": packed if self.robust and not analysis.l2 else 0,
            "sizes": int(not self.family.bounded or self.cluster is not None),
            "squares": int(self.kind == "linear" and not (self.robust or analysis.l2)),
            "lengths": len(LENGTH_EDGES),
            "score_or_tail": max(self.size, len(TAIL_EDGES)),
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
        limits = at.cap, at.clip, at.square_clip, at.piece_clip
        require(all(0 < limit < np.inf for limit in limits))
        return sum(self.lengths[name] for name in self.parts(type(query)))

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if not isinstance(query, AtPoint):
            return super().answer(rows, query, desk)
        vectors = self.vectors(rows, query)
        return np.concatenate(
            [
                release.answer(vectors[name](), self.lengths[name])
                for name, release in self.releases(query, desk.roster).items()
            ]
        )

    def vectors(self, cohort: Cohort, query: AtPoint) -> dict[str, Callable[[], Iterable[Floats]]]:
        """For each part, what gives its people's vectors in blocks."""
        at, people = query.at, cohort.people
        u = np.zeros((len(cohort), self.size), order="F")
        u[:, :1] = 1
        u[:, self.leading :] = (cohort.design.x - self.origin) / self.scale
        if isinstance(self.family, Hazards):
            follow_up = FollowUp(cohort, self.family, self.edges, u, at)
            terms: Terms = follow_up.terms()
        else:
            terms = regression_terms(cohort, self.family, u, at)

        # By person. Privacy does not rest on the weights: the mechanism clips whatever comes out.
        score = np.column_stack([people.sums(column) for column in terms.score.T])
        length = np.sqrt(squared_lengths(score))
        reach = np.maximum(length, people.sums(terms.reach) / people.sums(np.ones(len(u))))
        weight = np.minimum(1, at.clip / reach)
        if isinstance(query, Approach):
            # Newton's steps are safe when the score and the information weigh people alike.
            weight = np.minimum(weight, at.cap / people.sums(terms.leverage))
        row_weight = weight[people.of_row]

        def blocks(part: str, of_rows: Callable[[Ints], Floats]) -> Iterable[Floats]:
            return people.blocks(of_rows, self.lengths[part])

        def information(rows: Ints) -> Floats:
            return terms.information(rows, row_weight) / at.cap

        def scaled_scores(rows: Ints) -> Floats:
            return terms.score[rows] * row_weight[rows, None] / at.square_clip

        def by_piece(rows: Ints) -> Floats:
            return follow_up.by_piece(rows) * row_weight[rows, None] / at.piece_clip

        def scores() -> Floats:
            return np.asarray(score * (weight / at.clip)[:, None])

        def histogram(edges: Floats) -> Floats:
            bins = np.searchsorted(edges, length / at.clip) - 1
            return np.asarray(bins[:, None] == np.arange(len(edges)), np.float64)

        def score_or_tail() -> Floats:
            counting = isinstance(query, Refine) and query.counting
            block = histogram(TAIL_EDGES) if counting else scores()
            return np.pad(block, [(0, 0), (0, self.lengths["score_or_tail"] - block.shape[1])])

        return {
            "score": lambda: [scores()],
            "score_or_tail": lambda: [score_or_tail()],
            "information": lambda: blocks("information", information),
            "variance": lambda: map(outer, blocks("variance", scaled_scores)),
            "sizes": lambda: [(length * weight / at.clip)[:, None]],
            "squares": lambda: [people.sums((terms.residual / at.square_clip) ** 2)[:, None]],
            "pieces": lambda: blocks("pieces", by_piece),
            "lengths": lambda: [histogram(LENGTH_EDGES)],
        }

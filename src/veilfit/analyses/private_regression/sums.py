"""The site's half of a private regression: all that leaves a site after the survey.

Each part of an answer is a sum of people's terms, divided by a limit that the query names and
then clipped to length 1. A query thus sets the scale of a total, and never its noise.
"""

import math
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np

from veilfit.analyses.private_regression.families import HazardResiduals
from veilfit.analyses.private_regression.scores import (
    PiecewiseHazards,
    Point,
    RowScores,
    outer,
    regression_terms,
    squared_lengths,
)
from veilfit.analyses.private_regression.survey import SurveyedModel, SurveyedRows
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.common.arrays import Floats, Ints
from veilfit.plan.schema import Plan
from veilfit.sums import SiteContext
from veilfit.sums.noisy import Noised, NoisySum

# A finer grid is merged to this many pieces, since each gets its own noise.
MOST_PIECES = 24
# The lower edges of two histograms' bins, as multiples of the query's clip. The last has no end.
LENGTH_EDGES = np.ldexp(1.0, np.arange(20))
TAIL_EDGES = np.array([1, 2.5])


class PrivateRegression(SurveyedModel):
    def __init__(self, analysis: RegressionKeys, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.edges = np.zeros(1)
        if isinstance(self.family, HazardResiduals):
            steps = analysis.grid.steps  # type: ignore[attr-defined]
            self.edges = np.linspace(0, steps, min(steps, MOST_PIECES) + 1).round() / steps
        self.pieces = len(self.edges) - 1
        # A row starts with the constant and, for hazards, the time trend.
        self.leading = 2 if self.pieces else int(self.layout.intercept)
        self.size = self.leading + self.terms
        self.robust = analysis.robust or self.cluster is not None
        self.scale = self.half[: self.terms]
        self.origin = self.middle[: self.terms] * bool(self.leading)
        self.sizes |= {"size": self.size, "pieces": self.pieces}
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


class AtPoint(NoisySum, frozen=True):
    at: Point
    # The weight of each part of the answer in the budget.
    part_weights: ClassVar[dict[str, float]]

    @classmethod
    def allowed(cls, model: PrivateRegression) -> int:
        return ROUNDS[cls]

    @classmethod
    def weight_in(cls, model: PrivateRegression) -> float:
        return ROUNDS[cls] * math.fsum(
            w for name, w in cls.part_weights.items() if model.lengths[name]
        )

    def parts(self, model: PrivateRegression) -> dict[str, Noised]:
        weights, lengths = self.part_weights.items(), model.lengths
        return {name: Noised(lengths[name], 1, weight) for name, weight in weights if lengths[name]}

    def vectors(
        self, model: PrivateRegression, cohort: SurveyedRows, site: SiteContext
    ) -> dict[str, Iterable[Floats]]:
        at, people = self.at, cohort.people
        u = np.zeros((len(cohort), model.size), order="F")
        u[:, :1] = 1
        u[:, model.leading :] = (cohort.design.x - model.origin) / model.scale
        if isinstance(model.family, HazardResiduals):
            follow_up = PiecewiseHazards(cohort, model.family, model.edges, u, at)
            terms: RowScores = follow_up.terms()
        else:
            terms = regression_terms(cohort, model.family, u, at)

        # By person. Privacy does not rest on the weights: the mechanism clips whatever comes out.
        score = np.column_stack([people.sums(column) for column in terms.score.T])
        length = np.sqrt(squared_lengths(score))
        reach = np.maximum(length, people.sums(terms.reach) / people.sums(np.ones(len(u))))
        weight = np.minimum(1, at.clip / reach)
        if isinstance(self, Approach):
            # Newton's steps are safe when the score and the information weigh people alike.
            weight = np.minimum(weight, at.cap / people.sums(terms.leverage))
        row_weight = weight[people.of_row]

        def blocks(part: str, of_rows: Callable[[Ints], Floats]) -> Iterable[Floats]:
            return people.blocks(of_rows, model.lengths[part])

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
            counting = isinstance(self, Refine) and self.counting
            block = histogram(TAIL_EDGES) if counting else scores()
            return np.pad(block, [(0, 0), (0, model.lengths["score_or_tail"] - block.shape[1])])

        makers: dict[str, Callable[[], Iterable[Floats]]] = {
            "score": lambda: [scores()],
            "score_or_tail": lambda: [score_or_tail()],
            "information": lambda: blocks("information", information),
            "variance": lambda: map(outer, blocks("variance", scaled_scores)),
            "sizes": lambda: [(length * weight / at.clip)[:, None]],
            "squares": lambda: [people.sums((terms.residual / at.square_clip) ** 2)[:, None]],
            "pieces": lambda: blocks("pieces", by_piece),
            "lengths": lambda: [histogram(LENGTH_EDGES)],
        }
        return {name: makers[name]() for name in self.parts(model)}


class Approach(AtPoint, frozen=True):
    opens = "a noisy score and information matrix"
    part_weights: ClassVar = {"score": 1.5, "information": 2.0, "sizes": 0.4, "pieces": 0.7}


class Curvature(AtPoint, frozen=True):
    opens = "a noisy information matrix"
    part_weights: ClassVar = {"information": 3.5, "pieces": 2.0}


class Lengths(AtPoint, frozen=True):
    opens = "noisy counts of people by the length of their score"
    part_weights: ClassVar = {"lengths": 2.5}


class Refine(AtPoint, frozen=True):
    opens = "a noisy score, or noisy counts of the people whose scores are longest"
    part_weights: ClassVar = {"score_or_tail": 7.5}
    # A long tail takes more rounds to count than a short one, and leaves fewer for scores.
    counting: bool = False


class Assess(AtPoint, frozen=True):
    opens = "a noisy information matrix and variance of the score"
    part_weights: ClassVar = {"information": 17.0, "variance": 4.0, "squares": 2.0}


ROUNDS: dict[type[AtPoint], int] = {Approach: 5, Curvature: 1, Lengths: 1, Refine: 9, Assess: 1}

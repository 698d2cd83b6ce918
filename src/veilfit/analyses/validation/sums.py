"""What leaves a site when predicted risks of a binary outcome are validated.

A score is a predicted log-odds. No sum with a row's class covers a single bin of the histogram.
"""

from typing import Annotated, Any, NamedTuple, TypeVar

import numpy as np
from scipy.special import expit

from veilfit.analyses import bins
from veilfit.analyses.validation.scorer import CERTAIN, Scored, Scorer
from veilfit.common.arrays import Floats, Ints
from veilfit.numerics.newton import MAX_EVALUATIONS
from veilfit.sums import Counts, Flags, Memory, Reals, SiteContext, Sizes, Sum, Symmetric, require
from veilfit.sums.model import HasDesign

T = TypeVar("T")
# The first histogram, and ever finer ones.
MOST_HISTOGRAMS = 4
MOST_WIDE_BINS = 50


class OfScores(Sum[T], frozen=True):
    scorer: Scorer

    def at_site(self, model: Any, rows: HasDesign, site: SiteContext) -> T:
        return self.of_scores(self.scorer.apply(model, rows, site))

    def of_scores(self, scored: Scored) -> T:
        raise NotImplementedError


class InBins(OfScores[T], frozen=True):
    edges: Annotated[Floats, Reals("edges")]

    def total_sizes(self, model: Any) -> Sizes:
        return {"bins": len(self.edges) + 1}

    def admit(self, model: Any, asked: Memory) -> None:
        require(len(self.edges) < MOST_WIDE_BINS and (np.diff(self.edges) > 0).all())


class InFineBins(InBins[T], frozen=True):
    def admit(self, model: Any, asked: Memory) -> None:
        require(len(self.edges) <= bins.MOST_EDGES and (np.diff(self.edges) >= 0).all())


class SquaredErrors(OfScores["SquaredErrors.Total"], frozen=True):
    opens = (
        "the predicted risks' summed squared error, for the Brier score; the rows and people of "
        "each class; and whether any risk is exactly 0 or 1"
    )

    class Total(NamedTuple):
        errors: Annotated[float, Reals()]
        # The rows and then the people, by class.
        counts: Annotated[Ints, Counts(2, 2)]
        certain: Annotated[bool, Flags()]

    total = Total

    def of_scores(self, scored: Scored) -> Total:
        errors = float(np.square(scored.y - expit(scored.scores)).sum())
        certain = bool((np.abs(scored.scores) >= CERTAIN).any())
        return self.Total(errors, scored.counted_by_class(np.zeros(0))[..., 0], certain)


class ScoreHistogram(InFineBins[Ints], frozen=True):
    opens = (
        "a fine histogram of the scores, without the outcome; a bin can hold one person, and then "
        "shows roughly their score"
    )
    total = Counts(2, "bins")

    @classmethod
    def allowed(cls, model: Any) -> int:
        return MOST_HISTOGRAMS

    def of_scores(self, scored: Scored) -> Ints:
        return scored.counted(self.edges)


class RanksOfEvents(InFineBins[float], frozen=True):
    opens = "for the AUC, the summed ranks of the rows with the event, among groups of min_cell"
    total = Reals()
    ranks: Annotated[Floats, Reals("ranks")]

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        require(len(self.ranks) == len(self.edges) + 1)

    def of_scores(self, scored: Scored) -> float:
        return float(self.ranks @ bins.count_in_bins(scored.scores[scored.y == 1], self.edges))


class ClassesInBins(InBins[Ints], frozen=True):
    opens = "the rows and people of each class in up to about 20 wide bins of the predicted risk"
    total = Counts(2, 2, "bins")

    def of_scores(self, scored: Scored) -> Ints:
        return scored.counted_by_class(self.edges)


class RisksInBins(InBins[Floats], frozen=True):
    opens = "the summed predicted risks in those bins, once each holds min_cell people or more"
    total = Reals("bins")

    def of_scores(self, scored: Scored) -> Floats:
        return summed_risks(scored, self.edges)


class CalibrationScore(OfScores["CalibrationScore.Total"], frozen=True):
    opens = (
        "the log-likelihood, gradient and Hessian of the outcome's logistic regression on the "
        "score, for the calibration intercept and slope"
    )
    # The intercept and the slope.
    line: Annotated[Floats, Reals(2)]

    class Total(NamedTuple):
        loss: Annotated[float, Reals()]
        gradient: Annotated[Floats, Reals(2)]
        hessian: Annotated[Floats, Symmetric(2)]
        # Of each cluster's gradient. Without clusters they are zero.
        products: Annotated[Floats, Symmetric(2)]

    total = Total

    @classmethod
    def allowed(cls, model: Any) -> int:
        return 2 * MAX_EVALUATIONS

    def of_scores(self, scored: Scored) -> Total:
        return calibration_score(scored, self.line)


def summed_risks(scored: Scored, edges: Floats) -> Floats:
    place = np.searchsorted(edges, scored.scores)
    return np.bincount(place, expit(scored.scores), len(edges) + 1).astype(np.float64)


def calibration_score(scored: Scored, line: Floats) -> CalibrationScore.Total:
    x = np.array([np.ones(len(scored.y)), scored.scores])
    log_odds, products = line @ x, np.zeros((2, 2))
    gradients = x * (expit(log_odds) - scored.y)
    if scored.person is not None:
        of_people = scored.by_person(gradients)
        products = of_people @ of_people.T
    return CalibrationScore.Total(
        float(np.logaddexp(0, (1 - 2 * scored.y) * log_odds).sum()),
        gradients.sum(axis=1),
        (x * expit(log_odds) * expit(-log_odds)) @ x.T,
        products,
    )


BINARY_SUMS: tuple[type[Sum[Any]], ...] = (
    *(SquaredErrors, ScoreHistogram, RanksOfEvents),
    *(ClassesInBins, RisksInBins, CalibrationScore),
)

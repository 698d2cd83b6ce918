"""The lead's half of validating predicted risks over all sites: count first, then merge."""

from dataclasses import dataclass, field

import numpy as np

from veilfit.analyses import bins
from veilfit.analyses.bins import Groups, Histogram
from veilfit.analyses.operating_points.cuts import review_edges
from veilfit.analyses.operating_points.points import average_precision
from veilfit.analyses.validation import figures
from veilfit.analyses.validation.calibration import calibrate
from veilfit.analyses.validation.result import Calibration, Performance
from veilfit.analyses.validation.scorer import Scorer
from veilfit.analyses.validation.sums import (
    MOST_HISTOGRAMS,
    MOST_WIDE_BINS,
    CalibrationScore,
    ClassesInBins,
    RanksOfEvents,
    RisksInBins,
    ScoreHistogram,
    SquaredErrors,
)
from veilfit.common.arrays import Floats, Ints
from veilfit.sums import Lead, ask, attempt, together

# The wide bins share out the overlap of the two classes in about so many parts.
_WIDE_BINS = 20


@dataclass
class BinaryTotals:
    """What was opened. `write` turns it into figures, once no query is left to derive."""

    min_cell: int
    clustered: bool
    errors: SquaredErrors.Total
    # The calibration intercept and slope, each with its variance.
    line: Floats = field(default_factory=lambda: np.full((2, 2), np.nan))
    groups: Groups | None = None
    area: float = np.nan
    # The wide bins: their edges, the rows of each class in them, and their summed risks.
    edges: Floats = field(default_factory=lambda: np.zeros(0))
    counts: Ints | None = None
    risks: Floats = field(default_factory=lambda: np.zeros(0))

    @property
    def classes(self) -> Ints:
        return np.asarray(self.errors.counts[0])

    def write(self, found: Performance) -> list[str]:
        """Gives the warnings."""
        found.n, found.events = int(self.classes.sum()), int(self.classes[1])
        found.brier = self.errors.errors / found.n
        found.auc = figures.share_of_pairs(self.area, self._auc_variance())
        found.auc_error = self.groups.auc_error(self.classes) if self.groups else None
        intercept, slope = (figures.wald(*pair) for pair in self.line)
        found.calibration = Calibration(intercept, slope, None)
        found.operating_points = found.average_precision = None
        if self.counts is not None:
            found.calibration.bins = figures.calibration_bins(
                self.counts, self.risks, not self.clustered
            )
            if self.groups and len(self.edges):
                found.operating_points = figures.operating_points(self.counts, self.edges)
                found.average_precision = average_precision(self.counts, self.groups.running)
        return self._warnings()

    def _warnings(self) -> list[str]:
        said = []
        if self.errors.certain:
            said.append(
                "Some predicted risks are exactly 0 or 1, and have no log-odds. So the calibration "
                "intercept and slope are withheld."
            )
        if self.groups is None:
            said.append(
                "The AUC and the curves are withheld: the predicted risks do not fall into enough "
                f"distinct groups of min_cell = {self.min_cell} people."
            )
        elif not len(self.edges):
            said.append(
                "The operating points and their curves are withheld: no threshold was found with "
                f"min_cell = {self.min_cell} people of each class on both sides."
            )
        return said

    def _auc_variance(self) -> float:
        """DeLong's, with each wide bin's classes spread over its groups as the AUC suggests."""
        if self.groups is None or self.counts is None or self.clustered or not 0 < self.area < 1:
            return np.nan
        groups = self.groups
        positives = groups.expected_positives(self.area, self.classes).clip(0, groups.sizes)
        spread = np.maximum([groups.sizes - positives, positives], 1e-9)
        wide = np.searchsorted(np.cumsum(self.counts.sum(axis=0)), groups.running)
        for own, opened in zip(spread, self.counts, strict=True):
            own *= (opened / np.bincount(wide, own))[wide]
        return figures.delong_variance(spread)


def measure_risks(
    scorer: Scorer, min_cell: int, clustered: bool, calibrates: bool = True
) -> Lead[BinaryTotals | None]:
    """None if the scored rows hold one class only."""
    totals = BinaryTotals(min_cell, clustered, (yield from ask(SquaredErrors(scorer))))
    if not totals.classes.all():
        return None

    def fit_line() -> Lead[None]:
        if calibrates and not totals.errors.certain:
            totals.line = yield from calibrate(
                lambda line: attempt(CalibrationScore(scorer, line)), totals.classes
            )

    yield from together([_rank(scorer, totals), fit_line()])
    return totals


def _rank(scorer: Scorer, totals: BinaryTotals) -> Lead[None]:
    least, classes, edges = totals.min_cell, totals.classes, bins.EDGES
    for _ in range(MOST_HISTOGRAMS):
        histogram = Histogram(edges, *(yield from ask(ScoreHistogram(scorer, edges))))
        groups, edges = histogram.grouped(least), histogram.finer_edges(least)
        fine_enough = groups and groups.auc_error(classes) <= bins.WANTED_ERROR
        if fine_enough or len(edges) == len(histogram.edges):
            break
    if groups is None:
        return
    ranks = yield from ask(RanksOfEvents(scorer, groups.edges, groups.ranks))
    totals.groups, totals.area = groups, bins.auc_of(ranks, classes)

    edges = review_edges(groups, totals.area, classes, totals.errors.counts[1], least, _WIDE_BINS)
    edges = edges[: MOST_WIDE_BINS - 1]
    rows, people = yield from ask(ClassesInBins(scorer, edges))
    if len(ends := bins.merged_ends(rows, people, least)):
        totals.edges = edges[ends[:-1]]
        totals.counts = np.diff(np.cumsum(rows, axis=1)[:, ends], prepend=0)
        totals.risks = yield from ask(RisksInBins(scorer, totals.edges))

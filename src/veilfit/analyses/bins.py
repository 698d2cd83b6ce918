"""Bins of a classifier's scores, on the log-odds scale: count first, then merge.

Bins are counted without regard to class. The AUC then takes one total, the positives' summed
ranks. Only the ROC curve needs counts by class, and it asks for them in a few wide bins.

All of this decides queries, so it keeps to operations that round alike on every machine.
"""

from dataclasses import dataclass

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.privacy.merging import is_small, run_ends

# Finer bins are asked for until they could move the AUC by no more than this.
WANTED_ERROR = 5e-4
MOST_EDGES = 8192
_NEW_EDGES = 2000
# With fewer groups, the summed ranks would all but give each group's count of positives.
_LEAST_GROUPS = 4
# A bin of the ROC curve is expected to hold this many times min_cell of each class.
_CURVE_MARGIN = 3
# And at least one of so many shares of the classes' overlap, since the expectation is rough.
_CURVE_SHARES = 10


def squashed(scores: Floats) -> Floats:
    """Into (-1, 1), where even steps are fine near a log-odds of zero and wide far from it."""
    return np.asarray(scores / (4 + np.abs(scores)))


def stretched(places: Floats) -> Floats:
    """The inverse of `squashed`."""
    return np.asarray(4 * places / (1 - np.abs(places)))


# They cut the log-odds into 256 bins.
EDGES = stretched(np.arange(-127, 128) / 128)


def middle_scores(scores: Floats, person: Ints | None) -> Floats:
    """One for each person, who counts in the bin that holds it."""
    if person is None:
        return scores
    sizes = np.unique(person, return_counts=True)[1]
    return np.asarray(scores[np.lexsort([scores, person])][np.cumsum(sizes) - 1 - sizes // 2])


def count_in_bins(scores: Floats, edges: Floats) -> Ints:
    return np.bincount(np.searchsorted(edges, scores), minlength=len(edges) + 1)


@dataclass(frozen=True)
class Histogram:
    """Each bin's rows, and its people. A person counts in one bin, however many rows they have."""

    edges: Floats
    rows: Ints
    people: Ints

    def grouped(self, least: int) -> "Groups | None":
        """Runs of bins with at least so many people each, if there are enough to rank."""
        ends = merged_ends(self.rows[None], self.people[None], least)
        if len(ends) < 2 or self.people.sum() < _LEAST_GROUPS * least:
            return None
        return Groups(self.edges, ends, np.cumsum(self.rows)[ends])

    def finer_edges(self, min_cell: int) -> Floats:
        """Cut up the bins that hold people enough for two groups, and over a thousandth of all."""
        crowded = np.flatnonzero(self.people >= max(2 * min_cell, self.people.sum() // 1000))
        bounds = np.concatenate([[-1], squashed(self.edges), [1]])
        share = min(1, _NEW_EDGES / max(self.people[crowded].sum(), 1))
        edges = [self.edges]
        for place in crowded:
            pieces = int(share * self.people[place]) + 1
            low, high = bounds[place : place + 2]
            edges.append(stretched(low + (high - low) * np.arange(1, pieces) / pieces))
        return np.unique(np.concatenate(edges))


@dataclass(frozen=True)
class Groups:
    edges: Floats
    # Each group's last bin, and the rows up to its end.
    ends: Ints
    running: Ints

    @property
    def sizes(self) -> Ints:
        return np.diff(self.running, prepend=0)

    @property
    def ranks(self) -> Floats:
        """For each bin, the rows of all lower groups and half those of its own."""
        return np.repeat(self.running - self.sizes / 2, np.diff(self.ends, prepend=-1))

    def differs_little(self, other: "Groups", min_cell: int) -> bool:
        """If so, the difference of their summed ranks could show the class of a row that moved."""
        shared = len(np.intersect1d(self.running, other.running))
        return bool(is_small(max(len(self.ends), len(other.ends)) - shared, min_cell))

    def auc_error(self, classes: Ints) -> float:
        """The most by which counting a group's rows as tied can move the AUC."""
        sizes = self.sizes
        tied_pairs = min((sizes * sizes // 4).sum(), classes.min() * (sizes.max() - 1))
        return float(tied_pairs / (2 * classes[0] * classes[1]))

    def curve_edges(
        self, area: float, classes: Ints, people: Ints, min_cell: int, shares: int = _CURVE_SHARES
    ) -> Floats:
        """Bins so wide that, by the AUC, neither class should be scarce in any.

        `classes` and `people` are the rows and the people of each class.
        """
        positives = self.expected_positives(area, classes)
        expected = np.array([self.sizes - positives, positives]) * (people / classes)[:, None]
        # In thousandths, and never 0, which would pass for an empty cell.
        thousandths = np.maximum(1000 * expected, 1).astype(np.int64)
        overlap = int(thousandths.min(axis=0).sum())
        least = max(1000 * _CURVE_MARGIN * min_cell, overlap // shares)
        return self.edges[self.ends[run_ends(thousandths, least)[:-1]]]

    def expected_positives(self, area: float, classes: Ints) -> Floats:
        """In each group, on the ROC curve of this area that has one odds ratio at all cuts."""
        rows, positives = float(classes.sum()), float(classes[1])
        above = rows - np.concatenate([[0], self.running])
        low, high = 1e-4, 1e8
        for _ in range(30):
            ratio = np.sqrt(low * high)
            # The positives above a cut solve a quadratic, as in Plackett's distribution.
            linear, product = rows + (ratio - 1) * (positives + above), ratio * positives * above
            root = np.sqrt(np.maximum(linear * linear - 4 * (ratio - 1) * product, 0))
            expected = -np.diff(2 * product / (linear + root))
            summed_ranks = np.cumsum(expected * (self.running - self.sizes / 2))[-1]
            low, high = (ratio, high) if auc_of(summed_ranks, classes) < area else (low, ratio)
        return np.asarray(expected)


def auc_of(summed_ranks: float, classes: Ints) -> float:
    """Mann and Whitney's statistic. `classes` are the negative and the positive rows."""
    negatives, positives = classes.tolist()
    return float((summed_ranks - positives * positives / 2) / (positives * negatives))


def merged_ends(rows: Ints, people: Ints, least: int) -> Ints:
    """The last bin of each run in which every kind of row is absent, or is of `least` people."""
    # Rows whose person counts in another bin are a trace: not nothing, and never a whole person.
    whole = rows.shape[1] + 1
    ends = run_ends(people * whole + (rows > 0), least * whole)
    _, first = np.unique(np.cumsum(rows.sum(axis=0))[ends], return_index=True)
    ends = ends[first]
    ends = ends[ends >= np.argmax(rows.any(axis=0))]
    ends[-1:] = rows.shape[1] - 1
    return ends

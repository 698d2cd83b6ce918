"""Where to cut a classifier's score, so that its thresholds suit those who review what it flags.

All of this decides queries, so it keeps to operations that round alike on every machine.
"""

from collections.abc import Callable, Iterable

import numpy as np

from veilfit.analyses.bins import Groups
from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact

# The shares of all rows that a team may be able to review, the most wanted first.
REVIEWED = 0.01, 0.05, 0.02, 0.005, 0.1, 0.002, 0.2, 0.001
# A bin is expected to hold this many times min_cell of each class.
_MARGIN = 2.5
# Or else fewer positives than this.
_AS_NONE = 0.3
# With noise, a bin is expected to hold this many SDs of it.
_CLEAR = 6
_MOST_NOISY_BINS = 64
_STEPS = np.arange(-30, 35) / 10
# Edges for a noisy histogram of scores less their usual value. They widen away from zero.
SCORE_GRID = 0.3 * (exact.exp(_STEPS) - exact.exp(-_STEPS))


def review_edges(
    groups: Groups, area: float, classes: Ints, people: Ints, min_cell: int, shares: int = 10
) -> Floats:
    """Those of `Groups.curve_edges`, after cuts that flag at most each share in REVIEWED.

    A cut is made only if neither class should be scarce on either side of it: by the AUC, and by
    the predicted probabilities too, since the AUC says little about the highest scores.
    """
    sizes, per_row = groups.sizes, (people / classes)[:, None]
    # Each group's highest score, but for the last one's lowest.
    scores = groups.edges[np.append(groups.ends[:-1], groups.ends[-2])]
    by_area = groups.expected_positives(area, classes)
    by_score = sizes * exact.expit(scores)
    by_score = np.minimum(by_score * (classes[1] / exact.total(by_score)), sizes)
    # The AUC expects too many negatives among the highest scores, and too few positives.
    cautious = [sizes - np.maximum(by_area, by_score), (by_area + by_score) / 2]
    if classes[1] > classes[0] / 4:
        cautious[1] = np.minimum(by_area, by_score)
    running = [
        np.cumsum(np.pad(np.array(expected) * per_row, [(0, 0), (1, 0)]), axis=1)
        for expected in ([sizes - by_area, by_area], cautious)
    ]

    def has_room(cuts: list[int], new: int, expected: Floats) -> bool:
        place = cuts.index(new)
        near = cuts[place - 1 : place + 2]
        enough = np.diff(expected[:, near]) >= _MARGIN * min_cell
        # Below the lowest cut of a strong classifier, there may well be no positive at all.
        enough[1, 0] |= place == 1 and max(own[1, new] for own in running) < _AS_NONE
        return bool(enough.all())

    rows = int(classes.sum())
    # A cut is the number of groups below it.
    wanted = [int(np.searchsorted(groups.running, rows - int(s * rows))) + 1 for s in REVIEWED]
    cuts = _added([0, len(sizes)], wanted, lambda cuts, new: has_room(cuts, new, running[1]))
    usual = groups.curve_edges(area, classes, people, min_cell, shares)
    places = (np.searchsorted(scores[:-1], usual) + 1).tolist()
    cuts = _added(cuts, places, lambda cuts, new: has_room(cuts, new, running[0]))
    return np.asarray(scores[np.array(cuts[1:-1], np.int64) - 1])


def noisy_edges(grid: Floats, counts: Floats, rarer: float, people: float, sd: float) -> Floats:
    """Edges for a noisy histogram by class of about so many `people`, with `sd` in each count.

    `counts` are a noisy histogram on `grid` that ignores class, of these or of similar people.
    `rarer` is the share of the rarer class. More bins lose less to ties, but each brings its own
    noise. The first cuts flag the shares in REVIEWED, and the others lie where the classes overlap.
    """
    whole = max(float(exact.total(counts)), 1.0)
    below = exact.isotonic(np.cumsum(counts[:-1]) / whole).clip(0, 1)
    below = below + 1e-9 * np.arange(len(below))
    middles = exact.expit((grid[1:] + grid[:-1]) / 2)
    overlap = np.cumsum(np.append(0, np.diff(below) * np.sqrt(middles * (1 - middles)) + 1e-12))
    signal = exact.power(max(4 * rarer * (1 - rarer) * people / sd, 1.0), 0.4)
    bins = int(np.clip(2 * signal, 4, _MOST_NOISY_BINS - len(REVIEWED)))
    even = exact.interpolate(np.arange(1, bins) / bins, overlap / overlap[-1], below)
    # In millionths of the people.
    least = 1e6 * min(_CLEAR * sd / max(people, 1.0), 0.15)

    def has_room(cuts: list[int], new: int, room: float) -> bool:
        place = cuts.index(new)
        return min(new - cuts[place - 1], cuts[place + 1] - new) >= room

    # A fit of even classes and few people needs all its bins for the AUC.
    reviewed = [round(1e6 * (1 - share)) for share in REVIEWED[: max(bins // 2, 2)]]
    cuts = _added([0, 10**6], reviewed, lambda cuts, new: has_room(cuts, new, least))
    others = (1e6 * even).astype(np.int64).tolist()
    cuts = _added(cuts, others, lambda cuts, new: has_room(cuts, new, least / 2))
    return np.unique(exact.interpolate(np.array(cuts[1:-1]) / 1e6, below, grid))


def _added(
    cuts: list[int], wanted: Iterable[int], has_room: Callable[[list[int], int], bool]
) -> list[int]:
    """`cuts` hold the two ends, and are in order."""
    for new in wanted:
        more = sorted({*cuts, new})
        if len(more) > len(cuts) and cuts[0] < new < cuts[-1] and has_room(more, new):
            cuts = more
    return cuts

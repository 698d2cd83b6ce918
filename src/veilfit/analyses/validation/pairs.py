"""Each row's concordant and comparable pairs, which give Harrell's C and its standard error.

As in R's survival, an event is compared with each row of its stratum that is at risk at its time
and has no event at that time.
"""

import numpy as np

from veilfit.analyses.validation.scorer import Scored
from veilfit.common.arrays import Floats, Ints
from veilfit.data.design import Design

# R's survival ties times that differ by less than this share of their mean size.
_SAME_TIME = np.finfo(float).eps ** 0.5


def pair_sums(design: Design, scored: Scored) -> Floats:
    """The concordant and comparable pairs, c and n; then over people, the sums of c², cn and n²."""
    own = scored.by_person(_pairs_of_rows(design, scored))
    # Each pair has been counted at both its rows.
    return np.append(own.sum(axis=1) / 2, (own @ own.T)[np.triu_indices(2)])


def concordance(sums: Floats) -> tuple[float, float]:
    """With its variance by the infinitesimal jackknife. NaN if no pair is comparable."""
    concordant, comparable, first, mixed, second = sums.tolist()
    if comparable < 0.5:
        return np.nan, np.nan
    share = concordant / comparable
    return share, (first - 2 * share * mixed + share * share * second) / (comparable * comparable)


def _pairs_of_rows(design: Design, scored: Scored) -> Floats:
    given = [design.responses[r][scored.rows] for r in ("time", "start") if r in design.responses]
    distinct, place = np.unique(np.concatenate(given), return_inverse=True)
    apart = np.diff(distinct, prepend=distinct[:1]) > _SAME_TIME * np.abs(distinct).sum() / max(
        len(distinct), 1
    )
    time, *start = np.cumsum(apart)[place].reshape(len(given), -1)
    # One line holds every stratum's times. Events come just before the censorings of their time.
    event, span = scored.y == 1, 2 * len(distinct) + 2
    origin = np.unique(design.strata[scored.rows], return_inverse=True)[1] * span
    leaves = origin + 2 * time + 1 + ~event
    enters = origin + 2 * np.minimum(start[0], time - 1) + 2 if start else origin
    rank = np.unique(scored.scores, return_inverse=True)[1]

    # As the row at risk, against the events that it outlasts.
    lower, every = _ranked_below(leaves[event], rank[event], enters, leaves, rank)
    pairs = np.array([every - lower, every])
    # As the event, against the rows that leave later, less those that also enter later.
    later = leaves[event] + 1, origin[event] + span, rank[event]
    pairs[:, event] += _ranked_below(leaves, rank, *later)
    if start:
        pairs[:, event] -= _ranked_below(enters, rank, *later)
    return pairs


def _ranked_below(places: Ints, ranks: Ints, first: Ints, beyond: Ints, rank: Ints) -> Floats:
    """Of the items at places from `first` to before `beyond`: those below `rank`, and all.

    Ties count as halves. Going down the ranks' bits, a stable partition keeps the items that agree
    with `rank` so far side by side, as in a wavelet matrix. It takes n log n.
    """
    order = np.argsort(places)
    ranks, ends = ranks[order], np.searchsorted(places[order], [first, beyond])
    every, below = ends[1] - ends[0], np.zeros(len(rank))
    for bit in reversed(range(int(max(ranks.max(initial=0), rank.max(initial=0))).bit_length())):
        is_set, wants_set = (ranks >> bit) & 1 == 1, (rank >> bit) & 1 == 1
        unset_before = np.append(0, np.cumsum(~is_set))
        unset = unset_before[ends]
        below += wants_set * (unset[1] - unset[0])
        ends = np.where(wants_set, unset_before[-1] + ends - unset, unset)
        ranks = np.concatenate([ranks[~is_set], ranks[is_set]])
    return np.array([below + (ends[1] - ends[0]) / 2, every])

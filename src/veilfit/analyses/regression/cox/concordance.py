"""Harrell's concordance as R's survival counts it, in n log n without a loop over rows."""

import numpy as np

from veilfit.analyses.regression.cox.loss import SortedRows
from veilfit.analyses.regression.cox.risk_sets import Scales, stable_order
from veilfit.common.arrays import Floats, Ints

# Rounding must not separate the linear predictors of rows with equal terms.
_SAME_RISK = 1e-12
# Up to this many items are counted level by level, which keeps them in the cache.
_BATCH = 1 << 14


def pair_counts(rows: SortedRows, eta: Floats, stratum_starts: Ints) -> Floats:
    """The weight of concordant pairs, with ties in risk as halves, and of all comparable pairs.

    An event is compared with each row at risk at its time that has no event at that time.
    """
    sets = rows.sets
    if not len(eta):
        return np.zeros(2)
    # A row is an item where it joins the risk sets, and one of opposite weight where it leaves.
    # An event meets exactly the items of its stratum that have a lower `place`.
    place, weight, observed, risk = 2 * sets.group + rows.event, rows.weights, rows.observed, eta
    if len(sets.leavers):
        place = np.append(place, 2 * sets.leaves)
        weight = np.append(weight, -weight[sets.leavers])
        observed = np.append(observed, np.zeros(len(sets.leavers)))
        risk = np.append(eta, eta[sets.leavers])
    by_rank = np.argsort(risk)
    if len(stratum_starts) > 1:
        # Later strata rank lower, so that they meet nothing of earlier ones.
        stratum = np.searchsorted(stratum_starts, place // 2, side="right")
        by_rank = by_rank[stable_order(-stratum[by_rank])]
    rank = np.append(0, np.cumsum(np.abs(np.diff(risk[by_rank])) > _SAME_RISK))
    if len(stratum_starts) > 1:
        rank[1:] += np.cumsum(np.diff(stratum[by_rank]) != 0)
    places, items = 2 * sets.groups, len(place)
    # Within a rank the places fall, so that no two of its items count as a rising pair.
    by_rank = by_rank[np.argsort(rank * places - place[by_rank], kind="stable")]
    place, weight, observed = place[by_rank], weight[by_rank], observed[by_rank]
    position = np.empty(items, np.int64)
    position[::-1][stable_order(place[::-1])] = np.arange(items)
    concordant = _rising_pairs(position, weight, observed)

    # Among items of one rank, those after the last of an item's own place have a lower one.
    running = np.cumsum(weight)
    tied = observed @ (running[_run_ends(rank)] - running[_run_ends(rank * places + place)])

    events = sets.joined(rows.observed)
    at_risk, _ = sets.sums(rows.weights, Scales(stratum_starts, sets.groups))
    return np.array([concordant + tied / 2, events @ (at_risk - events)])


def _run_ends(values: Ints) -> Ints:
    """For each item, the last of the neighbours that equal it."""
    changes = values[1:] != values[:-1]
    ends: Ints = np.append(np.flatnonzero(changes), len(values) - 1)
    return np.repeat(ends, np.diff(ends, prepend=-1))


def _rising_pairs(key: Ints, first: Floats, second: Floats) -> float:
    """The sum of first[i] * second[j] over i < j with key[i] < key[j], for keys 0, 1, ..., n - 1.

    Such keys differ first in some bit. Going down the bits, a stable partition keeps items with
    the same higher bits side by side, where a running total counts their pairs.
    """
    count = len(key)
    size = 1 << (count - 1).bit_length()
    if size > _BATCH:
        half = size // 2
        low, high = np.flatnonzero(key < half), np.flatnonzero(key >= half)
        lows, highs = first[low], second[high]
        crossing = np.append(0, np.cumsum(lows))[high - np.arange(len(high))] @ highs
        below = _rising_pairs(key[low], lows, second[low])
        return float(crossing) + below + _rising_pairs(key[high] - half, first[high], highs)
    padding = np.zeros(size - count)
    key = np.append(key, np.arange(count, size)).astype(np.int16)
    first, second = np.append(first, padding), np.append(second, padding)
    total, half, index = 0.0, size // 2, np.arange(size // 2)
    running = np.zeros(size // 2 + 1)
    while half:
        bit = (key & half) != 0
        order = np.concatenate([np.flatnonzero(~bit), high := np.flatnonzero(bit)])
        key, first, second = key[order], first[order], second[order]
        np.cumsum(first[: size // 2], out=running[1:])
        before = running[high - index] - np.repeat(running[:-1:half], half)
        total += before @ second[size // 2 :]
        half //= 2
    return float(total)

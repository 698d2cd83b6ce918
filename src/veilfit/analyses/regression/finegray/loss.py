"""Fine and Gray's weighted partial likelihood, with Breslow's ties, without an expanded table.

A row with a competing event at T stays in the risk set of each later time t, with the weight
G(t) / G(T), where G is the chance of being uncensored just before a time. That factors into a part
of the time and a part of the row, so each sum over a risk set is two running totals.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from veilfit.analyses.regression.cox.loss import tied_ranks
from veilfit.analyses.regression.cox.risk_sets import Scales, add_by, stable_order
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics.symmetric import gram


class RiskSets:
    """Rows are held in `order`: by stratum, then by falling time.

    A group is one time of one stratum at which the cause of interest has an event.
    """

    def __init__(self, time: Floats, event: Bools, censored: Bools, strata: Ints) -> None:
        ranks, rows = tied_ranks(time), len(time)
        strata = np.unique(strata, return_inverse=True)[1] if strata.any() else strata
        key = strata * (ranks.max(initial=0) + 1) - ranks
        self.order = order = stable_order(key)
        key, strata, censored, self.event = key[order], strata[order], censored[order], event[order]
        uncensored = _uncensored_before(key, strata, censored)

        events = np.flatnonzero(self.event)
        firsts = events[np.diff(key[events], prepend=key[:1] - 1) > 0]
        self.groups, self.uncensored = len(firsts), uncensored[firsts, None]
        group_strata = np.append(strata[firsts], -1)
        self.scales = Scales(np.flatnonzero(np.diff(group_strata[:-1], prepend=-1)), self.groups)
        # Each row's last group while it is followed; the group before that has the next time.
        self.group = np.searchsorted(key[firsts], key)
        followed = np.flatnonzero(group_strata[self.group] == strata)
        kept = np.flatnonzero(~(self.event | censored) & (group_strata[self.group - 1] == strata))
        shape = self.groups, rows
        self._followed: Any = sparse.csc_matrix(
            (np.ones(len(followed)), (self.group[followed], followed)), shape
        )
        self._kept: Any = sparse.csc_matrix(
            (1 / uncensored[kept], (self.group[kept] - 1, kept)), shape
        )

    def sums(self, values: Floats) -> Floats:
        """Of each column, over each group's weighted risk set."""
        kept = self.scales.backward(self._kept @ values)
        return self.scales.forward(self._followed @ values) + self.uncensored * kept

    def exposure(self, hazards: Floats) -> Floats:
        """The transpose: each row's weighted total of each column, over the groups it is in."""
        followed = self._followed.T @ self.scales.backward(hazards.copy())
        return np.asarray(followed + self._kept.T @ self.scales.forward(self.uncensored * hazards))


def _uncensored_before(key: Ints, strata: Ints, censored: Bools) -> Floats:
    """Kaplan-Meier's G just before each sorted row's time. At a tie, events precede censoring."""
    is_new = np.diff(key, prepend=key[:1] - 1) > 0
    firsts, time = np.flatnonzero(is_new), np.cumsum(is_new) - 1
    followed_longer = firsts - np.searchsorted(strata, strata[firsts])
    lost = add_by(time, censored.astype(np.float64), len(firsts))
    # A stratum's last time has nobody after it, and is before no other.
    steps = -np.log1p(lost / np.where(followed_longer > 0, followed_longer, np.inf))
    scales = Scales(np.flatnonzero(followed_longer == 0), len(firsts))
    return np.asarray(np.exp(scales.backward(steps.copy()) - steps)[time])


class FineGrayLoss:
    def __init__(self, sets: RiskSets, offset: Floats, weights: Floats) -> None:
        self.sets, self.order = sets, sets.order
        self.offset, self.weights = offset[sets.order], weights[sets.order]
        self.observed = self.weights * sets.event
        self.events = add_by(sets.group[sets.event], self.weights[sets.event], sets.groups)

    def at(self, eta: Floats) -> "FineGrayAt":
        return FineGrayAt(self, eta + self.offset)


class FineGrayAt:
    def __init__(self, loss: FineGrayLoss, eta: Floats) -> None:
        self.loss, sets, eta = loss, loss.sets, eta - eta.max(initial=-np.inf)
        self.risk = (loss.weights * np.exp(eta))[:, None]
        # In cross-validation a time's events can all lie in the fold that is left out.
        self.totals = np.where(loss.events[:, None] > 0, sets.sums(self.risk), 1)
        self.value = float(loss.events @ np.log(self.totals[:, 0]) - loss.observed @ eta)
        self.hazard = loss.events[:, None] / self.totals
        self.expected = (self.risk * sets.exposure(self.hazard))[:, 0]

    @cached_property
    def slope(self) -> Floats:
        return np.asarray(self.expected - self.loss.observed)

    def means(self, x: Floats) -> Floats:
        return np.asarray(self.loss.sets.sums(self.risk * x) / self.totals)

    def hessian(self, x: Floats) -> Floats:
        if not x.shape[1]:
            return np.zeros((0, 0))
        return gram(x, self.expected) - gram(self.means(x), self.loss.events)

    def hessian_diagonal(self, x: Floats) -> Floats:
        return np.asarray(self.expected @ x**2 - self.loss.events @ self.means(x) ** 2)

    def score_residuals(self, x: Floats) -> Floats:
        """Each row's weighted part of the score. As in coxph, G is taken as known."""
        sets, means = self.loss.sets, self.means(x)
        residuals = self.risk * sets.exposure(self.hazard * means) - self.slope[:, None] * x
        residuals[sets.event] -= (
            self.loss.observed[sets.event, None] * means[sets.group[sets.event]]
        )
        return np.asarray(residuals)

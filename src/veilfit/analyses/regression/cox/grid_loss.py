"""A site's loss on a grid, given the steps of a baseline hazard that all sites share."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from veilfit.analyses.regression.cox.keys import CoxKeys
from veilfit.analyses.regression.cox.loss import Expected, SortedRows
from veilfit.analyses.regression.cox.risk_sets import STAYS, RiskSets, Scales, stable_order
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.numerics.symmetric import gram
from veilfit.plan.layout import Layout


@dataclass(frozen=True)
class GridGroups:
    """A group for each stratum and each time of the grid, zero included, latest first."""

    grid_times: Floats
    strata: int
    efron: bool

    @classmethod
    def of(cls, keys: CoxKeys, layout: Layout) -> "GridGroups":
        assert keys.grid is not None
        strata = math.prod(len(variable.levels) for variable in layout.strata)
        return cls(keys.grid.times, strata, keys.ties == "efron")

    @property
    def steps(self) -> int:
        return len(self.grid_times) + 1

    @property
    def groups(self) -> int:
        return self.strata * self.steps

    @property
    def times(self) -> Floats:
        return np.tile(np.append(self.grid_times[::-1], 0), self.strata)

    @property
    def stratum_starts(self) -> Ints:
        return np.arange(self.strata) * self.steps

    @property
    def tied(self) -> Ints:
        return np.arange(self.groups * self.efron)

    @property
    def slots(self) -> int:
        """A number for each risk set, and under Efron's method one for its events."""
        return self.groups * (1 + self.efron)


class GridLoss(SortedRows):
    """Times are in steps. Events and censorings lie on the grid already."""

    def __init__(
        self,
        grid: GridGroups,
        time: Ints,
        start: Ints,
        events: Ints,
        strata: Ints,
        offset: Floats,
        weights: Floats,
        opened: Bools,
    ) -> None:
        """`opened` marks the groups whose sums leave the site."""
        self.opened = np.tile(opened, 1 + grid.efron)
        at_zero = (strata + 1) * grid.steps - 1
        order = stable_order(at_zero - time)
        self.sort(order, events, offset, weights)
        leaves = np.where(start < 0, STAYS, at_zero - start)[order]
        self.sets = RiskSets((at_zero - time)[order], leaves, self.event, grid.groups, grid.tied)
        self.scales = Scales(grid.stratum_starts, grid.groups)
        self.hazards = np.zeros(grid.slots)

    def given(self, hazards: Floats) -> "GridLoss":
        loss = copy.copy(self)
        loss.hazards = hazards
        return loss

    def at(self, eta: Floats) -> "GridAt":
        return GridAt(self, eta + self.offset)


class GridAt(Expected):
    def __init__(self, loss: GridLoss, eta: Floats) -> None:
        self.rows, self.scales, self.opened = loss, loss.scales, loss.opened
        self.risk = loss.weights * np.exp(eta)
        self.expected = self.expect(*np.split(loss.hazards, [loss.sets.groups]))
        self.value = float(self.expected.sum() - loss.observed @ eta)

    def hessian(self, x: Floats) -> Floats:
        return gram(x, self.expected)

    def risk_sums(self) -> Floats:
        return np.concatenate(self.rows.sets.sums(self.risk, self.scales)) * self.opened

    def term_sums(self, x: Floats) -> Floats:
        blocks = list(self.rows.sets.sweep(self.risk, x, self.scales))
        sums = np.concatenate([block[part] for part in (2, 3) for block in blocks])
        return np.where(self.opened[:, None], sums, 0)

"""What leaves a site for weighted curves: counts by step, and then weights by merged block."""

import math
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from veilfit.analyses import weighting
from veilfit.analyses.km.keys import KmKeys
from veilfit.analyses.km.sums import CurveRows, KaplanMeier
from veilfit.analyses.weighting import ARMS, Weighted, Weights
from veilfit.common.arrays import Floats, Ints
from veilfit.plan.schema import Plan
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sizes, Sum, require

# How a row leaves. One that is followed past the grid is censored in its last step.
CENSORED, EVENT = EXITS = range(2)


@dataclass(frozen=True, eq=False)
class Exits:
    """Each row's weight, and its place among the curves, arms, exits and steps."""

    cell: Ints
    weight: Floats


class WeightedCurves(Weighted, KaplanMeier):  # type: ignore[misc]
    usual_rounds = 2

    def __init__(self, keys: KmKeys, plan: Plan) -> None:
        KaplanMeier.__init__(self, keys, plan)
        weighting.require_one_row_each(keys, self.late_entry, "curves take")
        # Then no block may reach across a step of that fit's grid.
        self.beside_shared_baseline = weighting.require_common_steps(keys, plan)
        if weighting.shares_event(keys, plan):
            self.guards_events_past = self.grid, self.layout
        self.additive = False
        self.cells = len(self.names), len(ARMS), len(EXITS), self.grid.steps
        self.sizes = {"cells": math.prod(self.cells)}

    def with_weights(self, rows: CurveRows, weights: Weights) -> Exits:
        step = np.minimum(rows.last, self.grid.steps - 1)
        cell = np.ravel_multi_index((rows.curve, weights.arm, rows.event, step), self.cells)
        return Exits(np.asarray(cell), weights.weight)


class CountExits(Sum[Ints], frozen=True):
    opens = "the counts of events and of censored rows, in each group and arm at each step"
    total = Counts("cells")

    def at_site(self, model: WeightedCurves, rows: Exits, site: SiteContext) -> Ints:
        return np.bincount(rows.cell, minlength=model.sizes["cells"])


class WeighBlocks(Sum["WeighBlocks.Total"], frozen=True):
    opens = (
        "the summed weights and squared weights in blocks of at least min_cell people of one group "
        "and arm, who have an event or are censored in neighbouring steps"
    )
    # Each cell's block, from 1. A cell of block 0 is not summed.
    block: Annotated[Ints, Counts("cells")]

    class Total(NamedTuple):
        weight: Annotated[Floats, Reals("blocks")]
        squared_weight: Annotated[Floats, Reals("blocks")]

    total = Total

    def total_sizes(self, model: WeightedCurves) -> Sizes:
        return {"blocks": int(self.block.max())}

    def admit(self, model: WeightedCurves, asked: Memory) -> None:
        require(self.block.max() <= len(self.block))

    def at_site(self, model: WeightedCurves, rows: Exits, site: SiteContext) -> Total:
        block, count = self.block[rows.cell], self.block.max() + 1
        sums = (np.bincount(block, rows.weight**power, count)[1:] for power in (1, 2))
        return self.Total(*(own.astype(np.float64) for own in sums))

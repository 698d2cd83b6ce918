"""What a propensity analysis's plan fixes, and how a site gets each row's weight."""

from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from veilfit.analyses.propensity.keys import PropensityKeys
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.weighting import ARMS, Weights, columns_by_arm, rows_by_arm
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.data.crossed import CrossedCells
from veilfit.plan.schema import Plan
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory

SCORE_BINS = 20
# Past this, a score is 0 or 1 to 13 decimals.
MOST_LOG_ODDS = 30
# The sums of squared weights must fit a slot.
MOST_WEIGHT = 1e6


class Propensity(Regression):
    keys: PropensityKeys

    def __init__(self, keys: PropensityKeys, plan: Plan, likelihood: Any) -> None:
        super().__init__(keys, plan, likelihood)
        _require_one_cap(keys, plan)
        # The family ends its fit by asking this model's sums.
        likelihood.model = self
        self.exposure = self.layout.responses["y"].name
        # Only a table that is held whole can be compared with others arm by arm.
        self.additive = False
        self.usual_rounds += 2
        self.sizes |= {"arms": len(ARMS), "bins": SCORE_BINS, "cells": self.cells_by_term[-1].stop}

    @cached_property
    def counted_cells(self) -> CrossedCells:
        """Each term's levels, crossed with the exposure."""
        layout = self.layout
        terms = ([layout.variables[i] for i in term] for term in layout.formula.terms)
        return CrossedCells(layout, [(*own, layout.responses["y"]) for own in terms])

    @cached_property
    def cells_by_term(self) -> list[slice]:
        ends = accumulate(self.counted_cells.further_sizes, initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    def gate_counts(self, rows: Sample) -> Slots:
        """A term with a few people in one arm can still be fitted, so those are counted later."""
        assert rows.design.cell_counts is not None
        usual, _ = self.counted_cells.split(rows.design.cell_counts)
        return super().gate_counts(Sample(replace(rows.design, cell_counts=usual), rows.intercept))

    @property
    def summed_columns(self) -> list[set[str]]:
        return columns_by_arm(super().summed_columns, self.exposure)

    def used_rows(self, rows: Sample) -> list[Ints]:
        return rows_by_arm([np.arange(len(rows))], rows.design)

    def log_odds(self, rows: Sample, basis: Basis, theta: Floats) -> Floats:
        parts = [block.x.times(theta) + block.offset for block in rows.blocks(basis)]
        return np.concatenate([np.zeros(0), *parts])

    def uncapped_weights(self, rows: Sample, log_odds: Floats) -> Weights:
        exposed = rows.design.responses["y"] == 1
        # The odds against the treatment that each person had.
        against = np.exp(np.where(exposed, -log_odds, log_odds).clip(max=MOST_LOG_ODDS))
        if self.keys.estimand == "ATE":
            weight = 1 + against
        elif self.keys.estimand == "ATT":
            weight = np.where(exposed, 1, against)
        else:
            weight = against / (1 + against)
        return Weights(weight, exposed.astype(np.int64))

    def capped(self, weights: Weights) -> Weights:
        most = min(self.keys.max_weight or MOST_WEIGHT, MOST_WEIGHT)
        return weights._replace(weight=np.minimum(weights.weight, most))

    def remember(self, basis: Basis, theta: Floats, asked: Memory) -> None:
        asked.update(terms=basis.terms, centre=basis.centre, scale=basis.scale)
        asked.update(origin=np.array([basis.origin]), theta=theta)

    def weights(self, rows: Sample, asked: Memory) -> Weights:
        """At the coefficients that this site admitted as the fit's last."""
        if "theta" not in asked:
            raise ValueError(f"{self.name!r} has given no score")
        basis = Basis(asked["terms"], asked["centre"], asked["scale"], float(asked["origin"][0]))
        return self.capped(self.uncapped_weights(rows, self.log_odds(rows, basis, asked["theta"])))


def _require_one_cap(keys: PropensityKeys, plan: Plan) -> None:
    """The unexposed of an ATT weigh one less than in an ATE, so those two count as alike."""

    def fit_of(own: PropensityKeys) -> object:
        formula = own.expanded
        return own.estimand == "ATO", {v.typed for v in formula.variables}, formula.columns[:1]

    for other in plan.analysis if plan.rules.min_cell > 1 else ():
        if not isinstance(other, PropensityKeys) or other.max_weight == keys.max_weight:
            continue
        if fit_of(other) == fit_of(keys):
            raise PlanError(
                f"It and {other.name!r} are one score with different max_weight, so their totals "
                "would differ by the few people whose weight is cut, and show them. Keep one. To "
                'see what large weights do, compare with estimand = "ATO".'
            )

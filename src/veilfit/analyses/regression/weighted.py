"""A regression with `weighted_by`. Its sums are the usual ones; its gate counts more cells."""

from dataclasses import replace
from functools import cached_property
from itertools import combinations

import numpy as np

from veilfit.analyses import weighting
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Likelihood, Regression
from veilfit.analyses.regression.sample import Sample
from veilfit.analyses.weighting import ScoredRows, Weighted, Weights
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.crossed import CrossedCells
from veilfit.data.subset import without_rows
from veilfit.data.table import Table
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts, SmallCell
from veilfit.sealing.fixed import Slots

# The gate counts the people in each pair of them.
MOST_VARIABLES = 100


class WeightedRegression(Weighted, Regression):  # type: ignore[misc]
    def __init__(self, keys: RegressionKeys, plan: Plan, likelihood: Likelihood) -> None:
        Regression.__init__(self, keys, plan, likelihood)
        self.additive = False
        # The exposed of an ATT all weigh 1, so only the others hide each other's weights.
        self.counts_unexposed = weighting.source_keys(keys, plan).estimand == "ATT"
        if (count := len(self.layout.variables)) > MOST_VARIABLES:
            raise PlanError(
                f"With weighted_by a formula may have {MOST_VARIABLES} variables, and this has "
                f"{count:,}. The score adjusts for the confounders, so leave them to it."
            )
        if getattr(keys, "grid", None):
            self._require_steps_by_arm(plan)

    def _require_steps_by_arm(self, plan: Plan) -> None:
        """A shared baseline opens each step's weights for every value of the terms."""
        keys, layout = self.keys, self.layout
        weighting.require_one_row_each(keys, "start" in layout.responses, "a shared baseline takes")
        terms = [*layout.formula.variables, *layout.formula.offsets]
        if self.rules.min_cell > 1 and not weighting.is_exposure(terms, keys, plan):
            raise PlanError(
                "With weighted_by and a shared baseline, the exposure must be the only term: a "
                "step with one person of some level would show their weight. Take out the other "
                'terms, or use baseline = "site".'
            )
        weighting.require_common_steps(keys, plan)
        if weighting.shares_event(keys, plan):
            self.guards_events_past = self.likelihood.keys.grid, layout

    @cached_property
    def counted_cells(self) -> CrossedCells:
        """A Hessian holds the weights in each pair of terms, and a gradient those by outcome."""
        layout = self.layout
        if not self.likelihood.by_row or self.rules.min_cell == 1:
            return CrossedCells(layout, [])
        outcome = layout.responses["event" if layout.survival else "y"]
        terms = [tuple(layout.variables[i] for i in term) for term in layout.formula.terms]
        alone = [()] * self.counts_unexposed
        pairs = combinations([*alone, *dict.fromkeys(terms), (outcome,)], 2)
        crossed = {frozenset(first + second): first + second for first, second in pairs}
        return CrossedCells(layout, [tuple(dict.fromkeys(own)) for own in crossed.values()])

    def prepare(self, table: Table) -> ScoredRows:  # type: ignore[override]
        rows = super().prepare(table)
        if self.counts_unexposed and self.counted_cells.further_sizes:
            scored, split = rows.scored.design, self.counted_cells.split
            others = np.delete(np.arange(table.row_count), scored.rows[scored.responses["y"] == 0])
            counts = self.build_design(without_rows(table, others).gathering([])).cell_counts
            assert counts is not None
            split(rows.own.design.cell_counts)[1].people[:] = split(counts)[1].people
        return rows

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        try:
            return super().pass_gate(sites, total)
        except SmallCell as refusal:
            among = " among the unexposed" * self.counts_unexposed
            pairs = (
                f" With weighted_by the rule also counts each pair of terms, and each term by the "
                f"outcome,{among} since their totals would show a few people's weights."
            )
            raise AnalysisRefused(f"{refusal}{pairs * self.likelihood.by_row}") from None

    def with_weights(self, rows: Sample, weights: Weights) -> Sample:
        roles = {"weights": weights.weight, "arm": weights.arm.astype(np.float64)}
        design = replace(rows.design, roles=rows.design.roles | roles)
        return Sample(design, self.intercept, self.parameters(1) ** 2)


def require_keys(keys: RegressionKeys) -> None:
    unfit = {
        "weights": keys.weights,
        "cbind()": keys.expanded.trials,
        "robust = false": keys.robust is False,
        "l1 or l2": keys.penalized,
        "screen": keys.screen,
        "firth": getattr(keys, "firth", False),
        "subgroups": keys.subgroups,
    }
    for key in filter(unfit.get, unfit):
        raise PlanError(
            f"weighted_by cannot go with {key}: it gives one unpenalised fit of all sites' people, "
            "with the score's weights and robust errors. Remove one."
            + " For a subgroup, add an analysis with subset."
            * (key == "subgroups")
        )

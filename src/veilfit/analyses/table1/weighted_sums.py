"""What leaves a site for a weighted Table 1: the usual counts, then the weights they allow."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from veilfit.analyses import weighting
from veilfit.analyses.table1.model import Cohort, Table1Keys
from veilfit.analyses.table1.sums import Table1, Tabulate
from veilfit.analyses.weighting import Weighted, Weights
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.plan.formula import columns_of
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts
from veilfit.sealing.fixed import Slots
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sum, require
from veilfit.sums.fields import Positives


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedCohort(Cohort):
    weight: Floats


class WeightedTable1(Weighted, Table1):  # type: ignore[misc]
    def __init__(self, keys: Table1Keys, plan: Plan) -> None:
        Table1.__init__(self, keys, plan)
        self.usual_rounds = 2 + bool(self.numbers)
        if self.rules.min_cell == 1:
            return
        by_arm = weighting.is_exposure(keys.grouping, keys, plan)
        if weighting.source_keys(keys, plan).estimand == "ATT" and not by_arm:
            raise PlanError(
                "The exposed of an ATT all weigh 1, so a cell that mixes the arms could show one "
                "unexposed person's weight. Put the exposure before the ~."
            )
        uses = Counter(c for own in self.variables if own.levels for c in columns_of([own.node]))
        if twice := [repr(column) for column, count in uses.items() if count > 1]:
            raise PlanError(
                f"Several variables take their levels from {listing(twice)}, and their difference "
                "could show one person's weight. With weighted_by, cut each column once."
            )

    def _tied_to_numbers(self) -> list[int]:
        """Every count decides what is weighed."""
        return list(range(len(self.variables)))

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        counts = super().pass_gate(sites, total)
        if self.unlisted.any():
            raise AnalysisRefused(
                f"A group has fewer than min_cell = {self.rules.min_cell} people, and the others' "
                "weights would give theirs by subtraction. Merge groups."
            )
        return counts

    def with_weights(self, rows: Cohort, weights: Weights) -> WeightedCohort:
        return WeightedCohort(**vars(rows), weight=weights.weight)


class TabulateAll(Tabulate, frozen=True):
    opens = (
        "in each group, small cells included: each level's count, how many of a numeric column's "
        "values are not zero, and how often each occurs if it has four at most; how many decimal "
        "places each numeric column has"
    )

    @classmethod
    def allowed(cls, model: Table1) -> int:
        return 1


class Weigh(Sum["Weigh.Total"], frozen=True):
    opens = (
        "the summed weights of each group, and of each level that hides no small count; each "
        "numeric column's weighted sum and sum of squares, in groups with none among their values"
    )
    # Each is a variable and one of its levels, to be summed in every group.
    levels: Annotated[Ints, Counts("levels", 2)]
    # Each is a number and a group, with the centre and scale of its values.
    places: Annotated[Ints, Counts("places", 2)]
    centre: Annotated[Floats, Reals("places")]
    scale: Annotated[Floats, Positives("places")]

    class Total(NamedTuple):
        groups: Annotated[Floats, Reals("groups")]
        levels: Annotated[Floats, Reals("levels", "groups")]
        # Of the weights times the values to the powers 0, 1 and 2.
        powers: Annotated[Floats, Reals("places", 3)]

    total = Total

    def admit(self, model: WeightedTable1, asked: Memory) -> None:
        require((self.levels[:, 0] < len(model.variables)).all())
        for index, level in self.levels.tolist():
            require(level <= (len(model.variables[index].levels) or 2))
        for index, group in self.places.tolist():
            require(index in model.numbers and group < len(model.groups))
            require(model.blocks[index].people[group])

    def at_site(self, model: WeightedTable1, rows: WeightedCohort, site: SiteContext) -> Total:
        def by_group(weights: Floats) -> Floats:
            return np.bincount(rows.group, weights, len(model.groups)).astype(np.float64)

        levels, powers = [], []
        for index, level in self.levels.tolist():
            # The level after the last is a missing value.
            missing = len(model.variables[index].levels) or 2
            levels.append(
                by_group(rows.weight * (np.nan_to_num(rows.values[index], nan=missing) == level))
            )
        for (index, group), centre, scale in zip(self.places, self.centre, self.scale, strict=True):
            own = (rows.group == group) & ~np.isnan(rows.values[index])
            x = (rows.values[index][own] - centre) / scale
            powers.append(rows.weight[own] @ np.vander(x, 3, increasing=True))
        return self.Total(by_group(rows.weight), np.array(levels, float), np.array(powers, float))

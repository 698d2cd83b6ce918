"""What the families share whose outcome is one of several levels."""

from functools import partial

import numpy as np

from veilfit.analyses.regression.family import Family, Pooled
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Summaries
from veilfit.common.arrays import Floats
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.design import Design
from veilfit.plan.columns import Dictionary
from veilfit.plan.layout import Layout

MOST_LEVELS = 30


class Categorical(Family):
    absorbs_intercept = False

    def lay_out(self, keys: RegressionKeys, dictionary: Dictionary) -> Layout:
        formula, roles = keys.expanded, keys.role_columns
        layout = Layout(formula, dictionary, roles, self.absorbs_intercept, outcome_levels=True)
        if "y" not in layout.responses:
            raise PlanError("The formula starts with its outcome's column, as in grade ~ age.")
        self.outcome = layout.responses["y"]
        self.levels = self.outcome.levels
        if not 2 <= len(self.levels) <= MOST_LEVELS:
            raise PlanError(
                f"The outcome {self.outcome.name!r} needs 2 to {MOST_LEVELS} levels, and has "
                f"{len(self.levels):,}. Merge levels, or use another model."
            )
        return layout

    def summaries(self) -> Summaries:
        own = {f"level {index}": partial(_in_level, index) for index in range(len(self.levels))}
        return super().summaries() | own

    def shares(self, pooled: Pooled) -> Floats:
        """Of each level. Refuses a level that nobody has."""
        shares = [pooled.weighted_mean(f"level {index}") for index in range(len(self.levels))]
        if empty := [level for level, share in zip(self.levels, shares, strict=True) if not share]:
            raise AnalysisRefused(
                f"No usable row at any site has {self.outcome.name} = {listing(empty)}. Take it "
                "out of the column's levels under [columns]."
            )
        return np.array(shares)


def _in_level(index: int, rows: Design) -> Floats:
    return np.asarray((rows.responses["y"] == index) * rows.roles.get("weights", 1.0))

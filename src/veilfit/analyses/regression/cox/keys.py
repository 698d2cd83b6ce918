"""The keys of Cox regression."""

from typing import Literal

from pydantic import model_validator

from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.plan.grid import Grid
from veilfit.plan.keys import Times


class CoxKeys(RegressionKeys):
    ties: Literal["efron", "breslow"] = "efron"
    baseline: Literal["site", "shared"] = "site"
    grid: Grid | None = None
    times: Times | None = None

    @model_validator(mode="after")
    def _grid_goes_with_a_shared_baseline(self) -> "CoxKeys":
        if self.baseline == "shared" and self.grid is None:
            raise ValueError(
                'has baseline = "shared", which needs grid = { step = ..., end = ... }'
            )
        if self.baseline == "site" and self.grid and not (self.epsilon or self.risk_groups):
            raise ValueError('sets grid, which only baseline = "shared" and risk_groups use')
        if self.times and not (self.risk_groups or (self.validate and self.baseline == "shared")):
            raise ValueError(
                "sets times, which needs risk_groups, or validate and a shared baseline"
            )
        return self

"""The keys of Cox regression."""

from typing import Literal

from pydantic import model_validator

from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.plan.grid import Grid


class CoxKeys(RegressionKeys):
    ties: Literal["efron", "breslow"] = "efron"
    baseline: Literal["site", "shared"] = "site"
    grid: Grid | None = None

    @model_validator(mode="after")
    def _grid_goes_with_a_shared_baseline(self) -> "CoxKeys":
        if self.baseline == "shared" and self.grid is None:
            raise ValueError(
                'has baseline = "shared", which needs grid = { step = ..., end = ... }'
            )
        if self.baseline == "site" and self.grid is not None and self.epsilon is None:
            raise ValueError('sets grid, which only baseline = "shared" uses')
        return self

"""A Cox model's entry in the result."""

from veilfit.analyses.regression.result import RegressionResult
from veilfit.display.result import UNSET, Figure, Maybe, Part, Test


class Baseline(Part):
    """Survival where the terms are `at`, and the offset is `offset`."""

    time: list[float]
    survival: list[Figure]
    merged: bool | None = None
    at: dict[str, float] | None = None
    offset: float | None = None


class CoxResult(RegressionResult, kw_only=True):
    ties: str | None = None
    stratified_by: list[str] | None = None
    concordance: Maybe[float] = UNSET
    proportional_hazards: dict[str, Test] | None = None
    # With a shared baseline.
    merged: bool | None = None
    late_entrants_left_out: Maybe[int] = UNSET
    baseline: Baseline | None = None
    baselines: dict[str, Baseline] | None = None
    # Of a private fit's piecewise-constant hazard.
    pieces: int | None = None

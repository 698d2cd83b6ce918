"""Kaplan-Meier curves in the result."""

import bisect
from collections.abc import Sequence

import msgspec

from veilfit.display.result import UNSET, Figure, Maybe, Part, Result, Test


class Median(msgspec.Struct):
    estimate: Figure = None
    lower: Figure = None
    upper: Figure = None


class RestrictedMean(msgspec.Struct):
    estimate: Figure = None
    se: Figure = None
    lower: Figure = None
    upper: Figure = None


class MeanDifference(msgspec.Struct):
    reference: str
    estimate: Figure = None
    se: Figure = None
    lower: Figure = None
    upper: Figure = None
    p: Figure = None


class AtTimes(Part):
    """`at_risk` counts those in the step that starts at each time."""

    time: list[float]
    at_risk: list[int | None]
    survival: list[Figure]
    se: list[Figure]
    lower: list[Figure]
    upper: list[Figure]


class Curve(AtTimes):
    """Its times end the steps, and `at_risk` counts those at each step's start."""

    events: list[int]
    n: int | None
    median: Median
    at: AtTimes | None = None
    rmst: RestrictedMean | None = None

    def tabulated(self, times: Sequence[float]) -> AtTimes:
        """Null past the follow-up, and inside a merged step in which the curve falls."""
        table = AtTimes(list(times), [], [], [], [], [])
        for time in times:
            step = bisect.bisect_left(self.time, time * (1 - 1e-9))
            followed = step < len(self.time) and self.was_followed(step)
            ends_step = followed and self.time[step] < time * (1 + 1e-9)
            known = ends_step or (followed and not self.events[step])
            has_next = ends_step and step + 1 < len(self.time)
            table.at_risk.append(self.at_risk[step + 1] if has_next else None)
            for key in ("survival", "se", "lower", "upper"):
                getattr(table, key).append(getattr(self, key)[step] if known else None)
        return table

    def was_followed(self, step: int) -> bool:
        return bool(self.at_risk[step] != 0 or self.events[step])


class KmResult(Result, kw_only=True):
    # Of a private estimate.
    method: str | None = None
    noise_sd: float | None = None
    curves: dict[str, Curve]
    logrank: Test | None
    rmst_differences: dict[str, MeanDifference] = {}
    stratified_by: list[str]
    merged: bool
    late_entrants_left_out: Maybe[int] = UNSET

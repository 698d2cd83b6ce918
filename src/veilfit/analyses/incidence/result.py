"""Cumulative incidence in the result."""

from veilfit.display.result import Figure, Part, Result


class AtTimes(Part):
    """`at_risk` counts those in the step that starts at each time."""

    time: list[float]
    at_risk: list[int | None]
    incidence: list[Figure]
    se: list[Figure]
    lower: list[Figure]
    upper: list[Figure]


class Curve(AtTimes):
    """Of one cause. Its times end the steps, and `at_risk` counts those at each step's start."""

    events: list[int]
    n: int
    at: AtTimes


class IncidenceResult(Result, kw_only=True):
    # By group, then by cause.
    curves: dict[str, dict[str, Curve]]
    # The column of causes, and its level that was taken as censoring.
    cause: str
    censoring: str
    merged: bool

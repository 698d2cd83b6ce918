"""What validation adds to a result."""

import msgspec

from veilfit.analyses.km.result import Curve, Median
from veilfit.analyses.operating_points.points import OperatingPoints
from veilfit.display.result import UNSET, Estimate, Figure, Maybe, Part


class Bins(msgspec.Struct):
    """From the lowest predicted risks to the highest. The limits are Wilson's, of `observed`."""

    n: list[int]
    events: list[int]
    predicted: list[float]
    observed: list[float]
    lower: list[Figure]
    upper: list[Figure]


class RisksAtTimes(msgspec.Struct):
    """The mean predicted risk of each risk group, and one minus its Kaplan-Meier estimate."""

    time: list[float] = []
    group: list[int] = []
    predicted: list[Figure] = []
    observed: list[Figure] = []
    lower: list[Figure] = []
    upper: list[Figure] = []


class Calibration(Part):
    # With the slope held at 1; and with an intercept of its own.
    intercept: Maybe[Estimate] = UNSET
    slope: Maybe[Estimate] = UNSET
    bins: Maybe[Bins] = UNSET
    at: RisksAtTimes | None = None


class Performance(Part, kw_only=True):
    """Of a binary outcome's predicted risks, or of a survival model's score."""

    n: Maybe[int] = UNSET
    events: Maybe[int] = UNSET
    auc: Estimate | None = None
    # The most by which the bins can have moved the AUC.
    auc_error: Maybe[float] = UNSET
    brier: Maybe[float] = UNSET
    concordance: Estimate | None = None
    calibration: Calibration | None = None
    operating_points: Maybe[OperatingPoints] = UNSET
    average_precision: Maybe[float] = UNSET


class AcrossSites(msgspec.Struct):
    """The sites' own AUCs or concordances, pooled as log-odds by a random-effects meta-analysis."""

    sites: int
    i2: Figure
    estimate: float
    lower: float
    upper: float
    prediction_lower: float
    prediction_upper: float


class Validation(Performance, kw_only=True):
    # "folds" or "sites".
    by: str
    folds: int | None = None
    by_site: dict[str, Performance] | None = None
    across_sites: AcrossSites | None = None


class RiskGroups(msgspec.Struct):
    """The curves are named "1", "2" and so on, from the lowest scores."""

    # A group's scores are above one cut, and at most the next.
    cuts: list[float]
    grid: dict[str, float]
    curves: dict[str, Curve]
    merged: bool


def without_figures(curve: Curve) -> Curve:
    """As a curve with too few events is given."""
    empty = Curve([], [], [], [], [], [], events=[], n=curve.n, median=Median())
    empty.at = empty.tabulated(curve.at.time if curve.at else [])
    return empty

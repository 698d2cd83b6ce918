"""A propensity analysis in the result: a logistic fit, and what its weights achieve."""

import msgspec

from veilfit.analyses.regression.result import RegressionResult
from veilfit.display.result import UNSET, Figure, Maybe

# A standardised difference below this is commonly taken as balance.
BALANCED = 0.1


class Difference(msgspec.Struct):
    """Exposed minus unexposed, over the root of the mean of their unweighted variances."""

    before: Figure = None
    after: Figure = None


class Overlap(msgspec.Struct):
    """The people whose score lies between each two neighbouring edges."""

    edges: list[float]
    unexposed: list[int]
    exposed: list[int]


class PropensityResult(RegressionResult, kw_only=True):
    estimand: str | None = None
    balance: dict[str, Difference] = {}
    # By arm: the rows, their summed weights, and Kish's effective size.
    arm_n: dict[str, int] = {}
    weighted_n: dict[str, float] = {}
    effective_n: dict[str, float] = {}
    # The people whose weight was cut to max_weight.
    capped: Maybe[int] = UNSET
    overlap: Overlap | None = None

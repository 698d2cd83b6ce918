"""Restricted mean survival: the area under a curve up to the grid's end, as in R's survival."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy import special

from veilfit.analyses.km import curves
from veilfit.analyses.km.result import Curve, MeanDifference, RestrictedMean
from veilfit.common.arrays import Floats

_Z = float(special.ndtri(0.975))


def restricted_mean(
    at_risk: Floats, events: Floats, step: float, error: Callable[[Floats], float | None]
) -> RestrictedMean:
    """Null if the curve is unknown for part of the time, since nobody was at risk.

    `error` gives the standard error, from the area to the right of each step's end.
    """
    heights = np.append(1, curves.product_limit(at_risk, events)[:-1])
    if ((at_risk == 0) & (heights > 0))[:-1].any():
        return RestrictedMean()
    se = error(step * (heights.sum() - heights.cumsum()))
    return RestrictedMean(*_with_limits(float(step * heights.sum()), se))


def greenwood_error(at_risk: Floats, events: Floats, area_after: Floats) -> float:
    greenwood = events / np.where(at_risk > events, at_risk * (at_risk - events), np.inf)
    return math.sqrt(area_after**2 @ greenwood)


def rounded(mean: RestrictedMean, decimals: int) -> RestrictedMean:
    if mean.estimate is None:
        return mean
    se = None if mean.se is None else round(mean.se, decimals)
    return RestrictedMean(*_with_limits(round(mean.estimate, decimals), se))


def differences(
    found: Mapping[str, Curve], names: Sequence[str], strata: int
) -> dict[str, MeanDifference]:
    """Each curve's mean less that of its stratum's first. The strata vary fastest in `names`."""
    compared = {}
    for stratum in range(strata):
        means = [(name, found[name].rmst) for name in names[stratum::strata] if name in found]
        for name, own in means[1:]:
            reference, first = means[0]
            compared[name] = _difference(own, first, reference)
    return compared


def _difference(
    own: RestrictedMean | None, first: RestrictedMean | None, reference: str
) -> MeanDifference:
    if own is None or first is None or own.estimate is None or first.estimate is None:
        return MeanDifference(reference)
    gap = own.estimate - first.estimate
    se = None if own.se is None or first.se is None else math.hypot(own.se, first.se)
    p = float(2 * special.ndtr(-abs(gap) / se)) if se else None
    return MeanDifference(reference, *_with_limits(gap, se), p)


def _with_limits(
    estimate: float, se: float | None
) -> tuple[float, float | None, float | None, float | None]:
    if se is None:
        return estimate, None, None, None
    return estimate, se, estimate - _Z * se, estimate + _Z * se

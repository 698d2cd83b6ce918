"""Restricted mean survival: the area under a curve up to the grid's end, as in R's survival."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count, pairwise

import numpy as np
from scipy import special

from veilfit.analyses.km import curves
from veilfit.analyses.km.result import Curve, MeanDifference, RestrictedMean
from veilfit.common.arrays import Floats, Ints

_Z = float(special.ndtri(0.975))
# In bits. So many more tables must fit the merged counts than the rounded figures can tell apart.
_MARGIN = 8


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


def rounded(mean: RestrictedMean, curve: Curve, step: float, min_cell: int) -> RestrictedMean:
    """Of a merged curve. The rounding follows from what the result shows of that curve."""
    if mean.estimate is None:
        return mean
    rounding = _safe_rounding(curve, step, min_cell)
    # Moving an event moves the error by about this share of what it moves the mean.
    share = min(1, 2 / math.sqrt(max(curve.n or 0, 1)))
    se = mean.se and _to_multiple(mean.se, next(_round_sizes(rounding * share)))
    return RestrictedMean(*_with_limits(_to_multiple(mean.estimate, rounding), se), rounding)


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


def _safe_rounding(curve: Curve, step: float, min_cell: int) -> float:
    """The finest at which a search cannot find how the events lie within the merged steps.

    Either far more placings of those events are possible than the mean and its error have values,
    or moving twice `min_cell` events by a step changes the mean by less than its rounding.
    """
    lengths: Ints = np.diff(np.rint(np.array(curve.time) / step), prepend=0).astype(np.int64)
    falls = [before - after for before, after in pairwise([1.0, *map(_or_zero, curve.survival)])]
    hidden_bits = reach = largest_shift = 0.0
    for length, events, fall in zip(lengths.tolist(), curve.events, falls, strict=True):
        if length > 1 and events:
            # Steps are merged only while a count is small, so few events have an unknown place.
            movable = min(events, min_cell - 1)
            shift = step * max(fall / events, 1 / (curve.n or events))
            hidden_bits += math.log2(math.comb(movable + length - 2, length - 1))
            reach += shift * movable * (length - 1)
            largest_shift = max(largest_shift, shift)
    return next(
        size
        for size in _round_sizes(min(1e-3, step * 1e-4))
        if 2 * math.log2(1 + reach / size) + _MARGIN <= hidden_bits
        or size >= 2 * min_cell * largest_shift
    )


def _round_sizes(least: float) -> Iterator[float]:
    """Rising through 1, 2, 5, 10 and so on."""
    powers = count(math.floor(math.log10(least)))
    sizes = (float(f"{first}e{power}") for power in powers for first in (1, 2, 5))
    return (size for size in sizes if size >= least * (1 - 1e-9))


def _to_multiple(value: float, size: float) -> float:
    return float(f"{round(value / size) * size:.15g}")


def _or_zero(value: float | None) -> float:
    return value or 0.0

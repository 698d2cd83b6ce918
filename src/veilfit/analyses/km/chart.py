"""Kaplan-Meier curves, with their numbers at risk."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from veilfit.analyses.km.result import AtTimes, Curve, KmResult
from veilfit.display import causes, numbers, style, survival
from veilfit.display.style import LINE_HEIGHT, Chart
from veilfit.display.view import View
from veilfit.display.weights import WeightedView

if TYPE_CHECKING:
    from matplotlib.axes import Axes

T = TypeVar("T")
# Beyond these, bands hide the curves.
MOST_BANDS = 4
_MARGIN_COLUMNS = 20


def survival_chart(
    view: WeightedView[Any], result: KmResult, tabulated: dict[str, AtTimes]
) -> list[Chart]:
    # A withheld curve has no steps.
    curves = dict([pair for pair in result.curves.items() if pair[1].time][: survival.MOST_CURVES])
    caption = "Estimated survival" if view.private else "Kaplan-Meier estimate of survival"
    caption = f"Weighted {caption}" if view.weights else caption
    caption += " with the other causes censored" * causes.censors_other_causes(view)
    caption += ", with pointwise 95% confidence bands" * _has_bands(curves)
    caption += ". Each number at risk is that of the time step which starts there."
    caption += " It counts people, unweighted." * bool(view.weights)
    caption += survival.MERGED_CAPTION * result.merged
    if len(curves) < len(result.curves):
        caption += f" Of {len(result.curves)} groups, {len(curves)} are drawn."
    return [Chart("survival", caption, partial(_draw, view, curves, tabulated))] if curves else []


def _has_bands(curves: dict[str, Curve]) -> bool:
    limits = (limit for curve in curves.values() for limit in curve.lower)
    return len(curves) <= MOST_BANDS and any(limit is not None for limit in limits)


def _draw(
    view: WeightedView[KmResult],
    curves: dict[str, Curve],
    tabulated: dict[str, AtTimes],
    axes: "Axes",
) -> None:
    handles, longest = [], survival.longest_plain_step(view, view.result.merged)
    for index, curve in enumerate(curves.values()):
        # A curve ends with the last step at which anyone is at risk.
        steps = max((s + 1 for s in range(len(curve.time)) if curve.was_followed(s)), default=0)
        times = curve.time[:steps]
        handles += survival.draw_curve(axes, times, curve.survival, longest, index)
        if _has_bands(curves):
            (x, low), (_, high) = (
                survival.staircase(times, y, longest) for y in (curve.lower, curve.upper)
            )
            axes.fill_between(x, low, high, color=style.series(index)["color"], alpha=0.15, lw=0)

    end = max(curve.time[-1] for curve in curves.values())
    mark_times(max((at.time for at in tabulated.values()), key=len), end, axes)
    axes.set(xlim=(-0.04 * end, 1.02 * end), ylim=(0, 1.02))
    shown = ", other causes censored" if causes.censors_other_causes(view) else " probability"
    style.frame(axes, survival.time_label(view), f"Survival{shown}")
    if len(view.result.curves) > 1:
        style.legend(axes, handles, [survival.curve_label(view, name) for name in curves])
    if test := view.result.logrank:
        # Whichever corner the curves leave free.
        lowest = min(
            np.interp(0.4 * end, c.time, np.array(c.survival, float)) for c in curves.values()
        )
        corner = (0.03, 0.04, "left") if lowest > 0.18 else (0.98, 0.92, "right")
        said = f"{'Weighted log-rank' if view.weights else 'Log-rank'} {numbers.p_clause(test.p)}"
        axes.text(*corner[:2], said, ha=corner[2], transform=axes.transAxes)
    write_risk_table(view, curves, tabulated, axes)


def write_risk_table(
    view: View[Any], curves: dict[str, Any], tabulated: dict[str, Any], axes: "Axes"
) -> None:
    """Both kinds of curve, whole and tabulated, have lists `time` and `at_risk`."""

    def write(words: str, x: float, down: float, across: float = 0, **look: Any) -> None:
        axes.annotate(
            words,
            (x, 0),
            (across, -down),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            annotation_clip=False,
            va="top",
            **look,
        )

    left = axes.get_xlim()[0]
    labels = [survival.curve_label(view, name) for name in curves]
    # A label goes above its numbers where the margin has no room for it.
    above = style.is_narrow(axes) or max(map(len, labels)) > 2 * _MARGIN_COLUMNS
    columns = 44 if style.is_narrow(axes) else 80 if above else _MARGIN_COLUMNS
    down = 28 + LINE_HEIGHT * (axes.get_xlabel().count("\n") + 1)
    write("Number at risk" + " (noisy)" * view.private, left, down, fontweight="bold")
    down += LINE_HEIGHT + 3
    for index, (name, curve) in enumerate(curves.items()):
        label = style.wrapped(labels[index], columns)
        colour = style.series(index)["color"]
        lines = label.count("\n") + 1
        if above:
            write(label, left, down, color=colour)
            down += LINE_HEIGHT * lines
        else:
            write(label, left, down, -12, ha="right", color=colour)
        write(numbers.count(curve.at_risk[0]), 0, down, ha="center")
        at = tabulated[name]
        for time, size in _thinned(list(zip(at.time, at.at_risk, strict=True)), axes):
            write("" if size is None else numbers.count(size), time, down, ha="center")
        down += LINE_HEIGHT * (1 if above else lines) + 2


def mark_times(times: list[float], end: float, axes: "Axes") -> None:
    """Ticks at the tabulated times, and at the end if those stop well short of it."""
    ticks = [0, *_thinned(times, axes)]
    ticks += [end] * (ticks[-1] < 0.8 * end)
    axes.set_xticks(ticks, list(map(numbers.plain, ticks)))


def _thinned(marks: list[T], axes: "Axes") -> list[T]:
    """As many as have room along the axis."""
    stride = math.ceil(len(marks) / (4 if style.is_narrow(axes) else 7))
    return marks[stride - 1 :: stride] if marks else []

"""The figures of a validation: calibration, ROC and decision curves, and a forest plot of sites."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from veilfit.analyses.operating_points.points import OperatingPoints
from veilfit.analyses.validation.result import AcrossSites, Bins, RisksAtTimes
from veilfit.display import forest, style
from veilfit.display.result import Estimate
from veilfit.display.style import GREY, INK

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SQUARE, NARROW_SQUARE = (3.2, 3.2), (2.5, 2.5)
_REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (3, 2))}
_MARKERS = "os^Dv<>"


def calibration(bins: Bins, axes: "Axes") -> None:
    _points(axes, np.array([bins.predicted, bins.observed, bins.lower, bins.upper], float), 0)
    _calibration_frame(axes, "Predicted risk", "Observed share with the event")


def calibration_at_times(at: RisksAtTimes, names: dict[float, str], axes: "Axes") -> None:
    columns = np.array([at.predicted, at.observed, at.lower, at.upper], float)
    handles = [
        _points(axes, columns[:, np.equal(at.time, time)], index)
        for index, time in enumerate(names)
    ]
    _calibration_frame(axes, "Predicted risk", "Observed risk (Kaplan-Meier)")
    style.legend(axes, handles, list(names.values()))


def _points(axes: "Axes", columns: Any, index: int) -> Any:
    predicted, observed, lower, upper = columns
    colour = style.series(index)["color"]
    axes.vlines(predicted, lower, upper, color=colour, linewidth=1)
    marker = _MARKERS[index % len(_MARKERS)]
    return axes.plot(predicted, observed, marker, color=colour, markersize=4, clip_on=False)[0]


def _calibration_frame(axes: "Axes", x: str, y: str) -> None:
    """Both axes reach as far as the risks do, so that a rare outcome fills the figure."""
    top = min(1, max(1.08 * axes.dataLim.xmax, 1.08 * axes.dataLim.ymax, 1e-4))
    axes.plot([0, top], [0, top], **_REFERENCE, zorder=0)
    axes.set(xlim=(0, top), ylim=(0, top))
    style.frame(axes, x, y)


def roc(points: OperatingPoints, axes: "Axes") -> None:
    axes.plot([0, 1], [0, 1], **_REFERENCE)
    x, y = [1, *points.false_positive_rate, 0], [1, *points.recall, 0]
    axes.plot(x, y, ".", linewidth=1.5, markersize=5, clip_on=False, **style.series(0))
    axes.set(xlim=(0, 1), ylim=(0, 1))
    style.frame(axes, "1 \N{MINUS SIGN} specificity", "Sensitivity")


def decision_curve(points: OperatingPoints, prevalence: float, axes: "Axes") -> None:
    end = min(1, 1.1 * max(*points.threshold, prevalence))
    thresholds = np.linspace(0, min(end, 0.999), 200)
    everyone = prevalence - (1 - prevalence) * thresholds / (1 - thresholds)
    x, y = [0, *points.threshold], [prevalence, *(points.net_benefit or ())]
    handles = [
        *axes.plot(x, y, ".", linewidth=1.5, markersize=5, **style.series(0)),
        *axes.plot(thresholds, everyone, linewidth=1.2, **style.series(1)),
        axes.axhline(0, color=INK, linewidth=0.8),
    ]
    lowest = min(-0.1 * prevalence, max(1.1 * min(y), -prevalence))
    axes.set(xlim=(0, end), ylim=(lowest, 1.08 * prevalence))
    style.frame(axes, "Threshold risk", "Net benefit")
    style.legend(axes, handles, ["Model", "Treat all", "Treat none"])


def site_forest(
    lines: Sequence[tuple[str, Estimate, str]],
    pooled: AcrossSites | None,
    measure: str,
    axes: "Axes",
) -> None:
    """Each line has a name, an estimate and its text. The last is that of `pooled`, if any."""
    ends = [e for _, own, _ in lines for e in (own.estimate, own.lower, own.upper) if e is not None]
    ends += [pooled.prediction_lower, pooled.prediction_upper] if pooled else []
    margin = 0.1 * (max(ends) - min(ends)) or 0.05
    limits = max(min(ends) - margin, 0), min(max(ends) + margin, 1)
    axes.set(xlim=limits, ylim=(len(lines) - 0.4, -0.6), yticks=[])
    axes.locator_params(axis="x", nbins=3 if style.is_narrow(axes) else 5)
    style.frame(axes, measure, "")
    axes.spines["left"].set_visible(False)
    axes.axvline(0.5, **_REFERENCE)
    last = len(lines) - bool(pooled)
    marked = [(own, row) for row, (_, own, _) in enumerate(lines[:last])]
    forest.draw_estimates(axes, marked, limits, ratios=False)
    if pooled:
        axes.hlines(last, pooled.prediction_lower, pooled.prediction_upper, INK, linewidth=0.8)
        x = [pooled.lower, pooled.estimate, pooled.upper, pooled.estimate]
        axes.fill(x, last + np.array([0, 0.3, 0, -0.3]), color=INK, linewidth=0)

    def write(words: str, side: int, row: int, **look: Any) -> None:
        axes.annotate(
            words,
            (side, row),
            (10 if side else -10, 0),
            xycoords=axes.get_yaxis_transform(),
            textcoords="offset points",
            ha="left" if side else "right",
            va="center_baseline",
            color=INK,
            annotation_clip=False,
            **look,
        )

    texts = [("Site", f"{measure} (95% CI)"), *((name, text) for name, _, text in lines)]
    for row, (name, text) in enumerate(texts, -1):
        weight = "bold" if row < 0 else "normal"
        write(style.wrapped(name, 200)[:36], 0, row, fontweight=weight)
        if not style.is_narrow(axes):
            write(text, 1, row, fontweight=weight)

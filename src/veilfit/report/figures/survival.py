"""Kaplan-Meier curves, and a Cox model's baseline."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.errors import listing
from veilfit.report import numbers
from veilfit.report.figures import style
from veilfit.report.figures.style import LINE_HEIGHT, Chart
from veilfit.report.subject import Entry, Subject
from veilfit.report.tables.km import (
    curve_label,
    is_merged,
    landmarks,
    round_times,
    still_followed,
    time_label,
    was_followed,
)
from veilfit.report.tables.regression import baselines

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond these, bands hide the curves, and curves hide one another.
_MOST_BANDS, _MOST_CURVES = 4, 20
_MARGIN_COLUMNS = 20
_MERGED = (
    " Steps with counts below min_cell are merged. Dots mark where survival is known, and sloping "
    "lines only join them."
)


def km_charts(subject: Subject) -> Iterator[Chart]:
    curves = _drawn(subject)
    caption = "Estimated survival" if subject.private else "Kaplan-Meier estimate of survival"
    if _has_bands(subject):
        caption += ", with pointwise 95% confidence bands"
    caption += ". Each number at risk is that of the time step which starts there."
    if subject.entry.get("merged"):
        caption += _MERGED
    if len(curves) < (groups := len(subject.entry["curves"])):
        caption += f" Of {groups} groups, {len(curves)} are drawn."
    if curves:
        yield Chart("survival", caption, partial(_draw_km, subject))


def _drawn(subject: Subject) -> Entry:
    """A withheld curve has no steps."""
    curves = [(name, curve) for name, curve in subject.entry["curves"].items() if curve["time"]]
    return dict(curves[:_MOST_CURVES])


def baseline_charts(subject: Subject) -> Iterator[Chart]:
    curves = dict(list(baselines(subject).items())[:_MOST_CURVES])

    def draw(axes: "Axes") -> None:
        handles = []
        for index, curve in enumerate(curves.values()):
            handles += _draw_curve(subject, curve, len(curve["time"]), index, axes)
        axes.set(xlim=(0, None), ylim=(0, 1.02))
        style.frame(axes, time_label(subject), "Baseline survival")
        if len(curves) > 1:
            style.legend(axes, handles, [curve_label(subject, name) for name in curves])

    if any(curve["time"] for curve in curves.values()):
        at = next(iter(curves.values())).get("at", {})
        values = [f"{subject.labels.term(term)} = {value:.4g}" for term, value in at.items()]
        merged = any(curve.get("merged") for curve in curves.values())
        where = f" at {listing(values)}" if values else ""
        yield Chart("baseline", f"The baseline survival curve{where}.{_MERGED * merged}", draw)


def _has_bands(subject: Subject) -> bool:
    curves = _drawn(subject).values()
    limits = (limit for curve in curves for limit in curve.get("lower") or ())
    return len(curves) <= _MOST_BANDS and any(limit is not None for limit in limits)


def _outline(
    subject: Subject, curve: Entry, key: str, steps: int
) -> tuple[list[float], list[float]]:
    """A staircase, which slopes across a merged step: when it fell there is not known."""
    merges = subject.entry.get("merged") or curve.get("merged")
    x, y = [0.0], [1.0]
    for time, value in zip(curve["time"][:steps], curve[key], strict=False):
        if not (merges and is_merged(subject, x[-1], time)):
            x.append(time)
            y.append(y[-1])
        x.append(time)
        y.append(math.nan if value is None else value)
    return x, y


def _draw_curve(subject: Subject, curve: Entry, steps: int, index: int, axes: "Axes") -> list[Any]:
    look = style.series(index)
    if subject.entry.get("merged") or curve.get("merged"):
        axes.plot(curve["time"][:steps], curve["survival"][:steps], ".", ms=5, color=look["color"])
    return axes.plot(*_outline(subject, curve, "survival", steps), linewidth=1.5, **look)


def _draw_km(subject: Subject, axes: "Axes") -> None:
    import numpy as np

    curves = _drawn(subject)
    handles = []
    for index, curve in enumerate(curves.values()):
        # A curve ends with the last step at which anyone is at risk.
        steps = max((s + 1 for s in range(len(curve["time"])) if was_followed(curve, s)), default=0)
        handles += _draw_curve(subject, curve, steps, index, axes)
        if _has_bands(subject):
            (time, low), (_, high) = (
                _outline(subject, curve, k, steps) for k in ("lower", "upper")
            )
            axes.fill_between(time, low, high, color=style.series(index)["color"], alpha=0.15, lw=0)

    end = max(curve["time"][-1] for curve in curves.values())
    most = 4 if style.is_narrow(axes) else 7
    ticks = [0, *round_times(subject, most)]
    axes.set_xticks(ticks, list(map(numbers.plain, ticks)))
    axes.set(xlim=(-0.04 * end, 1.02 * end), ylim=(0, 1.02))
    style.frame(axes, time_label(subject), "Survival probability")
    if len(subject.entry["curves"]) > 1:
        style.legend(axes, handles, [curve_label(subject, name) for name in curves])
    if test := subject.entry.get("logrank"):
        # Whichever corner the curves leave free.
        lowest = min(np.interp(0.4 * end, c["time"], c["survival"]) for c in curves.values())
        corner = (0.03, 0.04, "left") if lowest > 0.18 else (0.98, 0.92, "right")
        said = f"Log-rank {numbers.p_clause(test['p'])}"
        axes.text(*corner[:2], said, ha=corner[2], transform=axes.transAxes)
    _write_risk_table(subject, curves, most, axes)


def _write_risk_table(subject: Subject, curves: Entry, most: int, axes: "Axes") -> None:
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
    labels = [curve_label(subject, name) for name in curves]
    # A label goes above its numbers where the margin has no room for it.
    above = style.is_narrow(axes) or max(map(len, labels)) > 2 * _MARGIN_COLUMNS
    columns = 44 if style.is_narrow(axes) else 80 if above else _MARGIN_COLUMNS
    down = 28 + LINE_HEIGHT * (axes.get_xlabel().count("\n") + 1)
    write("Number at risk" + " (noisy)" * subject.private, left, down, fontweight="bold")
    down += LINE_HEIGHT + 3
    marks = landmarks(subject, most)
    for index, (name, curve) in enumerate(curves.items()):
        label = style.wrapped(labels[index], columns)
        colour = style.series(index)["color"]
        lines = label.count("\n") + 1
        if above:
            write(label, left, down, color=colour)
            down += LINE_HEIGHT * lines
        else:
            write(label, left, down, -12, ha="right", color=colour)
        for time, size in still_followed(subject, curve).items():
            if time == 0 or time in marks[name]:
                write(numbers.count(size), time, down, ha="center")
        down += LINE_HEIGHT * (1 if above else lines) + 2

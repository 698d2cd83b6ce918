"""Kaplan-Meier curves, and a Cox model's baseline."""

import bisect
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from veilfit.report import numbers
from veilfit.report.figures import style
from veilfit.report.figures.style import INK, LINE_HEIGHT, Chart
from veilfit.report.subject import Entry, Subject
from veilfit.report.tables.descriptive import curve_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond these, bands hide the curves, and curves hide one another.
_MOST_BANDS, _MOST_CURVES = 4, 20
_TIME = re.compile(r"\s*Surv\(\s*(?:[^,()]+,\s*)??`?([^,()`]+?)`?\s*,[^,~]+\)\s*~")


def km_charts(subject: Subject) -> Iterator[Chart]:
    curves = subject.entry["curves"]
    caption = "Kaplan-Meier estimate of survival"
    if _has_bands(subject):
        caption += ", with pointwise 95% confidence bands"
    caption += ". The numbers at risk hold noise." if subject.private else "."
    if subject.entry.get("merged"):
        caption += " Time steps with counts below min_cell are merged."
    if len(curves) > _MOST_CURVES:
        caption += f" The first {_MOST_CURVES} of {len(curves)} groups are drawn."
    yield Chart("survival", caption, partial(_draw_km, subject))


def baseline_chart(subject: Subject) -> Chart:
    def draw(axes: "Axes") -> None:
        baseline = subject.entry["baseline"]
        steps = [0, *baseline["time"]], [1, *baseline["survival"]]
        axes.step(*steps, where="post", **style.series(0))
        axes.set(xlim=(0, None), ylim=(0, 1.02))
        style.frame(axes, _time_label(subject), "Baseline survival")

    return Chart("baseline", "The baseline survival curve that the sites share.", draw)


def _time_label(subject: Subject) -> str:
    found = _TIME.match(subject.keys.get("formula", ""))
    label = subject.labels.column(found[1]) if found else "time"
    return "Time" + label[4:] if label == "time" or label.startswith("time (") else label


def _has_bands(subject: Subject) -> bool:
    curves = subject.entry["curves"].values()
    limits = (limit for curve in curves for limit in curve.get("lower") or ())
    return len(curves) <= _MOST_BANDS and any(limit is not None for limit in limits)


def _draw_km(subject: Subject, axes: "Axes") -> None:
    import numpy as np

    curves = dict(list(subject.entry["curves"].items())[:_MOST_CURVES])
    handles = []
    for index, curve in enumerate(curves.values()):
        # A curve ends where nobody is left at risk.
        steps = sum(size != 0 for size in curve["at_risk"])
        time = [0, *curve["time"][:steps]]
        look = style.series(index)
        survival = np.array([1, *curve["survival"][:steps]], float)
        handles += axes.step(time, survival, where="post", linewidth=1.5, **look)
        if _has_bands(subject):
            band = (np.array([1, *curve[key][:steps]], float) for key in ("lower", "upper"))
            axes.fill_between(time, *band, step="post", color=look["color"], alpha=0.15, lw=0)
    end = max((curve["time"][-1] for curve in curves.values() if curve["time"]), default=1)
    ticks = _ticks(subject, end, 4 if style.is_narrow(axes) else 7)
    axes.set_xticks(ticks, list(map(numbers.plain, ticks)))
    axes.set(xlim=(-0.04 * end, 1.02 * end), ylim=(0, 1.02))
    style.frame(axes, _time_label(subject), "Survival probability")
    if len(curves) > 1:
        style.legend(axes, handles, [curve_label(subject, name) for name in curves])
    if test := subject.entry.get("logrank"):
        # Whichever corner the curves leave free.
        high = min(line.get_ydata()[len(line.get_ydata()) // 3] for line in handles) > 0.25
        corner = (0.03, 0.04, "left") if high else (0.98, 0.92, "right")
        said = f"Log-rank {numbers.p_clause(test['p'])}"
        axes.text(*corner[:2], said, ha=corner[2], transform=axes.transAxes)
    _write_risk_table(subject, curves, ticks, axes)


def _ticks(subject: Subject, end: float, most: int) -> list[float]:
    """Round times at which every curve has a number at risk, if there are such times."""
    from matplotlib.ticker import MaxNLocator

    step = subject.keys.get("grid", {}).get("step", 1)
    in_steps = MaxNLocator(most, integer=True, steps=[1, 2, 3, 4, 5, 6, 10])
    wanted = [step * tick for tick in in_steps.tick_values(0, end / step)]
    wanted = [tick for tick in wanted if 0 < tick <= end * (1 + 1e-9)]
    shared = set.intersection(*(set(curve["time"]) for curve in subject.entry["curves"].values()))
    return [0, *(_nearest(sorted(shared), wanted, end / most) or wanted)]


def _nearest(times: list[float], wanted: list[float], gap: float) -> list[float]:
    """The times nearest to those wanted, but for any that would crowd the one before."""
    found = [0.0]
    for tick in wanted if times else ():
        after = bisect.bisect(times, tick)
        time = min(times[max(after - 1, 0) : after + 1], key=lambda time: abs(time - tick))
        if time - found[-1] >= 0.6 * gap:
            found.append(time)
    return found[1:]


def _write_risk_table(subject: Subject, curves: Entry, ticks: list[float], axes: "Axes") -> None:
    def write(words: str, x: float, down: float, across: float = 0, **look: object) -> None:
        axes.annotate(
            words,
            (x, 0),
            (across, -down),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            annotation_clip=False,
            **{"va": "top", "color": INK} | look,
        )

    left = axes.get_xlim()[0]
    narrow = style.is_narrow(axes)
    down = 32 + LINE_HEIGHT * (axes.get_xlabel().count("\n") + 1)
    write("Number at risk" + " (noisy)" * subject.private, left, down, fontweight="bold")
    down += LINE_HEIGHT + 3
    gap = (ticks[-1] or 1) / len(ticks)
    for index, (name, curve) in enumerate(curves.items()):
        label = style.wrapped(curve_label(subject, name), 44 if narrow else 20)
        colour = style.series(index)["color"]
        lines = label.count("\n") + 1
        if narrow:
            write(label, left, down, color=colour)
            down += LINE_HEIGHT * lines
        else:
            write(label, left, down, -12, ha="right", color=colour)
        at_risk = dict(zip(curve["time"], curve["at_risk"], strict=True))
        for time in [0, *_nearest(curve["time"], ticks[1:], gap)]:
            size = at_risk[time] if time else curve.get("n")
            write("" if size is None else numbers.count(size), time, down, ha="center")
        down += LINE_HEIGHT * (1 if narrow else lines) + 2

"""What tables and figures of survival share: the time axis, and curves with merged steps."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from veilfit.common.errors import PlanError
from veilfit.display import numbers, style
from veilfit.display.result import Figure
from veilfit.display.view import View
from veilfit.plan import syntax

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Beyond these, curves hide one another.
MOST_CURVES = 20
_PLURAL_UNITS = ("seconds", "minutes", "hours", "days", "weeks", "months", "years")
MERGED_CAPTION = (
    " Steps with counts below min_cell are merged. Dots mark where survival is known, and sloping "
    "lines only join them."
)


def surv_arguments(view: View[Any]) -> tuple[syntax.Node, ...]:
    with suppress(PlanError):
        left, _ = syntax.parse(view.keys.get("formula", ""))
        return left.children if left else ()
    return ()


def has_late_entry(view: View[Any]) -> bool:
    return len(surv_arguments(view)) == 3


def time_column(view: View[Any]) -> str:
    times = surv_arguments(view)[:-1]
    return times[-1].value if times and times[-1].kind == "column" else "time"


def time_label(view: View[Any]) -> str:
    return re.sub(r"^time\b", "Time", view.labels.column(time_column(view)))


def duration(view: View[Any], time: float) -> str:
    """A length of time with its unit or, if the plan gives none, with its column."""
    unit = view.labels.unit(column := time_column(view))
    unnamed = f"{'unit' if time == 1 else 'units'} of {view.labels.bare(column)}"
    if time == 1 and unit in _PLURAL_UNITS:
        unit = unit.removesuffix("s")
    return f"{numbers.plain(time)} {unit or unnamed}"


def grid_sentence(view: View[Any]) -> str:
    step, end = (duration(view, view.keys["grid"][key]) for key in ("step", "end"))
    return f"Time was grouped in steps of {step}, and follow-up was censored at {end}."


LATE_ENTRANTS = "Events in the time step in which a person entered were left out."


def curve_label(view: View[Any], curve: str) -> str:
    if curve == "all":
        return "Overall"
    labels = view.labels
    parts = [curve] if labels.level_of(curve) else re.split(r"(?<=\]), ", curve)
    return ", ".join(labels.group(*at) if (at := labels.level_of(p)) else p for p in parts)


def percent_cell(row: Mapping[str, Figure]) -> str:
    """`survival`, with `lower` and `upper` if it has them."""
    shares = (row[key] for key in ("survival", "lower", "upper"))
    shown = [numbers.percent(100 * share) for share in shares if share is not None]
    limits = f" ({' to '.join(shown[1:]).replace('%', '')})" if shown[1:] else ""
    return shown[0] + limits if shown else numbers.WITHHELD


def staircase(
    times: Sequence[float], values: Sequence[Figure], longest: float, start: float = 1
) -> tuple[list[float], list[float]]:
    """It slopes across a step longer than `longest`, since when it fell there is not known."""
    x, y = [0.0], [start]
    for time, value in zip(times, values, strict=False):
        if time - x[-1] <= longest:
            x.append(time)
            y.append(y[-1])
        x.append(time)
        y.append(math.nan if value is None else value)
    return x, y


def longest_plain_step(view: View[Any], merged: object) -> float:
    return 1.5 * view.keys["grid"]["step"] if merged else math.inf


def draw_curve(
    axes: "Axes",
    times: Sequence[float],
    survival: Sequence[Any],
    longest: float,
    index: int,
    start: float = 1,
) -> list[Any]:
    look = style.series(index)
    if longest < math.inf:
        axes.plot(times, survival[: len(times)], ".", markersize=5, color=look["color"])
    return axes.plot(*staircase(times, survival, longest, start), linewidth=1.5, **look)

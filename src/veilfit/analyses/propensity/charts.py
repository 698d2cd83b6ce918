"""The Love plot, and the overlap of the scores."""

from typing import TYPE_CHECKING

import numpy as np

from veilfit.analyses.propensity.result import BALANCED, Overlap, PropensityResult
from veilfit.display import style
from veilfit.display.style import GREY, Chart
from veilfit.display.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TERMS = 40


def love_plot(view: View[PropensityResult]) -> list[Chart]:
    known = {
        name: (abs(own.before), abs(own.after))
        for name, own in view.result.balance.items()
        if own.before is not None and own.after is not None
    }
    worst = sorted(known, key=lambda name: -max(known[name]))[:_MOST_TERMS]
    names = sorted(worst, key=lambda name: -known[name][0])
    if not names:
        return []

    def draw(axes: "Axes") -> None:
        before, after = np.array([known[name] for name in names]).T
        rows, colours = range(len(names)), [style.series(i)["color"] for i in (1, 0)]
        axes.hlines(rows, before, after, color=GREY, linewidth=0.5, zorder=1)
        handles = [
            *axes.plot(before, rows, "o", color=colours[0], mfc="white", clip_on=False),
            *axes.plot(after, rows, "o", color=colours[1], clip_on=False),
        ]
        axes.axvline(BALANCED, color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
        columns = 20 if style.is_narrow(axes) else 44
        labels = [style.wrapped(view.labels.term(name), columns) for name in names]
        axes.set_yticks(rows, labels, parse_math=False)
        axes.set(xlim=(0, 1.08 * max(2 * BALANCED, *before, *after)), ylim=(len(names) - 0.5, -0.5))
        style.frame(axes, "Absolute standardised mean difference", "")
        style.legend(axes, handles, ["Unweighted", "Weighted"])

    caption = f"Balance before and after weighting (Love plot). The dashed line is at {BALANCED}."
    if len(names) < len(known):
        caption += f" Of {len(known):,} terms, the {len(names)} least balanced are drawn."
    height = max(1.2, 0.28 * len(names))
    return [Chart("balance", caption, draw, (3.8, height), (1.7, 1.4 * height))]


def overlap_plot(overlap: Overlap | None, arms: dict[str, str], min_cell: int) -> list[Chart]:
    if overlap is None:
        return []

    def draw(axes: "Axes") -> None:
        from matplotlib import ticker

        handles = []
        for index, (arm, sign) in enumerate((("unexposed", -1), ("exposed", 1))):
            people = np.array(getattr(overlap, arm))
            density = people / people.sum() / np.diff(overlap.edges)
            colour = style.series(index)["color"]
            handles.append(axes.stairs(sign * density, overlap.edges, fill=True, color=colour))
        axes.axhline(0, color="white", linewidth=0.8)
        axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda y, _: f"{abs(y):g}"))
        axes.set(xlim=(0, 1))
        style.frame(axes, "Propensity score", "Density")
        style.legend(axes, handles[::-1], [f"{arms['exposed']} (above)", arms["unexposed"]])

    caption = "The propensity scores of each arm, before weighting."
    caption += f" Bins with fewer than {min_cell} people of an arm are merged." * (min_cell > 1)
    return [Chart("overlap", caption, draw)]

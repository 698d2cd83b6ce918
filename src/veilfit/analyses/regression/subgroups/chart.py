"""The forest plot of subgroups, with each arm's counts."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any

from veilfit.analyses.regression.subgroups.view import Comparison, Line, comparisons
from veilfit.display import forest, style
from veilfit.display.coefficients import CoefficientView
from veilfit.display.style import GREY, INK, LINE_HEIGHT, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Annotation

# In lines of text: what fits a printed page.
_PAGE = 36
_GAP = 0.35
# In points, between columns of text.
_GUTTER = 12


def subgroup_charts(view: CoefficientView[Any]) -> Iterator[Chart]:
    for comparison in comparisons(view):
        lines = list(comparison.lines())
        if all(not line.effect or line.effect.estimate is None for line in lines[1:]):
            continue
        pages: list[list[Line]] = [[]]
        for line in lines:
            # A column's levels stay with its heading.
            if line.effect is None and len(pages[-1]) > _PAGE - 4:
                pages.append([])
            pages[-1].append(line)
        limits = ", with 95% confidence intervals" * view.has_intervals
        caption = f"{comparison.subject}, by subgroup{limits}. The dotted line marks the overall "
        caption += " ".join(["estimate.", *comparison.notes()])
        for number, page in enumerate(pages, 1):
            yield Chart(
                comparison.key + f"-part-{number}" * (number > 1),
                caption + f" Part {number} of {len(pages)}." * (len(pages) > 1),
                partial(_draw, comparison, page),
                (_WIDE, _inches(page, narrow=False)),
                (_NARROW, _inches(page, narrow=True)),
            )


_WIDE, _NARROW = 2.0, 1.6


def _label(line: Line, narrow: bool) -> str:
    return style.wrapped(line.label, (20 if narrow else 26) - 2 * line.indent)


def _heights(page: list[Line], narrow: bool) -> list[float]:
    return [_label(line, narrow).count("\n") + 1 + _GAP for line in page]


def _inches(page: list[Line], narrow: bool) -> float:
    return (sum(_heights(page, narrow)) + 2 * _GAP) * LINE_HEIGHT / 72


def _draw(comparison: Comparison, page: list[Line], axes: "Axes") -> None:
    view = comparison.view
    narrow = bool(axes.bbox.width / axes.figure.dpi < (_WIDE + _NARROW) / 2)
    heights = _heights(page, narrow)
    rows = [end - height / 2 for end, height in zip(accumulate(heights), heights, strict=True)]
    effects = [line.effect for line in comparison.lines() if line.effect]
    limits = forest.limits_of(effects, bool(view.ratio))
    forest.draw_frame(axes, view.ratio, limits, sum(heights), most_ticks=3 if narrow else 4)
    if (overall := effects[0].estimate) is not None:
        at = math.exp(overall) if view.ratio else overall
        axes.axvline(at, color=GREY, linewidth=0.8, linestyle=(0, (1, 2)))
    drawn = [(line.effect, row) for line, row in zip(page, rows, strict=True) if line.effect]
    forest.draw_estimates(axes, drawn, limits, bool(view.ratio))

    def column(side: int, title: str, cells: list[str], align: str) -> list["Annotation"]:
        common: dict[str, Any] = {"xycoords": axes.get_yaxis_transform(), "color": INK, "ha": align}
        common |= {"xytext": (0, 0), "textcoords": "offset points", "annotation_clip": False}
        head = axes.annotate(title, (side, -0.5), va="bottom", fontweight="bold", **common)
        return [head] + [
            axes.annotate(
                cell, (side, row), va="center" if "\n" in cell else "center_baseline", **common
            )
            for cell, row in zip(cells, rows, strict=True)
        ]

    left = [column(0, "Subgroup", [_label(line, narrow) for line in page], "left")]
    right = [column(1, "p for\ninteraction", [line.interaction for line in page], "right")]
    if not narrow:
        for place, arm in enumerate(comparison.arm_labels):
            title = f"{style.wrapped(arm, 14)}\n{comparison.counted.lower()}"
            left.append(column(0, title, [line.counts[place] for line in page], "right"))
        title = style.wrapped(view.ratio or "Coefficient", 18) + "\n(95% CI)" * view.has_intervals
        right.insert(0, column(1, title, list(map(comparison.effect, page)), "right"))
    indents = [0, *(10 * line.indent for line in page)]
    widths = [_width(axes, texts) + _GUTTER for texts in left]
    widths[0] += max(indents)
    for text, indent in zip(left[0], indents, strict=True):
        text.xyann = (indent - sum(widths), 0)
    ends = [end - sum(widths) - _GUTTER for end in accumulate(widths)][1:]
    ends += accumulate(_width(axes, texts) + _GUTTER for texts in right)
    for texts, end in zip([*left[1:], *right], ends, strict=True):
        for text in texts:
            text.xyann = (end, 0)


def _width(axes: "Axes", texts: list["Annotation"]) -> float:
    """In points."""
    return float(max(text.get_window_extent().width for text in texts) * 72 / axes.figure.dpi)

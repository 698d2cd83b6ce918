"""The forest plot of the sites' estimates, with their pooling as a diamond."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.analyses.regression.by_site.view import Line, notes, pooled_lines, site_lines, title
from veilfit.display import forest, style
from veilfit.display.coefficients import CoefficientView
from veilfit.display.result import Estimate
from veilfit.display.style import GREY, INK, LINE_HEIGHT, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In sites: what fits a printed page.
_PAGE = 40
# In lines of text.
_GAP = 0.35
# In points: between columns of text, and the side of the heaviest site's square.
_GUTTER, _LARGEST = 12, 10
# In inches.
_WIDE, _NARROW = 2.8, 1.8


def site_charts(view: CoefficientView[Any]) -> Iterator[Chart]:
    if not view.result.by_site or not view.result.meta.sites:
        return
    sites = site_lines(view)
    pages = [sites[start : start + _PAGE] for start in range(0, len(sites), _PAGE)]
    squares = " A square's area is its site's weight." * bool(pooled_lines(view))
    caption = " ".join([f"{title(view)}, with 95% confidence intervals.{squares}", *notes(view)])
    for number, page in enumerate(pages, 1):
        lines = [*page, *pooled_lines(view)]
        yield Chart(
            "by-site" + f"-{number}" * (number > 1),
            caption + f" Part {number} of {len(pages)}." * (len(pages) > 1),
            partial(_draw, view, page),
            (_WIDE, _inches(lines, narrow=False)),
            (_NARROW, _inches(lines, narrow=True)),
        )


def _label(line: Line, narrow: bool) -> str:
    return style.wrapped(line.label, 18 if narrow else 28)


def _heights(lines: list[Line], narrow: bool) -> list[float]:
    return [_label(line, narrow).count("\n") + 1 + _GAP for line in lines]


def _inches(lines: list[Line], narrow: bool) -> float:
    return (sum(_heights(lines, narrow)) + 2 * _GAP) * LINE_HEIGHT / 72


def _draw(view: CoefficientView[Any], page: list[Line], axes: "Axes") -> None:
    narrow = bool(axes.bbox.width / axes.figure.dpi < (_WIDE + _NARROW) / 2)
    every, pooled, ratios = site_lines(view), pooled_lines(view), bool(view.ratio)
    heights = _heights([*page, *pooled], narrow)
    rows = [sum(heights[:index]) + height / 2 for index, height in enumerate(heights)]
    low, high = limits = forest.limits_of((line.effect for line in every + pooled), ratios)
    forest.draw_frame(axes, view.ratio, limits, sum(heights), most_ticks=3 if narrow else 5)

    def place(value: float | None) -> float:
        inside = min(max(value or 0.0, low), high)
        return math.exp(inside) if ratios else inside

    heaviest, colour = max(line.weight or 0 for line in every), style.series(0)["color"]
    for line, row in zip(page, rows, strict=False):
        side = _LARGEST * math.sqrt(line.weight / heaviest) if line.weight else 5
        forest.draw_estimates(axes, [(line.effect, row)], limits, ratios, size=max(side, 2))
    if pooled:
        meta: Estimate = pooled[0].effect
        prediction, (row, below) = pooled[1].effect, rows[-2:]
        corners = map(place, (meta.lower, meta.estimate, meta.upper, meta.estimate))
        axes.fill(list(corners), [row, row - 0.4, row, row + 0.4], color=INK, linewidth=0)
        axes.hlines(below, place(prediction.lower), place(prediction.upper), colour, linewidth=3)
        axes.vlines(place(meta.estimate), -_GAP, row, GREY, (0, (1, 2)), linewidth=0.8)
    _write_columns(view, [*page, *pooled], rows, len(page), axes, narrow)


def _write_columns(
    view: CoefficientView[Any],
    lines: list[Line],
    rows: list[float],
    sites: int,
    axes: "Axes",
    narrow: bool,
) -> None:
    columns = [(0, "Site", [_label(line, narrow) for line in lines])]
    if not narrow:
        columns.append((1, f"{view.ratio or 'Coefficient'} (95% CI)", [own.text for own in lines]))
        columns.append((1, "Weight", [line.percent for line in lines]))
    end = 0.0
    for side, heading, cells in columns:
        texts = [
            axes.annotate(
                words,
                (side, row),
                (0, 0),
                xycoords=axes.get_yaxis_transform(),
                textcoords="offset points",
                ha="right" if side else "left",
                va="center" if "\n" in words else "center_baseline",
                color=INK,
                fontweight="bold" if index in (-1, sites) else "normal",
                annotation_clip=False,
            )
            for index, (words, row) in enumerate(
                zip([heading, *cells], [-1, *rows], strict=True), -1
            )
        ]
        width = max(text.get_window_extent().width for text in texts) * 72 / axes.figure.dpi
        end += side * (width + _GUTTER)
        for text in texts:
            text.xyann = (end if side else -width - _GUTTER, 0)

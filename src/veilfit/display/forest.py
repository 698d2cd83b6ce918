"""Forest plots."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.display import style
from veilfit.display.coefficients import CoefficientView, Line
from veilfit.display.result import Estimate
from veilfit.display.style import GREY, INK, LINE_HEIGHT, Chart

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Annotation

# In lines of text: what fits a printed page.
_PAGE = 52
_MOST_PAGES = 5
_GAP = 0.35
_LABEL_COLUMNS = {False: 38, True: 22}
# A separated term's limits would squeeze all the others into a point.
_FARTHEST_LOG_RATIO = math.log(1000)


def forest_charts(view: CoefficientView[Any]) -> Iterator[Chart]:
    if all(view.estimate_of(line).estimate is None for line in _lines(view)):
        return
    pages: list[list[Line]] = []
    room = 0.0
    for line in _lines(view):
        # A factor stays on one page unless it is very long.
        if room <= (-10 if line.indent else 0):
            pages.append([])
            room = _PAGE
        pages[-1].append(line)
        room -= _heights([line], narrow=False)[0]
    limits = " with 95% confidence intervals" * view.has_intervals
    caption = f"{view.ratio or 'Coefficient'}s{limits}."
    for number, page in enumerate(pages[:_MOST_PAGES], 1):
        part = f" Part {number} of {len(pages)}." * (len(pages) > 1)
        if number == _MOST_PAGES < len(pages):
            part += " The other parts are not drawn; the table has every term."
        yield Chart(
            "forest" if number == 1 else f"forest-{number}",
            caption + part,
            partial(draw_forest, view, page),
            (3.1, _inches(page, narrow=False)),
            (2.0, _inches(page, narrow=True)),
        )


def whole_forest(view: CoefficientView[Any]) -> Chart:
    every = _lines(view)
    return Chart("forest", "", partial(draw_forest, view, every), (3.1, _inches(every, False)))


def _lines(view: CoefficientView[Any]) -> list[Line]:
    return [line for line in view.lines() if not view.is_intercept(line.term)]


def _label(line: Line, narrow: bool) -> str:
    return style.wrapped(line.label, _LABEL_COLUMNS[narrow] - 2 * line.indent)


def _heights(page: list[Line], narrow: bool) -> list[float]:
    return [_label(line, narrow).count("\n") + 1 + _GAP for line in page]


def _inches(page: list[Line], narrow: bool) -> float:
    return (sum(_heights(page, narrow)) + 2 * _GAP) * LINE_HEIGHT / 72


def limits_of(terms: Iterable[Estimate], ratios: bool) -> tuple[float, float]:
    """On the coefficients' scale, and the same on every page."""
    ends = [end for term in terms for end in (term.estimate, term.lower, term.upper) if end]
    if ratios:
        usual = [end for end in ends if abs(end) < _FARTHEST_LOG_RATIO]
        ends = usual if len(usual) == len(ends) else [*usual, -1, 1]
    low, high = min([0, *ends]), max([0, *ends])
    margin = 0.08 * (high - low) or 0.5
    return low - margin, high + margin


def draw_forest(view: CoefficientView[Any], page: list[Line], axes: "Axes") -> None:
    narrow = bool(axes.bbox.width / axes.figure.dpi < 2.5)
    heights = _heights(page, narrow)
    rows = [sum(heights[:index]) + height / 2 for index, height in enumerate(heights)]
    terms = (term for name, term in view.coefficients.items() if not view.is_intercept(name))
    limits = limits_of(terms, bool(view.ratio))
    draw_frame(axes, view.ratio, limits, sum(heights), most_ticks=3 if narrow else 5)
    drawn = [(view.estimate_of(line), row) for line, row in zip(page, rows, strict=True)]
    references = [row for line, row in zip(page, rows, strict=True) if line.reference]
    draw_estimates(axes, drawn, limits, bool(view.ratio), references)
    _write_columns(view, page, rows, axes, narrow)


def draw_frame(
    axes: "Axes", ratio: str | None, limits: tuple[float, float], lines: float, most_ticks: int
) -> None:
    """The y axis counts lines of text from the top."""
    place = math.exp if ratio else float
    if ratio:
        axes.set_xscale("log")
    axes.set(xlim=tuple(map(place, limits)), ylim=(lines + _GAP, -_GAP), yticks=[])
    if ratio:
        style.log_axis(axes, "x", most=most_ticks)
    else:
        axes.locator_params(axis="x", nbins=most_ticks)
    style.frame(axes, ratio or "Coefficient", "")
    axes.spines["left"].set_visible(False)
    axes.axvline(place(0), color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))


def draw_estimates(
    axes: "Axes",
    terms: Iterable[tuple[Estimate, float]],
    limits: tuple[float, float],
    ratios: bool,
    references: Iterable[float] = (),
    size: float = 5,
) -> None:
    """Each at its row. An interval that passes a limit ends in an arrow."""
    (low, high), place = limits, math.exp if ratios else float
    marks: dict[str, list[tuple[float, float]]] = {"s": [], "o": [], "<": [], ">": []}
    marks["o"], spans = [(place(0), row) for row in references], []
    for term, row in terms:
        if (estimate := term.estimate) is None:
            continue
        if low <= estimate <= high:
            marks["s"].append((place(estimate), row))
        lower, upper = (estimate if end is None else end for end in (term.lower, term.upper))
        marks["<"] += [(place(low), row)] * (lower < low)
        marks[">"] += [(place(high), row)] * (upper > high)
        spans.append((row, *(place(min(max(end, low), high)) for end in (lower, upper))))
    colour = style.series(0)["color"]
    if spans:
        axes.hlines(*zip(*spans, strict=True), color=colour, linewidth=1.3)
    for marker, points in marks.items():
        if points:
            x, y = zip(*points, strict=True)
            face = "white" if marker == "o" else colour
            side = size if marker == "s" else 5
            axes.plot(x, y, marker, color=colour, mfc=face, markersize=side, clip_on=False)


def _write_columns(
    view: CoefficientView[Any], page: list[Line], rows: list[float], axes: "Axes", narrow: bool
) -> None:
    def write(words: str, side: int, row: float, offset: float, bold: bool = False) -> "Annotation":
        return axes.annotate(
            words,
            (side, row),
            (offset, 0),
            xycoords=axes.get_yaxis_transform(),
            textcoords="offset points",
            va="center_baseline" if "\n" not in words else "center",
            color=INK,
            fontweight="bold" if bold else "normal",
            annotation_clip=False,
        )

    labels = [write(_label(line, narrow), 0, row, 0) for line, row in zip(page, rows, strict=True)]
    labels.append(write("Characteristic", 0, -1, 0, bold=True))
    indents = [10 * line.indent for line in page] + [0]
    widths = [label.get_window_extent().width * 72 / axes.figure.dpi for label in labels]
    left = max(map(sum, zip(widths, indents, strict=True))) + 10
    for label, indent in zip(labels, indents, strict=True):
        label.xyann = (indent - left, 0)
    if not narrow:
        write(view.effect_title, 1, -1, 10, bold=True)
        for line, row in zip(page, rows, strict=True):
            write(view.effect(line), 1, row, 10)

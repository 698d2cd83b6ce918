"""Charts as axes, and as the bytes of a file."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from veilfit.display import fonts, mock
from veilfit.display.style import FONT_SIZE, Chart, is_narrow

FORMATS = ("svg", "pdf", "png")
DPI = 300

# The layouts assume this size. No label is read as mathematics or handed to TeX.
_ALWAYS: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}
_HOUSE: dict[Any, Any] = _ALWAYS | {
    "axes.formatter.useoffset": False,
    # A fixed place for the title spares each draw a measuring of every tick.
    "axes.titley": 1.0,
    "lines.linewidth": 1.4,
    # An SVG keeps its text as text, for editing.
    "svg.fonttype": "none",
    "svg.hashsalt": "veilfit",
}
# Without dates, the same result gives the same files.
_OPTIONS: dict[str, dict[str, Any]] = {
    "svg": {"metadata": {"Date": None}},
    "pdf": {"metadata": {"CreationDate": None}},
    "png": {"dpi": DPI, "pil_kwargs": {"compress_level": 3}},
}


def render(
    chart: Chart, formats: Sequence[str] = FORMATS, narrow: bool = False
) -> dict[str, bytes]:
    with _house_style(), matplotlib.rc_context(_fonts(chart)):
        figure = Figure(figsize=chart.narrow_size if narrow else chart.size)
        canvas = FigureCanvasAgg(figure)
        # The axes fill the figure, and the page then grows to take in whatever lies around them.
        axes = figure.add_axes((0, 0, 1, 1))
        _draw(chart, axes)
        page = figure.get_tightbbox(canvas.get_renderer()).padded(0.08)  # type: ignore[no-untyped-call]
        files = {}
        for format in formats:
            # Many journals refuse Type 3 fonts, and embedding TrueType takes longer than all else.
            outlines: list[Any] = [patheffects.Normal()] if format == "pdf" else []
            for text in figure.findobj(Text):
                text.set_path_effects(outlines)
            figure.savefig(buffer := BytesIO(), format=format, bbox_inches=page, **_OPTIONS[format])
            files[format] = buffer.getvalue()
    return files


def plot(chart: Chart, axes: Axes | None) -> Axes:
    """Draws in the user's own style, on their axes or on a new pyplot figure."""
    with matplotlib.rc_context(_ALWAYS | _fonts(chart)):
        if axes is None:
            from matplotlib import pyplot

            size = 7.5, chart.size[1] + 1.5
            axes = pyplot.subplots(figsize=size, layout="constrained")[1]
        _draw(chart, axes)
    return axes


def _draw(chart: Chart, axes: Axes) -> None:
    chart.draw(axes)
    if chart.mock:
        # Across the data, so that no cropping removes it.
        axes.text(
            0.5,
            0.5,
            mock.STAMP,
            transform=axes.transAxes,
            ha="center",
            va="center",
            rotation=15,
            size=20 if is_narrow(axes) else 30,
            weight="bold",
            color=mock.COLOUR,
            alpha=0.35,
            zorder=10,
        )


@contextmanager
def _house_style() -> Iterator[None]:
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_HOUSE)
        # The report says this once, with what to do.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _fonts(chart: Chart) -> dict[Any, Any]:
    """The usual font, then those that the plan's words need."""
    needed = fonts.families_for(c for c in set(chart.words) if not c.isascii()).values()
    usual = matplotlib.rcParams["font.family"]
    return {"font.family": [*usual, *sorted(set(filter(None, needed)))]}

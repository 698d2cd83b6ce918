"""What all figures share: their look, and how users' text gets into them."""

import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from veilfit.common.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

INK, GREY = "#1a1a1a", "#767676"
# Okabe and Ito's colours, which colour-blind readers can tell apart. The dashes are for grey print.
_COLOURS = ["#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9"]
_DASHES = [(), (5, 1.5), (1, 1.2), (6, 1.5, 1, 1.5), (2.5, 2.5), (9, 2), (4, 1, 1, 1, 1, 1), (1, 3)]
# In points.
FONT_SIZE, LINE_HEIGHT = 9, 12
_NARROW_INCHES = 3
_MOST_LINES = 4


@dataclass(frozen=True)
class Chart:
    """A figure that is not yet drawn. `size` is that of its axes, in inches."""

    key: str
    caption: str
    draw: Callable[["Axes"], object]
    size: tuple[float, float] = (5.2, 3.0)
    # On a phone.
    narrow_size: tuple[float, float] = (2.8, 2.2)
    # Holds every character that the labels may need a font for.
    words: str = ""
    # Of mock rows, which the figure then says.
    mock: bool = False


def series(index: int) -> dict[str, Any]:
    """The keywords of `plot` for one of several lines."""
    dashes = _DASHES[index % len(_DASHES)]
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": (0, dashes) if dashes else "-"}


def is_narrow(axes: "Axes") -> bool:
    return bool(axes.bbox.width / axes.figure.dpi < _NARROW_INCHES)


def wrapped(text: str, columns: int) -> str:
    """At most a few lines. The tables hold the whole text."""
    text = printable(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    # A Chinese character takes the room of two Latin ones.
    width = max(4, columns * len(text) // max(len(text) + wide, 1))
    lines = textwrap.wrap(text, width)
    if len(lines) > _MOST_LINES:
        # Long labels tend to differ at their ends.
        lines[_MOST_LINES - 1 :] = ["…" + text[1 - width :]]
    return "\n".join(lines)


def frame(axes: "Axes", x: str, y: str) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(wrapped(x, 42 if is_narrow(axes) else 80))
    axes.set_ylabel(wrapped(y, 36))


def legend(axes: "Axes", handles: Sequence["Artist"], names: Sequence[str]) -> None:
    """Above the axes, where it hides nothing."""
    room = 40 if is_narrow(axes) else 80
    labels = [wrapped(name, room - 6) for name in names]
    columns = max(1, min(4, room // (max(map(len, labels), default=0) + 8)))
    # Older Matplotlib drops a label that starts with an underscore.
    shown = axes.legend(
        handles,
        ["label"] * len(labels),
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=columns,
        frameon=False,
        borderaxespad=0,
        borderpad=0.2,
        handlelength=3,
    )
    for text, label in zip(shown.get_texts(), labels, strict=True):
        text.set_text(label)


def log_axis(axes: "Axes", which: str, most: int = 5) -> None:
    """A logarithmic axis with plain numbers. Call it once the limits are known."""
    from matplotlib import ticker

    axis = getattr(axes, f"{which}axis")
    low, high = sorted(getattr(axes, f"get_{which}lim")())
    if high < 5 * low:
        axis.set_major_locator(ticker.MaxNLocator(most, steps=[1, 2, 2.5, 5, 10]))
    elif high < 10 ** ((most + 2) / 3) * low:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=most + 2))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def count_along(axes: "Axes") -> None:
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)

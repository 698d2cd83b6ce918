"""The figures of boosted trees: the columns' importance, and the shapes of their effects."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from veilfit.analyses.boost.result import Shape
from veilfit.common.text import printable
from veilfit.display import style
from veilfit.display.style import FONT_SIZE, GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PANELS_ACROSS = 3
_MOST_LEVELS = 5


def draw_importance(shares: Mapping[str, float], axes: "Axes") -> None:
    places = np.arange(len(shares))
    axes.barh(places, 100 * np.array(list(shares.values())), color=style.series(0)["color"])
    axes.set_yticks(places, [_cut_short(name, 30) for name in shares])
    axes.set_ylim(len(shares) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    style.frame(axes, "Importance (%)", "")


def draw_shapes(
    shapes: list[tuple[str, Shape]], limits: tuple[float, float], scale: str, axes: "Axes"
) -> None:
    """One panel for each, all on the same scale."""
    axes.set_axis_off()
    down = -(-len(shapes) // PANELS_ACROSS)
    for index, (name, shape) in enumerate(shapes):
        row, column = divmod(index, PANELS_ACROSS)
        width, height = 1 / PANELS_ACROSS, 1 / down
        place = (column + 0.08) * width, 1 - (row + 0.63) * height, 0.84 * width, 0.53 * height
        panel = axes.inset_axes(place)
        _draw_shape(shape, panel, style.is_narrow(axes))
        title = _cut_short(name, 13 if style.is_narrow(axes) else 24)
        if _has_levels(shape) and len(shape.value) > _MOST_LEVELS:
            title = f"{_cut_short(title, 16)} ({_MOST_LEVELS} of {len(shape.value)})"
        panel.set_ylabel(scale * (not column), fontsize=FONT_SIZE - 2)
        panel.set_title(title, fontsize=FONT_SIZE - 1, pad=3)
        panel.set_ylim(*limits)
        panel.tick_params(labelsize=FONT_SIZE - 2, labelleft=not column)
        panel.spines[["top", "right"]].set_visible(False)


def _draw_shape(shape: Shape, panel: "Axes", narrow: bool) -> None:
    colour = style.series(0)["color"]
    panel.axhline(0, color=GREY, linewidth=0.6)
    if shape.missing is not None:
        panel.axhline(shape.missing, linewidth=1, **style.series(1))
    if _has_levels(shape):
        # The levels that account for the most, in the plan's order.
        weights = np.square(shape.effect) * (shape.share or 1)
        shown = np.sort(np.argsort(-weights)[:_MOST_LEVELS])
        panel.bar(range(len(shown)), np.array(shape.effect)[shown], 0.6, color=colour)
        names = [_cut_short(str(shape.value[place]), 14) for place in shown]
        is_crowded = max(map(len, names)) * len(names) > (10 if narrow else 22)
        slant: dict[str, Any] = (
            {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        )
        panel.set_xticks(range(len(shown)), names, **slant)
        return
    few = len(shape.value) <= 12
    panel.plot(shape.value, shape.effect, marker="o" * few, markersize=2.5, color=colour)
    panel.locator_params(axis="x", nbins=2 if narrow else 3, integer=True, steps=[1, 2, 5, 10])
    panel.xaxis.set_major_formatter(lambda value, _: _short(value))


def _has_levels(shape: Shape) -> bool:
    return any(isinstance(value, str) for value in shape.value)


def _cut_short(text: str, most: int) -> str:
    """In the middle, since long names tend to differ at their ends."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - (most - most // 2) :]}"


def _short(value: float) -> str:
    for size, letter in (1e9, "bn"), (1e6, "m"), (1e4, "k"):
        if abs(value) >= size:
            return f"{value / (1e3 if letter == 'k' else size):g}{letter}"
    return f"{value:g}"

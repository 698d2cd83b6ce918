"""How operating points are shown: their table, and the precision-recall figure."""

import math
from functools import partial
from typing import TYPE_CHECKING

from veilfit.analyses.operating_points.points import OperatingPoints
from veilfit.display import numbers, style
from veilfit.display.style import GREY, Chart
from veilfit.display.table import TextTable
from veilfit.display.view import by_row

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ESTIMATED = "Average precision is estimated from a curve through the operating points."
_MOST_ROWS = 20


def points_table(points: OperatingPoints) -> TextTable:
    """From the highest threshold. Its records hold every point, from the lowest."""
    records = by_row(points)
    table = TextTable(
        ["Threshold", "Rows flagged", "Recall", "Precision", "False positive rate"],
        [],
        ["A row is flagged if its predicted probability is above the threshold."],
        key="operating-points",
        title="Operating points",
        records=records,
    )
    if "recall_noise" in records[0]:
        table.notes.append("± is one SD of the noise. Sampling adds its own error.")
    # The highest thresholds are all shown, and the others thinned.
    falling, half = records[::-1], _MOST_ROWS // 2
    stride = max(1, math.ceil((len(falling) - half) / half))
    for row in falling[:half] + falling[half::stride]:
        shown = [
            _percent(row[key])
            + (f" ± {_percent(noise)}" if (noise := row.get(f"{key}_noise")) else "")
            for key in ("flagged", "recall", "precision", "false_positive_rate")
        ]
        table.add(numbers.number(row["threshold"]), *shown)
    return table


def precision_recall_chart(points: OperatingPoints, average: float | None, rows: str) -> Chart:
    """`rows` says which were scored."""
    caption = f"Precision and recall of {rows}. The dashed line is the share of positives"
    noisy = points.precision_noise
    caption += ", and bars are one SD of the noise." if noisy else "."
    draw = partial(_draw, points, average)
    return Chart("precision-recall", caption, draw, (3.4, 3.4), (2.8, 2.8))


def _percent(share: float) -> str:
    return f"{100 * share:.{2 if 0 < share < 0.0995 else 1}f}%"


def _draw(points: OperatingPoints, average: float | None, axes: "Axes") -> None:
    x, y, top = list(points.recall), list(points.precision), max(points.precision)
    if noise := points.precision_noise:
        axes.errorbar(x, y, noise, fmt="none", ecolor=GREY, elinewidth=0.8)
        top += noise[-1]
    if x[0] > 0:
        rate = y[0] * points.flagged[0] / x[0]
        axes.axhline(rate, color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
        x, y = [1, *x], [rate, *y]
    axes.plot(x, y, marker="o", markersize=3, clip_on=False, **style.series(0))
    axes.set(xlim=(0, 1), ylim=(0, min(1, 1.2 * top) or 1))
    if average is not None:
        said = f"Average precision {numbers.number(average)}"
        axes.text(1, 1.03, said, ha="right", transform=axes.transAxes)
    style.frame(axes, "Recall", "Precision")

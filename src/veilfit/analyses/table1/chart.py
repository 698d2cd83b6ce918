"""Table 1's standardised differences."""

import math
from typing import TYPE_CHECKING

from veilfit.analyses.table1.result import Table1Result
from veilfit.display import style
from veilfit.display.style import GREY, Chart
from veilfit.display.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A difference below this is commonly taken as balance.
_BALANCED = 0.1


def balance_chart(view: View[Table1Result]) -> list[Chart]:
    variables = view.result.variables.items()
    found = {name: smd for name, v in variables if (smd := v.difference) is not None}
    edge = 1.25 * max([_BALANCED, *filter(math.isfinite, found.values())])

    def draw(axes: "Axes") -> None:
        color = style.series(0)["color"]
        axes.plot(list(found.values()), range(len(found)), "o", color=color)
        for row, smd in enumerate(found.values()):
            if smd == math.inf:
                axes.plot(edge, row, ">", color=color, clip_on=False)
                axes.text(0.97 * edge, row, "infinite", ha="right", va="center")
        axes.axvline(_BALANCED, color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
        labels = [style.wrapped(view.labels.bare(name), 38) for name in found]
        axes.set_yticks(range(len(found)), labels, parse_math=False)
        axes.set(xlim=(0, edge), ylim=(len(found) - 0.5, -0.5))
        style.frame(axes, "Absolute standardised mean difference", "")

    return [Chart("balance", "", draw, (4, 0.3 * len(found)))] if found else []

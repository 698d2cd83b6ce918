"""How a result on mock rows says so, wherever a part of it may be seen alone."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from veilfit.data.mock_mark import is_dry_run
from veilfit.display.style import Chart

if TYPE_CHECKING:
    import pandas as pd

STAMP, COLOUR = "MOCK DATA", "#b00020"
LABEL = f"{STAMP}: made-up rows, not a result"
WARNING = (
    "The data holds mock rows, which veilfit made up. The numbers show how the plan runs, and are "
    "no finding."
)


def is_mock(result: Mapping[str, Any]) -> bool:
    """A rehearsal sees the rows' own marks. A study's plan says that it is a dry run."""
    return bool(result.get("mock")) or is_dry_run(result.get("plan", {}))


def stamping(charts: Callable[[], list[Chart]]) -> Callable[[], list[Chart]]:
    return lambda: [replace(chart, mock=True) for chart in charts()]


def heading(summary: Callable[[], "pd.DataFrame"]) -> Callable[[], "pd.DataFrame"]:
    """The name of a frame's columns stands in its corner, and changes no cell."""
    return lambda: summary().rename_axis(columns=STAMP)

"""How mock rows are told from real ones.

The mark is a cell in each row, so it outlasts a spreadsheet, a new name and another format. A
steward who uses a mock file as a template deletes the marks with the rows.
"""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from veilfit.data.table import Table, name_key
from veilfit.plan.schema import Plan

COLUMN, CELL = "veilfit_mock", "made up"
_HEADER = re.compile(r"veilfit[\W_]?mock")


def holds_marks(header: object) -> bool:
    """Also as programs respell it, such as veilfit.mock."""
    return _HEADER.fullmatch(name_key(header)) is not None


def take_marks(frame: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """The frame without the column of marks, and how many of its rows have one."""
    is_mark = list(map(holds_marks, frame.columns.tolist()))
    if not any(is_mark):
        return frame, 0
    marked = frame.loc[:, is_mark].astype(object).map(name_key).eq(CELL).any(axis=1)
    return frame.loc[:, [not own for own in is_mark]], int(marked.sum())


def is_dry_run(plan: Plan | Mapping[str, Any]) -> bool:
    """Whether the plan is for mock rows alone, so that every party marks its result."""
    columns = plan.columns if isinstance(plan, Plan) else plan.get("columns")
    return isinstance(columns, Mapping) and COLUMN in columns


def require_fitting_rows(table: Table, plan: Plan, in_study: bool) -> None:
    """The lead of a study cannot see its rows, so only the plan can say that they are mock."""
    marked = table.origin.mock_rows
    if is_dry_run(plan) and marked < table.row_count:
        raise table.error(
            f"the plan lists {COLUMN} under [columns], so it is a dry run and takes no real row. "
            "Give a file that `veilfit mock` made, or ask the lead to remove that line."
        )
    if in_study and marked and not is_dry_run(plan):
        raise table.error(
            f"the data holds mock rows ({marked:,}), which say {CELL!r} in column {COLUMN!r}. They "
            "would spoil a real study. Give your real data, or delete those rows. For a dry run, "
            f"the lead adds {COLUMN} = {{}} under [columns]."
        )

"""Cells that can be read, but are unlikely to mean what the plan takes them for.

A site runs these checks before it answers. Predictions for new rows do not.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.data import cells
from veilfit.data.evaluate import Cells
from veilfit.data.lookalikes import says_no_answer
from veilfit.data.table import Table
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, date_text, level_key, spelling
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node

# Such as 9, 98, 888 and 9999.
_USUAL_MISSING_CODE = re.compile("9*[89]|9+[67]|88+|77+")
_CONFIRM = "set confirmed = true for it in a map file (--map)."


def require_plausible(table: Table, plan: Plan, analysis_name: str, columns: Sequence[str]) -> None:
    """Rejects the doubtful cells of one analysis, whose columns are known to be readable."""
    dictionary, cohort = plan.columns, Cohort(plan)
    analysis = next(found for found in plan.analysis if found.name == analysis_name)
    behind = cohort.columns_behind(analysis, columns)
    response = analysis.expanded.response if isinstance(analysis, FormulaKeys) else None
    for name in behind if table.origin.labels else ():
        if table.labels(name) and not table.confirmed(name):
            _check_labels(table, name, dictionary.get(name, UNDECLARED))
    outcome = [
        response,
        *(step for name in columns_of([response]) for step in cohort.steps_to(name)),
    ]
    for name in (name for node in filter(None, outcome) for name in _compared_with_two(node)):
        if not table.confirmed(name):
            _check_event_coding(table, name, dictionary.get(name, UNDECLARED))
    # With epsilon, bounds are there to clip.
    exact = all(other.epsilon is None for other in plan.analysis)
    bounded = [name for name in behind if exact and dictionary.get(name, UNDECLARED).bounds]
    end = response.children[-2] if response and response.calls("Surv") else None
    for chunk in table.chunks() if bounded or end else ():
        for name in bounded:
            _check_bounds(chunk, name, dictionary)
        if end:
            on_grid = getattr(analysis, "grid", None) is not None
            dates = [
                n for n in cohort.sources(columns_of([end])) if dictionary.get(n, UNDECLARED).type
            ]
            _check_end_times(chunk, end, columns, dictionary, on_grid, dates)


def _numbers(table: Table, names: Sequence[str], dictionary: Dictionary) -> Floats:
    """What is no number has been reported already."""
    return cells.numbers(table.gathering([]), names, dictionary)


def _held(table: Table, name: str, column: Column) -> set[object]:
    return {cell for chunk in table.chunks() for cell in cells.distinct(chunk, name, column).cells}


def _check_bounds(table: Table, name: str, dictionary: Dictionary) -> None:
    low, high = dictionary[name].bounds or (-np.inf, np.inf)
    values = _numbers(table, [name], dictionary)[:, 0]
    if len(outside := np.flatnonzero((values < low) | (values > high))):
        shown = date_text if dictionary[name].type else "{:.15g}".format
        table.reject(
            f"column {name!r} holds {shown(values[outside[0]])}, outside the plan's bounds "
            f"[{shown(low)}, {shown(high)}]. Correct the cell or its unit, list it under missing "
            "in a map file (--map), or ask the lead for wider bounds.",
            outside,
        )


def _check_end_times(
    table: Table,
    end: Node,
    columns: Sequence[str],
    dictionary: Dictionary,
    on_grid: bool,
    dates: Sequence[str],
) -> None:
    """A follow-up of -99 is a code for unknown, unless the plan says that times can be negative."""
    names = columns_of([end])
    ends = Cells.read(table.gathering([]), names, dictionary).values(end)
    declared = [dictionary.get(name, UNDECLARED) for name in names]
    lowest = [
        (column.bounds or [0])[0] for column in declared if not (column.levels or column.type)
    ]
    allowed = min(lowest, default=0) < 0
    if not (early := ends < 0).any() or (allowed and not on_grid):
        return
    for name in columns:
        early &= cells.distinct(table, name, dictionary.get(name, UNDECLARED)).rows != cells.MISSING
    cure = (
        "A row cannot end before the grid begins, at 0."
        if on_grid
        else "If times can be negative, the plan must give that column bounds that allow them."
    )
    if len(rows := np.flatnonzero(early)) and dates:
        table.reject(
            f"the end time {end.typed} is {ends[rows[0]]:g}, so follow-up ends before it starts. "
            f"Correct {' or '.join(map(repr, dates))}, or ask the lead to exclude such rows with "
            f"a criterion such as keep = '{end.typed} >= 0'.",
            rows,
        )
    elif len(rows):
        table.reject(
            f"the end time {end.typed} is {ends[rows[0]]:g}. If that stands for an unknown time, "
            f"list it under missing in the plan's dictionary or in a map file (--map). {cure}",
            rows,
        )


def _compared_with_two(response: Node) -> Iterator[str]:
    """The columns that an outcome tests as in status == 2."""
    nodes = [response]
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.operators in (("==",), ("!=",)):
            column, other = sorted(node.children, key=lambda side: side.kind != "column")
            if (column.kind, other.kind) == ("column", "number") and float(other.value) == 2:
                yield column.value


def _check_event_coding(table: Table, name: str, column: Column) -> None:
    held = set(map(level_key, _held(table, name, column)))
    if 0 in held and 2 not in held:
        table.reject_all(
            f"the plan compares {name!r} with 2, and this table holds a 0 and no 2, so it may be "
            f'coded 0 and 1. If so, recode it in a map file (--map): "{name}" = {{ codes = '
            f"{{ 0 = 1, 1 = 2 }} }}. If it is coded as the plan expects, {_CONFIRM}"
        )


def _check_labels(table: Table, name: str, column: Column) -> None:
    """Where codes are read and not their labels, the labels must not say otherwise."""
    labels = table.labels(name)
    numbers = [cell for cell in _held(table, name, column) if isinstance(cell, int | float)]
    unlabelled = [number for number in numbers if number not in labels]
    for code in sorted(set(numbers).intersection(labels)):
        label = labels[code]
        if _contradicts(code, labels, column):
            cure = "Declare its levels by label, or recode it in a map file (--map)."
        elif not column.categories and _stands_apart(code, label, unlabelled):
            cure = "List it under missing in the plan's dictionary or in a map file (--map)."
        else:
            continue
        table.reject_all(
            f"column {name!r} is read by its codes, and {spelling(code)} has the label {label!r}. "
            f"{cure} If the number is meant, {_CONFIRM}"
        )


def _contradicts(code: float, labels: Mapping[Any, str], column: Column) -> bool:
    """Whether the label is another code's: in the plan, or as 0 for Yes is by custom."""
    key = level_key(labels[code])
    planned = column.labels or {}
    pairs = (
        planned.items()
        if isinstance(planned, dict)
        else zip(column.categories, planned, strict=True)
    )
    if codes := [level_key(level) for level, label in pairs if level_key(label) == key]:
        return code not in codes
    return (code, key) == (0, "yes")


def _stands_apart(code: float, label: str, unlabelled: Sequence[float]) -> bool:
    """Whether a labelled value is no measurement. The ends of a scale are labelled too."""
    value = level_key(label)
    if says_no_answer(label) or (
        isinstance(value, float) and label[-1:].isdigit() and value != code
    ):
        return True
    if not unlabelled:
        return False
    low, high = min(unlabelled), max(unlabelled)
    usual_code = bool(_USUAL_MISSING_CODE.fullmatch(spelling(code)))
    return code < 0 <= low or (usual_code and code > high + 1) or code > 3 * high > 30

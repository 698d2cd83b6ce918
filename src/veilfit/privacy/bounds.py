"""The range of each term, which follows from the plan's bounds alone, and clipping to them."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.common.errors import DataError, PlanError
from veilfit.data import cells
from veilfit.data.cohort import SiteCohort
from veilfit.data.evaluate import spline_piece
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, Dictionary, level_key
from veilfit.plan.expressions import LOGICAL, type_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import MATHS, Node
from veilfit.plan.variables import Variable
from veilfit.sealing.fixed import LIMIT

Range = tuple[float, float]

# Bounds may cut off a tail. With more of a site's values outside, the unit is in doubt.
_MOST_CLIPPED = 0.2
_TRUTH = (0.0, 1.0)
_MOST_EXPONENT = 709
_RISING: dict[str, Callable[[float], float]] = {
    "log": lambda x: _log(x),
    "log1p": lambda x: _log(1 + x),
    "log2": lambda x: _log(x) / _log(2),
    "log10": lambda x: _log(x) / _log(10),
    "sqrt": math.sqrt,
    "exp": lambda x: _exp(x),
}


def _log(x: float) -> float:
    """Ranges go into the lead's queries, so they use exact arithmetic."""
    if x <= 0:
        raise ValueError("only a positive number has a logarithm")
    return float(exact.log(x))


def _exp(x: float) -> float:
    if x > _MOST_EXPONENT:
        raise OverflowError
    return float(exact.exp(x))


def _power(base: float, exponent: float) -> float:
    if not base:
        if exponent < 0:
            raise ZeroDivisionError
        return 0.0 if exponent else 1.0
    if base < 0 and exponent % 1:
        raise ValueError("a negative number has whole powers only")
    size = _exp(exponent * _log(abs(base)))
    return -size if base < 0 and exponent % 2 else size


def term_ranges(layout: Layout) -> tuple[Floats, Floats]:
    """The least and greatest value of each column of the design matrix."""
    ranges = np.empty((len(layout.names), 2))
    for column, parts in enumerate(layout.parts):
        found = (1.0, 1.0)
        for position, piece in parts:
            found = _product(found, _piece_range(layout.variables[position], piece, layout))
        ranges[column] = _summable(found, layout.names[column])
    return ranges[:, 0], ranges[:, 1]


def value_range(node: Node, dictionary: Dictionary) -> Range:
    """Raises PlanError unless the plan's bounds keep the expression finite."""
    try:
        return _summable(_range(node, dictionary), node.typed)
    except (ArithmeticError, ValueError):
        raise PlanError(
            f"{node.typed} is infinite or undefined somewhere within its columns' bounds, so its "
            "noise cannot be sized. Narrow the bounds: a logarithm needs a lower bound above 0."
        ) from None


def clip_table(
    table: Table, names: Sequence[str], dictionary: Dictionary
) -> tuple[Table, list[str]]:
    """The table with the bounded columns among `names` clipped, and what to tell its steward.

    Those columns become plain numbers. Read them with `without_codes(dictionary)`.
    """
    bounded = [name for name in names if _is_clipped(name, dictionary)]
    numbers = cells.numbers(table, bounded, dictionary)
    frame, remarks = table.frame.copy(deep=False), []
    for name, position, values in zip(bounded, table.positions(bounded), numbers.T, strict=True):
        low, high = _column_range(name, dictionary)
        if outside := int(((values < low) | (values > high)).sum()):
            remarks.append(
                f"column {name!r} is outside its bounds [{low:g}, {high:g}] in {outside:,} of "
                f"{len(values):,} rows, and is clipped there. Nobody else is told."
            )
        frame.isetitem(position, values.clip(low, high))
    return table.with_frame(frame), remarks


def clipping_problems(plan: Plan, table: Table) -> list[DataError]:
    """The columns of which private analyses would clip too much, for the steward to settle.

    This comes before approval and is no part of a model, which no rows may stop.
    """
    private = [a for a in plan.analysis if a.epsilon is not None and isinstance(a, FormulaKeys)]
    if not private:
        return []
    problems: dict[str, DataError] = {}
    # The models report what keeps a table from being read.
    with suppress(DataError):
        used = [name for analysis in private for name in analysis.expanded.columns]
        cohort = SiteCohort(plan, table.gathering([]), used)
        for analysis in private:
            found = _clipped_too_much(plan, cohort.rows_of(analysis), analysis.expanded.columns)
            problems |= {str(problem): problem for problem in found}
    return list(problems.values())


def _clipped_too_much(plan: Plan, table: Table, used: Sequence[str]) -> list[DataError]:
    names = [
        name
        for name in used
        if _is_clipped(name, plan.columns)
        and len(table.matches(name)) == 1
        and not any(map(table.confirmed, [name, *Cohort(plan).sources([name])]))
    ]
    if not names:
        return []
    # The models report the cells that cannot be read.
    numbers, problems = cells.numbers(table.gathering([]), names, plan.columns), []
    for name, values in zip(names, numbers.T, strict=True):
        low, high = _column_range(name, plan.columns)
        outside = np.flatnonzero((values < low) | (values > high))
        known = np.count_nonzero(~np.isnan(values))
        if len(outside) > _MOST_CLIPPED * known:
            problem = (
                f"column {name!r} is outside its bounds [{low:g}, {high:g}] in {len(outside):,} of "
                f"{known:,} rows, as with {values[outside[0]]:g} here. Clipping so many would give "
                "a wrong result. Check its unit and its codes for missing, or ask the lead for "
                "wider bounds. If it is right, set confirmed = true for this column in a map file "
                "(--map)."
            )
            problems.append(table.error(problem, int(outside[0])))
    return problems


def without_codes(dictionary: Dictionary) -> Dictionary:
    """For a clipped table, in which a value at its bound may equal a code for missing."""
    return {
        name: column.model_copy(update={"missing": None})
        if _is_clipped(name, dictionary)
        else column
        for name, column in dictionary.items()
    }


def _is_clipped(name: str, dictionary: Dictionary) -> bool:
    column = dictionary.get(name, UNDECLARED)
    return bool(column.bounds) and not column.values


def _piece_range(variable: Variable, piece: int, layout: Layout) -> Range:
    if variable.levels:
        return _TRUTH
    ends = np.array(value_range(variable.node, layout.dictionary))
    # Every piece of a spline rises.
    return _span(spline_piece(ends, variable.knots, piece).tolist())


def _column_range(name: str, dictionary: Dictionary) -> Range:
    column = dictionary.get(name, UNDECLARED)
    listed = column.categories or column.bounds
    if not listed:
        raise PlanError(
            f"epsilon needs bounds for column {name!r}. Under [columns], add {name} = "
            "{ bounds = [lowest, highest] }, or its few values as { values = [1, 2] }, from what "
            "is known without looking at the rows."
        )
    return _span(float(level_key(value)) for value in listed)


def _range(node: Node, dictionary: Dictionary) -> Range:
    if node.kind == "number":
        return float(node.value), float(node.value)
    if node.kind == "column":
        return _column_range(node.value, dictionary)
    if type_of(node, dictionary) == LOGICAL:
        return _TRUTH
    if node.kind == "call" and not node.calls("I", *MATHS):
        raise PlanError(
            f"With epsilon, {node.typed} has no known range. Give it a name under [derive], and "
            "bounds under [columns]."
        )
    low, high = found = _range(node.children[0], dictionary)
    if node.kind == "chain":
        for operator, operand in zip(node.operators, node.children[1:], strict=True):
            found = _combine(found, operator, _range(operand, dictionary))
        return found
    if node.value in _RISING:
        return _RISING[node.value](low), _RISING[node.value](high)
    if node.value == "abs":
        return max(0.0, low, -high), max(-low, high)
    return (-high, -low) if node.value == "-" else found


def _combine(left: Range, operator: str, right: Range) -> Range:
    if operator == "+":
        return left[0] + right[0], left[1] + right[1]
    if operator == "-":
        return left[0] - right[1], left[1] - right[0]
    if operator == "*":
        return _product(left, right)
    if operator == "/":
        if right[0] <= 0 <= right[1]:
            raise ZeroDivisionError
        return _product(left, (1 / right[1], 1 / right[0]))
    if left[0] < 0 and right[0] != right[1]:
        raise ValueError("a negative number has whole powers only")
    bases = [*left, 0.0] if left[0] < 0 < left[1] else left
    return _span(_power(base, exponent) for base in bases for exponent in right)


def _product(left: Range, right: Range) -> Range:
    return _span(a * b for a in left for b in right)


def _span(values: Iterable[float]) -> Range:
    listed = list(values)
    return min(listed), max(listed)


def _summable(found: Range, name: str) -> Range:
    if not (found[0] > -LIMIT and found[1] < LIMIT):
        raise PlanError(f"The bounds let {name} pass 9e15. Narrow them, or use a larger unit.")
    return found

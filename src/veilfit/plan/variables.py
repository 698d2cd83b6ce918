"""What each part of a formula is: a number, a truth value, a category or a spline."""

from typing import Literal, NamedTuple

from veilfit.common.errors import PlanError, listing
from veilfit.plan.columns import UNDECLARED, Dictionary, LevelFinder, level_key, level_label
from veilfit.plan.syntax import COMPARISONS, MATHS, Node

MAX_KNOTS = 20


class Variable(NamedTuple):
    name: str
    node: Node
    kind: Literal["number", "logical", "factor", "spline"]
    levels: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()


def variable(node: Node, dictionary: Dictionary) -> Variable:
    """A predictor."""
    if node.kind == "column":
        if dictionary.get(node.value, UNDECLARED).levels is None:
            return Variable(node.value, node, "number")
        return category(node, dictionary)
    if node.calls("C", "factor", "strata"):
        return category(only_argument(node), dictionary)
    if node.calls("rcs"):
        return _spline(node, dictionary)
    return quantity(node, dictionary)


def outcome(node: Node, dictionary: Dictionary) -> Variable:
    """A response. As in R, a category with two levels stands for being at the second."""
    if node.calls("C", "factor"):
        found = category(only_argument(node), dictionary)
    elif node.kind == "column" and _holds_text(node.value, dictionary):
        found = category(node, dictionary)
    else:
        return quantity(node, dictionary)
    if len(found.levels) != 2:
        raise PlanError(
            f"The outcome {found.name!r} has the levels {listing(found.levels)}, and needs two. "
            f'Say which is the event, as in I({found.name} == "{found.levels[-1]}") ~.'
        )
    return found


def category(node: Node, dictionary: Dictionary) -> Variable:
    """A column or a comparison, taken as categories."""
    if node.kind != "column":
        found = quantity(node, dictionary)
        if found.kind != "logical":
            raise PlanError(f"{node.typed} is no column or comparison, so it has no levels.")
        return found
    levels = dictionary.get(node.value, UNDECLARED).categories
    if not levels:
        raise PlanError(
            f"Column {node.value!r} needs levels = [...] under [columns]. "
            "`veilfit try --save-plan` drafts them."
        )
    return Variable(node.value, node, "factor", tuple(map(level_label, levels)))


def quantity(node: Node, dictionary: Dictionary) -> Variable:
    """An expression that gives one number, or one truth value, for each row."""
    if _is_logical(node, dictionary):
        return Variable(node.typed, node, "logical", ("FALSE", "TRUE"))
    return Variable(node.typed, node, "number")


def only_argument(node: Node) -> Node:
    if len(node.children) != 1:
        raise PlanError(f"{node.value}() takes one argument, but the formula has {node.typed}.")
    return node.children[0]


def level_test(node: Node, dictionary: Dictionary) -> tuple[str, int] | None:
    """The column and level that `column == "level"` or `!=` names, if the node is one."""
    if node.operators not in (("==",), ("!=",)):
        return None
    column, literal = sorted(node.children, key=lambda side: side.kind != "column")
    levels = dictionary.get(column.value, UNDECLARED).levels
    if column.kind != "column" or levels is None or literal.kind not in ("text", "number"):
        return None
    if (place := LevelFinder(levels).find(literal.value)) is None:
        raise PlanError(
            f"In {node.typed}, {literal.typed} is no level of {column.value!r}. "
            f"Its levels are {listing(levels)}."
        )
    return column.value, place


def _holds_text(name: str, dictionary: Dictionary) -> bool:
    levels = dictionary.get(name, UNDECLARED).levels or []
    return any(isinstance(level_key(level), str) for level in levels)


def _is_logical(node: Node, dictionary: Dictionary) -> bool:
    """Also refuses whatever cannot be computed from a row."""
    if level_test(node, dictionary):
        return True
    if node.kind == "text":
        raise PlanError(
            f"The text {node.typed} can only be compared, by == or !=, with a column that has "
            "levels. Write numbers without quotes."
        )
    if node.kind == "dot" or (node.kind == "call" and not node.calls("I", *MATHS)):
        raise PlanError(f"{node.typed} cannot stand inside arithmetic or another function.")
    if node.kind == "column" and _holds_text(node.value, dictionary):
        levels = dictionary[node.value].categories
        raise PlanError(
            f"Column {node.value!r} holds text ({listing(levels, 4)}) where a number is "
            f'needed. Use a comparison, such as I({node.value} == "{levels[-1]}").'
        )
    if ":" in node.operators:
        raise PlanError(f"In {node.typed}, write * to multiply.")
    operands = [only_argument(node)] if node.kind == "call" else node.children
    inner = [_is_logical(operand, dictionary) for operand in operands]
    if node.kind == "group" or node.calls("I"):
        return inner[0]
    return is_condition(node) or (node.kind == "prefix" and node.value == "!")


def is_condition(node: Node) -> bool:
    return node.kind == "chain" and node.operators[0] in (*COMPARISONS, "&", "|")


def _spline(node: Node, dictionary: Dictionary) -> Variable:
    subject, *given = node.children
    quantity(subject, dictionary)
    if len(given) == 1 and given[0].calls("c"):
        given = list(given[0].children)
    try:
        knots = tuple(float("".join(knot.typed.split())) for knot in given)
    except ValueError:
        knots = ()
    if not 3 <= len(knots) <= MAX_KNOTS or list(knots) != sorted(set(knots)):
        raise PlanError(
            f"{node.typed} needs 3 to {MAX_KNOTS} rising knots, as in rcs(age, 50, 60, 70). "
            "No site sees the pooled rows, so the plan places them."
        )
    return Variable(node.typed, subject, "spline", knots=knots)

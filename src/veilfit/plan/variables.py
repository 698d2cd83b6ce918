"""What each part of a formula is: a number, a truth value, a category or a spline."""

from typing import Literal, NamedTuple

from veilfit.common.errors import PlanError, listing
from veilfit.plan.columns import UNDECLARED, Dictionary, level_label
from veilfit.plan.expressions import only_argument, require_number, type_of
from veilfit.plan.syntax import Node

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
        if (column := dictionary.get(node.value, UNDECLARED)).levels:
            return category(node, dictionary)
        return quantity(node, dictionary) if column.type else Variable(node.value, node, "number")
    if node.calls("C", "factor", "strata"):
        return category(only_argument(node), dictionary)
    if node.calls("rcs"):
        return _spline(node, dictionary)
    if type_of(node, dictionary).kind == "text":
        return category(node, dictionary)
    return quantity(node, dictionary)


def outcome(node: Node, dictionary: Dictionary) -> Variable:
    """A response. As in R, a category with two levels stands for being at the second."""
    if node.calls("C", "factor"):
        found = category(only_argument(node), dictionary)
    elif type_of(node, dictionary).kind == "text":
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
        if node.kind != "text" and (levels := type_of(node, dictionary).levels):
            return Variable(node.typed, node, "factor", levels)
        found = quantity(node, dictionary)
        if found.kind != "logical":
            raise PlanError(f"{node.typed} is no column or comparison, so it has no levels.")
        return found
    if not (listed := dictionary.get(node.value, UNDECLARED).categories):
        raise PlanError(
            f"Column {node.value!r} needs levels = [...] under [columns]. "
            "`veilfit try --save-plan` drafts them."
        )
    return Variable(node.value, node, "factor", tuple(map(level_label, listed)))


def quantity(node: Node, dictionary: Dictionary) -> Variable:
    """An expression that gives one number, or one truth value, for each row."""
    if require_number(node, dictionary).kind == "logical":
        return Variable(node.typed, node, "logical", ("FALSE", "TRUE"))
    return Variable(node.typed, node, "number")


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

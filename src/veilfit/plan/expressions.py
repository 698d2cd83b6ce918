"""What an expression gives for each row: a number, a truth value, a date or one of some texts."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from itertools import pairwise
from typing import Literal, NamedTuple

from veilfit.common.errors import PlanError, listing
from veilfit.plan.columns import (
    MAX_LEVELS,
    UNDECLARED,
    Dictionary,
    LevelFinder,
    day_number,
    level_key,
    level_label,
)
from veilfit.plan.syntax import COMPARISONS, EXPRESSION_FUNCTIONS, Node

_MOST_DIGITS = 15


class Type(NamedTuple):
    """NA alone is of kind `missing`, and takes the kind of whatever stands beside it."""

    kind: Literal["number", "logical", "date", "text", "missing"]
    levels: tuple[str, ...] = ()


NUMBER, LOGICAL, DATE, MISSING = Type("number"), Type("logical"), Type("date"), Type("missing")


def type_of(node: Node, dictionary: Dictionary) -> Type:
    """Also refuses whatever cannot be computed from a row."""
    match node.kind:
        case "number":
            return {"TRUE": LOGICAL, "FALSE": LOGICAL}.get(node.typed) or (
                MISSING if node.value == "nan" else NUMBER
            )
        case "text":
            return Type("text", (node.value,))
        case "column":
            return _column_type(node.value, dictionary)
        case "group":
            return type_of(node.children[0], dictionary)
        case "prefix":
            require_number(node.children[0], dictionary)
            return LOGICAL if node.value == "!" else NUMBER
        case "chain":
            return _chain_type(node, dictionary)
    if not node.calls(*EXPRESSION_FUNCTIONS):
        raise PlanError(f"{node.typed} cannot stand inside arithmetic or another function.")
    return _call_type(node, dictionary)


def require_number(node: Node, dictionary: Dictionary) -> Type:
    """As in R, a truth value will do."""
    return _as_number(node, type_of(node, dictionary))


def _as_number(node: Node, found: Type) -> Type:
    if found.kind == "date":
        raise PlanError(
            f"{node.typed} is a date where a number is needed. Subtract another date from it, "
            f'which gives days, or write year({node.typed}). A fixed date is as.Date("2020-12-31").'
        )
    if found.kind != "text":
        return found
    if node.kind == "text":
        raise PlanError(
            f"The text {node.typed} can only be compared, by == or !=, with a column that has "
            "levels. Write numbers without quotes."
        )
    subject = f"Column {node.value!r}" if node.kind == "column" else node.typed
    raise PlanError(
        f"{subject} holds text ({listing(found.levels, 4)}) where a number is needed. Use a "
        f'comparison, such as I({node.typed} == "{found.levels[-1]}").'
    )


def only_argument(node: Node) -> Node:
    if len(node.children) != 1:
        raise PlanError(f"{node.value}() takes one argument, but the plan has {node.typed}.")
    return node.children[0]


def _column_type(name: str, dictionary: Dictionary) -> Type:
    column = dictionary.get(name, UNDECLARED)
    if any(isinstance(level_key(level), str) for level in column.levels or ()):
        return Type("text", tuple(map(level_label, column.categories)))
    return DATE if column.type else NUMBER


def _chain_type(node: Node, dictionary: Dictionary) -> Type:
    if node.operators == ("%in%",):
        for equality in equalities(node):
            _check_comparison(equality, dictionary)
        return LOGICAL
    if node.operators[0] in COMPARISONS:
        _check_comparison(node, dictionary)
        return LOGICAL
    if "||" in node.operators:
        raise PlanError(f"In {node.typed}, write | once.")
    if ":" in node.operators:
        raise PlanError(f"In {node.typed}, write * to multiply.")
    types = [type_of(operand, dictionary) for operand in node.children]
    if DATE in types and node.operators[0] in "+-":
        return _date_arithmetic(node, types)
    for operand, found in zip(node.children, types, strict=True):
        _as_number(operand, found)
    return LOGICAL if node.operators[0] in "&|" else NUMBER


def _date_arithmetic(node: Node, types: Sequence[Type]) -> Type:
    dates = 0
    for sign, operand, found in zip(("+", *node.operators), node.children, types, strict=True):
        if found != DATE:
            _as_number(operand, found)
        elif (dates := dates + (1 if sign == "+" else -1)) not in (0, 1):
            raise PlanError(
                f"{node.typed} adds two dates, or takes a date from a number. If a column is a "
                'date, declare it under [columns] with type = "date".'
            )
    return DATE if dates else NUMBER


def _check_comparison(node: Node, dictionary: Dictionary) -> None:
    if level_test(node, dictionary):
        return
    sides = [(side, type_of(side, dictionary)) for side in node.children]
    kinds = {found.kind for _, found in sides}
    if "missing" in kinds:
        raise PlanError(f"{node.typed} is missing in every row. Use is.na().")
    if "date" in kinds:
        for side, found in sides:
            if side.kind == "text":
                written_date(side)
            elif found != DATE:
                raise PlanError(
                    f"{node.typed} compares a date with {side.typed}, which is none. Write a date "
                    'as as.Date("2020-12-31"), or declare its column with type = "date".'
                )
    elif kinds != {"text"} or node.operators[0] not in ("==", "!="):
        for side, found in sides:
            _as_number(side, found)
    elif set(map(level_key, sides[0][1].levels)).isdisjoint(map(level_key, sides[1][1].levels)):
        raise PlanError(f"The two sides of {node.typed} have no level in common.")


def _call_type(node: Node, dictionary: Dictionary) -> Type:
    match node.value:
        case "ifelse":
            return _ifelse_type(node, dictionary)
        case "cut":
            labels = bands(node).labels
            require_number(node.children[0], dictionary)
            return Type("text", labels) if labels else NUMBER
        case "pmin" | "pmax":
            found = _common_type(node, node.children, dictionary)
            return DATE if found == DATE else _as_number(node, found)._replace(kind="number")
        case "round":
            digits(node)
            require_number(node.children[0], dictionary)
            return NUMBER
    inner = only_argument(node)
    found = type_of(inner, dictionary)
    if node.calls("as.Date") and inner.kind == "text":
        written_date(inner)
    elif node.calls("as.Date", "year") and found != DATE:
        raise PlanError(f'{node.typed} needs a date. Declare its column with type = "date".')
    elif not node.calls("I", "is.na", "as.Date", "year"):
        _as_number(inner, NUMBER if found == DATE and node.calls("as.numeric") else found)
    return {"I": found, "is.na": LOGICAL, "as.Date": DATE}.get(node.value, NUMBER)


def _ifelse_type(node: Node, dictionary: Dictionary) -> Type:
    if len(node.children) != 3:
        raise PlanError(f"Write ifelse(test, yes, no), not {node.typed}.")
    require_number(node.children[0], dictionary)
    found = _common_type(node, node.children[1:], dictionary)
    if found.kind != "text":
        return found
    # Written texts go by the alphabet, as R's factor() puts them, after any column's own levels.
    written = {part.value for part in outcomes(node) if part.kind == "text"}
    inherited = [
        level
        for part in outcomes(node)
        if part.kind != "text"
        for level in type_of(part, dictionary).levels
    ]
    added = sorted(written.difference(inherited), key=lambda text: (text.casefold(), text))
    return Type("text", (*dict.fromkeys(inherited), *added))


def _common_type(node: Node, parts: Sequence[Node], dictionary: Dictionary) -> Type:
    types = [found for part in parts if (found := type_of(part, dictionary)) != MISSING]
    kinds = {found.kind for found in types}
    if kinds == {"number", "logical"}:
        return NUMBER
    if len(kinds) > 1:
        hint = ' A column of dates needs type = "date".' * ("date" in kinds)
        raise PlanError(f"{node.typed} mixes {' and '.join(sorted(kinds))} values.{hint}")
    return types[0] if types else MISSING


def outcomes(node: Node) -> Iterator[Node]:
    """The expressions among which ifelse() chooses, however deeply it is nested."""
    if node.kind == "group" or node.calls("ifelse"):
        for branch in node.children[-2:]:
            yield from outcomes(branch)
    else:
        yield node


def level_test(node: Node, dictionary: Dictionary) -> tuple[str, int] | None:
    """The column and level that `column == "level"` or `!=` names, if the node is one."""
    if node.operators not in (("==",), ("!=",)):
        return None
    column, literal = sorted(node.children, key=lambda side: side.kind != "column")
    levels = dictionary.get(column.value, UNDECLARED).levels
    if column.kind != "column" or levels is None or literal.kind not in ("text", "number"):
        return None
    if literal.kind == "number" and literal.value == "nan":
        return None
    if (place := LevelFinder(levels).find(literal.value)) is None:
        raise PlanError(
            f"In {node.typed}, {literal.typed} is no level of {column.value!r}. "
            f"Its levels are {listing(levels)}."
        )
    return column.value, place


def equalities(node: Node) -> list[Node]:
    """The tests of which `x %in% c(...)` needs one to hold."""
    subject, listed = node.children
    elements = list(listed.children) if listed.calls("c") else [listed]
    tests = []
    for element in elements:
        if element.operators == (":",):
            first, last = sorted(constant(end) for end in element.children)
            if first % 1 or not last - first < MAX_LEVELS:
                raise PlanError(f"Write {element.typed} with >= and <=.")
            tests += [Node("number", str(n), str(n)) for n in range(int(first), int(last) + 1)]
        elif any(part.kind == "column" or part.value == "nan" for part in element.walk()):
            raise PlanError(
                f'In {node.typed}, list fixed values, as in c("a", "b") or c(1, 2). For missing '
                "ones use is.na()."
            )
        else:
            tests.append(element)
    return [Node("chain", "", node.typed, (subject, test), ("==",)) for test in tests]


def constant(node: Node) -> float:
    """A number as it is written, with any sign."""
    if node.kind == "prefix" and node.value in "+-":
        return constant(node.children[0]) * (-1 if node.value == "-" else 1)
    if node.kind != "number" or node.value == "nan":
        raise PlanError(f"{node.typed} stands where a written number is needed.")
    return float(node.value)


def written_date(text: Node) -> float:
    with suppress(ValueError):
        year, month, day = text.value.split("-")
        if len(year) == 4:
            return day_number(date(int(year), int(month), int(day)))
    raise PlanError(f'{text.typed} is no date. Write the year first, as in "2020-12-31".')


def digits(rounding: Node) -> int:
    given = [constant(node) for node in rounding.children[1:]] or [0]
    if len(given) > 1 or given[0] not in range(-_MOST_DIGITS, _MOST_DIGITS + 1):
        raise PlanError(f"Write round(x, digits), with at most {_MOST_DIGITS} digits.")
    return int(given[0])


class Bands(NamedTuple):
    breaks: list[float]
    # Empty if the bands are numbered from 1, as by labels = FALSE.
    labels: tuple[str, ...]


def bands(cut: Node) -> Bands:
    if len(cut.children) not in (2, 3) or not cut.children[1].calls("c"):
        raise PlanError(
            f"{cut.typed} needs its breaks, as in cut(age, c(0, 50, 70, Inf)). No site sees the "
            "pooled rows, so the plan places them."
        )
    breaks = list(map(constant, cut.children[1].children))
    if not 1 < len(breaks) <= MAX_LEVELS or breaks != sorted(set(breaks)):
        raise PlanError(f"{cut.typed} needs 2 to {MAX_LEVELS:,} rising breaks.")
    if len(cut.children) == 2:
        return Bands(breaks, _interval_names(cut, breaks))
    if (given := cut.children[2]).typed in ("FALSE", "F"):
        return Bands(breaks, ())
    parts = given.children if given.calls("c") else (given,)
    labels = tuple(part.value for part in parts if part.kind in ("text", "number"))
    if not len(parts) == len(set(labels)) == len(breaks) - 1:
        raise PlanError(
            f"{cut.typed} makes {len(breaks) - 1} bands, and needs as many different labels."
        )
    return Bands(breaks, labels)


def _interval_names(cut: Node, breaks: Sequence[float]) -> tuple[str, ...]:
    """As R's, but with every digit: (1000,2000] for its (1e+03,2e+03]."""
    ends = [f"{end:.15g}" if math.isfinite(end) else str(end).title() for end in breaks]
    right = cut.switch("right", default=True)
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if cut.switch("include.lowest") and right:
        names[0] = f"[{names[0][1:]}"
    elif cut.switch("include.lowest"):
        names[-1] = f"{names[-1][:-1]}]"
    return tuple(names)


def conditions_in(node: Node) -> Iterator[Node]:
    """Each test by which an expression treats some rows unlike the others."""
    for part in node.walk():
        if part.calls("is.na") or set(part.operators) & {*COMPARISONS, "%in%", "&", "|"}:
            yield part
        elif part.calls("pmin", "pmax"):
            for left, right in pairwise(part.children):
                for sign in "<>":
                    typed = f"{left.typed} {sign} {right.typed}"
                    yield Node("chain", "", typed, (left, right), (sign,))


def needed_columns(node: Node) -> set[str]:
    """The columns without which an expression has no value."""
    if node.kind == "column":
        return {node.value}
    if node.calls("ifelse"):
        return needed_columns(node.children[0])
    if node.calls("is.na") or node.switch("na.rm") or set(node.operators) & {"&", "|", "%in%"}:
        return set()
    return set().union(*map(needed_columns, node.children))


def may_give_missing(node: Node) -> bool:
    """Whether it can be missing by design, in a row that lacks no cell."""
    parts = node.walk()
    return any(part.calls("cut") or (part.kind, part.value) == ("number", "nan") for part in parts)

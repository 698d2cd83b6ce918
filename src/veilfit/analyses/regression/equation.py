"""The whole fitted model as text in R's notation, from which anyone can compute its predictions."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from veilfit.analyses.regression.predict import needed_columns, prediction_layout
from veilfit.analyses.regression.result import RegressionResult
from veilfit.common.errors import PlanError, listing
from veilfit.common.text import printable
from veilfit.display.view import View
from veilfit.plan.expressions import bands
from veilfit.plan.layout import INTERCEPT, Layout
from veilfit.plan.syntax import Node, parse_expression
from veilfit.plan.variables import Variable

_MEANS = {
    "linear": "mean <- lp",
    "logistic": "risk <- plogis(lp)",
    **dict.fromkeys(("poisson", "negbin", "gamma"), "mean <- exp(lp)"),
}
_NAME = re.compile(r"[A-Za-z][\w.]*", re.ASCII)
_RESERVED = {"if", "else", "repeat", "while", "function", "for", "in", "next", "break", "NULL"}


def equation(view: View[Any], result: RegressionResult) -> str | None:
    """None if the fit predicts nothing, or lacks a coefficient that it would need."""
    withheld = result.privacy and any(t.estimate is None for t in result.coefficients.values())
    by_site = view.keys.get("intercepts") or "random" in view.entry
    unsettled = result.separated or (result.converged is False and not result.privacy)
    if withheld or by_site or unsettled or "formula" not in view.keys:
        return None
    try:
        lines = list(_lines(view, result))
    except PlanError:
        return None
    return "\n".join(map(printable, lines)) + "\n" if lines else None


def _lines(view: View[Any], result: RegressionResult) -> Iterator[str]:
    ending = _ENDINGS.get(result.model)
    if not (ending or result.model in _MEANS or result.model == "multinomial"):
        return
    derive = view.plan.get("derive", {})
    layout, body = prediction_layout(view, with_strata=False), list[str]()
    if outcomes := getattr(result, "outcomes", None):
        for number, (level, own) in enumerate(outcomes.items(), 2):
            alone = msgspec.structs.replace(result, coefficients=own.coefficients)
            body += [
                f"# Level {level}, against the first.",
                *_sum(f"lp{number}", alone, layout, derive),
            ]
        odds = ", ".join(f"exp(lp{number})" for number in range(2, len(outcomes) + 2))
        body += [f"odds <- cbind(1, {odds})", "chance <- odds / rowSums(odds)"]
    else:
        body += _sum("lp", result, layout, derive)
        body += ending(result) if ending else [_MEANS[result.model]]
    yield from _derived(derive, "\n".join(body))
    yield from body
    unseen = [" and ".join(f"{k} = {v}" for k, v in cell.items()) for cell in result.unseen or ()]
    if unseen:
        yield from _comment(f"It does not hold for {listing(unseen, 30)}: nobody had that.")
    if constant := [f"{name} = {value:g}" for name, value in (result.constant or {}).items()]:
        yield from _comment(f"It holds only for {listing(constant, 30)}, as in every row.")


def _derived(derive: Mapping[str, str], text: str) -> list[str]:
    """Those of the plan's derived columns that the text needs, in order."""
    lines: list[str] = []
    for name, expression in reversed(list(derive.items())):
        if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", "\n".join([text, *lines])):
            lines.insert(0, f"{_column(name)} <- {' '.join(expression.split())}")
    return lines


def _sum(
    name: str, result: RegressionResult, layout: Layout, derive: Mapping[str, str]
) -> list[str]:
    # As in R, an aliased term counts as zero.
    beta = {term: own.estimate for term, own in result.coefficients.items() if own.estimate}
    terms = [_number(beta[INTERCEPT])] if INTERCEPT in beta else []
    for column in needed_columns(result, layout):
        if layout.names[column] in beta:
            parts = (
                _factor(layout.variables[i], piece, derive) for i, piece in layout.parts[column]
            )
            terms.append(" * ".join([_number(beta[layout.names[column]]), *parts]))
    return _added(name, terms + [_operand(offset.node) for offset in layout.offsets])


def _added(name: str, terms: list[str]) -> list[str]:
    """A term on each line. The sign ends the line before, so that R reads on."""
    lines = [f"{name} <- {terms[0] if terms else 0}"]
    for term in terms[1:]:
        lines[-1] += " -" if term.startswith("-") else " +"
        lines.append(f"  {term.removeprefix('-')}")
    return lines


def _factor(variable: Variable, piece: int, derive: Mapping[str, str]) -> str:
    node = variable.node
    x = _operand(node.children[0] if node.calls("C", "factor") else node)
    if variable.kind == "factor":
        level = variable.levels[piece]
        if (band := _band(variable.node, level, derive)) is not None:
            return f"(as.integer({x}) == {band})"
        is_number = re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", level)
        return f"({x} == {level if is_number else json.dumps(level, ensure_ascii=False)})"
    if variable.kind == "logical" and not piece:
        return f"(!{x})"
    if variable.kind != "spline" or not piece:
        return x
    knots = variable.knots
    knot, (before_last, last) = knots[piece - 1], knots[-2:]
    cubes = _cubes(x, knot, before_last, last, (last - knot) / (last - before_last))
    return f"{cubes} / {_number((last - knots[0]) ** 2)}"


def _band(node: Node, level: str, derive: Mapping[str, str]) -> int | None:
    """The number of a band of cut() without labels, whose name R spells in another way."""
    if node.calls("C", "factor"):
        node = node.children[0]
    if node.kind == "column" and node.value in derive:
        node = parse_expression(derive[node.value])
    if not node.calls("cut") or len(node.children) > 2 or level not in bands(node).labels:
        return None
    return bands(node).labels.index(level) + 1


def _cubes(x: str, knot: float, first: float, second: float, share: float) -> str:
    """A cubic from `knot`, less the two that make it linear in the tail."""
    text = ""
    for at, weight in ((knot, 1), (first, -share), (second, share - 1)):
        sign = f" {'-' if weight < 0 else '+'} {_number(abs(weight))} * " if text else ""
        text += f"{sign}pmax({x} {'+' if at < 0 else '-'} {_number(abs(at))}, 0)^3"
    return f"({text})"


def _operand(node: Node) -> str:
    if node.kind == "column":
        return _column(node.value)
    typed = " ".join(node.typed.splitlines())
    if node.calls("I"):
        return typed.removeprefix("I").strip()
    return typed if node.kind in ("call", "group") else f"({typed})"


def _column(name: str) -> str:
    if _NAME.fullmatch(name) and name not in _RESERVED:
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def _number(value: float | None) -> str:
    return "NA" if value is None else f"{value:.9g}"


def _vector(name: str, values: Any) -> list[str]:
    listed = f"{name} <- c({', '.join(map(_number, values))})"
    return textwrap.wrap(listed, 88, subsequent_indent="  ", break_on_hyphens=False)


def _comment(words: str) -> list[str]:
    return [f"# {line}" for line in textwrap.wrap(words, 86)]


def _cox(result: Any) -> Iterator[str]:
    curves = {"": result.baseline} if result.baseline else result.baselines or {}
    if not (curves := {name: own for name, own in curves.items() if own.at is not None}):
        yield "relative_hazard <- exp(lp)"
        yield from _comment(
            'The fit has no baseline hazard to publish. baseline = "shared" or model = '
            '"parametric" gives absolute risks.'
        )
        return
    if strata := list(filter(None, curves)):
        yield "survival <- list()"
    for stratum, own in curves.items():
        terms = ((result.coefficients[name].estimate or 0) * x for name, x in own.at.items())
        centre = sum(terms) + (own.offset or 0)
        shifted = f"lp {'+' if centre < 0 else '-'} {_number(abs(centre))}"
        key = f"[[{json.dumps(stratum, ensure_ascii=False)}]]" if strata else ""
        yield f"# Survival at each of these times{', for rows of this stratum' * bool(strata)}."
        yield f"survival{key} <- function(t) {{"
        yield from (f"  {line}" for line in _vector("times", own.time))
        yield from (f"  {line}" for line in _vector("baseline", own.survival))
        yield from [f"  baseline[match(t, times)]^exp({shifted})", "}"]


def _parametric(result: Any) -> Iterator[str]:
    gamma, knots = [own.estimate for own in result.spline.values()], np.log(result.knots or [])
    terms = [_number(gamma[0]), f"{_number(gamma[1])} * log(t)"]
    for coefficient, knot in zip(gamma[2:], knots[1:-1], strict=True):
        share = (knots[-1] - knot) / (knots[-1] - knots[0])
        terms.append(
            f"{_number(coefficient)} * {_cubes('log(t)', knot, knots[0], knots[-1], share)}"
        )
    if result.knots:
        yield f"# The knots are the logarithms of {'; '.join(map(_number, result.knots))}."
    first, *rest = _added("log_cumulative_hazard", terms)
    yield from [first.replace("<- ", "<- function(t) ", 1), *rest]
    yield "survival <- function(t) exp(-exp(log_cumulative_hazard(t) + lp))"


def _ordinal(result: Any) -> Iterator[str]:
    yield from _vector("thresholds", [own.estimate for own in result.thresholds.values()])
    yield "# The chance of the j-th level or a lower one."
    yield "at_most <- function(j) plogis(thresholds[j] - lp)"


_ENDINGS = {"cox": _cox, "parametric": _parametric, "ordinal": _ordinal}

"""Competing events: Surv(time, cause), where the first level of `cause` is censoring."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from veilfit.common.errors import DataError, PlanError, listing
from veilfit.plan import syntax, variables
from veilfit.plan.columns import Dictionary, Level, LevelFinder, level_key, level_label
from veilfit.plan.expressions import only_argument
from veilfit.plan.formula import Formula
from veilfit.plan.layout import Layout
from veilfit.plan.syntax import Node
from veilfit.plan.variables import Variable

_CENSORING = {0.0, "censored", "censor", "censoring", "cens", "no event", "event-free", "alive"}
NOT_A_RISK = (
    "This is survival with the other causes censored. One minus it is not the risk of the event: "
    'for that, use model = "incidence".'
)


def cause_columns(formula: Formula) -> list[str]:
    """The one column that says how follow-up ended, or none if the formula has no such form."""
    left = formula.response
    if not (left and left.calls("Surv") and left.children):
        return []
    last = left.children[-1]
    last = only_argument(last) if last.calls("C", "factor") else last
    return [last.value] if last.kind == "column" else []


def censoring_first(name: str, levels: Sequence[Level]) -> list[Level]:
    """Drafted levels of a cause, where their words leave no doubt which is censoring."""
    censoring = [level for level in levels if level_key(level) in _CENSORING]
    if len(censoring) != 1:
        raise DataError(
            f"The cause {name!r} holds {listing(levels)}, and nothing says which is censoring. "
            f"Under [columns], list that level first, even if no row has it: {name} = "
            "{ levels = [...] }."
        )
    return censoring + [level for level in levels if level not in censoring]


class CauseLayout(Layout):
    """Its `event` is the cause `wanted`, or else any cause. Its `cause` is the level's index."""

    def __init__(
        self,
        formula: Formula,
        dictionary: Dictionary,
        roles: Mapping[str, str],
        wanted: Level | None = None,
    ) -> None:
        self.cause = _cause(formula, dictionary)
        self.wanted = 0 if wanted is None else _place(self.cause, wanted, dictionary)
        level, operator = self.cause.levels[self.wanted], "==" if self.wanted else "!="
        if dictionary[self.cause.name].levels:
            literal = Node("text", level, f'"{level}"')
        else:
            literal = Node("number", level, level)
        typed = f"{self.cause.name} {operator} {literal.typed}"
        event = Node("chain", "", typed, (self.cause.node, literal), (operator,))
        assert formula.response is not None
        left = formula.response._replace(children=(formula.response.children[0], event))
        super().__init__(replace(formula, response=left), dictionary, roles)
        self.responses["cause"] = self.cause

    @property
    def every_variable(self) -> list[Variable]:
        """The gate need not count a rare cause that only competes."""
        return [variable for variable in super().every_variable if variable is not self.cause]


def _cause(formula: Formula, dictionary: Dictionary) -> Variable:
    names = cause_columns(formula)
    if not names or formula.response is None or len(formula.response.children) == 1:
        raise PlanError(
            "The formula starts with Surv(time, cause) ~, where cause is a column whose first "
            "level is censoring and whose other levels are the competing events."
        )
    if len(formula.response.children) > 2:
        raise PlanError(
            "Competing risks take no late entry. Write Surv(time, cause), or fit a Cox model to "
            'each cause, as in Surv(start, stop, cause == "relapse").'
        )
    cause = variables.category(Node("column", names[0], names[0]), dictionary)
    first, *others = cause.levels
    if not others:
        raise PlanError(
            f"The cause {cause.name!r} has only the level {first}, which is censoring, so there "
            "is no event. Check how it is coded."
        )
    misplaced = [level for level in others if level_key(level) in _CENSORING - {0.0, "alive"}]
    if misplaced and level_key(first) not in _CENSORING:
        raise PlanError(
            f"The first level of {cause.name!r} stands for censoring, and it is {first}. Under "
            f"[columns], list {misplaced[0]} first."
        )
    return cause


def _place(cause: Variable, wanted: Level, dictionary: Dictionary) -> int:
    if place := LevelFinder(dictionary[cause.name].categories).find(wanted):
        return place
    problem = "is censoring" if place == 0 else "has no event, since it is no level"
    raise PlanError(
        f"cause = {level_label(wanted)!r} {problem}. The causes in {cause.name!r} are "
        f"{listing(cause.levels[1:])}."
    )


def event_levels(node: Node, derived: Mapping[str, str]) -> tuple[str, list[str]]:
    """The column and the levels of an event such as `cause == "cancer"`, or else nothing."""
    if node.kind == "column" and node.value in derived:
        others = {name: text for name, text in derived.items() if name != node.value}
        with suppress(PlanError):
            return event_levels(syntax.parse_expression(derived[node.value]), others)
    if node.kind == "group" or node.calls("I", "as.numeric", "as.integer"):
        return event_levels(node.children[0], derived)
    if node.calls("ifelse") and [side.typed for side in node.children[1:]] == ["1", "0"]:
        return event_levels(node.children[0], derived)
    if set(node.operators) == {"|"}:
        columns, levels = zip(*(event_levels(side, derived) for side in node.children), strict=True)
        if len(set(columns)) == 1:
            return columns[0], [level for own in levels for level in own]
    if node.operators in (("==",), ("%in%",)):
        column, other = sorted(node.children, key=lambda side: side.kind != "column")
        values = other.children if other.calls("c") else (other,)
        if column.kind == "column" and all(value.kind in ("text", "number") for value in values):
            return column.value, [value.value for value in values]
    return "", []


def leaves_other_causes(levels: Sequence[Level], chosen: Sequence[str]) -> bool:
    """Whether two or more levels are no event, so that one of them is no censoring either."""
    return len(set(range(len(levels))) - set(map(LevelFinder(levels, False).find, chosen))) > 1

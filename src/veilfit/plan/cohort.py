"""Who and what a plan studies: its derived columns, its eligibility criteria and its subsets."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from veilfit.common.errors import PlanError
from veilfit.plan import expressions
from veilfit.plan.columns import UNDECLARED, Column, Dictionary, LevelFinder, level_key
from veilfit.plan.expressions import DATE, LOGICAL, MISSING, NUMBER, type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import AnalysisKeys
from veilfit.plan.schema import Plan
from veilfit.plan.sources import with_sources
from veilfit.plan.syntax import Node, parse_expression


class Cohort:
    """The plan's expressions, parsed. Making one needs no dictionary."""

    def __init__(self, plan: Plan) -> None:
        self.derived: dict[str, Node] = {}
        # For each derived column, the columns of a site's own table that it comes from.
        self._sources: dict[str, list[str]] = {}
        for name, text in (plan.derive or {}).items():
            with _blamed_on(f"[derive], {name}"):
                node = parse_expression(text)
                _require_made(name, columns_of([node]), [*(plan.derive or ())][len(self.derived) :])
            self.derived[name], self._sources[name] = node, self.sources(columns_of([node]))
        self.criteria: list[Node] = []
        for criterion in plan.eligibility or ():
            with _blamed_on(f"eligibility {criterion.label!r}"):
                self.criteria.append(parse_expression(criterion.keep))
        # By the name of each analysis that has one.
        self.subsets: dict[str, Node] = {}
        for analysis in plan.analysis:
            with _blamed_on(f"the subset of analysis {analysis.name!r}"):
                # An analysis has no row that its source leaves out.
                texts = dict.fromkeys(own.subset for own in with_sources(analysis, plan.analysis))
                if parts := tuple(map(parse_expression, filter(None, texts))):
                    self.subsets[analysis.name] = _all_of(parts)
            if analysis.epsilon is not None and getattr(analysis, "cluster", None) in self.derived:
                raise PlanError(
                    f"Analysis {analysis.name!r}: with epsilon, cluster must be the column by "
                    "which each steward knows a person, and not a derived one."
                )

    @property
    def expressions(self) -> list[Node]:
        return [*self.derived.values(), *self.criteria, *self.subsets.values()]

    def sources(self, names: Iterable[str]) -> list[str]:
        """The columns of a site's own table from which these are read or derived."""
        if not self._sources:
            return list(dict.fromkeys(names))
        return list(dict.fromkeys(s for name in names for s in self._sources.get(name, [name])))

    def columns_read(self, names: Iterable[str]) -> list[str]:
        """The same, with those that any expression of the plan needs."""
        return self.sources([*names, *columns_of(self.expressions)])

    def columns_behind(self, analysis: AnalysisKeys, names: Iterable[str]) -> list[str]:
        """All that decide an analysis: its own, those that choose its rows, and their sources."""
        own = [*names, *columns_of([*self.criteria, self.subsets.get(analysis.name)])]
        return list(dict.fromkeys([*own, *self.sources(own)]))

    def steps_to(self, name: str) -> list[Node]:
        """The expression of a derived column, and those of the derived columns inside it."""
        wanted, steps = {name}, []
        for other, node in reversed(self.derived.items()):
            if other in wanted:
                wanted.update(columns_of([node]))
                steps.append(node)
        return steps


def _all_of(conditions: tuple[Node, ...]) -> Node:
    if len(conditions) == 1:
        return conditions[0]
    typed = " & ".join(f"({condition.typed})" for condition in conditions)
    return Node("chain", "", typed, conditions, ("&",) * (len(conditions) - 1))


def _require_made(name: str, used: list[str], unmade: list[str]) -> None:
    if name in used:
        raise PlanError("a derived column cannot replace the one that it uses. Give it a new name.")
    if early := [other for other in used if other in unmade]:
        raise PlanError(f"{early[0]} is used before it is made. Move its line up.")


def with_derived_columns(plan: Plan) -> Plan:
    """The plan with what follows for each derived column in its dictionary. Checks every type."""
    cohort, columns = Cohort(plan), dict(plan.columns)
    for name, node in cohort.derived.items():
        with _blamed_on(f"[derive], {name}"):
            if (entry := _entry(node, columns.get(name, UNDECLARED), columns)) != UNDECLARED:
                columns[name] = entry
    for criterion, node in zip(plan.eligibility or (), cohort.criteria, strict=True):
        with _blamed_on(f"eligibility {criterion.label!r}"):
            _require_condition(node, columns)
    for name, node in cohort.subsets.items():
        with _blamed_on(f"the subset of analysis {name!r}"):
            _require_condition(node, columns)
    return plan.model_copy(update={"columns": columns}) if cohort.derived else plan


def _entry(node: Node, declared: Column, dictionary: Dictionary) -> Column:
    found = type_of(node, dictionary)
    if found == MISSING:
        raise PlanError("the column is missing in every row.")
    if (found == DATE) != bool(declared.type) and (
        declared.type or declared.categories or declared.bounds
    ):
        raise PlanError(
            f"the expression gives {found.kind} values, and [columns] declares others. A date "
            'needs type = "date", and a date less a date is a number of days.'
        )
    if found == DATE:
        return declared.model_copy(update={"type": "date"})
    if declared.categories or declared.bounds:
        finder = LevelFinder(declared.categories)
        if strangers := [level for level in found.levels if finder.find(level) is None]:
            raise PlanError(
                f"the expression can give {strangers[0]!r}, which [columns] does not list under "
                "its levels. Add it there, or correct it."
            )
        return declared
    inherited = dictionary.get(node.value, UNDECLARED) if node.kind == "column" else UNDECLARED
    listed: dict[str, object] = {
        "levels": inherited.levels or list(found.levels) or None,
        "values": inherited.values or ([0, 1] if found == LOGICAL else _written_values(node)),
    }
    try:
        return Column.model_validate(declared.model_dump() | listed)
    except ValueError:
        raise PlanError(
            "what [columns] says of it does not fit its values. List its levels or values there."
        ) from None


def _written_values(node: Node) -> list[float] | None:
    """Of an ifelse() that chooses among written numbers, such as 1 and 0."""
    parts = list(expressions.outcomes(node))
    if any(part.kind != "number" for part in parts):
        return None
    values = sorted({v for part in parts if math.isfinite(v := float(part.value))})
    return [int(value) if value.is_integer() else value for value in values] or None


def _require_condition(node: Node, dictionary: Dictionary) -> None:
    """A column of TRUE and FALSE is read as 1 and 0, so it may stand alone."""
    found = type_of(node, dictionary)
    bare = node.kind == "column" and found == NUMBER
    listed = dictionary.get(node.value, UNDECLARED).categories
    if found != LOGICAL and not (bare and set(map(level_key, listed)) <= {0, 1}):
        raise PlanError(f"{node.typed} is no condition. Write a comparison, such as age >= 18.")


@contextmanager
def _blamed_on(where: str) -> Iterator[None]:
    try:
        yield
    except PlanError as error:
        said = str(error)
        if said.startswith(("The ", "Column ", "In ", "Write ", "Join ")):
            said = said[0].lower() + said[1:]
        raise PlanError(f"In {where}: {said}") from None

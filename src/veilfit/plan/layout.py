"""The shape of a design matrix. It follows from the plan alone, so all parties agree on it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from veilfit.common.errors import PlanError
from veilfit.plan import syntax, variables
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.expressions import may_give_missing, needed_columns, only_argument
from veilfit.plan.formula import Formula, Term, columns_of, require_few_terms
from veilfit.plan.variables import Variable

INTERCEPT = "Intercept"

# A column of the matrix is a product of parts: (variable, its level or spline piece).
Part = tuple[int, int]


class Layout:
    """`names` and `parts` describe the columns, the intercept aside.

    `responses` holds the left side by role: start, time and event for Surv(), else y.
    A y of kind factor has two levels, and its value is 1 at the second. With `outcome_levels` it
    may have more, and its value is its level's index.
    `roles` maps keys such as weights and cluster to their columns.
    """

    def __init__(
        self,
        formula: Formula,
        dictionary: Dictionary,
        roles: Mapping[str, str],
        absorbs_intercept: bool = False,
        outcome_levels: bool = False,
    ) -> None:
        self.formula = formula
        self.dictionary = dictionary
        self.roles = roles
        self.responses = _responses(formula.response, dictionary, outcome_levels)
        self.survival = "event" in self.responses
        # A baseline or thresholds take the intercept's place. As in R, factors are coded for one.
        self.absorbs_intercept = absorbs_intercept or self.survival
        self.intercept = formula.intercept and not self.absorbs_intercept
        self.variables = [variables.variable(node, dictionary) for node in formula.variables]
        self.strata = [variables.category(node, dictionary) for node in formula.strata]
        self.offsets = [
            variables.quantity(only_argument(node), dictionary) for node in formula.offsets
        ]
        self.trials = formula.trials and variables.quantity(formula.trials, dictionary)
        self.time_terms = self._terms_of_follow_up_time()
        self.names: list[str] = []
        self.parts: list[tuple[Part, ...]] = []
        self.term_of: list[int] = []
        self._lay_out_columns()

    @property
    def every_variable(self) -> list[Variable]:
        return [*self.responses.values(), *self.variables, *self.strata, *self.offsets]

    @cached_property
    def optional_columns(self) -> set[str]:
        """Those that a usable row may lack, as inside `|` or is.na()."""
        nodes = [variable.node for variable in self.every_variable]
        return set(self.formula.columns).difference(*map(needed_columns, nodes))

    @cached_property
    def gapped_variables(self) -> list[Variable]:
        """Those whose missing values are not simply their columns'."""
        return [
            variable
            for variable in self.every_variable
            if variable.node.kind != "column"
            and (
                may_give_missing(variable.node)
                or needed_columns(variable.node) != set(columns_of([variable.node]))
            )
        ]

    @cached_property
    def number_columns(self) -> list[str]:
        return [c for c in self.formula.columns if not self.dictionary.get(c, UNDECLARED).levels]

    @cached_property
    def level_columns(self) -> list[str]:
        return [c for c in self.formula.columns if self.dictionary.get(c, UNDECLARED).levels]

    @cached_property
    def plain(self) -> dict[int, int]:
        """Matrix columns that are a number column as it is, with that column's position."""
        position = {name: i for i, name in enumerate(self.number_columns)}
        found = {}
        for column, parts in enumerate(self.parts):
            first = self.variables[parts[0][0]]
            if len(parts) == 1 and first.kind == "number" and first.node.kind == "column":
                found[column] = position[first.name]
        return found

    @property
    def stratum_names(self) -> list[str]:
        """Every combination of the strata's levels; the last variable varies fastest."""
        levels = [[f"{v.name}[{level}]" for level in v.levels] for v in self.strata]
        return list(map(":".join, itertools.product(*levels)))

    def term_name(self, number: int) -> str:
        """A term of the formula, which may span several columns."""
        return ":".join(self.variables[position].name for position in self.formula.terms[number])

    def restricted(self, columns: Sequence[int]) -> "Layout":
        """These columns alone, coded as they are here. It reads no data that only others need."""
        used = sorted({position for column in columns for position, _ in self.parts[column]})
        moved = {old: new for new, old in enumerate(used)}
        nodes = [self.formula.variables[position] for position in used]
        bare = replace(self.formula, variables=nodes, terms=[])
        layout = Layout(bare, self.dictionary, self.roles)
        for column in columns:
            parts = tuple((moved[position], piece) for position, piece in self.parts[column])
            layout._append(self.names[column], parts, self.term_of[column])
        return layout

    def _terms_of_follow_up_time(self) -> list[str]:
        """The predictors that know when a row ends. Only start-stop rows may have any."""
        if not self.survival:
            return []
        time, start = self.responses["time"], self.responses.get("start")
        ending = set(columns_of([time.node])) - set(columns_of([start and start.node]))
        predictors = [*self.variables, *self.strata, *self.offsets]
        if not ending or not ending <= set(columns_of(v.node for v in predictors)):
            return []
        found = [v.name for v in predictors if ending.intersection(columns_of([v.node]))]
        if start is None:
            raise PlanError(
                f"The follow-up time {time.name} also stands after the ~, in {found[0]}, where it "
                "would predict its own end. Take it out. For an effect that changes with time, "
                "split the rows into periods: Surv(start, stop, event) ~ x:strata(period)."
            )
        return found

    def _lay_out_columns(self) -> None:
        needs_baseline = not (self.formula.intercept or self.absorbs_intercept)
        # R drops a factor's first level only where an earlier term covers the rest of the term.
        covered: set[Term] = {()}
        covered.update(
            (i,) for i, node in enumerate(self.formula.variables) if node.calls("strata")
        )
        for number, term in enumerate(self.formula.terms):
            if len(term) == 1 and self.variables[term[0]].kind == "number":
                self._append(self.variables[term[0]].name, ((term[0], 0),), number)
                covered.add(term)
                continue
            choices = []
            for position in term:
                found = self.variables[position]
                rest = tuple(other for other in term if other != position)
                every_level = bool(found.levels) and (needs_baseline or rest not in covered)
                needs_baseline &= not found.levels
                choices.append([(n, (position, i)) for n, i in _pieces(found, every_level)])
            for size in range(1, len(term) + 1):
                covered.update(itertools.combinations(term, size))
            require_few_terms(len(self.names) + math.prod(map(len, choices)))
            # The first variable varies fastest, as in R.
            for choice in itertools.product(*reversed(choices)):
                names, parts = zip(*reversed(choice), strict=True)
                self._append(":".join(names), parts, number)
        uses = Counter([INTERCEPT] * self.intercept + self.names)
        if len(uses) < uses.total():
            raise PlanError(f"Two terms are named {uses.most_common(1)[0][0]}. Remove one.")

    def _append(self, name: str, parts: tuple[Part, ...], term: int) -> None:
        self.names.append(name)
        self.parts.append(parts)
        self.term_of.append(term)


def _pieces(found: Variable, every_level: bool) -> Iterator[tuple[str, int]]:
    if found.kind == "number":
        yield found.name, 0
    elif found.kind == "spline":
        yield from ((f"{found.name}[{i + 1}]", i) for i in range(len(found.knots) - 1))
    elif found.kind == "logical" and not every_level:
        yield found.name, 1
    elif len(found.levels) == 1:
        raise PlanError(f"Column {found.name!r} has only one level. Take it out of the formula.")
    else:
        for index in range(0 if every_level else 1, len(found.levels)):
            yield f"{found.name}[{found.levels[index]}]", index


def _responses(
    left: syntax.Node | None, dictionary: Dictionary, levels: bool
) -> dict[str, Variable]:
    if left is None:
        return {}
    if not left.calls("Surv") and levels:
        inner = only_argument(left) if left.calls("C", "factor") else left
        return {"y": variables.category(inner, dictionary)}
    if not left.calls("Surv"):
        return {"y": variables.outcome(left, dictionary)}
    if len(left.children) not in (2, 3):
        raise PlanError(f"Write Surv(time, event) or Surv(start, stop, event), not {left.typed}.")
    roles = ("start", "time", "event")[-len(left.children) :]
    return {
        role: variables.quantity(node, dictionary)
        for role, node in zip(roles, left.children, strict=True)
    }

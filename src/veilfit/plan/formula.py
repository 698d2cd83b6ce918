"""R's term algebra: from a parsed formula to its response, variables and terms."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from veilfit.common.errors import PlanError
from veilfit.plan import syntax
from veilfit.plan.random_terms import RandomTerm, is_random, random_terms
from veilfit.plan.syntax import Node

MAX_TERMS = 100_000
MAX_INTERACTION = 8
# Pairs of terms that one crossing may try. Many give the same term, as in (a + b + c)^3.
_MOST_PAIRS = MAX_TERMS * MAX_INTERACTION * 2

# The ascending positions, in `Formula.variables`, of the variables that a term multiplies.
Term = tuple[int, ...]
_Terms = dict[Term, None]


@dataclass(frozen=True)
class Formula:
    response: Node | None
    variables: list[Node]
    terms: list[Term]
    intercept: bool
    strata: list[Node]
    offsets: list[Node]
    # Variables that were subtracted again. As in R, they must exist.
    removed: list[Node]
    # Of cbind(successes, failures), whose `response` is then the share of successes.
    trials: Node | None = None
    # Each with the formula of its effects. `variables` holds theirs too, though in no term.
    random: tuple[tuple[RandomTerm, "Formula"], ...] = ()

    @cached_property
    def columns(self) -> list[str]:
        """Every column that the analysis uses."""
        return columns_of([self.response, *self.variables, *self.strata, *self.offsets])

    @cached_property
    def factor_columns(self) -> list[str]:
        """The columns that the formula itself treats as categories."""
        nodes = filter(None, [self.response, *self.variables])
        inside = [node.children[0] for node in nodes if node.calls("C", "factor", "strata")]
        return [node.value for node in inside + self.strata if node.kind == "column"]


def columns_of(nodes: Iterable[Node | None]) -> list[str]:
    names: dict[str, None] = {}
    for node in filter(None, nodes):
        if node.kind == "column":
            names[node.value] = None
        else:
            names.update((part.value, None) for part in node.walk() if part.kind == "column")
    return list(names)


def has_dot(right: Node) -> bool:
    return any(node.kind == "dot" for node in right.walk())


def expand_stored(keys: Mapping[str, Any]) -> Formula:
    """The formula of an analysis as a result holds it, in plain data."""
    predictors = keys.get("predictors")
    return expand(keys["formula"], None if predictors is None else tuple(predictors))


@lru_cache(maxsize=8)
def expand(formula: str, predictors: tuple[str, ...] | None = None) -> Formula:
    """`predictors` are the columns that `.` stands for."""
    response, right = syntax.parse(formula)
    if predictors is not None and not has_dot(right):
        raise PlanError("predictors lists the columns for `.`, but the formula has no `.`.")
    random = random_terms(right) if "|" in right.typed else []
    fixed = _expand(response, right, predictors, random)
    if not random:
        return fixed
    parts = tuple((term, _expand(None, term.effects, None)) for term in random)
    nodes = [*fixed.variables, *(node for _, part in parts for node in part.variables)]
    variables = {_shape(node): node for node in reversed(nodes)}
    in_order = [variables[shape] for shape in dict.fromkeys(map(_shape, nodes))]
    return replace(fixed, variables=in_order, random=parts)


def _expand(
    response: Node | None,
    right: Node,
    predictors: tuple[str, ...] | None,
    random: Sequence[RandomTerm] = (),
) -> Formula:
    algebra = _Algebra(predictors)
    # A stable sort, since R keeps the typed order within each degree.
    terms = sorted(algebra.terms(right), key=len)
    for node in algebra.random:
        if node.typed not in (term.typed for term in random):
            raise PlanError(f"Add the random term {node.typed} to the formula with + alone.")
    nodes = list(algebra.nodes.values())
    special = {i for i, node in enumerate(nodes) if node.calls("strata", "offset")}
    used = {position for term in terms for position in term}
    extras = [nodes[position] for position in sorted(used & special)]
    terms = [term for term in terms if len(term) > 1 or term[0] not in special]
    kept = {old: new for new, old in enumerate(sorted({i for term in terms for i in term}))}
    if any(nodes[position].calls("offset") for position in special.intersection(kept)):
        raise PlanError("offset() cannot be part of an interaction.")
    if len(kept) < len(nodes):
        terms = [tuple(kept[i] for i in term) for term in terms]
    trials = None
    if response and response.calls("cbind"):
        response, trials = _share_and_trials(response)
    return Formula(
        response=response,
        variables=[nodes[position] for position in kept],
        terms=terms,
        intercept=algebra.intercept,
        strata=[inner for node in extras if node.calls("strata") for inner in node.children],
        offsets=[node for node in extras if node.calls("offset")],
        removed=[node for position, node in enumerate(nodes) if position not in used],
        trials=trials,
    )


def _share_and_trials(counts: Node) -> tuple[Node, Node]:
    if len(counts.children) != 2:
        raise PlanError(f"Write cbind(successes, failures), not {counts.typed}.")
    trials = Node("chain", "", f"the sum of {counts.typed}", counts.children, ("+",))
    return Node("chain", "", counts.typed, (counts.children[0], trials), ("/",)), trials


class _Algebra:
    def __init__(self, predictors: Sequence[str] | None) -> None:
        self.predictors = predictors
        self.nodes: dict[int, Node] = {}
        self.positions: dict[object, int] = {}
        self.intercept = True
        self.random: list[Node] = []

    def variable(self, node: Node) -> Term:
        key = node.value if node.kind == "column" else _shape(node)
        position = self.positions.setdefault(key, len(self.positions))
        self.nodes.setdefault(position, node)
        return (position,)

    def terms(self, node: Node, subtracted: bool = False) -> _Terms:
        match node.kind:
            case "column" | "call":
                return {self.variable(node): None}
            case "dot":
                if self.predictors is None:
                    raise PlanError(
                        "The formula has `.`, so the analysis needs predictors = [...]. "
                        "`veilfit try --save-plan` drafts the list."
                    )
                return dict.fromkeys(self.variable(syntax.column(n)) for n in self.predictors)
            case "number" if node.value in ("0", "1"):
                self.intercept = (node.value == "1") != subtracted
                return {}
            case "group" if is_random(node):
                self.random.append(node)
                return {}
            case "group":
                return self.terms(node.children[0], subtracted)
            case "prefix" if node.value in "+-":
                terms = self.terms(node.children[0], subtracted != (node.value == "-"))
                return terms if node.value == "+" else {}
            case "chain" if node.operators == ("^",):
                return self.power(node)
            case "chain" if set(node.operators) <= set("+-*/:"):
                return self.chain(node, subtracted)
            case "chain" if node.operators[0] in ("|", "||"):
                raise PlanError(
                    f"{node.typed} is not a term. Put a random term in brackets, as in (1 | site), "
                    "and a condition inside I()."
                )
        raise PlanError(f"{node.typed} is not a term. Put arithmetic and comparisons inside I().")

    def chain(self, node: Node, subtracted: bool) -> _Terms:
        terms = self.terms(node.children[0], subtracted)
        for operator, operand in zip(node.operators, node.children[1:], strict=True):
            other = self.terms(operand, subtracted != (operator == "-"))
            if operator == "+":
                terms |= other
            elif operator == "-":
                for term in other:
                    terms.pop(term, None)
            elif operator == "/":
                # a/b is b within a: a + a:b.
                outer = tuple(sorted({position for term in terms for position in term}))
                terms |= _cross({outer: None} if outer else {}, other)
            else:
                crossed = _cross(terms, other)
                terms = crossed if operator == ":" else terms | other | crossed
            require_few_terms(len(terms))
        return terms

    def power(self, node: Node) -> _Terms:
        base, exponent = node.children
        terms = crossed = self.terms(base)
        degree = float(exponent.value) if exponent.kind == "number" else 0
        # R quietly reads age^2 as age, which is never what was meant.
        if len(terms) < 2 or degree not in range(1, MAX_INTERACTION + 1):
            raise PlanError(f"{node.typed} crosses terms. For a power, write I({node.typed}).")
        for _ in range(int(degree) - 1):
            crossed = _cross(terms, crossed)
        return crossed


def require_few_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise PlanError(f"The formula expands to over {MAX_TERMS:,} terms. Use fewer.")


def _cross(left: _Terms, right: _Terms) -> _Terms:
    if not left or not right:
        raise PlanError("An interaction needs a term on each side of its : or *.")
    if len(left) * len(right) > _MOST_PAIRS:
        raise PlanError(f"The formula crosses {len(left):,} terms with {len(right):,}. Use fewer.")
    crossed: _Terms = {}
    for a in left:
        crossed.update((tuple(sorted({*a, *b})), None) for b in right)
        require_few_terms(len(crossed))
    if max(map(len, crossed)) > MAX_INTERACTION:
        raise PlanError(f"An interaction may join at most {MAX_INTERACTION} variables.")
    return crossed


def _shape(node: Node) -> object:
    """What makes two variables the same, however they were spaced."""
    return node.kind, node.value, node.operators, node.switches, tuple(map(_shape, node.children))

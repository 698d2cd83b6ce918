"""Two versions of one column that differ for a few people show those people by subtraction.

Capping an age at 100 is harmless, until the plan sums the uncapped age too.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from typing import NamedTuple

from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import Dictionary
from veilfit.plan.expressions import DATE, Type, conditions_in, type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import AnalysisKeys, FormulaKeys
from veilfit.plan.syntax import Node, column

_NOT_ONE_VALUE = "C", "factor", "strata", "rcs", "Surv", "offset"


class Twins(NamedTuple):
    """Each is a column, or a term that a formula computes."""

    first: Node
    other: Node
    # Where this holds, the two part ways. Without one, it is wherever their values differ.
    condition: Node | None = None

    def refusal(self, min_cell: int) -> str:
        where = f", those with {self.condition.typed}" if self.condition else ""
        what = "derived column" if self.first.kind == "column" else "term"
        return (
            f"The {what} {self.first.typed!r} parts from {self.other.typed!r} for fewer than "
            f"min_cell = {min_cell} people{where}, so the totals of the two would show them. Use "
            "one of the two throughout the plan."
        )


def summed_terms(keys: AnalysisKeys) -> list[Node]:
    """Those of an analysis's formula, its response included. I(age > 55) does not sum age."""
    if not isinstance(keys, FormulaKeys):
        return []
    formula = keys.expanded
    nodes = filter(None, [None if formula.trials else formula.response, *formula.variables])
    return [node for node in nodes if not node.calls(*_NOT_ONE_VALUE)]


def are_of_one_kind(first: Type, second: Type) -> bool:
    return len(first.levels) == len(second.levels) and (first == DATE) == (second == DATE)


def by_sources(nodes: Iterable[Node], cohort: Cohort) -> dict[frozenset[str], list[Node]]:
    """Each once, under the sites' own columns that it is made from."""
    found = defaultdict(list)
    for _, node in sorted({node.typed: node for node in nodes}.items()):
        found[frozenset(cohort.sources(columns_of([node])))].append(node)
    return found


def term_twins(
    terms: Iterable[Node],
    summed: Mapping[frozenset[str], list[Node]],
    cohort: Cohort,
    dictionary: Dictionary,
) -> Iterator[Twins]:
    """Of an analysis's computed terms, among the terms that the plan has `summed`."""
    computed = (term for term in terms if term.kind != "column")
    for sources, own in by_sources(computed, cohort).items():
        for term, other in product(own, summed[sources]):
            if term.typed != other.typed and are_of_one_kind(
                type_of(term, dictionary), type_of(other, dictionary)
            ):
                yield Twins(term, other)


def twins_of(
    used: Iterable[str], summed: Iterable[str], cohort: Cohort, dictionary: Dictionary
) -> Iterator[Twins]:
    """Of the derived columns that an analysis has `used`, among all that the plan has `summed`."""
    for name in sorted(cohort.derived.keys() & set(used)):
        sources, own = set(cohort.sources([name])), type_of(column(name), dictionary)
        rescaled = None
        for other in sorted(set(summed) - {name}):
            if sources.isdisjoint(theirs := cohort.sources([other])):
                continue
            if are_of_one_kind(own, type_of(column(other), dictionary)):
                yield Twins(column(name), column(other))
                if sources == set(theirs) and not own.levels:
                    rescaled = rescaled or other
        # In other units the two differ everywhere, so each branch of the expression is counted.
        for step in cohort.steps_to(name) if rescaled else ():
            for condition in conditions_in(step):
                opposite = Node("prefix", "!", f"!({condition.typed})", (condition,))
                pair = column(name), column(str(rescaled))
                yield from (Twins(*pair, side) for side in (condition, opposite))

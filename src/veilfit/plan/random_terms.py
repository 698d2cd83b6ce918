"""lme4's random terms, such as (1 + x | site), as they stand in a formula."""

from collections.abc import Iterator
from typing import NamedTuple

from veilfit.common.errors import PlanError
from veilfit.plan.syntax import Node

# As a group it is the roster's site, even if a column has that name.
SITE = "site"


class RandomTerm(NamedTuple):
    typed: str
    # What stands before the bar.
    effects: Node
    # `site`, or a column whose groups lie within a site.
    group: str
    # False for ||, which gives each effect a term of its own.
    correlated: bool
    # Whether the formula itself says that the groups lie within a site, as in site:id.
    nested: bool


def is_random(node: Node) -> bool:
    return node.kind == "group" and node.children[0].operators[:1] in (("|",), ("||",))


def random_terms(right: Node) -> list[RandomTerm]:
    """Those that the right of a formula adds."""
    if is_random(right):
        return list(_read(right))
    if right.kind == "group":
        return random_terms(right.children[0])
    if right.kind != "chain" or not set(right.operators) <= {"+", "-"}:
        return []
    signed = zip(("+", *right.operators), right.children, strict=True)
    return [term for sign, part in signed if sign == "+" for term in random_terms(part)]


def _read(term: Node) -> Iterator[RandomTerm]:
    bar = term.children[0]
    effects, group, *others = bar.children
    while group.kind == "group" or (group.calls("C", "factor") and len(group.children) == 1):
        group = group.children[0]
    parts = group.children if group.operators in (("/",), (":",)) else (group,)
    names = [part.value for part in parts]
    if group.operators == (":",) and names[1] == SITE:
        names.reverse()
    is_nested = len(names) == 2 and names[0] == SITE != names[1]
    if others or any(part.kind != "column" for part in parts) or (names[1:] and not is_nested):
        raise PlanError(
            f"The group of {term.typed} cannot be fitted. After the bar write site, one column "
            "whose groups lie within a site, or site/column for both. To join two columns, "
            "derive one from them."
        )
    for name in names if group.operators == ("/",) else names[-1:]:
        yield RandomTerm(term.typed, effects, name, bar.operators == ("|",), is_nested)

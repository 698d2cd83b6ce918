"""What an analysis must satisfy to take imputed values."""

from collections.abc import Iterable, Iterator

from veilfit.analyses.impute.model import Imputation
from veilfit.analyses.weighting import source_keys
from veilfit.common.errors import PlanError, listing
from veilfit.plan import expressions
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys, GroupedKeys
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node, parse_expression
from veilfit.privacy.bounds import value_range

_NEED_A_RANGE = ("log", "log2", "log10", "log1p", "sqrt")
_NO_RUBIN = {
    "l1": "Rubin's rules need each fit's standard errors, which a penalty does not give",
    "l2": "Rubin's rules need each fit's standard errors, which a penalty does not give",
    "screen": "each imputation would keep other terms",
}


def require_plan(keys: FormulaKeys, source: Imputation) -> None:
    given = keys.model_dump()
    for key in filter(given.get, _NO_RUBIN):
        raise PlanError(f"imputed_by cannot go with {key}: {_NO_RUBIN[key]}. Remove one.")
    if not (keys.outcome or given.get("weighted_by")):
        raise PlanError(
            f"A {keys.model} analysis describes the recorded values, and takes imputed_by only "
            "beside weighted_by. Remove it."
        )
    outcome = keys.expanded.response
    if (
        outcome
        and (keys.outcome or outcome.calls("Surv"))
        and (lacking := not_in_model(columns_of([outcome]), source))
    ):
        added = outcome.typed if outcome.calls("Surv") else " + ".join(lacking)
        raise PlanError(
            f"The imputation model of {source.name!r} lacks the outcome {listing(lacking)}, which "
            f"would bias every estimate towards no effect. Add + {added} to its formula."
        )


def not_in_model(names: Iterable[str], source: Imputation) -> list[str]:
    """The columns that are neither in the imputation models nor derived from those that are."""
    known = set(source.cohort.sources(source.keys.expanded.columns))
    return [name for name in names if not known.issuperset(source.cohort.sources([name]))]


def made_from(name: str, source: Imputation) -> set[str]:
    """The columns that the source lists, from which this one is read or derived again."""
    if name in source.names:
        return {name}
    inside = columns_of([source.cohort.derived.get(name)])
    return {found for other in inside for found in made_from(other, source)}


def objections(
    keys: FormulaKeys, plan: Plan, columns: list[str], source: Imputation
) -> dict[str, str]:
    """By column, why the analysis cannot take imputed values of it. It may turn out complete."""
    found: dict[str, str] = {}
    for name in (name for node in _fixed_parts(keys, plan) for name in _sources(node, source)):
        found[name] = (
            f"{name} is imputed, so each imputation would have other groups, or merge other steps. "
            f"Leave out the rows that miss it, by an [[eligibility]] criterion !is.na({name})."
        )
    for name, reason in _objections(keys, columns, source):
        found.setdefault(name, reason)
    return found


def _fixed_parts(keys: FormulaKeys, plan: Plan) -> list[Node]:
    """What decides a table's columns, or the counts by which steps are merged."""
    parts = list(keys.grouping) if isinstance(keys, GroupedKeys) else []
    if getattr(keys, "grid", None):
        parts += [*filter(None, [keys.expanded.response]), *keys.expanded.strata]
        if getattr(keys, "weighted_by", None):
            parts.append(source_keys(keys, plan).expanded.response)
    return parts


def _objections(
    keys: FormulaKeys, columns: list[str], source: Imputation
) -> Iterator[tuple[str, str]]:
    cohort, formula = source.cohort, keys.expanded
    if keys.subset and keys.subset != source.keys.subset:
        for name in _sources(parse_expression(keys.subset), source):
            reason = (
                f"Its subset depends on {name}, which is imputed, so each imputation would have "
                f"other rows. Move the subset to {source.name!r}, or use subgroups."
            )
            yield name, reason
    nodes = [formula.response, *formula.variables, *formula.offsets, *formula.strata]
    nodes += [cohort.derived[c] for c in columns if c in cohort.derived and c not in source.names]
    for part in (p for node in filter(None, nodes) for p in _spelled_out(node, source).walk()):
        if (names := _measurements(part, source)) and not _is_defined(part, source):
            for name in names:
                reason = (
                    f"{name} is imputed, and a draw could leave {part.typed} without a value. "
                    f"Under [columns], give {listing(columns_of([part]))} bounds within which it "
                    "has one: a logarithm needs a lower bound above 0. Or make it a column under "
                    "[derive], and impute that instead."
                )
                yield name, reason
    for name in _sources(formula.response, source) if formula.random and formula.response else ():
        reason = (
            f"{name} is imputed by a model without groups, which would shrink the variance between "
            f"them. Leave out the rows that miss it, by the [[eligibility]] of !is.na({name})."
        )
        yield name, reason
    if (left := formula.response) and keys.model != "linear" and keys.outcome:
        for part in left.children if left.calls("Surv") else [left]:
            yield from _outcome_objections(keys.model, part, left, source)


def _outcome_objections(
    model: str, part: Node, left: Node, source: Imputation
) -> Iterator[tuple[str, str]]:
    whole = _spelled_out(part, source)
    if part.calls("C", "factor") or source.dictionary.get(part.value, UNDECLARED).categories:
        return
    names = _measurements(whole, source)
    if not names or expressions.type_of(part, source.dictionary) == expressions.LOGICAL:
        return
    lowest = _range(whole, source)[0]
    if (model == "poisson" and lowest >= 0) or (model == "gamma" and lowest > 0):
        return
    cure = "Leave out the rows that miss it, by [[eligibility]], or declare its few values."
    if left.calls("Surv"):
        cure = f"List {left.typed} in the imputation in its place."
    elif model in ("poisson", "gamma"):
        cure = f"Give it bounds that start {'at' if model == 'poisson' else 'above'} 0."
    for name in names:
        yield name, f"{name} is imputed, and a draw may be no outcome of a {model} model. {cure}"


def _spelled_out(node: Node, source: Imputation) -> Node:
    """With its expression in place of each column that is derived again."""
    derived = source.cohort.derived
    if node.kind == "column" and node.value not in source.names and made_from(node.value, source):
        return _spelled_out(derived[node.value], source)
    return node._replace(children=tuple(_spelled_out(child, source) for child in node.children))


def _sources(node: Node, source: Imputation) -> list[str]:
    return sorted({found for name in columns_of([node]) for found in made_from(name, source)})


def _measurements(node: Node, source: Imputation) -> list[str]:
    """A category's draws are values that some row has."""
    return [name for name in _sources(node, source) if not source.column(name).levels]


def _is_defined(node: Node, source: Imputation) -> bool:
    """Whether the outermost step of an expression has a value within its columns' bounds."""
    if node.calls("cut"):
        low, high = _range(node.children[0], source)
        breaks = expressions.bands(node).breaks
        return breaks[0] <= low and high <= breaks[-1]
    is_root = node.operators == ("^",) and not node.children[1].typed.lstrip("-").isdigit()
    if is_root:
        return _range(node.children[0], source)[0] >= 0
    if not node.calls(*_NEED_A_RANGE):
        return True
    lowest = _range(node.children[0], source)[0] + node.calls("log1p")
    return lowest > 0 or (lowest == 0 and node.calls("sqrt"))


def _range(node: Node, source: Imputation) -> tuple[float, float]:
    try:
        return value_range(node, source.dictionary)
    except PlanError:
        return -float("inf"), float("inf")

"""A private analysis uses only what its plan declares: a level drafted from rows is exact."""

import tomli_w

from veilfit.common.errors import PlanError, listing
from veilfit.data.uses import uses_of
from veilfit.plan.columns import UNDECLARED, Column
from veilfit.plan.schema import Plan

_MOST_LEVELS_SHOWN = 50


def without_private_drafts(written: Plan, completed: Plan) -> Plan:
    """The completed plan, less what was drafted for private analyses. Refuses if they need it."""
    private = uses_of(completed, [own for own in completed.analysis if own.epsilon is not None])
    exact = uses_of(completed, [own for own in completed.analysis if own.epsilon is None])
    columns, needed = dict(completed.columns), {}
    for name in private.columns:
        declared, drafted = written.columns.get(name, UNDECLARED), columns.get(name, UNDECLARED)
        # 0 and 1 are a format, and no fact about a person. Nor are the levels of an expression.
        if drafted.categories in (declared.categories, [0, 1]) or name in (written.derive or ()):
            continue
        if drafted.levels or name in private.factors or name in exact.columns:
            needed[name] = drafted
        elif name in written.columns:
            columns[name] = declared
        else:
            del columns[name]
    if needed:
        raise PlanError(
            f"With epsilon, the plan must declare the levels of {listing(list(map(repr, needed)))}"
            ", since a level drafted from the rows can show one person. Under [columns], list "
            "those that are known without the rows. These rows would need: "
            + "; ".join(dictionary_line(name, column) for name, column in needed.items())
        )
    return completed.model_copy(update={"columns": columns})


def dictionary_line(name: str, column: Column) -> str:
    """What a column holds, as a line for [columns]."""
    key = _toml({name: 0}).removesuffix(" = 0")
    if column.type:
        return f'{key} = {{ type = "date" }}'
    listed = column.categories or column.bounds or []
    shown = [_toml({"x": level}).removeprefix("x = ") for level in listed]
    kind = "levels" if column.levels else "values" if column.values else "bounds"
    return f"{key} = {{ {kind} = [{listing(shown, _MOST_LEVELS_SHOWN)}] }}"


def _toml(entry: dict[str, object]) -> str:
    return tomli_w.dumps(entry).strip()

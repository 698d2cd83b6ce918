"""What the lead must be told of a dictionary that was drafted from the rows."""

from collections.abc import Iterator
from typing import Any

from veilfit.errors import listing
from veilfit.plan.analyses import FormulaAnalysis
from veilfit.plan.columns import UNDECLARED, Column, level_key
from veilfit.plan.schema import Plan
from veilfit.tables.draft import private_columns

# What SAS, Stata, databases, Excel and people write for a missing cell.
_LOOKS_MISSING = {".", "-", "--", "?", "n/a", "n.a.", "null", "\\n", "<na>", "#n/a", "#null!"}
_LOOKS_MISSING |= {"#value!", "#div/0!", "#ref!", "#name?", "#num!"}


def drafting_warnings(written: Plan, completed: Plan) -> Iterator[tuple[str, str]]:
    """Pairs of an analysis's name and a warning."""
    drafted = {
        name: column
        for name, column in completed.columns.items()
        if column.categories not in (written.columns.get(name, UNDECLARED).categories, [0, 1])
    }
    for analysis in completed.analysis:
        if names := [repr(name) for name in private_columns(analysis) if name in drafted]:
            yield (
                analysis.name,
                f"The levels or values of {listing(names, 20)} were drafted from the rows. Epsilon "
                "does not cover them, and a rare one can show a person. Declare them under "
                "[columns], from what is known without the rows.",
            )
        for name in analysis.expanded.columns if isinstance(analysis, FormulaAnalysis) else ():
            if name in drafted and (doubt := _odd_levels(name, drafted[name])):
                yield analysis.name, doubt


def with_drafting_warnings(
    result: dict[str, Any], written: Plan, completed: Plan
) -> dict[str, Any]:
    for name, warning in drafting_warnings(written, completed):
        result["analyses"][name]["warnings"].append(warning)
    return result


def _odd_levels(name: str, column: Column) -> str | None:
    levels = column.levels or []
    if blanks := [repr(level) for level in levels if level_key(level) in _LOOKS_MISSING]:
        return (
            f"Column {name!r} holds {listing(blanks)}, which is taken as a level. Under [columns], "
            "list it as missing if it marks a missing cell, or else declare the levels."
        )
    # Beside 0, 1 and 2, a level such as 3+ is no sign of two codings.
    words = [level for level in levels if isinstance(level, str) and level[:1].isalpha()]
    numbers = [level for level in levels if not isinstance(level, str)]
    if min(len(words), len(numbers)) >= 2:
        return (
            f"Column {name!r} holds both codes ({listing(numbers)}) and words ({listing(words)}), "
            "each taken as a level. If sites code it differently, match them in a map file "
            "(--map); or else declare the levels under [columns]."
        )
    return None

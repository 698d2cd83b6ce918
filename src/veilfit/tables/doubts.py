"""What the lead must be told of a dictionary that was drafted from the rows."""

from collections.abc import Iterator
from typing import Any

from veilfit.errors import listing
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.tables.draft import private_columns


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


def with_drafting_warnings(
    result: dict[str, Any], written: Plan, completed: Plan
) -> dict[str, Any]:
    for name, warning in drafting_warnings(written, completed):
        result["analyses"][name]["warnings"].append(warning)
    return result

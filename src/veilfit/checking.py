"""One site's table against a plan: the usable rows and every problem. Nothing is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from veilfit.errors import DataError
from veilfit.models.base import Model
from veilfit.report.text import printable
from veilfit.tables.table import Table


@dataclass
class Checked:
    rows: int
    # By analysis. None where a problem leaves the number unknown.
    usable: dict[str, int | None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)


def check(models: Sequence[Model[Any]], table: Table) -> Checked:
    checked = Checked(len(table.frame))
    problems: list[DataError] = []
    gathering = replace(table, problems=problems)
    for model in models:
        try:
            rows = model.prepare(gathering)
        except DataError as error:
            problems.append(error)
            checked.usable[model.name] = None
        else:
            checked.usable[model.name] = len(rows)
            checked.remarks += [f"Analysis {model.name!r}: {r}" for r in model.remarks(rows)]
    checked.problems = list(dict.fromkeys(map(str, problems)))
    return checked


def print_checked(checked: Checked) -> None:
    for name, usable in checked.usable.items():
        count = "an unknown number" if usable is None else f"{usable:,}"
        print(printable(f"Analysis {name!r}: {count} of {checked.rows:,} rows are usable."))
    for label, texts in (("Note", checked.remarks), ("Problem", checked.problems)):
        for text in texts:
            print(f"{label}: {printable(text)}")

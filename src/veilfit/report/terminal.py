"""A result on a terminal. Text objects keep Rich from reading `sex[female]` as markup."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from veilfit.report import tables
from veilfit.report.text import printable


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def table_view(table: tables.TextTable, justify: Any = "right") -> Group:
    view = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(table.header):
        view.add_column(text(title), justify=justify if index else "left", overflow="fold")
    for row in table.rows:
        view.add_row(*map(text, row))
    return Group(Text(), view, Text(), *map(text, table.notes))


def analysis_view(name: str, entry: tables.Entry) -> Group:
    if "refused" in entry:
        return Group(text(name, "bold"), text("Refused."))
    parts = map(table_view, tables.tables(entry))
    return Group(text(name, "bold"), text(tables.describe(entry)), *parts)


def result_view(result: Mapping[str, Any]) -> Group:
    parts: list[RenderableType] = [text(result["title"], "bold")] if result["title"] else []
    parts.append(text(f"{result['sites']} sites, {result['rounds']} rounds, {result['scheme']}"))
    for name, entry in result["analyses"].items():
        parts += [Text(), analysis_view(name, entry)]
    return Group(*parts)


def warnings_of(result: Mapping[str, Any]) -> list[str]:
    found = list(result.get("rehearsal", {}).get("notes", []))
    for name, entry in result["analyses"].items():
        found += [f"Analysis {name!r}: {warning}" for warning in entry["warnings"]]
    return found


def as_text(view: RenderableType) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(view)
    return captured.get().rstrip()

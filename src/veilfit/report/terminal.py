"""A result on a terminal. Text objects keep Rich from reading `sex[female]` as markup."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from veilfit.report import tables
from veilfit.report.subject import Subject, subjects
from veilfit.report.text import printable


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def table_view(table: tables.TextTable, justify: Any = "right") -> Group:
    view = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(table.header):
        view.add_column(text(title), justify=justify if index else "left", overflow="fold")
    for index, (name, *cells) in enumerate(table.rows):
        view.add_row(text("  " * (index in table.indented) + name), *map(text, cells))
    heading = [text(table.title, "italic")] if table.title else []
    notes = [Text(), *map(text, table.notes)] if table.notes else []
    return Group(Text(), *heading, view, *notes)


def analysis_view(subject: Subject) -> Group:
    said = "Refused." if subject.refused else tables.describe(subject)
    return Group(text(subject.name, "bold"), text(said), *map(table_view, tables.tables(subject)))


def result_view(result: Mapping[str, Any]) -> Group:
    parts: list[RenderableType] = [text(result["title"], "bold")] if result["title"] else []
    parts.append(text(f"{result['sites']} sites, {result['rounds']} rounds, {result['scheme']}"))
    for subject in subjects(result, terse=True).values():
        parts += [Text(), analysis_view(subject)]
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

"""A result on a terminal. Text objects keep Rich from reading `sex[female]` as markup."""

from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from veilfit.analyses import views
from veilfit.common.text import printable
from veilfit.display import mock
from veilfit.display.flow import FlowView
from veilfit.display.table import TextTable
from veilfit.display.view import View

_MOCK = Text(mock.LABEL, "bold red")


def text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def table_view(table: TextTable, justify: Any = "right") -> Group:
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, title in enumerate(table.header):
        grid.add_column(text(title), justify=justify if index else "left", overflow="fold")
    for index, (name, *cells) in enumerate(table.rows):
        grid.add_row(text("  " * (index in table.indented) + name), *map(text, cells))
    heading = [text(table.title, "italic")] if table.title else []
    notes = [Text(), *map(text, table.notes)] if table.notes else []
    return Group(Text(), *heading, grid, *notes)


def analysis_view(view: View[Any]) -> Group:
    heading = [text(view.name, "bold"), *[_MOCK] * view.mock, text(view.describe())]
    return Group(*heading, *map(table_view, view.tables()))


def result_view(result: Mapping[str, Any]) -> Group:
    parts: list[RenderableType] = [text(result["title"], "bold")] if result["title"] else []
    parts += [_MOCK] * mock.is_mock(result)
    parts.append(text(f"{result['sites']} sites, {result['rounds']} rounds, {result['scheme']}"))
    if "flow" in result:
        parts.append(table_view(FlowView(result).table()))
    for view in views(result, terse=True).values():
        parts += [Text(), analysis_view(view)]
    return Group(*parts)


def warnings_of(result: Mapping[str, Any]) -> list[str]:
    found = [*[mock.WARNING] * mock.is_mock(result), *result.get("rehearsal", {}).get("notes", [])]
    for name, entry in result["analyses"].items():
        found += [f"Analysis {name!r}: {warning}" for warning in entry["warnings"]]
    return found


def as_text(view: RenderableType) -> str:
    console = Console(width=100, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(view)
    return captured.get().rstrip()

"""What a report says, in order and as plain text, before anything is drawn or written."""

import unicodedata
from dataclasses import dataclass, field, replace
from typing import Any

from veilfit.analyses import views
from veilfit.display import mock, numbers
from veilfit.display.flow import FlowView
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import Document, View
from veilfit.report import account
from veilfit.report.methods import methods

# Even at four bytes a character, a file's name then stays under the usual limit of 255.
_STEM_CHARACTERS = 48
# The stems of the sections that are no analysis.
RESERVED = ("study", "demo")
_SIZES = {"n": "Rows used", "left_out": "Rows left out", "events": "Events"}
_NOTES_KEPT_BACK = (
    "The rehearsal made notes on the sites' rows. They can hold exact counts, so a private fit's "
    "report leaves them out. They are in result.json, under rehearsal."
)


@dataclass
class Section:
    heading: str
    # What the names of its files start with.
    stem: str = ""
    paragraphs: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refused: str | None = None
    tables: list[TextTable] = field(default_factory=list)
    charts: list[Chart] = field(default_factory=list)
    equation: str | None = None
    # The numbers behind the figures, by the name of their CSV file.
    data: dict[str, list[Record]] = field(default_factory=dict)
    # Other files, by their ending.
    attachments: dict[str, bytes] = field(default_factory=dict)
    mock: bool = False


def outline(result: Document) -> list[Section]:
    every = list(views(result).values())
    stems = file_stems([view.name for view in every])
    return [
        _study(result, every),
        *_demo(result.get("demo", {})),
        *map(analysis_section, every, stems),
        Section(
            "What was opened",
            "study",
            list(account.account(result)),
            tables=account.account_tables(result),
        ),
        Section("Methods", paragraphs=methods(result)),
    ]


def file_stems(names: list[str]) -> list[str]:
    """Letters, digits and underscores, distinct even where a file system ignores case."""
    taken, stems = set(RESERVED), []
    for name in names:
        kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in name)
        plain = stem = "_".join(kept.split())[:_STEM_CHARACTERS] or "analysis"
        number = 1
        while _folded(stem) in taken:
            number += 1
            stem = f"{plain}_{number}"
        taken.add(_folded(stem))
        stems.append(stem)
    return stems


def _folded(stem: str) -> str:
    return unicodedata.normalize("NFKD", stem).upper().casefold()


def _study(result: Document, every: list[View[Any]]) -> Section:
    columns = {k: t for k, t in _SIZES.items() if any(k in s.entry for s in every)}
    columns = {"n": _SIZES["n"]} | columns
    table = TextTable(
        ["Analysis", *columns.values()], [], key="rows", title="Rows used and left out"
    )
    for view in every:
        sizes = {key: view.entry.get(key) for key in columns}
        about = "about " * view.private
        cells = [about + numbers.count(sizes[k]) if k in view.entry else "" for k in columns]
        name = f"{view.name} ({view.title})"
        table.add(name, *(["Refused"] if view.result.refused else cells))
        table.records.append({"analysis": view.name, **sizes, "noisy": view.private})
    table.notes.append(
        "A row is left out of an analysis when it misses a value that is needed, or for another "
        "reason that the methods give."
    )
    if any(view.private for view in every):
        table.notes.append("The counts of a private analysis hold noise.")
    sites = f"{result['sites']} sites: {', '.join(result['site_names'])}."
    placed = {note for view in every for note in view.notes}
    notes = [note for note in result.get("rehearsal", {}).get("notes", []) if note not in placed]
    if notes and all(view.private for view in every):
        notes = [_NOTES_KEPT_BACK]
    section = Section("The study", "study", [sites], notes, tables=[table])
    if "flow" in result:
        flow = FlowView(result)
        section.tables.insert(0, flow.table())
        section.charts.append(flow.chart())
    return section


def _demo(demo: dict[str, Any]) -> list[Section]:
    found = []
    for number, given in enumerate(demo.get("tables", []), 1):
        header, rows = given["header"], given["rows"]
        records = [dict(zip(header, map(_number_or_text, row), strict=True)) for row in rows]
        notes, title = given.get("notes", []), given.get("title", "")
        found.append(TextTable(header, rows, notes, f"table{number}", title, records=records))
    said = "These comparisons use the bundled rows in the clear, so no guarantee covers them."
    return [Section("What the demo measured", "demo", [said], tables=found)] if found else []


def _number_or_text(cell: str) -> float | str:
    try:
        return float(cell.replace(",", ""))
    except ValueError:
        return cell


def analysis_section(view: View[Any], stem: str = "") -> Section:
    entry = view.entry
    notes = [_NOTES_KEPT_BACK] if view.notes and view.private else view.notes
    section = Section(view.name, stem, warnings=[*entry["warnings"], *notes], mock=view.mock)
    if view.result.refused:
        section.refused = entry["refused"]
        return section
    section.paragraphs, section.tables = [view.describe()], view.captioned_tables()
    section.charts = [replace(chart, words=view.characters) for chart in view.charts()]
    section.data = {key: records for key, records in view.records().items() if records}
    section.attachments, section.equation = view.attachments(), view.equation()
    if view.mock:
        # A binary file can say so by its name alone.
        section.attachments = {f"mock.{end}": data for end, data in section.attachments.items()}
        section.equation = section.equation and f"# {mock.LABEL}\n{section.equation}"
    if section.equation:
        section.attachments["txt"] = section.equation.encode()
    return section

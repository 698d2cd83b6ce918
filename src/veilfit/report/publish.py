"""report.html, and the tables and figures beside it."""

import base64
import re
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from veilfit.common.errors import listing
from veilfit.data.mock_mark import COLUMN as MOCK_COLUMN
from veilfit.display import mock
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import Document
from veilfit.report import account
from veilfit.report.exports import as_csv, as_docx
from veilfit.report.html import render_page
from veilfit.report.latex import as_latex
from veilfit.report.outline import RESERVED, Section, file_stems, outline
from veilfit.report.stale import digest, remove_report
from veilfit.report.writing import REPORT, write_whole

_FORMAT_NAMES = {"docx": "Word", "tex": "LaTeX"}
_EXPORT = re.compile(r"(?P<stem>[^-]+)(-.+\.(csv|docx|tex|svg|pdf|png)|(\.mock)?\.safetensors)")


@dataclass(frozen=True)
class _Export:
    name: str
    # By this a later run tells its own file from one that somebody has edited.
    sha256: str


@dataclass(frozen=True)
class _Item:
    """A table or a figure on the page, with its files."""

    caption: str
    files: dict[str, _Export]
    table: TextTable | None = None
    image: str = ""
    narrow: str = ""


@dataclass(frozen=True)
class _Shown:
    section: Section
    items: list[_Item] = field(default_factory=list)
    files: dict[str, _Export] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def publish(result: Document, folder: Path) -> list[str]:
    """Returns warnings: of figures that went wrong, and of exports from an earlier run."""
    edited = remove_report(folder)
    publisher = _Publisher(folder, is_mock := mock.is_mock(result))
    sections = list(map(publisher.section, outline(result)))
    subtitle = f"{result['sites']} sites, {result['rounds']} rounds, veilfit {result['veilfit']}"
    page = render_page(
        "report.html",
        title=f"{mock.STAMP}: " * is_mock + (result["title"] or "Study report"),
        mock_warning=mock.WARNING * is_mock,
        subtitle=subtitle,
        banner=account.REHEARSAL if account.is_rehearsal(result) else "",
        sections=sections,
    )
    write_whole(folder / REPORT, page)
    warnings = [f"Analysis {s.section.heading!r}: {said}" for s in sections for said in s.problems]
    if stale := publisher.stale({shown.section.stem for shown in sections}, edited):
        warnings.append(
            f"{folder} also holds {listing(stale)}, which this result did not write. They were "
            "kept, since they may be your own work."
        )
    return warnings


def named_like_exports(folder: Path, analyses: list[str]) -> list[Path]:
    """The files whose place an export of these analyses, or of their study, may take."""
    stems = {*RESERVED, *file_stems(analyses)}
    return [
        path
        for path in folder.glob("*")
        if ((match := _EXPORT.fullmatch(path.name)) and match["stem"] in stems)
        or (path.suffix == ".txt" and path.stem in stems)
    ]


class _Publisher:
    def __init__(self, folder: Path, is_mock: bool) -> None:
        self._folder, self._is_mock = folder, is_mock
        self._figure_numbers = count(1)
        self._written: set[str] = set()

    def section(self, section: Section) -> _Shown:
        shown = _Shown(section)
        tables = [self._table(section, table) for table in section.tables]
        figures = []
        for chart in section.charts:
            try:
                figures.append(self._figure(section, chart))
            except _NotDrawn as error:
                shown.problems.append(f"The figure {chart.key!r} could not be drawn ({error}).")
        if figures and (unshown := _unshown(section.charts[0].words)):
            shown.problems.append(
                f"No installed font has {unshown[:20]!r}, which figures show as boxes. Install "
                "one, such as Noto, delete fontlist-*.json in the folder that "
                "matplotlib.get_cachedir() names, and run `veilfit report`."
            )
        # The main table and its figures come before the checks.
        shown.items.extend([*tables[:1], *figures, *tables[1:]])
        for key, records in section.data.items():
            file = self._write(f"{section.stem}-{key}.csv", self._csv(records))
            shown.files[f"Data: {key} (CSV)"] = file
        for ending, data in section.attachments.items():
            shown.files[f"The model ({ending})"] = self._write(f"{section.stem}.{ending}", data)
        return shown

    def stale(self, stems: set[str], edited: set[str]) -> list[str]:
        """Files that their names would pass off as this result's exports."""
        others = sorted({path.name for path in self._folder.glob("*")} - self._written)
        return [
            name
            for name in others
            if name in edited or ((m := _EXPORT.fullmatch(name)) and m["stem"] in stems)
        ]

    def _table(self, section: Section, table: TextTable) -> _Item:
        caption = table.title if section.stem in RESERVED else f"{section.heading}. {table.title}"
        header = mock.LABEL * self._is_mock
        files = {
            "csv": self._csv(table.records),
            "docx": as_docx(table, self._marked(caption), header),
            "tex": as_latex(table, self._marked(caption), header),
        }
        exports = self._export(f"{section.stem}-{table.key}", files)
        return _Item(self._marked(table.title), exports, table)

    def _marked(self, caption: str) -> str:
        return f"{mock.STAMP}. {caption}" if self._is_mock else caption

    def _csv(self, records: list[Record]) -> bytes:
        """A mark in every row outlasts sorting, and copying a few."""
        mark = {MOCK_COLUMN: mock.LABEL} if self._is_mock else {}
        return as_csv([record | mark for record in records] or [mark] * self._is_mock)

    def _figure(self, section: Section, chart: Chart) -> _Item:
        from veilfit.display.render import render

        chart = replace(chart, mock=self._is_mock)
        try:
            files, narrow = render(chart), render(chart, ["svg"], narrow=True)
        except Exception as error:
            # Whatever Matplotlib makes of odd numbers, the tables are still worth having.
            raise _NotDrawn(f"{type(error).__name__}: {error}") from error
        caption = f"Figure {next(self._figure_numbers)}. {self._marked(chart.caption)}"
        exports = self._export(f"{section.stem}-{chart.key}", files)
        return _Item(caption, exports, None, _embedded(files["svg"]), _embedded(narrow["svg"]))

    def _export(self, stem: str, files: dict[str, bytes]) -> dict[str, _Export]:
        return {
            _FORMAT_NAMES.get(format, format.upper()): self._write(f"{stem}.{format}", data)
            for format, data in files.items()
        }

    def _write(self, name: str, data: bytes) -> _Export:
        write_whole(self._folder / name, data)
        self._written.add(name)
        return _Export(name, digest(data))


class _NotDrawn(Exception):
    pass


def _embedded(svg: bytes) -> str:
    """As an image, an SVG can run nothing, and its ids cannot clash with another's."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _unshown(characters: str) -> str:
    from veilfit.display.fonts import families_for

    return "".join(c for c, family in families_for(characters).items() if family is None)

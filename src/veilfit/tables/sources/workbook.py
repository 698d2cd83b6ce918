"""Excel and OpenDocument workbooks."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile, is_zipfile

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from veilfit.errors import DataError, listing
from veilfit.tables.numerals import read_text_cells
from veilfit.tables.sources import footer, grid
from veilfit.tables.sources.grid import HEAD_ROWS, Row
from veilfit.tables.sources.request import Request
from veilfit.tables.sources.survey import Place, Survey, column_name, survey_sheet
from veilfit.tables.table import name_key

MAX_CELLS = 100_000_000
# calamine takes 32 bytes for each cell of a sheet's rectangle, however empty that is.
MAX_SPARSE_CELLS = 10_000_000

_VISIBLE = SheetVisibleEnum.Visible
# The style of a cell whose number has nine digits or more.
_HUGE = re.compile(rb' s="[0-9]+"(?=[^>]*>(<f.*?(/>|</f>))?<v>-?([0-9]{9}|[0-9.]+[eE]\+?[0-9]))')


class _OutOfRange(DataError):
    """calamine fails on a whole row if a date or duration in it is huge."""


class _Sheet(NamedTuple):
    cells: CalamineSheet
    # None for an .xls file.
    survey: Survey | None


def read(path: Path, request: Request) -> pd.DataFrame:
    with path.open("rb") as file:
        try:
            return _frame(file, path, request)
        except _OutOfRange:
            if not is_zipfile(file):
                raise
            request.notes.clear()
            return _frame(_with_huge_numbers_plain(ZipFile(file)), path, request)


def _frame(file: IO[bytes], path: Path, request: Request) -> pd.DataFrame:
    try:
        sheet = _Book(file, path, request).table_sheet()
    except (CalamineError, BadZipFile, ParseError, LookupError) as error:
        raise request.error(
            f"cannot read {path} as a workbook ({error}). If it has a password or is really text, "
            "save it again as a plain .xlsx or .csv file."
        ) from None
    if not (rows := list(_rows(sheet.cells, request))):
        raise request.error(f"the sheet in {path} is empty.")
    header = grid.find_header(rows[:HEAD_ROWS], request, "row")
    names = [f"{c:.15g}" if isinstance(c, float) else str(c).strip() for c in header.cells]
    used = {position: names[position] for position in request.keep(names)}
    below = (row for row in rows if row.line > header.line)
    body = list(grid.without_repeated_headers(below, header, request, "row"))
    _fill_merged(sheet, header, body, used, request)
    columns = [np.array([row.cells[position] for row in body], object) for position in used]
    readings = list(map(request.reading, used.values()))
    frame = pd.DataFrame(
        dict(enumerate(read_text_cells(columns, readings, request.options.decimal))),
        index=np.array([row.line for row in body], np.int64),
    )
    frame.columns = pd.Index(used.values(), dtype=object)
    ends = body[:HEAD_ROWS], body[-footer.TAIL_ROWS :]
    frame = footer.without_summaries(frame.infer_objects(), *ends, request, "row")
    for position, name in used.items():
        _check_formulas(sheet.survey, position, name, frame.index, request)
    return frame


class _Book:
    def __init__(self, file: IO[bytes], path: Path, request: Request) -> None:
        self.path, self.request = path, request
        self.archive = ZipFile(file) if is_zipfile(file) else None
        file.seek(0)
        self.book = CalamineWorkbook.from_filelike(file)

    def table_sheet(self) -> _Sheet:
        listed = [s for s in self.book.sheets_metadata if s.typ == SheetTypeEnum.WorkSheet]
        if stated := self.request.options.sheet:
            for found in listed:
                if name_key(found.name) == name_key(stated):
                    return self._load(found.name, self._survey(found.name))
            raise self.request.error(
                f"{self.path} has no sheet {stated!r}. Its sheets are "
                f"{listing([s.name for s in listed])}."
            )
        surveys = {s.name: self._survey(s.name) for s in listed if s.visible == _VISIBLE}
        wanted = {name: s for name, s in surveys.items() if not _holds_only_notes(s)} or surveys
        sheets = [self._load(name, survey) for name, survey in wanted.items()]
        if not (sheets := [sheet for sheet in sheets if sheet.cells.end]):
            raise self.request.error(f"{self.path} is empty.")
        return sheets[0] if len(sheets) == 1 else self._likeliest(sheets)

    def _survey(self, name: str) -> Survey | None:
        if self.archive is None:
            return None
        return survey_sheet(self.archive, self.book.sheet_names.index(name), name)

    def _load(self, name: str, survey: Survey | None) -> _Sheet:
        if survey and _too_large(survey):
            raise self._spans_too_much(name, max(survey.rows), max(survey.columns))
        return _Sheet(self.book.get_sheet_by_name(name), survey)

    def _spans_too_much(self, name: str, row: int, column: int) -> DataError:
        return self.request.error(
            f"sheet {name!r} reaches as far as cell {column_name(column)}{row + 1}, which is too "
            "large to read. Clear what lies outside the table, or save it as CSV or Parquet. If "
            "the table is on another sheet, set sheet in a map file (--map)."
        )

    def _likeliest(self, sheets: list[_Sheet]) -> _Sheet:
        scores = [_promise(sheet.cells, self.request) for sheet in sheets]
        best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
        names = [sheet.cells.name for sheet in best]
        if len(best) > 1:
            raise self.request.error(
                f"the table may be on any of the sheets {listing(list(map(repr, names)))} of "
                f'{self.path}. Set sheet = "{names[0]}", or another, in a map file (--map).'
            )
        self.request.notes.append(f"Of {len(sheets)} sheets, {names[0]!r} was read.")
        return best[0]


def _with_huge_numbers_plain(archive: ZipFile) -> IO[bytes]:
    copy = io.BytesIO()
    with ZipFile(copy, "w", ZIP_DEFLATED, compresslevel=1) as changed:
        for name in archive.namelist():
            changed.writestr(name, _HUGE.sub(b"", archive.read(name)))
    return copy


def _too_large(survey: Survey) -> bool:
    if not survey.rows:
        return False
    span = (max(survey.rows) - min(survey.rows) + 1) * (
        max(survey.columns) - min(survey.columns) + 1
    )
    in_use = len(survey.rows) * len(survey.columns)
    return span > min(MAX_CELLS, max(MAX_SPARSE_CELLS, 2 * in_use))


def _holds_only_notes(survey: Survey | None) -> bool:
    """Whether a sheet that is too large to read has too few cells to be the table."""
    return bool(survey and _too_large(survey) and (len(survey.rows) < 6 or len(survey.columns) < 3))


def _promise(sheet: CalamineSheet, request: Request) -> tuple[int, bool]:
    """How many expected names a sheet's header holds, and whether numbers lie below it."""
    if not (head := list(islice(_rows(sheet, request), HEAD_ROWS))):
        return -1, False
    header = grid.likely_header(head, request)
    below = (row for row in head if row.line > header.line)
    tabular = len(header.filled) > 1 and any(set(row.filled) - row.words for row in below)
    return header.hits(request), tabular


def _rows(sheet: CalamineSheet, request: Request) -> Iterator[Row]:
    if sheet.start is None:
        return
    # calamine gives the empty rows above the first cell, but not the columns to its left.
    margin = [""] * sheet.start[1]
    skipped = set(request.options.skip_lines or ())
    line = 0
    try:
        for line, cells in enumerate(sheet.iter_rows(), 1):
            wanted = line >= (request.options.header_line or 1) and line not in skipped
            if wanted and cells.count("") < len(cells) and any(str(c).strip() for c in cells):
                yield Row(line, margin + cells)
    except BaseException as error:
        # A panic in calamine is no Exception, and its class cannot be imported.
        if type(error).__name__ not in ("OverflowError", "PanicException"):
            raise
        problem = request.error(
            f"row {line + 1} of sheet {sheet.name!r} has a date or duration that is out of range. "
            "Clear the cell, or save the workbook as .xlsx."
        )
        raise _OutOfRange(problem) from None


def _fill_merged(
    sheet: _Sheet, header: Row, body: Sequence[Row], used: Mapping[int, str], request: Request
) -> None:
    """A cell that is merged down holds its value for each of its rows, as on the screen."""
    merged = sheet.survey.merged if sheet.survey else sheet.cells.merged_cell_ranges or ()
    rows: dict[int, Any] = {row.line - 1: row.cells for row in body} if merged else {}
    # A row with a cell of its own in the table's first column, such as a number, is a person.
    first = next(position for position, cell in enumerate(header.cells) if cell != "")
    # For each row, the used columns that it takes from above.
    filled: dict[int, set[int]] = {}
    for (top, left), (bottom, right) in merged:
        if top not in rows or left >= len(rows[top]) or rows[top][left] == "":
            continue
        covered = [name for position, name in used.items() if left < position <= right]
        # A heading across the table is alone in its row.
        if covered and len(Row(top, rows[top]).filled) > 1:
            _reject_merged(covered[0], top, "is merged with the one to its left", request)
        if left in used:
            for row in filter(rows.__contains__, range(top + 1, bottom + 1)):
                rows[row][left] = rows[top][left]
                filled.setdefault(row, set()).add(left)
    for row, positions in sorted(filled.items()):
        if all(position in positions or rows[row][position] == "" for position in (first, *used)):
            problem = "is merged with the one above, and the row may be the same person's"
            _reject_merged(used[min(positions)], row, problem, request)
            break


def _reject_merged(name: str, row: int, problem: str, request: Request) -> None:
    request.reject(
        f"the cell of column {name!r} {problem}. Unmerge the cells, so that each row holds "
        "its own values.",
        "row",
        [row + 1],
    )


def _check_formulas(
    survey: Survey | None, position: int, name: str, lines: "pd.Index[int]", request: Request
) -> None:
    """Neither an error nor a formula without a result is an empty cell."""
    if survey is None:
        if "" in request.mapped_codes(name) and not request.confirmed(name):
            raise request.error(
                f"the map gives the empty cells of {name!r} a value, and in an .xls file errors "
                "such as #N/A look empty. Save it as .xlsx, or if the column has no errors, set "
                "confirmed = true for it."
            )
        return

    def among(places: Sequence[Place]) -> list[int]:
        return sorted(row + 1 for row, column in places if column == position and row + 1 in lines)

    if uncalculated := among(survey.uncalculated):
        request.reject(
            f"column {name!r} holds a formula that was never calculated. Open the workbook in a "
            "spreadsheet program, recalculate it and save it.",
            "row",
            uncalculated,
        )
    if request.mapped_codes(name):
        request.withheld[name] = pd.Series("#N/A", among(survey.errors), object)

"""Which sheet of a workbook holds the table, and its rows."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple
from zipfile import ZipFile

from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from veilfit.common.errors import DataError, listing
from veilfit.data.sources import grid
from veilfit.data.sources.grid import HEAD_ROWS, Row
from veilfit.data.sources.request import Request
from veilfit.data.sources.survey import SheetSurvey, column_name, survey_sheet
from veilfit.data.table import name_key

MAX_CELLS = 100_000_000
# calamine takes 32 bytes for each cell of a sheet's rectangle, however empty that is.
MAX_SPARSE_CELLS = 10_000_000

_VISIBLE = SheetVisibleEnum.Visible


class DateOutOfRange(DataError):
    """calamine fails on a whole row if a date or duration in it is huge."""


class Sheet(NamedTuple):
    cells: CalamineSheet
    # None for an .xls file.
    survey: SheetSurvey | None


class Book:
    def __init__(self, file: IO[bytes], path: Path, request: Request) -> None:
        self.path, self.request = path, request
        self.archive = ZipFile(file) if is_archive(file) else None
        file.seek(0)
        self.book = CalamineWorkbook.from_filelike(file)

    def table_sheet(self) -> Sheet:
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

    def _survey(self, name: str) -> SheetSurvey | None:
        if self.archive is None:
            return None
        return survey_sheet(self.archive, self.book.sheet_names.index(name), name)

    def _load(self, name: str, survey: SheetSurvey | None) -> Sheet:
        if survey and _too_large(survey):
            raise self._spans_too_much(name, max(survey.rows), max(survey.columns))
        return Sheet(self.book.get_sheet_by_name(name), survey)

    def _spans_too_much(self, name: str, row: int, column: int) -> DataError:
        return self.request.error(
            f"sheet {name!r} reaches as far as cell {column_name(column)}{row + 1}, which is too "
            "large to read. Clear what lies outside the table, or save it as CSV or Parquet. If "
            "the table is on another sheet, set sheet in a map file (--map)."
        )

    def _likeliest(self, sheets: list[Sheet]) -> Sheet:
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


def is_archive(file: IO[bytes]) -> bool:
    """Not `is_zipfile`, which finds the theme that an .xls file may hold."""
    file.seek(0)
    return file.read(2) == b"PK"


def _too_large(survey: SheetSurvey) -> bool:
    if not survey.rows:
        return False
    span = (max(survey.rows) - min(survey.rows) + 1) * (
        max(survey.columns) - min(survey.columns) + 1
    )
    in_use = len(survey.rows) * len(survey.columns)
    return span > min(MAX_CELLS, max(MAX_SPARSE_CELLS, 2 * in_use))


def _holds_only_notes(survey: SheetSurvey | None) -> bool:
    """Whether a sheet that is too large to read has too few cells to be the table."""
    return bool(survey and _too_large(survey) and (len(survey.rows) < 6 or len(survey.columns) < 3))


def _promise(sheet: CalamineSheet, request: Request) -> tuple[int, bool]:
    """How many expected names a sheet's header holds, and whether numbers lie below it."""
    if not (head := list(islice(sheet_rows(sheet, request), HEAD_ROWS))):
        return -1, False
    header = grid.likely_header(head, request)
    below = (row for row in head if row.line > header.line)
    tabular = len(header.filled) > 1 and any(set(row.filled) - row.words for row in below)
    return header.hits(request), tabular


def sheet_rows(sheet: CalamineSheet, request: Request) -> Iterator[Row]:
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
        raise DateOutOfRange(problem) from None

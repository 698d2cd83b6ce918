"""Excel and OpenDocument workbooks."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import ParseError
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import numpy as np
import pandas as pd
from python_calamine import (
    CalamineError,
)

from veilfit.data.numerals import read_text_cells
from veilfit.data.sources import footer, grid
from veilfit.data.sources.grid import HEAD_ROWS, Row
from veilfit.data.sources.request import Request
from veilfit.data.sources.sheets import Book, DateOutOfRange, Sheet, is_archive, sheet_rows
from veilfit.data.sources.survey import Place, SheetSurvey

# The style of a cell whose number has nine digits or more.
_HUGE = re.compile(rb' s="[0-9]+"(?=[^>]*>(<f.*?(/>|</f>))?<v>-?([0-9]{9}|[0-9.]+[eE]\+?[0-9]))')


def read(path: Path, request: Request) -> pd.DataFrame:
    with path.open("rb") as file:
        try:
            return _frame(file, path, request)
        except DateOutOfRange:
            if not is_archive(file):
                raise
            request.notes.clear()
            return _frame(_with_huge_numbers_plain(ZipFile(file)), path, request)


def _frame(file: IO[bytes], path: Path, request: Request) -> pd.DataFrame:
    try:
        sheet = Book(file, path, request).table_sheet()
    except (CalamineError, BadZipFile, ParseError, LookupError) as error:
        raise request.error(
            f"cannot read {path} as a workbook ({error}). If it has a password or is really text, "
            "save it again as a plain .xlsx or .csv file."
        ) from None
    if not (rows := list(sheet_rows(sheet.cells, request))):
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


def _with_huge_numbers_plain(archive: ZipFile) -> IO[bytes]:
    copy = io.BytesIO()
    with ZipFile(copy, "w", ZIP_DEFLATED, compresslevel=1) as changed:
        for name in archive.namelist():
            changed.writestr(name, _HUGE.sub(b"", archive.read(name)))
    return copy


def _fill_merged(
    sheet: Sheet, header: Row, body: Sequence[Row], used: Mapping[int, str], request: Request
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
    survey: SheetSurvey | None, position: int, name: str, lines: "pd.Index[int]", request: Request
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

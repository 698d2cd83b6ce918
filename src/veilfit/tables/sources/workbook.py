"""Excel and OpenDocument workbooks."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from veilfit.errors import listing
from veilfit.tables.numerals import read_text_cells
from veilfit.tables.sources import footer, grid
from veilfit.tables.sources.grid import HEAD_ROWS, Row
from veilfit.tables.sources.request import Request
from veilfit.tables.table import name_key

# One stray cell in a far corner makes a sheet this large.
MAX_CELLS = 100_000_000


def read(path: Path, request: Request) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            rows = list(_rows(_sheet(CalamineWorkbook.from_filelike(file), path, request), request))
    except CalamineError as error:
        raise request.error(
            f"cannot read {path} as a workbook ({error}). If it has a password or is really text, "
            "save it again as a plain .xlsx or .csv file."
        ) from None
    if not rows:
        raise request.error(f"the sheet in {path} is empty.")
    header = grid.find_header(rows[:HEAD_ROWS], request, "row")
    names = [f"{c:.15g}" if isinstance(c, float) else str(c).strip() for c in header.cells]
    kept = request.keep(names)
    body = [row for row in rows if row.line > header.line]
    columns = [np.array([row.cells[position] for row in body], object) for position in kept]
    frame = pd.DataFrame(
        dict(enumerate(read_text_cells(columns, request.options.decimal))),
        index=np.array([row.line for row in body], np.int64),
    )
    frame.columns = pd.Index([names[position] for position in kept], dtype=object)
    ends = body[:HEAD_ROWS], body[-footer.TAIL_ROWS :]
    return footer.without_summaries(frame.infer_objects(), *ends, request, "row")


def _sheet(book: CalamineWorkbook, path: Path, request: Request) -> CalamineSheet:
    if stated := request.options.sheet:
        for name in book.sheet_names:
            if name_key(name) == name_key(stated):
                return book.get_sheet_by_name(name)
        raise request.error(
            f"{path} has no sheet {stated!r}. Its sheets are {listing(book.sheet_names)}."
        )
    shown = (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible)
    sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.end]
    if not sheets:
        raise request.error(f"{path} is empty.")
    if len(sheets) == 1:
        return sheets[0]
    scores = [_promise(sheet, request) for sheet in sheets]
    best = [sheet for sheet, score in zip(sheets, scores, strict=True) if score == max(scores)]
    if len(best) > 1:
        raise request.error(
            f"the table may be on any of the sheets {listing([repr(s.name) for s in best])} of "
            f'{path}. Set sheet = "{best[0].name}", or another, in a map file (--map).'
        )
    request.notes.append(f"Of {len(sheets)} sheets, {best[0].name!r} was read.")
    return best[0]


def _promise(sheet: CalamineSheet, request: Request) -> tuple[int, bool]:
    """How many expected names a sheet's header holds, and whether numbers lie below it."""
    if not (head := list(islice(_rows(sheet, request), HEAD_ROWS))):
        return -1, False
    header = grid.likely_header(head, request)
    below = (row for row in head if row.line > header.line)
    tabular = len(header.filled) > 1 and any(set(row.filled) - row.words for row in below)
    return header.hits(request), tabular


def _rows(sheet: CalamineSheet, request: Request) -> Iterator[Row]:
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise request.error(
            f"sheet {sheet.name!r} spans over {MAX_CELLS:,} cells. Clear what lies outside the "
            "table, or save it as Parquet."
        )
    skipped = set(request.options.skip_lines or ())
    for line, cells in enumerate(sheet.to_python(skip_empty_area=False), 1):
        wanted = line >= (request.options.header_line or 1) and line not in skipped
        if wanted and any(str(cell).strip() for cell in cells):
            yield Row(line, cells)

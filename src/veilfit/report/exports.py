"""A table as CSV and as a Word document."""

import csv
from collections.abc import Sequence
from io import BytesIO, StringIO
from typing import Any

from veilfit.common.text import printable
from veilfit.display.table import Record, TextTable

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_SIGNS = ("=", "+", "-", "@")


def as_csv(records: Sequence[Record]) -> bytes:
    """Numbers in full. The byte-order mark tells Excel that the text is UTF-8."""
    columns = list(dict.fromkeys(key for record in records for key in record))
    writer = csv.writer(text := StringIO())
    writer.writerow(map(_csv_cell, columns))
    writer.writerows([_csv_cell(record.get(key)) for key in columns] for record in records)
    return text.getvalue().encode("utf-8-sig")


def _csv_cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text


def as_docx(table: TextTable, caption: str, page_header: str = "") -> bytes:
    """A journal's table: rules above and below the header and at the foot, and no others."""
    from docx import Document
    from docx.enum.text import WD_ALIGN_PARAGRAPH
    from docx.oxml import OxmlElement
    from docx.shared import Cm, Pt

    document = Document()
    about = document.core_properties
    about.author, about.comments, about.title = "", "", printable(caption)[:255]
    normal = document.styles["Normal"]
    normal.font.name, normal.font.size = "Calibri", Pt(10)
    normal.paragraph_format.space_before = normal.paragraph_format.space_after = Pt(2)
    normal.paragraph_format.line_spacing = 1
    section = document.sections[0]
    section.left_margin = section.right_margin = Cm(2)
    if page_header:
        section.header.paragraphs[0].add_run(page_header).bold = True
    heading = document.add_paragraph()
    heading.add_run(printable(caption)).bold = True
    heading.paragraph_format.keep_with_next = True

    grid = document.add_table(rows=0, cols=len(table.header))
    for column, share in zip(grid.columns, table.shares, strict=True):
        column.width = Cm(17.5 * share)
    for index, cells in enumerate([table.header, *table.rows], -1):
        row = grid.add_row()
        heads = index + 1 in table.indented and index not in table.indented
        if index < 0:
            row._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))
        for position, (cell, words) in enumerate(zip(row.cells, cells, strict=True)):
            paragraph = cell.paragraphs[0]
            paragraph.add_run(printable(words)).bold = index < 0 or (heads and not position) or None
            if position:
                paragraph.alignment = WD_ALIGN_PARAGRAPH.RIGHT
            if not position and index in table.indented:
                paragraph.paragraph_format.left_indent = Cm(0.4)
            if index in (-1, len(table.rows) - 1):
                _rule(cell, ("top", "bottom") if index < 0 else ("bottom",))
    for note in table.notes:
        document.add_paragraph().add_run(printable(note)).font.size = Pt(8.5)
    document.save(buffer := BytesIO())
    return buffer.getvalue()


def _rule(cell: Any, sides: Sequence[str]) -> None:
    # python-docx has no call for borders.
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    borders = OxmlElement("w:tcBorders")
    for side in sides:
        borders.append(OxmlElement(f"w:{side}", {qn("w:val"): "single", qn("w:sz"): "6"}))
    cell._tc.get_or_add_tcPr().append(borders)

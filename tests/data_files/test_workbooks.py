"""What a sheet shows on the screen, and does not store as plain cells."""

import struct
from zipfile import ZipFile

import openpyxl
import pytest

from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.plan.columns import Column

BLANK_IS_NO = 'columns.x.codes = { "" = 0 }'


def xlsx(export, rows, change=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    book.save(path := export.folder / "site.xlsx")
    return path


def archive(path, members):
    with ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def replaced(path, old, new):
    with ZipFile(path) as file:
        return archive(path, {name: file.read(name).replace(old, new) for name in file.namelist()})


def merging(*ranges):
    return lambda sheet: [sheet.merge_cells(cells) for cells in ranges]


def test_a_cell_that_is_merged_down_counts_for_each_row(export):
    rows = [["Title"], [None, "y", "x"], [None, 1, 7], [None, 2], [None, 3], [None, 4]]
    path = xlsx(export, rows, merging("A1:C1", "C3:C5"))
    assert export.numbers(export.table(path)) == [7, 7, 7, None]


@pytest.mark.parametrize("ranges", [("A2:A3", "B2:B3"), ("A2:B2",)])
def test_merged_cells_that_may_double_or_lose_a_value(export, ranges):
    rows = [["y", "x", "note"], [1, 7, "seen"], [None, None, "twice"], [2, 8]]
    with pytest.raises(DataError, match=r"is merged.*Unmerge"):
        export.table(xlsx(export, rows, merging(*ranges)))


def test_an_error_is_missing_but_not_empty(export):
    path = xlsx(export, [["y", "x"], [1, 1], [2, None], [3, "#N/A"]])
    assert export.numbers(export.table(path)) == [1, None, None]
    assert export.numbers(export.table(path, site_map=BLANK_IS_NO)) == [1, 0, None]


@pytest.mark.parametrize("stored", [b"<v></v>", b"<v>0</v>", b""])
def test_formulas_that_were_never_calculated(export, stored):
    path = xlsx(export, [["y", "x", "z"], [1, "=A2*2", 5], [2, "=A3*2", 6]])
    replaced(replaced(path, b"<v />", b"<v></v>"), b"<v></v>", stored)
    with pytest.raises(DataError, match=r"row 2: column 'x'.*never calculated.*row 3"):
        export.table(path)
    assert export.numbers(export.table(path, "y ~ z"), "z") == [5, 6]


def test_formulas_that_were_calculated(export):
    path = replaced(xlsx(export, [["y", "x"], [0, "=A2"], [2, "=A3"]]), b"<v />", b"<v></v>")
    replaced(replaced(path, b"A2</f><v>", b"A2</f><v>0"), b"A3</f><v>", b"A3</f><v>2")
    assert export.numbers(export.table(path)) == [0, 2]


def test_two_ticked_boxes_are_no_fraction(export):
    path = xlsx(export, [["y", "x"], [0.5, 1], [1.5, "1,2"]])
    assert cells.codes(export.table(path), "x", Column(levels=[1, "1,2"])).tolist() == [0, 1]
    with pytest.raises(DataError, match=r"'1,2'.*Set decimal"):
        export.numbers(export.table(path))
    assert export.numbers(export.table(path, site_map='decimal = ","')) == [1, 1.2]
    assert export.numbers(export.table(xlsx(export, [["y", "x"], [1, "68,5"]]))) == [68.5]


@pytest.mark.parametrize("number", [1e12, -1e12])
@pytest.mark.parametrize("display", ["[h]:mm", "[h]:mm:ss"])
def test_a_huge_duration_in_an_unused_column(export, number, display):
    def format_it(sheet):
        sheet["C2"].number_format = display

    path = xlsx(export, [["y", "x", "stay"], [1, 2, number]], format_it)
    assert export.numbers(export.table(path)) == [2]


def test_a_repeated_header_is_no_row(export):
    path = xlsx(export, [["y", "x"], [1, 2], ["y", "x"], [3, 4]])
    assert export.numbers(export.table(path)) == [2, 4]


def test_a_note_in_a_far_corner(export):
    rows = [["y", "x"], [1, 2]]
    with pytest.raises(DataError, match="as far as cell CQ1048576"):
        export.table(xlsx(export, rows, lambda sheet: sheet.cell(1_048_576, 95, "note")))

    def on_another_sheet(sheet):
        notes = sheet.parent.create_sheet("Notes")
        notes["A1"] = notes["XFD1048576"] = "note"

    assert export.numbers(export.table(xlsx(export, rows, on_another_sheet))) == [2]


def ods(export, *rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    header = "".join(
        f'<table:table-cell office:value-type="string"><text:p>{name}</text:p></table:table-cell>'
        for name in "yx"
    )
    body = "".join(f"<table:table-row>{row}</table:table-row>" for row in (header, *rows))
    content = (
        f"<office:document-content {spaces}><office:body><office:spreadsheet>"
        f'<table:table table:name="Data">{body}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    members = {"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}
    members |= {"META-INF/manifest.xml": "<manifest/>", "content.xml": content}
    return archive(export.folder / "site.ods", members)


@pytest.mark.slow
def test_an_open_document_sheet(export):
    one = '<table:table-cell office:value-type="float" office:value="1" {}/>'.format
    path = ods(export, one("") + one('table:number-rows-spanned="2"'), one(""), one(""))
    assert export.numbers(export.table(path)) == [1, 1, None]
    with pytest.raises(DataError, match="never calculated"):
        export.table(ods(export, one("") + '<table:table-cell table:formula="of:=1+1"/>'))
    gap = '</table:table-row><table:table-row table:number-rows-repeated="1048573">'
    far = '<table:table-cell table:number-columns-repeated="94"/>' + one("")
    with pytest.raises(DataError, match="cell CQ1048576"):
        export.table(ods(export, one("") + gap + "<table:table-cell/>", far))


def record(kind, body=b""):
    """As in [MS-XLSB], for a body of under 128 bytes."""
    return (
        bytes([kind] if kind < 128 else [kind & 127 | 128, kind >> 7]) + bytes([len(body)]) + body
    )


def wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def test_a_binary_workbook_with_a_chart_sheet(export):
    def cell(column, value):
        place = struct.pack("<2I", column, 0)
        if value == "#N/A":
            return record(3, place + b"\x2a")
        is_text = isinstance(value, str)
        return (
            record(6, place + wide(value))
            if is_text
            else record(5, place + struct.pack("<d", value))
        )

    rows = [["y", "x"], [1, 7], [2], [3, "#N/A"], [4]]
    sheet = record(129) + record(148, struct.pack("<4I", 0, 4, 0, 1)) + record(145)
    for number, row in enumerate(rows):
        sheet += record(0, struct.pack("<I", number) + bytes(13))
        sheet += b"".join(cell(*pair) for pair in enumerate(row))
    sheet += record(146) + record(176, struct.pack("<4I", 1, 2, 1, 1)) + record(130)
    parts = {"Chart": "chartsheets/sheet1.bin", "Data": "worksheets/sheet1.bin"}
    listed = b"".join(record(156, bytes(8) + wide(name) + wide(name)) for name in parts)
    links = "".join(f'<Relationship Id="{name}" Target="{part}"/>' for name, part in parts.items())
    members = {
        "_rels/.rels": '<Relationships><Relationship Id="1" Target="xl/workbook.bin" Type="http://'
        'schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>',
        "xl/workbook.bin": record(131)
        + record(143)
        + listed
        + record(144)
        + record(157)
        + record(132),
        "xl/_rels/workbook.bin.rels": f"<Relationships>{links}</Relationships>",
        "xl/chartsheets/sheet1.bin": record(129) + record(130),
        "xl/worksheets/sheet1.bin": sheet,
    }
    path = archive(export.folder / "site.xlsb", members)
    assert export.numbers(export.table(path, site_map=BLANK_IS_NO)) == [7, 7, None, 0]

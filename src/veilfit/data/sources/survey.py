"""What calamine does not tell of a sheet, or would tell only after taking gigabytes.

It lays a sheet out as one rectangle, and gives errors and uncalculated formulas as empty cells.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO
from xml.etree import ElementTree
from zipfile import ZipFile

# A row and a column, each from 0.
Place = tuple[int, int]

_BLOCK = 1 << 22


@dataclass
class SheetSurvey:
    # Those that hold a cell.
    rows: set[int] = field(default_factory=set)
    columns: set[int] = field(default_factory=set)
    errors: list[Place] = field(default_factory=list)
    uncalculated: list[Place] = field(default_factory=list)
    # The first and the last cell of each merged range.
    merged: list[tuple[Place, Place]] = field(default_factory=list)

    def add(self, place: Place) -> None:
        self.rows.add(place[0])
        self.columns.add(place[1])


def column_name(column: int) -> str:
    higher, letter = divmod(column, 26)
    return (column_name(higher - 1) if higher else "") + chr(ord("A") + letter)


def survey_sheet(book: ZipFile, position: int, name: str) -> SheetSurvey:
    """`position` counts every sheet of the workbook, from 0."""
    if "content.xml" in book.namelist():
        with book.open("content.xml") as content:
            return _open_document(content, name)
    if "xl/workbook.bin" in book.namelist():
        with book.open("xl/workbook.bin") as index:
            sheets = [body for kind, body in _records(index) if kind == _SHEET]
        length = int.from_bytes(sheets[position][8:12], "little")
        link = sheets[position][12 : 12 + 2 * length].decode("utf-16-le")
        with _linked(book, "workbook.bin", link) as sheet:
            return _binary(sheet)
    workbook = ElementTree.fromstring(book.read(_member(book, "workbook.xml")))
    entry = workbook.findall("{*}sheets/{*}sheet")[position]
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    # Libraries that cannot calculate set this, and store 0 for each formula.
    unsure = any(e.get("fullCalcOnLoad") in ("1", "true") for e in workbook.findall("{*}calcPr"))
    with _linked(book, "workbook.xml", link) as sheet:
        return _xml(sheet, unsure)


def _member(book: ZipFile, ending: str) -> str:
    for name in book.namelist():
        if f"/{name}".replace("\\", "/").lower().endswith(f"/{ending}".lower()):
            return name
    raise KeyError(ending)


def _linked(book: ZipFile, workbook: str, link: str) -> IO[bytes]:
    links = ElementTree.fromstring(book.read(_member(book, f"_rels/{workbook}.rels")))
    targets = {entry.get("Id"): entry.get("Target", "") for entry in links}
    return book.open(_member(book, targets[link].lstrip("./")))


# An .xlsx sheet. Patterns take a tenth of the time that an XML parser's events do.

_FILLED = re.compile(rb'[<:]c\s[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>(?!</)')
_ERROR = re.compile(rb'[<:]c(\s[^>]*?\bt="e"[^>]*)>')
_FORMULA = re.compile(
    rb"[<:]c(\s[^>]*)(?<!/)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*"
    rb"(<(?:\w+:)?(?:v|is)\b[^>]*>([^<]*))?"
)
_REFERENCE = re.compile(rb'\br="([A-Z]+)([0-9]+)"')
_MERGED = re.compile(rb'mergeCell\s[^>]*?ref="([A-Z]+)([0-9]+):([A-Z]+)([0-9]+)"')


def _xml(sheet: IO[bytes], unsure: bool) -> SheetSurvey:
    found = SheetSurvey()
    zeros: list[Place] = []
    calculated: set[int] = set()
    for block in _whole_rows(sheet):
        cells = _FILLED.findall(block)
        found.columns.update(map(_column, {letters for letters, _ in cells}))
        found.rows.update(int(digits) - 1 for digits in {digits for _, digits in cells})
        found.merged += [(_place(*ends[:2]), _place(*ends[2:])) for ends in _MERGED.findall(block)]
        for attributes in _ERROR.findall(block) if b't="e"' in block else ():
            found.errors += [_place(*cell) for cell in _REFERENCE.findall(attributes)]
        formulas = _FORMULA.findall(block) if re.search(rb"[<:]f[ >/]", block) else ()
        for attributes, stored, value in formulas:
            for place in (_place(*cell) for cell in _REFERENCE.findall(attributes)):
                is_text = re.search(rb'\bt="(str|inlineStr)"', attributes)
                if not (value or (stored and is_text)):
                    found.uncalculated.append(place)
                elif unsure and value == b"0":
                    zeros.append(place)
                else:
                    calculated.add(place[1])
    found.uncalculated += [place for place in zeros if place[1] not in calculated]
    return found


def _whole_rows(sheet: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while block := sheet.read(_BLOCK):
        whole, end, rest = (rest + block).rpartition(b"row>")
        yield whole + end
    yield rest


def _column(letters: bytes) -> int:
    return (
        sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1
    )


def _place(letters: bytes, digits: bytes) -> Place:
    return int(digits) - 1, _column(letters)


# An .xlsb sheet, by the record types of [MS-XLSB].

_ROW, _SHEET, _MERGE = 0, 156, 176
_VALUES, _ERRORS = range(2, 12), (3, 11)


def _binary(sheet: IO[bytes]) -> SheetSurvey:
    found, row = SheetSurvey(), 0
    for kind, body in _records(sheet):
        if kind == _ROW:
            row = int.from_bytes(body[:4], "little")
        elif kind in _VALUES:
            found.add(place := (row, int.from_bytes(body[:4], "little")))
            if kind in _ERRORS:
                found.errors.append(place)
        elif kind == _MERGE:
            top, bottom, left, right = struct.unpack("<4I", body)
            found.merged.append(((top, left), (bottom, right)))
    return found


def _records(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    data, at = file.read(), 0

    def number() -> int:
        """Seven bits a byte, for as long as the eighth is set."""
        nonlocal at
        value = shift = 0
        while True:
            byte, at = data[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(data):
        kind, size = number(), number()
        yield kind, data[at : at + size]
        at += size


# An .ods sheet.

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"
_CALC_TYPE = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}value-type"


def _open_document(content: IO[bytes], name: str) -> SheetSurvey:
    found, row = SheetSurvey(), 0
    for _, element in ElementTree.iterparse(content):
        if element.tag == f"{_TABLE}table":
            if element.get(f"{_TABLE}name") == name:
                break
            found, row = SheetSurvey(), 0
        elif element.tag == f"{_TABLE}table-row":
            rows = range(row, row + _count(element, "rows-repeated"))
            column = 0
            for cell in element:
                columns = range(column, column + _count(cell, "columns-repeated"))
                _add_open_cell(found, cell, rows, columns)
                column = columns.stop
            row = rows.stop
            element.clear()
    return found


def _add_open_cell(
    found: SheetSurvey, cell: ElementTree.Element, rows: range, columns: range
) -> None:
    if cell.get(_VALUE_TYPE):
        found.rows.update(rows)
        found.columns.update(columns)
    elif cell.get(f"{_TABLE}formula") and not len(cell):
        found.uncalculated.append((rows[0], columns[0]))
    if cell.get(_CALC_TYPE) == "error":
        found.errors += [(row, column) for row in rows for column in columns]
    down, across = _count(cell, "rows-spanned"), _count(cell, "columns-spanned")
    if down * across > 1:
        found.merged += [((r, columns[0]), (r + down - 1, columns[0] + across - 1)) for r in rows]


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))

"""CSV and its relatives, plain or gzipped.

The csv module splits the rows, since pandas pads a short row in silence and loses line numbers.
"""

import csv
import gzip
import io
import re
from array import array
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit

from veilfit.data.numerals import read_columns
from veilfit.data.sources import footer, grid
from veilfit.data.sources.grid import HEAD_ROWS, Row
from veilfit.data.sources.quotes import without_swallowed_rows
from veilfit.data.sources.request import Request

MAX_BYTES = 2 << 30
# Tried in turn, after a byte-order mark. The last fits any bytes, so digits can always be read.
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
# In order of trust: a comma also turns up inside numbers and words.
_SEPARATORS = "\t;|,"
_BATCH_CELLS = 200_000
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"\xfd7zXZ", b"BZh9", b"7z\xbc\xaf")
_BINARY = (*_ARCHIVES, b"\xd0\xcf\x11\xe0", b"PAR1", b"SQLite format", b"%PDF")


def read(path: Path, request: Request) -> pd.DataFrame:
    data = _utf8(path, request)
    stated = re.match(rb'"?sep=([ -~\t])"?[ ,;\t]*[\r\n]', data)
    separator = request.options.separator or (stated and stated[1].decode())
    separator = separator or max(_SEPARATORS, key=lambda s: _fit(data, s, request))
    if b'" ' in data and separator != " ":
        data = re.sub(rb'" +(?=[\r\n]|$|%b)' % re.escape(separator.encode()), b'"', data)
    rows = _rows(data, separator, request, first=2 if stated else 1)
    try:
        return _frame(rows, data, separator, request, path)
    except _Unsplit as error:
        raise request.error(
            f"the row that starts on line {error.args[0]} has a quote mark that is never closed, "
            f"text after a closing one, or a cell of over {csv.field_size_limit():,} characters. "
            'Write a quote inside a cell as "", or list the line under skip_lines in a map file.'
        ) from None


def _utf8(path: Path, request: Request) -> bytes:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        data = bytearray()
        while len(data) <= MAX_BYTES and (block := file.read(1 << 24)):
            data += block
    if len(data) > MAX_BYTES:
        raise request.error(f"{path} holds over {MAX_BYTES >> 30} GB of text. Save it as Parquet.")
    if data.startswith(_BINARY):
        raise request.error(
            f"{path} is not text. Give it the ending of its format, such as .xlsx or .parquet; "
            "unpack an archive; export R's own files as CSV; name a database by its URL."
        )
    text = _decode(data, path, request)
    # Joined exports each bring their own byte-order mark.
    return text.replace("\ufeff", "").removesuffix("\x1a").replace("\0", " ").encode()


def _decode(data: bytearray, path: Path, request: Request) -> str:
    if stated := request.options.encoding:
        try:
            return data.decode(stated)
        except UnicodeError:
            raise request.error(
                f"{path} is not {stated} text. Correct encoding in the map file."
            ) from None
    if not data.strip(b"\xef\xbb\xbf\xff\xfe"):
        return ""
    decoded = UnicodeDammit(bytes(data), user_encodings=_ENCODINGS)
    if decoded.original_encoding in _ENCODINGS[1:]:
        request.notes.append(
            "The file is not UTF-8, and was read as Western European text. If it is in another "
            "script, set encoding in a map file (--map)."
        )
    return decoded.unicode_markup or ""


class _Unsplit(Exception):
    """The row that starts on this line cannot be split into cells."""


def _rows(data: bytes, separator: str, request: Request, first: int = 1) -> Iterator[Row]:
    """The rows that hold anything, each with the line that it starts on."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    line = request.options.header_line or first
    above = line - 1
    skipped = set(request.options.skip_lines or ())
    if skipped:
        kept: Iterator[str] = ("" if n in skipped else text for n, text in enumerate(lines, 1))
    else:
        kept = lines
    reader = csv.reader(
        islice(kept, above, None), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            after = above + reader.line_num + 1
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield Row(line, cells, after - line)
            line = after
    except csv.Error:
        raise _Unsplit(line) from None


def _fit(data: bytes, separator: str, request: Request) -> tuple[int, int]:
    """How many expected names a separator reveals, and how many rows it splits alike."""
    head: list[Row] = []
    if separator.encode() in data:
        with suppress(_Unsplit):
            for row in islice(_rows(data, separator, request), HEAD_ROWS):
                head.append(row)
    widths = Counter(len(row.cells) for row in head if len(row.cells) > 1)
    if not widths:
        return 0, int(separator == ",")
    hits = grid.likely_header(head, request).hits(request) if request.expected else 0
    return hits, max(widths.values())


def _frame(
    rows: Iterator[Row], data: bytes, separator: str, request: Request, path: Path
) -> pd.DataFrame:
    if not (head := list(islice(rows, HEAD_ROWS))):
        where = " from header_line on" if request.options.header_line else ""
        raise request.error(f"{path} is empty{where}.")
    header = grid.find_header(head, request, "line")
    names = [name.strip() for name in header.cells]
    kept = request.keep(names)
    below = [row for row in head if row.line > header.line]
    body = grid.without_repeated_headers(chain(below, rows), header, request, "line")
    body = without_swallowed_rows(body, header, separator, data, request)
    body = _even(body, header, below, separator, request)
    lines = array("q")
    parts: list[list[pa.Array]] = [[] for _ in kept]
    tail: deque[Row] = deque(maxlen=footer.TAIL_ROWS)
    width = max(kept, default=0) + 1
    while True:
        cells: list[str] = []
        for row in islice(body, max(1000, _BATCH_CELLS // width)):
            tail.append(row)
            lines.append(row.line)
            cells += row.cells[:width]
        if not cells:
            break
        for part, position in zip(parts, kept, strict=True):
            part.append(pa.array(cells[position::width], pa.string()))
    texts = [pa.chunked_array(part, pa.string()) for part in parts]
    readings = [request.reading(names[position]) for position in kept]
    read = read_columns(texts, readings, request.options.decimal, separator)
    frame = pd.DataFrame(dict(enumerate(read)), index=np.array(lines, np.int64))
    frame.columns = pd.Index([names[position] for position in kept], dtype=object)
    return footer.without_summaries(frame, below, list(tail), request, "line")


def _even(
    rows: Iterator[Row], header: Row, below: list[Row], separator: str, request: Request
) -> Iterator[Row]:
    """Rejects rows with too few or too many cells, whose values would land in other columns."""
    width = len(header.cells)
    named = max(position for position, name in enumerate(header.cells, 1) if name.strip())
    # Either the header or all the rows may end in spare separators.
    usual = Counter(len(row.cells) for row in below).most_common(1)
    spare = max(named, usual[0][0]) if usual else width
    uneven: list[int] = []
    found = 0
    for row in rows:
        count = len(row.cells)
        if count == width or (count == spare and not "".join(row.cells[width:]).strip()):
            yield row
        else:
            found = found or count
            uneven.append(row.line)
    if uneven:
        request.reject(
            f"the row has {found} cell{'s' * (found > 1)}, and the header on line {header.line} "
            f"has {width}. Put quotes round a cell that holds {separator!r}, or set separator, "
            "header_line or skip_lines in a map file (--map).",
            "line",
            uneven,
        )

"""A site's export under its own names and codes, for the steward to choose from."""

import tempfile
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.numerals import Doubtful, has_marks
from veilfit.data.read import read_site
from veilfit.data.sitemap import SiteMap
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Column, spelling
from veilfit.web.drafts import map_text

_SAMPLED_ROWS = 200


class Value(NamedTuple):
    """A distinct cell of a column."""

    text: str
    # Stata's or SPSS's, for its code.
    label: str | None
    rows: int
    # Its place among the plan's levels, if it is one of them as it stands.
    place: int | None
    is_number: bool


class Export:
    def __init__(self, table: Table) -> None:
        self._table = table
        self.headers = [name for name in table.columns if len(table.matches(name)) == 1]
        self.rows = table.row_count
        self._head = table.head(_SAMPLED_ROWS)

    def values(self, header: str, column: Column, sampled: bool = False) -> list[Value]:
        """The commonest first, less those that are missing as they stand."""
        found: dict[str, Value] = {}
        counts, labels = Counter[str](), self._table.labels(header)
        for chunk in [self._head] if sampled else self._table.chunks():
            distinct = cells.distinct(chunk, header, column)
            rows = np.bincount(distinct.rows[distinct.rows >= 0], minlength=len(distinct.cells))
            for cell, key, place, count in zip(*distinct[1:], rows.tolist(), strict=True):
                text = cell.text if isinstance(cell, Doubtful) else spelling(cell)
                is_number = isinstance(key, float) or has_marks(cell)
                found[text] = Value(text, labels.get(cell), 0, place, is_number)
                counts[text] += count
        return [found[text]._replace(rows=count) for text, count in counts.most_common()]

    def examples(self, header: str) -> list[str]:
        return [value.text for value in self.values(header, UNDECLARED, sampled=True)[:5]]


def read_export(data: str, site: str, site_map: SiteMap) -> Export:
    """As the map says to read the file, but with none of its names and codes."""
    options, saved = site_map.model_copy(update={"columns": {}}), None
    with suppress(OSError):
        status = Path(data).stat()
        saved = status.st_size, status.st_mtime_ns
    # A database has nothing that would show a change.
    read = _read if saved else _read.__wrapped__
    if isinstance(found := read(data, site, map_text(options), saved), str):
        raise DataError(found)
    return found


@lru_cache(maxsize=1)
def _read(data: str, site: str, options: str, saved: object) -> Export | str:
    """The export, or else what is wrong with it."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "map.toml").write_text(options, encoding="utf-8")
        try:
            return Export(read_site(data, site, None, path, problems=[]))
        except DataError as error:
            return str(error)

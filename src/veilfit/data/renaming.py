"""From a source's own headers and codes to the plan's, as the site's map file says."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veilfit.common.errors import listing, nearest
from veilfit.data.cells import decoded
from veilfit.data.lookalikes import looks_missing
from veilfit.data.numerals import BLANKS, Doubtful, read_text_cells
from veilfit.data.sitemap import MappedColumn
from veilfit.data.sources.request import Request
from veilfit.data.table import Origin, name_key
from veilfit.plan.columns import Level, LevelFinder, level_key

_UNMAPPED = MappedColumn()


class Renaming:
    def __init__(self, header: Sequence[str], request: Request) -> None:
        self.request = request
        self.header = header
        self.entries = {name_key(name): entry for name, entry in request.options.columns.items()}
        planned = {name_key(name): name for name in request.named}
        named = set(request.named)
        # Each column of the result, as its position in the source and its name.
        self.columns: list[tuple[int, str]] = []
        self.aliases = {}
        for name, entry in request.options.columns.items():
            key = name_key(name)
            if entry.name and (key in planned or not request.complete):
                self.columns += [(p, planned.get(key, name)) for p in self._find(entry.name, name)]
                self.aliases[key] = entry.name
        taken = {position for position, _ in self.columns}
        for position, name in enumerate(header):
            key = name_key(name)
            if key not in self.aliases and (position not in taken or key in planned):
                self.columns.append((position, name if name in named else planned.get(key, name)))
        self.columns.sort()
        self.absent = self._absent(planned)

    def _absent(self, planned: Mapping[str, str]) -> list[str]:
        """The columns to add as missing, by the plan's names."""
        request, held = self.request, {name_key(name) for _, name in self.columns}
        absent = {name_key(name): name for name, e in request.options.columns.items() if e.absent}
        for key in sorted(held.intersection(absent)):
            raise request.error(
                f"the map file says that {absent[key]!r} is absent, and the data has such a "
                "column. Remove absent = true, or take that column out of the export."
            )
        wanted = (key for key in absent if key in planned or not request.complete)
        return [planned.get(key, absent[key]) for key in wanted]

    def _find(self, local: str, name: str) -> list[int]:
        exact = [position for position, header in enumerate(self.header) if header == local]
        key = name_key(local)
        found = exact or [p for p, header in enumerate(self.header) if name_key(header) == key]
        if not found:
            known = [*self.header, *self.request.unread]
            error = self.request.error(
                f"the map file reads {name!r} from a column {local!r}, and there is none."
                + (nearest(local, known) or f" The columns are {listing(known)}.")
            )
            if self.request.problems is None:
                raise error
            self.request.problems.append(error)
        return found

    @property
    def origin(self) -> Origin:
        request = self.request
        # Once codes are mapped, they no longer mean what the source's labels and order say.
        unmapped = {
            name_key(name): self.header[position]
            for position, name in self.columns
            if (request.labels or request.orders) and not self._entry(name).codes
        }
        return Origin(
            aliases=self.aliases,
            labels={key: request.labels[h] for key, h in unmapped.items() if request.labels.get(h)},
            unread=request.unread,
            notes=request.notes,
            orders={key: request.orders[h] for key, h in unmapped.items() if h in request.orders},
            confirmed=frozenset(key for key, entry in self.entries.items() if entry.confirmed),
            date_formats={key: e.date_format for key, e in self.entries.items() if e.date_format},
            missing={"": request.options.missing} | {k: e.missing for k, e in self.entries.items()},
        )

    def apply(self, frame: pd.DataFrame, typed: bool) -> pd.DataFrame:
        """In a `typed` source, numbers inside text columns have not been read yet."""
        positions = [position for position, _ in self.columns]
        if positions == list(range(frame.shape[1])):
            frame = frame.copy(deep=False)
        else:
            frame = frame.take(positions, axis=1)
        frame.columns = pd.Index([name for _, name in self.columns], dtype=object)
        for name in self.absent:
            frame[name] = np.nan
        options = self.request.options
        if not (options.columns or options.missing or (typed and options.decimal)):
            return frame
        for index, (position, name) in enumerate(self.columns):
            column = original = frame.iloc[:, index]
            header, entry = self.header[position], self._entry(name)
            if typed and (options.decimal or entry.decimal) and column.dtype.kind not in "biuf":
                reading = self.request.reading(header)
                (cells,) = read_text_cells([column.to_numpy(object)], [reading], options.decimal)
                column = pd.Series(cells, frame.index).infer_objects()
            labels = self.request.labels.get(header, {})
            missing = [*options.missing, *entry.missing]
            if entry.codes and (withheld := self.request.withheld.get(header)) is not None:
                column = _recoded(column, entry.codes, missing, labels).astype(object)
                column[withheld.index] = _recoded(withheld, entry.codes, None, labels)
                column = column.infer_objects()
            elif entry.codes or missing:
                column = _recoded(column, entry.codes, missing, labels)
            if column is not original:
                frame.isetitem(index, column.array)
        return frame

    def _entry(self, name: str) -> MappedColumn:
        return self.entries.get(name_key(name), _UNMAPPED)


def _recoded(
    column: "pd.Series[Any]",
    codes: Mapping[str, Level],
    missing: Sequence[Level] | None,
    labels: Mapping[Any, str],
) -> "pd.Series[Any]":
    """If `missing` is None, every cell that `codes` does not name is missing."""
    if missing and column.dtype.kind in "iuf" and not (labels or codes):
        return column.mask(column.isin([k for k in map(level_key, missing) if type(k) is float]))
    rows, uniques = pd.factorize(column)
    cells = list(map(decoded, uniques.tolist()))
    absent = LevelFinder(missing or (), among_text=False)
    among_text = any(_is_text(cell) and absent.find(cell) is None for cell in cells)
    named, values = LevelFinder(list(codes), among_text), list(codes.values())

    def recode(cell: object) -> object:
        if isinstance(cell, Doubtful):
            return codes.get(cell.text, None if absent.find(cell) is not None else cell)
        for reading in [cell, labels[cell]] if cell in labels else [cell]:
            if (place := named.find(reading)) is not None:
                return values[place]
            if absent.find(reading) is not None:
                return None
        return None if missing is None else cell

    # An empty cell can be mapped too, as when a box is left blank for no.
    blank = named.find("")
    recoded = np.array([*map(recode, cells), None if blank is None else values[blank]], object)
    return pd.Series(recoded[rows], column.index).infer_objects()


def _is_text(cell: object) -> bool:
    return isinstance(level_key(cell), str) and not (cell in BLANKS or looks_missing(cell))

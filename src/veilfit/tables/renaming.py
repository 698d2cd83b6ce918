"""From a source's own headers and codes to the plan's, as the site's map file says."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from veilfit.errors import listing, nearest
from veilfit.plan.columns import Level, level_key
from veilfit.tables.numerals import Doubtful, read_text_cells
from veilfit.tables.sitemap import MappedColumn
from veilfit.tables.sources.request import Request
from veilfit.tables.table import Origin, name_key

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
        labels = {
            name_key(name): request.labels[self.header[position]]
            for position, name in self.columns
            # Once codes are mapped, they no longer mean what the labels say.
            if request.labels.get(self.header[position]) and not self._entry(name).codes
        }
        confirmed = frozenset(key for key, entry in self.entries.items() if entry.confirmed)
        return Origin(self.aliases, labels, request.unread, request.notes, confirmed)

    def apply(self, frame: pd.DataFrame, typed: bool) -> pd.DataFrame:
        """In a `typed` source, numbers inside text columns have not been read yet."""
        positions = [position for position, _ in self.columns]
        if positions == list(range(frame.shape[1])):
            frame = frame.copy(deep=False)
        else:
            frame = frame.take(positions, axis=1)
        frame.columns = pd.Index([name for _, name in self.columns], dtype=object)
        options = self.request.options
        if not (options.columns or options.missing or (typed and options.decimal)):
            return frame
        for index, (position, name) in enumerate(self.columns):
            column = original = frame.iloc[:, index]
            entry = self._entry(name)
            if typed and options.decimal and column.dtype.kind not in "biuf":
                cells = read_text_cells([column.to_numpy(object)], options.decimal)[0]
                column = pd.Series(cells, frame.index).infer_objects()
            codes: dict[float | str, Level | None]
            codes = dict.fromkeys(map(level_key, [*options.missing, *entry.missing]))
            codes |= {level_key(local): value for local, value in entry.codes.items()}
            if codes:
                labels = self.request.labels.get(self.header[position], {})
                column = _recoded(column, codes, labels)
            if column is not original:
                frame.isetitem(index, column.array)
        return frame

    def _entry(self, name: str) -> MappedColumn:
        return self.entries.get(name_key(name), _UNMAPPED)


def _recoded(
    column: "pd.Series[Any]", codes: Mapping[float | str, Level | None], labels: Mapping[Any, str]
) -> "pd.Series[Any]":
    if column.dtype.kind in "iuf" and not labels and set(codes.values()) == {None}:
        return column.mask(column.isin([key for key in codes if isinstance(key, float)]))

    def recode(cell: object) -> object:
        key = cell.text if isinstance(cell, Doubtful) else level_key(cell)
        if key not in codes and cell in labels:
            key = level_key(labels[cell])
        return codes.get(key, cell)

    rows, cells = pd.factorize(column)
    # An empty cell can be mapped too, as when a box is left blank for no.
    recoded = np.array([*map(recode, cells.tolist()), codes.get("")], object)
    return pd.Series(recoded[rows], column.index).infer_objects()

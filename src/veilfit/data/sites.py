"""A rehearsal's data as one table for each site."""

import io
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from veilfit.common.arrays import Bools, Ints
from veilfit.common.errors import DataError, listing
from veilfit.data import cells
from veilfit.data.codings import require_one_coding
from veilfit.data.draft import complete_plan
from veilfit.data.large import Part, Streamed
from veilfit.data.read import read_site, site_name
from veilfit.data.table import Table, name_key
from veilfit.plan.columns import UNDECLARED, level_key
from veilfit.plan.schema import Plan
from veilfit.sealing.fixed import MAX_SITES

Source = str | os.PathLike[str] | pd.DataFrame
Data = Source | Sequence[Source] | Mapping[str, Source]
# One map file for all sites, or some by site name.
Maps = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None

# Each streamed site reads the whole source in each round, so more sites than this share a copy.
_MOST_STREAMED_SITES = 20


@dataclass(frozen=True)
class Sites:
    tables: list[Table]
    site_column: str | None = None
    # About how the data was read, and rows that belong to no site.
    notes: Sequence[str] = ()
    # All the sites' rows as one table, if they came so. A draft is quicker from one than many.
    pooled: Table | None = None

    @property
    def mock(self) -> bool:
        """Whether any site holds a mock row."""
        return any(table.origin.mock_rows for table in self.tables)

    def complete(self, plan: Plan) -> Plan:
        tables = [self.pooled] if self.pooled else self.tables
        completed = complete_plan(plan, tables, self.site_column)
        require_one_coding(plan, completed, self.tables)
        return completed


def site_tables(
    data: Data, site_column: str | None, maps: Maps = None, plan: Plan | None = None
) -> Sites:
    """With a plan, only its columns are read."""
    sources = named_sources(data)
    if not isinstance(site_column, str | None):
        raise DataError("site_column is the name of a column. Give it as text.")
    if site_column is None and len(sources) == 1:
        raise DataError(
            "One table is one site, and min_sites asks for 3 or more. Give a file for each "
            "site, or name the column that says which site a row belongs to (--site-column)."
        )
    if site_column is not None and len(sources) != 1:
        raise DataError("A site column splits one table. Give one file, or leave the option out.")
    by_site = maps if isinstance(maps, Mapping) else dict.fromkeys(sources, maps)
    if unknown := [name for name in by_site if name not in sources]:
        raise DataError(
            f"A map file is for {unknown[0]!r}, but the tables are {listing(list(sources))}."
        )
    tables = []
    for name, source in sources.items():
        mapping = by_site.get(name)
        if not isinstance(mapping, str | os.PathLike | None):
            raise DataError("maps takes the path of a map file, or a dict of paths by site name.")
        tables.append(
            read_site(
                source if isinstance(source, pd.DataFrame) else os.fspath(source),
                name,
                plan,
                Path(mapping) if mapping else None,
                also=[site_column] if site_column else [],
                in_study=False,
            )
        )
    notes = [f"Site {table.site!r}: {note}" for table in tables for note in table.origin.notes]
    if site_column is None:
        return Sites(_spelled_alike(tables), None, notes)
    parts, pooled, homeless = _split(tables[0], site_column)
    if homeless:
        notes.append(f"Rows left out since they have no {site_column!r}: {homeless:,}.")
    return Sites(parts, site_column, notes, pooled)


def named_sources(data: Data) -> dict[str, Source]:
    if isinstance(data, Mapping):
        pairs = [(str(name), _checked(source)) for name, source in data.items()]
    else:
        one = isinstance(data, str | os.PathLike | pd.DataFrame | io.IOBase)
        listed = map(_checked, data if isinstance(data, Iterable) and not one else [data])
        pairs = [
            (f"site{number}" if isinstance(s, pd.DataFrame) else site_name(os.fspath(s)), s)
            for number, s in enumerate(listed, 1)
        ]
    named: dict[str, Source] = {}
    for name, source in pairs:
        if name in named:
            raise DataError(f"Two files give the site name {name!r}. Rename one.")
        named[name] = source
    return named


def _checked(source: object) -> Source:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise DataError(
            f"A site's data is a path or a pandas DataFrame, not {type(source).__name__}. Give a "
            "list or dict of them, or one with site_column."
        )
    return source


def _spelled_alike(tables: list[Table]) -> list[Table]:
    """Headers that differ among sites only in case take their commonest spelling."""
    uses = Counter(name for table in tables for name in table.columns)
    usual = {name_key(n): n for n in sorted(uses, key=lambda name: (uses[name], name))}
    if len(usual) == len(uses):
        return tables
    alike = []
    for table in tables:
        keys = Counter(map(name_key, table.columns))
        names = [usual[name_key(n)] if keys[name_key(n)] == 1 else n for n in table.columns]
        if names != table.columns and not table.streamed:
            frame = table.frame.copy(deep=False)
            frame.columns = pd.Index(names)
            table = table.with_frame(frame)
        alike.append(table)
    return alike


def _split(table: Table, column: str) -> tuple[list[Table], Table, int]:
    """Each site's rows, all of those together, and how many rows belong to none."""
    names: dict[str, str] = {}
    homeless = 0
    for chunk in table.chunks():
        found = cells.distinct(chunk, column, UNDECLARED)
        for cell in found.cells:
            key, name = _site_key(cell), chunk.labels(column).get(cell) or cells.code_of(cell)
            names[key] = min(name, names.get(key, name))
        if len(names) > MAX_SITES:
            raise DataError(
                f"Column {column!r} names {len(names):,} sites, and a study may have {MAX_SITES:,}."
            )
        homeless += int(chunk.frame[found.rows == cells.MISSING].notna().any(axis=1).sum())
    if not names:
        raise table.error(f"no row has a site in column {column!r}.")
    keys = sorted(names, key=lambda key: (isinstance(level_key(key), str), level_key(key), key))
    if isinstance(table, Streamed) and len(keys) <= _MOST_STREAMED_SITES:
        parts: list[Table] = [table.where(names[k], partial(_holds, column, [k])) for k in keys]
        return parts, table.where(table.site, partial(_holds, column, keys)), homeless
    if table.streamed:
        table = table.with_frame(table.frame)
        found = cells.distinct(table, column, UNDECLARED)
    site_of = _site_numbers(found, keys)
    # NumPy sorts short integers in one pass.
    order = np.argsort(site_of.astype(np.int16), kind="stable")
    rows = np.split(order, np.cumsum(np.bincount(site_of, minlength=len(keys))))
    parts = [Part(names[key], table, own) for key, own in zip(keys, rows, strict=False)]
    placed = np.flatnonzero(site_of < len(keys))
    return parts, Part(table.site, table, placed), homeless


def _site_key(cell: object) -> str:
    return cells.code_of(cell).casefold()


def _site_numbers(found: cells.Distinct, keys: Sequence[str]) -> Ints:
    """Each row's index among `keys`, or their count for a row of no such site."""
    number = {key: index for index, key in enumerate(keys)}
    known = [number.get(_site_key(cell), len(keys)) for cell in found.cells]
    return np.array([*known, len(keys)], np.int64)[found.rows]


def _holds(column: str, keys: Sequence[str], chunk: Table) -> Bools:
    return np.less(_site_numbers(cells.distinct(chunk, column, UNDECLARED), keys), len(keys))

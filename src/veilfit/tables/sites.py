"""A rehearsal's data as one table for each site."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from veilfit.errors import DataError
from veilfit.plan.columns import UNDECLARED, level_label
from veilfit.plan.schema import Plan
from veilfit.sums.fixed import MAX_SITES
from veilfit.tables import cells
from veilfit.tables.draft import complete_plan
from veilfit.tables.read import read_table, site_name
from veilfit.tables.table import Table

Source = str | os.PathLike[str] | pd.DataFrame
Data = Source | Sequence[Source] | Mapping[str, Source]
# One map file for all sites, or some by site name.
Maps = str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None


@dataclass(frozen=True)
class Sites:
    tables: list[Table]
    site_column: str | None = None
    # About rows that belong to no site.
    notes: Sequence[str] = ()

    def complete(self, plan: Plan) -> Plan:
        return complete_plan(plan, self.tables, self.site_column)


def site_tables(data: Data, site_column: str | None, maps: Maps = None) -> Sites:
    sources = _named(data)
    if site_column is None:
        if len(sources) == 1:
            raise DataError(
                "One table is one site, and min_sites asks for 3 or more. Give a file for each "
                "site, or name the column that says which site a row belongs to (--site-column)."
            )
        return Sites([_table(name, source) for name, source in sources.items()])
    if len(sources) != 1:
        raise DataError("A site column splits one table. Give one file, or leave the option out.")
    return _split(_table(*sources.popitem()), site_column)


def _named(data: Data) -> dict[str, Source]:
    if isinstance(data, Mapping):
        pairs = [(str(name), source) for name, source in data.items()]
    else:
        listed = [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else data
        pairs = [
            (f"site{number}" if isinstance(s, pd.DataFrame) else site_name(Path(s)), s)
            for number, s in enumerate(listed, 1)
        ]
    named: dict[str, Source] = {}
    for name, source in pairs:
        if name in named:
            raise DataError(f"Two files give the site name {name!r}. Rename one.")
        named[name] = source
    return named


def _table(name: str, source: Source) -> Table:
    if isinstance(source, pd.DataFrame):
        return Table(name, source)
    return read_table(Path(source), name)


def _split(table: Table, column: str) -> Sites:
    found = cells.distinct(table, column, UNDECLARED)
    sites: dict[float | str, list[int]] = {}
    for index, key in enumerate(found.keys):
        sites.setdefault(key, []).append(index)
    if len(sites) > MAX_SITES:
        raise DataError(
            f"Column {column!r} names {len(sites):,} sites, and a study may have {MAX_SITES:,}."
        )
    tables = []
    for key in sorted(sites, key=lambda key: (isinstance(key, str), key)):
        spelling = min(str(found.cells[index]).strip() for index in sites[key])
        name = spelling if isinstance(key, str) else level_label(key)
        tables.append(Table(name, table.frame[np.isin(found.rows, sites[key])], table.unit))
    homeless = int(table.frame[found.rows == cells.MISSING].notna().any(axis=1).sum())
    notes = [f"Rows left out since they have no {column!r}: {homeless:,}."] if homeless else []
    return Sites(tables, column, notes)

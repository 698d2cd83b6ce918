"""A table or query in a database, in chunks.

The statement is built from the steward's table or query and from the database's own column names.
A plan only chooses among those, so none of its text is sent.
"""

import os
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sqlalchemy as sa

from veilfit.common.errors import listing, nearest
from veilfit.data.hashing import EXACT_BELOW
from veilfit.data.sources.database_url import (
    PASSWORD_VARIABLE,
    parse_url,
    secrets,
    with_password,
    without_password,
)
from veilfit.data.sources.request import Request

_CONNECT_SECONDS = 10
# SQL's code for bytes that are no text in the encoding that was asked for.
_NOT_IN_ENCODING = "22021"


def frames(text: str, request: Request) -> Iterator[pd.DataFrame]:
    """At least one frame, even if it has no rows. Nothing is committed."""
    password = os.environ.get(PASSWORD_VARIABLE, "")
    url, keywords = with_password(parse_url(text), password)
    advice = (
        f"Check the address, and that the server runs. A password comes from {PASSWORD_VARIABLE} "
        "if the URL has none."
    )
    try:
        with _engine(url, keywords, request).connect() as connection:
            advice = "Check table or query in the map file (--map)."
            yield from _select(connection, request)
    except (sa.exc.SQLAlchemyError, OSError, ValueError, TypeError) as error:
        reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
        for secret in filter(None, [*secrets(url), password]):
            reason = reason.replace(secret, "***")
        if getattr(getattr(error, "orig", None), "sqlstate", None) == _NOT_IN_ENCODING:
            advice = "Name the encoding of its text in the URL, as in ?client_encoding=WIN1252."
        raise request.error(f"cannot read {without_password(url)}: {reason}. {advice}") from None


def _engine(url: sa.URL, keywords: dict[str, str], request: Request) -> sa.Engine:
    backend = url.get_backend_name()
    if url.drivername in ("postgres", "postgresql"):
        url, backend = url.set(drivername="postgresql+psycopg"), "postgresql"
    if backend == "postgresql":
        # Unless an encoding is asked for, a database in SQL_ASCII gives bytes in place of text.
        encoding = os.environ.get("PGCLIENTENCODING") or "UTF8"
        defaults = {"connect_timeout": str(_CONNECT_SECONDS), "client_encoding": encoding}
        url = url.set(query={**defaults, **url.query})
    # SQLite would make an empty database of a mistyped name.
    if backend == "sqlite" and "uri" not in url.query and not Path(url.database or "").is_file():
        raise request.error(f"there is no SQLite file {url.database or 'in the URL'}.")
    try:
        return sa.create_engine(url, poolclass=sa.NullPool, connect_args=keywords)
    except ImportError as error:
        raise request.error(
            f"the driver for {url.drivername} is missing ({error}). Install it with pip."
        ) from None


def _select(connection: sa.Connection, request: Request) -> Iterator[pd.DataFrame]:
    query = request.options.query or ""
    # SQL Server refuses WITH and ORDER BY in a subquery, so there a query runs as it was typed.
    if as_typed := bool(query) and connection.dialect.name == "mssql":
        result = connection.execute(_statement(query))
    else:
        source = _source(connection, request)
        result = connection.execute(sa.select(sa.text("*")).select_from(source).where(sa.false()))
    header = list(result.keys())
    positions = request.keep(header)
    names = [header[position] for position in positions]
    # A repeated name is refused later, by the table.
    unique = [name for name in names if header.count(name) == 1]
    if len(unique) < len(names) or not names:
        yield pd.DataFrame(columns=pd.Index(names, dtype=object))
        return
    size = request.chunk_rows(4 * len(header if as_typed else names))
    if as_typed:
        chosen = result.columns(*positions)
    else:
        quote = None if connection.dialect.requires_name_normalize else True
        columns: list[Any] = [sa.column(sa.quoted_name(name, quote)) for name in names]
        streaming = connection.execution_options(yield_per=size)
        chosen = streaming.execute(sa.select(*columns).select_from(source))
    done = 0
    for rows in chosen.partitions(size):
        index = pd.RangeIndex(done + 1, done + 1 + len(rows))
        cells = (_column(column, request) for column in zip(*rows, strict=True))
        yield pd.DataFrame(dict(zip(names, cells, strict=True)), index=index)
        done += len(rows)
    if not done:
        yield pd.DataFrame(columns=pd.Index(names, dtype=object))


def _statement(query: str) -> sa.TextClause:
    # A colon would start a parameter, and a last comment would swallow a closing bracket.
    return sa.text(query.strip().rstrip(";").replace(":", "\\:") + "\n")


def _source(connection: sa.Connection, request: Request) -> sa.FromClause:
    if query := request.options.query:
        return _statement(query).columns().subquery("site_rows")
    inspector = sa.inspect(connection)
    schema, _, name = (request.options.table or "").rpartition(".")
    for spelling in (name, name.lower()) if name else ():
        if inspector.has_table(spelling, schema or None):
            return sa.table(spelling, schema=schema or None)
    known = inspector.get_table_names(schema or None) + inspector.get_view_names(schema or None)
    if not name and len(known) == 1:
        return sa.table(known[0])
    cause = f"there is no table {request.options.table!r}" if name else "no table is named"
    raise request.error(
        f'{cause}. Set table = "..." or query = "..." in a map file (--map).'
        + (nearest(name, known) or f" The tables are {listing(known) or 'none'}.")
    )


def _column(cells: Sequence[Any], request: Request) -> np.ndarray[Any, Any]:
    kinds = set(map(type, cells))
    if kinds <= {float, int, bool, Decimal, type(None)}:
        values = np.array(cells, np.float64)
        if float in kinds or not (np.abs(values) >= EXACT_BELOW).any():
            return values
    return np.array([_cell(cell, request) for cell in cells], object)


def _cell(cell: object, request: Request) -> object:
    # Drivers differ in how they give a binary column.
    if isinstance(cell, bytes | bytearray | memoryview):
        return request.decoded(bytes(cell))
    return cell if cell is None or isinstance(cell, float) else str(cell)

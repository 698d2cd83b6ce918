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

from veilfit.errors import DataError, listing, nearest
from veilfit.tables.hashing import EXACT_BELOW
from veilfit.tables.sources.request import Request

PASSWORD_VARIABLE = "VEILFIT_DATABASE_PASSWORD"
_CONNECT_SECONDS = 10
# Options in a URL that hold a password, or a whole connection string.
_SECRET_OPTIONS = ("password", "passwd", "pwd", "secret", "token", "odbc_connect", "conninfo")


def parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # With an @ of its own, part of a password would pass for the host and be shown.
    if url is None or (url.host and "@" in f"{url.host}{url.database}"):
        raise DataError(
            "The database URL is not of the form postgresql://user@host:5432/database or "
            f"sqlite:///file.db. Put a password with signs such as @ or / in {PASSWORD_VARIABLE}."
        )
    if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
        return url.set(database=str(Path(url.database).absolute()))
    return url


def without_password(url: sa.URL) -> str:
    options = {key: value for key, value in url.query.items() if not _is_secret(key)}
    bare = sa.URL.create(
        url.drivername, url.username, None, url.host, url.port, url.database, options
    )
    return bare.render_as_string()


def frames(text: str, request: Request) -> Iterator[pd.DataFrame]:
    """At least one frame, even if it has no rows. Nothing is committed."""
    url = parse_url(text)
    if url.username and not url.password and os.environ.get(PASSWORD_VARIABLE):
        url = url.set(password=os.environ[PASSWORD_VARIABLE])
    advice = (
        f"Check the address, and that the server runs. A password comes from {PASSWORD_VARIABLE} "
        "if the URL has none."
    )
    try:
        with _engine(url, request).connect() as connection:
            advice = "Check table or query in the map file (--map)."
            yield from _select(connection, request)
    except (sa.exc.SQLAlchemyError, OSError, ValueError, TypeError) as error:
        reason = str(getattr(error, "orig", None) or error).strip().partition("\n")[0].rstrip(".")
        for secret in _secrets(url):
            reason = reason.replace(secret, "***")
        raise request.error(f"cannot read {without_password(url)}: {reason}. {advice}") from None


def _engine(url: sa.URL, request: Request) -> sa.Engine:
    backend = url.get_backend_name()
    if url.drivername in ("postgres", "postgresql"):
        url, backend = url.set(drivername="postgresql+psycopg"), "postgresql"
    if backend == "postgresql" and "connect_timeout" not in url.query:
        url = url.update_query_dict({"connect_timeout": str(_CONNECT_SECONDS)})
    # SQLite would make an empty database of a mistyped name.
    if backend == "sqlite" and "uri" not in url.query and not Path(url.database or "").is_file():
        raise request.error(f"there is no SQLite file {url.database or 'in the URL'}.")
    try:
        return sa.create_engine(url, poolclass=sa.NullPool)
    except ImportError as error:
        raise request.error(
            f"the driver for {url.drivername} is missing ({error}). Install it with pip."
        ) from None


def _select(connection: sa.Connection, request: Request) -> Iterator[pd.DataFrame]:
    source = _source(connection, request)
    no_rows = sa.select(sa.text("*")).select_from(source).where(sa.false())
    header = list(connection.execute(no_rows).keys())
    names = [header[position] for position in request.keep(header)]
    # A repeated name is refused later, by the table.
    unique = [name for name in names if header.count(name) == 1]
    if len(unique) < len(names) or not names:
        yield pd.DataFrame(columns=pd.Index(names, dtype=object))
        return
    normalized = connection.dialect.requires_name_normalize
    columns: list[Any] = [sa.column(sa.quoted_name(n, None if normalized else True)) for n in names]
    size = request.chunk_rows(4 * len(names))
    streaming = connection.execution_options(yield_per=size)
    done = 0
    for rows in streaming.execute(sa.select(*columns).select_from(source)).partitions(size):
        index = pd.RangeIndex(done + 1, done + 1 + len(rows))
        cells = map(_column, zip(*rows, strict=True))
        yield pd.DataFrame(dict(zip(names, cells, strict=True)), index=index)
        done += len(rows)
    if not done:
        yield pd.DataFrame(columns=pd.Index(names, dtype=object))


def _source(connection: sa.Connection, request: Request) -> sa.FromClause:
    if query := request.options.query:
        # A colon would start a parameter, and a last comment would swallow the bracket.
        text = query.strip().rstrip(";").replace(":", "\\:") + "\n"
        return sa.text(text).columns().subquery("site_rows")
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


def _column(cells: Sequence[Any]) -> np.ndarray[Any, Any]:
    kinds = set(map(type, cells))
    if kinds <= {float, int, bool, Decimal, type(None)}:
        values = np.array(cells, np.float64)
        if float in kinds or not (np.abs(values) >= EXACT_BELOW).any():
            return values
    return np.array([c if c is None or isinstance(c, float) else str(c) for c in cells], object)


def _is_secret(option: str) -> bool:
    return any(word in option.lower() for word in _SECRET_OPTIONS)


def _secrets(url: sa.URL) -> list[str]:
    options = [v for key, values in url.normalized_query.items() if _is_secret(key) for v in values]
    return [secret for secret in (url.password, *options) if secret]

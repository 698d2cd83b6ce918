"""A site's file, database or DataFrame as a table."""

import importlib
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import pandas as pd

from veilfit.common.errors import DataError, PlanError
from veilfit.data import mock_mark
from veilfit.data.large import Frames, Streamed, joined
from veilfit.data.renaming import Renaming
from veilfit.data.sitemap import read_map
from veilfit.data.sources.request import Request
from veilfit.data.table import Origin, Table, name_key
from veilfit.plan import syntax
from veilfit.plan.cohort import Cohort
from veilfit.plan.formula import columns_of, has_dot
from veilfit.plan.keys import AnalysisKeys, FormulaKeys
from veilfit.plan.schema import Plan

# A Parquet file or database table with more cells than this is streamed.
HELD_CELLS = 10_000_000

# Any other ending is text. Readers load on first use, since each brings a library.
READERS = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], "workbook"),
    **dict.fromkeys([".dta", ".sav", ".zsav", ".sas7bdat", ".xpt"], "packages"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
}


def read_site(
    data: str | pd.DataFrame,
    site: str,
    plan: Plan | None,
    mapping: Path | None = None,
    *,
    also: Sequence[str] = (),
    problems: list[DataError] | None = None,
    in_study: bool = True,
) -> Table:
    """A site's table, from a path or a database URL, as its map file says to read it.

    If the plan names all its columns, only those and the identifiers in `also` are read. A check
    passes `problems` to gather the rows that cannot be read. Only a rehearsal, which is not
    `in_study`, may run any plan on mock rows.
    """
    uses = [_named_columns(analysis) for analysis in plan.analysis] if plan else []
    named = list(dict.fromkeys([*(name for names, _ in uses for name in names), *also]))
    named = Cohort(plan).columns_read(named) if plan else named
    complete = bool(uses) and all(whole for _, whole in uses)
    clusters = [analysis.person_column for analysis in plan.analysis] if plan else []
    identifiers = [*filter(None, clusters), *also]
    dictionary = plan.columns if plan else {}
    request = Request(site, read_map(mapping), named, complete, problems, dictionary, identifiers)
    table = _read(data, request, bool(mapping))
    if plan:
        mock_mark.require_fitting_rows(table, plan, in_study)
    return table


def _read(data: str | pd.DataFrame, request: Request, mapped: bool) -> Table:
    if isinstance(data, pd.DataFrame):
        request.orders = _category_orders(data)
        if mapped:
            return _table(data, request, "row", typed=True)
        orders = {name_key(name): order for name, order in request.orders.items()}
        frame, marked = mock_mark.take_marks(data)
        return Table(request.site, frame, origin=Origin(orders=orders, mock_rows=marked))
    if is_url(data):
        _refuse_unused_keys(request, "database")
        return _chunked(lambda: _reader("database").frames(data, request), request, ordered=False)
    path = Path(data)
    kind = READERS.get(path.suffix.lower(), "text")
    _refuse_unused_keys(request, kind)
    try:
        with path.open("rb") as file:
            if kind != "text" and not file.read(1):
                raise request.error(f"{path} is empty.")
        if kind == "parquet":
            return _chunked(lambda: _reader(kind).frames(path, request), request, ordered=True)
        frame = _reader(kind).read(path, request)
    except (OSError, EOFError, zlib.error) as error:
        # It may be a mistyped URL.
        shown = re.sub(r":[^:\\]*@", ":***@", data)
        reason = getattr(error, "strerror", None) or error
        raise request.error(f"cannot read {shown}: {reason}.") from None
    return _table(frame, request, "line" if kind == "text" else "row", typed=kind == "packages")


def is_url(data: str) -> bool:
    return "://" in data


def storable(data: str) -> str:
    """What may be stored and shown: an absolute path, or a URL without its password."""
    if not is_url(data):
        return str(Path(data).absolute())
    database = _reader("database")
    return str(database.without_password(database.parse_url(data)))


def site_name(data: str) -> str:
    """A file's name, or a database's, without its endings."""
    if is_url(data):
        url = _reader("database").parse_url(data)
        data = url.database or url.host or "database"
    return Path(re.sub(r"(?i)\.gz$", "", Path(data).name)).stem


def dataset_name(data: str, mapping: Path | None = None) -> str:
    return (is_url(data) and read_map(mapping).table) or site_name(data)


def _named_columns(analysis: AnalysisKeys) -> tuple[list[str], bool]:
    """The columns that an analysis names, and whether it uses no others."""
    if not isinstance(analysis, FormulaKeys):
        columns = getattr(analysis, "columns", None)
        return list(columns or ()), bool(columns)
    # A broken formula is reported where its analysis is named.
    with suppress(PlanError):
        response, right = syntax.parse(analysis.formula)
        names = [*columns_of([response, right]), *analysis.role_columns.values()]
        names += analysis.further_columns
        whole = analysis.predictors is not None or not has_dot(right)
        return [*names, *(analysis.predictors or ())], whole
    return [], True


def _category_orders(frame: pd.DataFrame) -> dict[str, list[object]]:
    return {
        str(frame.columns[place]): kind.categories.tolist()
        for place, kind in enumerate(frame.dtypes.tolist())
        if isinstance(kind, pd.CategoricalDtype)
    }


def _reader(kind: str) -> ModuleType:
    try:
        return importlib.import_module(f"veilfit.data.sources.{kind}")
    except ModuleNotFoundError as error:
        if error.name != "sqlalchemy":
            raise
        raise DataError(
            'Reading a database needs SQLAlchemy: pip install sqlalchemy "psycopg[binary]"'
        ) from None


def _refuse_unused_keys(request: Request, kind: str) -> None:
    """A query that is silently ignored would fit other rows than the steward means."""
    if kind != "database" and (request.options.table or request.options.query):
        raise request.error(
            "the map file has a table or query, but the data is a file. Give the database's URL, "
            "such as sqlite:///file.db."
        )
    if kind not in ("text", "workbook") and request.options.skip_lines:
        raise request.error("skip_lines in the map file is for text files and workbooks only.")


def _table(frame: pd.DataFrame, request: Request, unit: str, typed: bool) -> Table:
    frame, marked = mock_mark.take_marks(frame)
    renaming = Renaming([str(name) for name in frame.columns.tolist()], request)
    frame = renaming.apply(frame, typed)
    return Table(request.site, frame, unit, None, replace(renaming.origin, mock_rows=marked))


def _chunked(source: Frames, request: Request, ordered: bool) -> Table:
    def renamed() -> Iterator[pd.DataFrame]:
        return (_table(frame, request, "row", typed=True).frame for frame in source())

    held: list[pd.DataFrame] = []
    cells = marked = 0
    streamed, frames = False, source()
    for frame in frames:
        table = _table(frame, request, "row", typed=True)
        held.append(table.frame)
        cells += table.frame.size
        marked += table.origin.mock_rows
        if streamed := len(held) > 1 and bool(request.options.chunk_rows or cells > HELD_CELLS):
            break
    # A mock row may come last, so a table with the column of marks is read to its end.
    if streamed and any(map(mock_mark.holds_marks, frame.columns)):
        marked += sum(mock_mark.take_marks(rest)[1] for rest in frames)
    origin = replace(table.origin, mock_rows=marked)
    if streamed:
        return Streamed(replace(table, origin=origin), renamed, ordered)
    return Table(request.site, joined(held, ordered), "row", None, origin)

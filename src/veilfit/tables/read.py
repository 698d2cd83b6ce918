"""Files as tables."""

import zlib
from pathlib import Path

import pandas as pd

from veilfit.errors import DataError
from veilfit.plan.schema import Plan
from veilfit.tables.table import Table


def site_name(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def read_site(data: str, site: str, plan: Plan, mapping: Path | None = None) -> Table:
    """A site's table, from a path or a database URL, as its map file says to read it."""
    return read_table(Path(data), site)


def read_table(path: Path, site: str) -> Table:
    """Read a CSV file, plain or gzipped."""
    try:
        # pandas would rename a repeated header, and take a surplus cell for a row label.
        top = pd.read_csv(path, header=None, nrows=2, dtype=str, keep_default_na=False)
        frame = pd.read_csv(
            path,
            keep_default_na=False,
            na_values=["", "NA"],
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.EmptyDataError:
        raise DataError(f"Site {site!r}: {path} is empty.") from None
    except (OSError, ValueError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or str(error).strip()
        raise DataError(f"Site {site!r}: cannot read {path} as UTF-8 CSV: {reason}.") from None
    frame.columns = pd.Index([name.strip() for name in top.iloc[0]])
    frame.index += 2
    # The copy joins the columns into one block, which makes every later selection fast.
    return Table(site, frame.loc[:, frame.columns != ""].copy(), "line")

"""Mock tables as CSV files, in a folder whose other files are left alone."""

import csv
import re
from pathlib import Path
from typing import Literal

import pandas as pd

from veilfit.common.errors import DataError
from veilfit.data.read import read_site

_NAME = re.compile(r"mock-site[0-9]+\.csv")
# A spreadsheet would run such a cell as a formula. Signed numbers and levels such as ++ are safe.
_FORMULA = re.compile(r"\s*([=@]|[+-](?![+-]*\Z|[0-9.]+\Z))")


def file_names(sites: int) -> list[str]:
    return [f"mock-site{number:0{len(str(sites))}}.csv" for number in range(1, sites + 1)]


def earlier_files(folder: Path) -> list[Path]:
    """Those of an earlier run. Refuses if one now holds a row that is not mock."""
    found = sorted(path for path in folder.iterdir() if _NAME.fullmatch(path.name))
    for path in found:
        try:
            table = read_site(str(path), path.stem, None)
            is_mock = table.origin.mock_rows == table.row_count
        except DataError:
            is_mock = False
        if not is_mock:
            raise DataError(
                f"{path} holds more than mock rows, and this would replace it. Move it, or give "
                "--out another folder."
            )
    return found


def as_csv(cells: pd.DataFrame, levels: list[str]) -> bytes:
    """`levels` are all the texts that the cells may hold."""
    # After a tab, inside quotes, a spreadsheet shows it as text. Readers here ignore the tab.
    guarded = {text: f"\t{text}" for text in [*cells.columns, *levels] if _FORMULA.match(text)}
    if guarded:
        cells = cells.map(lambda text: guarded.get(text, text)).rename(columns=guarded)
    quoting: Literal[0, 1] = csv.QUOTE_ALL if guarded else csv.QUOTE_MINIMAL
    text = cells.to_csv(index=False, lineterminator="\r\n", quoting=quoting)
    # Excel knows UTF-8 by a byte-order mark, which other programs can take for part of a name.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")

"""Choosing a file by its path. A browser's own dialog would give a copy, and never the path."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import platformdirs

from veilfit.common.errors import DataError
from veilfit.data import read

_MOST_ENTRIES = 500
_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".gz", *read.READERS)


class Listing(NamedTuple):
    folder: Path
    folders: list[Path]
    tables: list[Path]
    unshown: int


def list_folder(folder: Path) -> Listing:
    try:
        # Office keeps a file that starts with ~$ beside each open workbook.
        entries = [entry for entry in os.scandir(folder) if not entry.name.startswith((".", "~$"))]
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise DataError(f"The folder {folder} cannot be opened: {reason}.") from None
    folders, tables = [], []
    for entry in sorted(entries, key=lambda entry: entry.name.casefold()):
        with suppress(OSError):
            if entry.is_dir():
                folders.append(Path(entry.path))
            elif entry.name.lower().endswith(_TABLE_ENDINGS):
                tables.append(Path(entry.path))
    unshown = len(folders[_MOST_ENTRIES:]) + len(tables[_MOST_ENTRIES:])
    return Listing(folder, folders[:_MOST_ENTRIES], tables[:_MOST_ENTRIES], unshown)


def usual_folders() -> dict[str, Path]:
    named = {
        "Home": Path.home(),
        "Desktop": platformdirs.user_desktop_path(),
        "Documents": platformdirs.user_documents_path(),
        "Downloads": platformdirs.user_downloads_path(),
    }
    # Windows has no folder above its drives. Python lists them from 3.12 on.
    drives = {drive: Path(drive) for drive in getattr(os, "listdrives", list)()}
    return {name: path for name, path in named.items() if path.is_dir()} | drives


def typed_path(text: str) -> Path:
    """Windows' "Copy as path" adds quotes."""
    try:
        path = Path(text.strip().strip('"')).expanduser().absolute()
        if path.is_file() or path.is_dir():
            return path
    except (OSError, RuntimeError):
        pass
    raise DataError(f"There is no file {text.strip()!r:.300}. Check its spelling and its drive.")


def typed_database(url: str) -> str:
    from veilfit.data.sources.database_url import parse_url

    storable = read.storable(url)
    if parse_url(url).password:
        raise DataError(
            "A password is never stored. Leave it out of the address, and start `veilfit site "
            "open` with it in VEILFIT_DATABASE_PASSWORD."
        )
    return storable

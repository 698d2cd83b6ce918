"""The files of `--out`."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import StringIO
from pathlib import Path
from typing import Any

from rich.console import Console

from veilfit.errors import VeilfitError
from veilfit.report import terminal


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VeilfitError(
            f"Cannot write to {path}: {error.strerror}. Choose another place."
        ) from None


def prepare_folder(folder: Path) -> None:
    """Finds an unwritable folder before any work is spent."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


def write_whole(path: Path, text: str) -> None:
    """A crash leaves the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)


def as_json(result: Mapping[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def write_result(result: Mapping[str, Any], folder: Path) -> None:
    write_whole(folder / "result.json", as_json(result) + "\n")
    console = Console(record=True, width=100, file=StringIO())
    console.print(terminal.result_view(result), *map(terminal.text, terminal.warnings_of(result)))
    write_whole(folder / "report.html", console.export_html())

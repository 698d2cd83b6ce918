"""The files of `--out`."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from veilfit.errors import VeilfitError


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
    if (folder / "result.json").is_dir():
        raise VeilfitError(f"{folder / 'result.json'} is a folder. Choose another place.")


def write_whole(path: Path, content: str | bytes) -> None:
    """A crash leaves the old file or the new one, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with writing(path):
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def as_json(result: Mapping[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def write_result(result: Mapping[str, Any], folder: Path) -> list[str]:
    """result.json first, so that nothing later can cost a study. Returns the report's warnings."""
    write_whole(folder / "result.json", as_json(result) + "\n")
    from veilfit.report.publish import publish

    return publish(result, folder)

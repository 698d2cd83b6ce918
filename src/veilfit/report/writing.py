"""Writing a file where the user asked, with a clear error if that fails."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from veilfit.common.atomic import write_atomically
from veilfit.common.errors import VeilfitError, listing

RESULT, REPORT = "result.json", "report.html"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cure = "Choose another place."
        if sys.platform == "win32" and isinstance(error, PermissionError) and path.suffix:
            cure = "Close any program that has it open, or choose another place."
        raise VeilfitError(f"Cannot write to {path}: {error.strerror}. {cure}") from None


def require_replaceable(paths: Iterable[Path]) -> None:
    """Windows cannot replace a file that Excel or Word has open. This finds one beforehand."""
    if held := [path.name for path in dict.fromkeys(paths) if _is_held(path)]:
        raise VeilfitError(
            f"Cannot replace {listing(held)}, so the folder was left as it was. Close any program "
            "that has it open and see that it is not read-only, or give --out another folder. "
            "Then run this again."
        )


def _is_held(path: Path) -> bool:
    if sys.platform != "win32" or not path.is_file():
        return False
    try:
        # Renaming needs the same right as deleting, and to its own name it changes nothing.
        path.replace(path)
    except OSError:
        return True
    return not os.access(path, os.W_OK)


def write_whole(path: Path, content: str | bytes) -> None:
    with writing(path):
        write_atomically(path, content.encode() if isinstance(content, str) else content)

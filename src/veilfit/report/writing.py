"""Writing a file where the user asked, with a clear error if that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from veilfit.common.atomic import write_atomically
from veilfit.common.errors import VeilfitError

RESULT, REPORT = "result.json", "report.html"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise VeilfitError(
            f"Cannot write to {path}: {error.strerror}. Choose another place."
        ) from None


def write_whole(path: Path, content: str | bytes) -> None:
    with writing(path):
        write_atomically(path, content.encode() if isinstance(content, str) else content)

"""Standard output and error, whose reader may leave and whose disk may fill."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from veilfit.common.errors import VeilfitError

# Windows reports a closed pipe as an invalid argument.
_READER_LEFT = errno.EPIPE, errno.EINVAL


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """A full disk is a refusal. After a closed pipe, as with `| head`, the command goes on."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows redirects output in a code page that lacks χ, ε and many labels' letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    with redirect_stdout(cast(TextIO, _Guarded(sys.stdout, essential=True))):
        try:
            yield
        finally:
            sys.stdout.flush()


def guarded_stderr() -> redirect_stderr[TextIO]:
    """A remark that cannot be shown must not stop a study."""
    return redirect_stderr(cast(TextIO, _Guarded(sys.stderr, essential=False)))


class _Guarded:
    def __init__(self, stream: TextIO | None, essential: bool) -> None:
        # Python has None for a stream that was closed before it started.
        self._stream = stream or io.StringIO()
        self._essential = essential
        self._failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._explained():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._explained():
            self._stream.flush()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # What is still buffered would fail again when Python exits.
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._essential and error.errno not in _READER_LEFT:
                self._failure = error
        # Raised each time, since Click probes the stream and swallows what comes of it.
        if self._failure:
            raise VeilfitError(
                f"Cannot write to standard output: {self._failure.strerror}. What was printed is "
                "cut short. Make room or send it elsewhere, and run this again."
            )

"""Errors that say whose fault it is. Each message names the cause and the next step."""

import difflib
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path


class VeilfitError(Exception):
    """Bad input or a refusal, as opposed to a fault in veilfit."""


class PlanError(VeilfitError):
    """The lead's plan, formula or study is wrong."""


class DataError(VeilfitError):
    """A site's rows do not fit the plan. Only that site's steward may see the message."""


class AnalysisRefused(VeilfitError):
    """One analysis ends without a result. The others go on."""


class ProtocolError(VeilfitError):
    """Another party, or whatever carries its messages, broke the protocol."""


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known word, or nothing."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]!r}?" if close else ""


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def described(error: BaseException) -> str:
    """An error in a user's code, with the last line of that code that it came through."""
    said = f"{type(error).__name__}: {error}".removesuffix(": ").rstrip(".")
    steps = [
        (str(frame.f_globals.get("__name__")).partition(".")[0], frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    outside = [step for step in steps if step[0] not in ("veilfit", "importlib")]
    if not outside or isinstance(error, SyntaxError):
        return said
    # The first package that veilfit called is the user's. Those below it are libraries.
    *_, (_, file, line) = (step for step in outside if step[0] == outside[0][0])
    return f"{said}, at {Path(file).name} line {line}"

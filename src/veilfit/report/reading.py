"""Reading a result.json, which may have come from another machine."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec

from veilfit.common.errors import VeilfitError
from veilfit.common.text import printable
from veilfit.report import terminal
from veilfit.report.exports import as_csv
from veilfit.report.files import as_json
from veilfit.report.outline import outline

FORMAT = 1
MAX_RESULT_BYTES = 256 << 20


class _Opened(msgspec.Struct):
    what: str
    rounds: int
    slots: int


class _Entry(msgspec.Struct):
    model: str
    warnings: list[str]
    opened: list[_Opened]
    refused: str = ""


class _Rehearsal(msgspec.Struct):
    notes: list[str]


class _Result(msgspec.Struct):
    veilfit: str
    title: str | None
    fingerprint: str
    scheme: Literal["threshold", "masks", "ckks"]
    plan: dict[str, Any]
    sites: int
    site_names: list[str]
    rounds: int
    analyses: dict[str, _Entry]
    rehearsal: _Rehearsal | msgspec.UnsetType = msgspec.UNSET
    mock: bool = False


def read_result(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            return parse_result(file.read(MAX_RESULT_BYTES + 1), str(path))
    except OSError as error:
        raise VeilfitError(f"Cannot read the result {path}: {error.strerror}.") from None


def parse_result(data: bytes, source: str) -> dict[str, Any]:
    """A result that can be shown and reported. `source` starts each message."""
    if len(data) > MAX_RESULT_BYTES:
        raise VeilfitError(f"{source} is over {MAX_RESULT_BYTES >> 20} MB, too large for a result.")
    try:
        result = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise VeilfitError(
            f"{source} is cut short, or is not JSON ({error}). Use a whole copy of the "
            "result.json that --out wrote."
        ) from None
    version = result.get("format") if isinstance(result, dict) else None
    if type(version) is int and version > FORMAT:
        raise VeilfitError(
            f"{source} has format {version}, and this veilfit reads format {FORMAT}. "
            "Upgrade veilfit."
        )
    if version != FORMAT or "analyses" not in result:
        raise VeilfitError(
            f"{source} is not a veilfit result. Use the result.json that --out wrote."
        )
    try:
        msgspec.convert(result, _Result)
        _try_out(result)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        # msgspec 0.21 raises this for an integer that no float holds.
        SystemError,
        TypeError,
        ValueError,
    ) as error:
        detail = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise VeilfitError(
            f"{source} is damaged, or comes from a later veilfit ({detail:.200}). Get a new copy, "
            "or upgrade veilfit."
        ) from None
    return dict(result)


def _try_out(result: dict[str, Any]) -> None:
    """Builds all that will be shown."""
    as_json(result)
    terminal.result_view(result)
    for section in outline(result):
        for records in section.data.values():
            as_csv(records)
        for table in section.tables:
            as_csv(table.records)
            for row in [table.title], table.notes, table.header, *table.rows:
                printable("".join(row))
            if not table.header or any(len(row) != len(table.header) for row in table.rows):
                raise ValueError("a table is not rectangular")

"""The files of `--out`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from veilfit.common.atomic import partial_name
from veilfit.common.errors import VeilfitError
from veilfit.display.style import Chart
from veilfit.report.stale import earlier_exports, remove_demo_figures
from veilfit.report.writing import REPORT, RESULT, require_replaceable, write_whole, writing


class _EarlierResult(msgspec.Struct):
    fingerprint: str
    rehearsal: dict[str, Any] | None = None
    demo: dict[str, Any] | None = None


def prepare_folder(folder: Path) -> None:
    """Finds an unwritable folder before any work is spent."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        # Not by tempfile, which on Windows takes a refusal for a name in use and tries for ever.
        probe = partial_name(folder / RESULT)
        probe.touch()
        with suppress(OSError):
            probe.unlink()


def prepare_for_result(folder: Path, fingerprint: str | None = None) -> None:
    """Also refuses a folder that holds another study. A rehearsal has no fingerprint yet."""
    prepare_folder(folder)
    # These two are read first, to find the rest.
    require_replaceable([folder / RESULT, folder / REPORT])
    earlier = _earlier_result(folder)
    # A rehearsal can be run again, and has a new fingerprint each time.
    if earlier and earlier.rehearsal is None and earlier.fingerprint != fingerprint:
        raise VeilfitError(
            f"{folder} holds the result of another study ({earlier.fingerprint[:8]}), which this "
            "would replace. Give --out another folder."
        )
    require_replaceable(earlier_exports(folder))


def _earlier_result(folder: Path) -> _EarlierResult | None:
    path = folder / RESULT
    if path.is_dir():
        raise VeilfitError(f"{path} is a folder. Choose another place.")
    with writing(path):
        if not path.exists():
            return None
        data = path.read_bytes()
    try:
        return msgspec.json.decode(data, type=_EarlierResult)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise VeilfitError(
            f"{path} is damaged or is no veilfit result, and this would replace it. Move it, or "
            "give --out another folder."
        ) from None


def as_json(result: Mapping[str, Any]) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def write_result(result: Mapping[str, Any], folder: Path) -> list[str]:
    """result.json first, so that nothing later can cost a study. Returns the report's warnings."""
    # A study can run for days, in which another may have taken the folder.
    prepare_for_result(folder, result["fingerprint"])
    earlier = _earlier_result(folder)
    from veilfit.report.publish import named_like_exports, publish

    require_replaceable(named_like_exports(folder, list(result["analyses"])))
    write_whole(folder / RESULT, as_json(result) + "\n")
    if earlier and earlier.demo and earlier.fingerprint != result["fingerprint"]:
        remove_demo_figures(folder)
    return publish(result, folder)


def save_chart(chart: Chart, folder: Path) -> None:
    """For a demo's own figure: KEY.svg, KEY.pdf and KEY.png."""
    from veilfit.display.render import render

    for format, data in render(chart).items():
        write_whole(folder / f"{chart.key}.{format}", data)

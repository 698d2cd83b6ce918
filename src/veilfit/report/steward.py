"""The steward's copy: what a site approved and what left it, as a page for an ethics board."""

from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from veilfit.common.errors import VeilfitError
from veilfit.report.files import prepare_folder
from veilfit.report.html import render_page
from veilfit.report.writing import write_whole, writing


def write_copy(record: Mapping[str, Any], folder: Path) -> Path:
    """`record` has title, fingerprint, site, status, page, log and chain, as plain data."""
    page = [
        (
            part["heading"],
            [(bullets, list(run)) for bullets, run in groupby(part["lines"], _bullet)],
        )
        for part in record["page"]
    ]
    sizes = [entry["bytes"] for entry in record["log"] if entry["event"] == "sent"]
    sent = f"Messages logged: {len(sizes):,}, of {sum(sizes):,} bytes in all. Times are in UTC."
    title = record["title"] or "Untitled study"
    prepare_folder(folder)
    path = folder / "steward.html"
    with writing(path):
        if path.is_file() and record["fingerprint"].encode() not in path.read_bytes():
            raise VeilfitError(
                f"{path} is the record of another study, which this would replace. Give --out "
                "another folder."
            )
    write_whole(path, render_page("steward.html", title=title, record=record, page=page, sent=sent))
    return path


def _bullet(line: str) -> bool:
    return line.startswith("- ")

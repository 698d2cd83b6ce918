"""A steward's pages: a study to decide on, and the record of what was approved and what left."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from veilfit.common.errors import VeilfitError
from veilfit.report.files import prepare_folder
from veilfit.report.html import render_page
from veilfit.report.writing import write_whole, writing

# Only an earlier page of this kind is replaced.
_MARK = b"Writing this page approved nothing"


def sections(page: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """For sections.html: each with its lines in runs of bullets and of paragraphs."""
    return [{"kind": "plain", **part, "runs": _runs(part["lines"])} for part in page]


def steward_page(record: Mapping[str, Any]) -> str:
    """`record` has title, fingerprint, site and page; once approved, status, log and chain too."""
    sizes = [entry["bytes"] for entry in record.get("log", ()) if entry["event"] == "sent"]
    sent = f"Messages logged: {len(sizes):,}, of {sum(sizes):,} bytes in all. Times are in UTC."
    page = sections(record["page"])
    return render_page("steward.html", title=record["title"], record=record, page=page, sent=sent)


def write_proposal(record: Mapping[str, Any], path: Path) -> None:
    with writing(path):
        if path.suffix.lower() not in (".html", ".htm") or (
            path.exists() and _MARK not in path.read_bytes()
        ):
            raise VeilfitError(f"Give --page a new name that ends in .html, and not {path}.")
    write_whole(path, steward_page(record))


def write_copy(record: Mapping[str, Any], folder: Path) -> Path:
    prepare_folder(folder)
    path = folder / "steward.html"
    with writing(path):
        if path.is_file() and record["fingerprint"].encode() not in path.read_bytes():
            raise VeilfitError(
                f"{path} is the record of another study, which this would replace. Give --out "
                "another folder."
            )
    write_whole(path, steward_page(record))
    return path


def _runs(lines: Sequence[str]) -> list[tuple[bool, list[str]]]:
    return [(bullets, list(run)) for bullets, run in groupby(lines, lambda s: s.startswith("- "))]

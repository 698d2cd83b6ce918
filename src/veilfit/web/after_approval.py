"""The start page, and those of an approved study: its progress, its result and its log."""

import io
import zipfile
from pathlib import Path
from typing import Any

from starlette.responses import FileResponse, Response

from veilfit.common.errors import VeilfitError
from veilfit.parties import approval, record
from veilfit.parties.about import expiry_problem
from veilfit.parties.parting import send_last_notice
from veilfit.parties.study_file import stored_study
from veilfit.report.files import write_result
from veilfit.report.findings import finding_lines, write_findings
from veilfit.report.reading import parse_result
from veilfit.report.steward import steward_page
from veilfit.report.writing import REPORT
from veilfit.store import approvals
from veilfit.web import drafts
from veilfit.web.answering import Answering
from veilfit.web.visit import Visit, document


def start_page(visit: Visit) -> Response:
    home = visit.home
    studies: list[tuple[Any, str]] = [(file, "draft") for file in drafts.unapproved(home)]
    for own in reversed(approvals.every(home)):
        running = own.study in visit.answering and visit.answering[own.study].is_running
        status = "running" if running and own.status == "approved" else own.status
        studies.append((stored_study(home, own.study), status))
    return visit.page("start.html", key=home.identity().public, studies=studies, folder=home.folder)


def study(visit: Visit) -> Response:
    if not (own := visit.approval):
        return visit.go("review")
    if own.status == "finished":
        return _finished(visit)
    if own.status != "approved":
        return visit.study_page("over.html")
    return visit.study_page("study.html", **_progress(visit))


def progress(visit: Visit) -> Response:
    """The part of the study's page that its script asks for again and again."""
    return visit.study_page("progress.html", **_progress(visit))


def _progress(visit: Visit) -> dict[str, Any]:
    """From the log, so that it also follows a `site run` in a terminal."""
    file, status = visit.file, approval.find_approval(visit.home, visit.file.name).status
    answering = visit.answering.get(file.name)
    running = bool(answering and answering.is_running)
    return {
        "sent": visit.sent,
        "answering": answering,
        "running": running,
        "expired": expiry_problem(file.record),
        # The page is drawn anew when this changes.
        "state": f"{status} {running}",
    }


def start(visit: Visit) -> Response:
    approval.find_approval(visit.home, visit.file.name)
    running = visit.answering.get(visit.file.name)
    if not (running and running.is_running):
        visit.answering[visit.file.name] = Answering(visit.home.folder, visit.file)
    return visit.go()


def stop(visit: Visit) -> Response:
    visit.stop_answering()
    return visit.go()


def ask_to_withdraw(visit: Visit) -> Response:
    own = visit.approval
    return visit.study_page("withdraw.html") if own and own.status == "approved" else visit.go()


def withdraw(visit: Visit) -> Response:
    """It also sends the notice again, for a site that has withdrawn."""
    approval.revoke(visit.home, visit.file)
    visit.stop_answering()
    problems: list[str] = []
    mailbox = visit.given.get("mailbox", "").strip().strip('"')
    send_last_notice(visit.home, visit.file, lambda _, text: problems.append(text), mailbox)
    if problems:
        raise VeilfitError(problems[0])
    return visit.go()


def _finished(visit: Visit) -> Response:
    entries = _result(visit)["analyses"]
    return visit.study_page(
        "result.html",
        analyses={name: entry.get("refused") for name, entry in entries.items()},
        findings=finding_lines(record.findings(visit.home, visit.file.name)),
    )


def result_file(visit: Visit) -> Response:
    """The report, or one of the tables and figures that it links to."""
    files = {path.name: path for path in _written(visit).iterdir()}
    if (name := visit.given["name"]) not in files:
        raise VeilfitError("The result has no such file.")
    if name == REPORT:
        return document(files[name].read_bytes())
    return FileResponse(files[name], filename=name)


def result_archive(visit: Visit) -> Response:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in sorted(_written(visit).iterdir()):
            archive.write(path, path.name)
    saving = {"Content-Disposition": f'attachment; filename="result-{visit.file.name[:8]}.zip"'}
    return Response(packed.getvalue(), headers=saving, media_type="application/zip")


def _result(visit: Visit) -> dict[str, Any]:
    if not (stored := approval.site_states(visit.home, visit.file.name).field("result_json")):
        raise VeilfitError("This study has no result here.")
    return parse_result(stored, "The lead's result")


def _written(visit: Visit) -> Path:
    """What `site run --out` writes, in a folder of the site's home."""
    folder = visit.home.folder / "results" / visit.file.name[:16]
    if not (folder / REPORT).is_file():
        write_result(_result(visit), folder)
        write_findings(record.findings(visit.home, visit.file.name), folder)
    return folder


def show_log(visit: Visit) -> Response:
    return visit.study_page("log.html", record=record.stewards_copy(visit.home, visit.file))


def stewards_copy(visit: Visit) -> Response:
    page = steward_page(record.stewards_copy(visit.home, visit.file))
    return document(page, save_as=f"record-{visit.file.name[:8]}.html")

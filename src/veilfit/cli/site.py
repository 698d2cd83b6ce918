"""`veilfit site open`, `approve`, `run` and `revoke`: the steward's commands."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.cli.output import AsJson, Out, deliver, say
from veilfit.cli.running import (
    Address,
    Ca,
    Once,
    StudyName,
    Teller,
    pass_on,
    say_of_mailbox,
    show,
    take_part,
)
from veilfit.common.errors import ProtocolError, VeilfitError
from veilfit.common.shell import quoted
from veilfit.common.text import printable
from veilfit.mailbox.address import settled

if TYPE_CHECKING:
    from veilfit.store.approvals import Section

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.command("open")
def open_pages(
    study: Annotated[
        str | None, typer.Argument(metavar="[STUDY]", help="A study to show first.")
    ] = None,
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="By default, any free one.")
    ] = 0,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Only print the address.")
    ] = False,
) -> None:
    """Do all of a steward's work in a browser on this machine."""
    from veilfit.parties.study_file import find_study
    from veilfit.store.home import Home
    from veilfit.web import drafts, server

    def on_ready(url: str) -> None:
        print(url, flush=True)
        say("Note", "Open that address, and share it with nobody. Leave this window open.")

    with Home() as home:
        if file := find_study(home, study) if study else None:
            drafts.begin(home, file)
    server.serve(home.folder, file.name if file else None, port, not no_browser, on_ready)
    say("Stopped", "Nothing is lost. `veilfit site open` goes on from here.")


@app.command()
def approve(
    study: StudyName,
    data: Annotated[
        str | None,
        typer.Argument(metavar="[DATA]", help="A file, or a database URL. An amendment keeps it."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Approve without being asked.")] = False,
    dataset: Annotated[
        str | None, typer.Option(metavar="NAME", help="Whose budget and ledger this data uses.")
    ] = None,
    mapping: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="How to read DATA for the plan.")
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Write the page to forward, and approve nothing."),
    ] = None,
    mailbox: Address = None,
    ca: Ca = None,
) -> None:
    """Check your data, read what a study asks of it, and decide. Nothing is sent."""
    from veilfit.parties import approval, record
    from veilfit.parties.study_file import find_study
    from veilfit.report.steward import write_proposal
    from veilfit.store.home import Home

    if page and yes:
        raise VeilfitError("--page approves nothing. Give --page or --yes, not both.")
    with Home() as home:
        file, address = find_study(home, study), mailbox and settled(mailbox)
        try:
            proposal = approval.propose(
                home, file, data, dataset=dataset, mapping=mapping, mailbox=address, ca=ca
            )
        except approval.DataProblems as found:
            for problem in found.problems:
                say("Problem", problem)
            raise
        if page:
            write_proposal(record.proposed(home, proposal), page)
            show(f"Wrote {page}. Nothing was approved or sent.")
            return
        _print_page([section for section in proposal.page if section.kind != "whole"])
        if not (yes or _agrees()):
            raise VeilfitError("Not approved, and nothing was sent. To approve, answer yes.")
        approval.approve(home, proposal)
    show(f"Approved. Next: veilfit site run {quoted(study)}")


@app.command()
def run(
    study: StudyName,
    once: Once = False,
    out: Out = None,
    as_json: AsJson = False,
    mailbox: Address = None,
    ca: Ca = None,
) -> None:
    """Answer an approved study until its result comes. It can be stopped and started again."""
    from veilfit.parties import record
    from veilfit.parties.approval import StudyOver
    from veilfit.parties.parting import send_last_notice, site_route
    from veilfit.parties.site import serving
    from veilfit.parties.study_file import find_study
    from veilfit.report.files import prepare_for_result
    from veilfit.report.findings import finding_lines, write_findings
    from veilfit.report.reading import parse_result
    from veilfit.store.home import Home

    with Home() as home:
        file, tell = find_study(home, study), Teller()
        try:
            with serving(home, file, tell) as site:
                if out:
                    prepare_for_result(out, file.name)
                if not site.finished:
                    site.tell_of_hold()
                    route = site_route(site.approval.terms, mailbox, ca)
                    me = file.record.site_number(home.identity().public)
                    with route.open(home, file, me, say_of_mailbox, patient=not once) as box:
                        take_part(site, box, once)
        except StudyOver:
            pass_on(send_last_notice(home, file, tell, mailbox, ca) or ())
            raise
        carried = send_last_notice(home, file, tell, mailbox, ca)
        pass_on(carried if once and carried else ())
        findings = record.findings(home, file.name)
    for line in finding_lines(findings):
        say("At this site", line)
    if out:
        write_findings(findings, out)
    assert site.result_json is not None
    result = parse_result(site.result_json, "The lead's result")
    if result["fingerprint"] != file.name:
        raise ProtocolError("The lead's result belongs to another study. Ask the lead why.")
    deliver(result, out, as_json)


@app.command()
def revoke(study: StudyName, mailbox: Address = None, ca: Ca = None) -> None:
    """Withdraw from a study for good, and tell the lead. What was sent stays sent."""
    from veilfit.parties import approval
    from veilfit.parties.parting import send_last_notice
    from veilfit.parties.study_file import find_study
    from veilfit.store.home import Home

    with Home() as home:
        file = find_study(home, study)
        before = approval.revoke(home, file)
        carried = send_last_notice(home, file, say, mailbox, ca)
    if before != "approved":
        show(f"The study was already over ({before}), and its keys are erased.")
    elif carried is None:
        show("Revoked, and its keys are erased. Tell the lead, or run this again later.")
    else:
        show("Revoked, and its keys are erased. The lead was sent a notice, which gives no reason.")
    pass_on(carried or ())


def _print_page(page: list["Section"]) -> None:
    """Wrapped lines hang, so that no text from the plan can pass for a line of the page."""
    from rich.console import Console
    from rich.text import Text

    console = Console(width=None if sys.stdout.isatty() else 120)
    for section in page:
        print(f"\n{section.heading}")
        for line in section.lines:
            parts = Text(printable(line)).wrap(console, max(20, min(120, console.width) - 6))
            print("  " + "\n      ".join(part.plain.rstrip() for part in parts))
    print(flush=True)


def _agrees() -> bool:
    print("Approve this study? [yes/no] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")

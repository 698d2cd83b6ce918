"""`veilfit study`: the lead's commands."""

import dataclasses
import json
from datetime import datetime, timezone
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
    mailbox_of,
    pass_on,
    settled,
    show,
    take_part,
)
from veilfit.errors import PlanError

if TYPE_CHECKING:
    from veilfit.mailbox.base import Mailbox

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@app.command()
def create(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="As `try --save-plan` writes it.")],
    site: Annotated[list[str], typer.Option(metavar="NAME=KEY", help="Once for each site.")],
    mailbox: Annotated[str, typer.Option(metavar="URL_OR_FOLDER", help="A relay, or a folder.")],
    out: Annotated[Path, typer.Option(metavar="STUDY", help="The file to send every steward.")],
    more_sites: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    ca: Ca = None,
) -> None:
    """Join a plan, a roster and a mailbox into a signed study file."""
    from veilfit.mailbox.base import Unavailable
    from veilfit.parties.lead import draft_study, keep_study
    from veilfit.parties.study_file import read_study, spoken
    from veilfit.plan.files import read_plan
    from veilfit.protocol.study import LEAD
    from veilfit.report.files import write_whole
    from veilfit.store.home import Home

    try:
        replaced = read_study(out) if out.exists() else None
    except PlanError:
        raise PlanError(f"{out} exists, and is no study. Give --out another name.") from None
    with Home() as home:
        roster = _roster(site + (more_sites or []))
        file = draft_study(home, read_plan(plan), roster, settled(mailbox))
        with mailbox_of(home, file, LEAD, file.mailbox, ca, patient=False) as box:
            try:
                box.open_study()
            except Unavailable as error:
                say("Warning", f"{error} `veilfit study run` will try again.")
        keep_study(home, file)
    write_whole(out, file.text)
    if replaced:
        say("Note", f"{out} held another study, which commands still know as {replaced.name[:8]}.")
    show(f"Send {out} to every steward, and read them its fingerprint by telephone:")
    show(spoken(file.name))


@app.command()
def run(
    study: StudyName,
    once: Once = False,
    out: Out = None,
    as_json: AsJson = False,
    mailbox: Address = None,
    ca: Ca = None,
) -> None:
    """Run a study, or go on from where it stopped."""
    from veilfit.parties.lead import leading
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.report.files import prepare_folder
    from veilfit.store.home import Home

    with Home() as home, leading(home, file := find_study(home, study), Teller()) as lead:
        if out:
            prepare_folder(out)
        address, patient = (
            settled(mailbox) if mailbox else file.mailbox,
            not (once or lead.finished),
        )
        with mailbox_of(home, file, LEAD, address, ca, patient) as box:
            if lead.finished:
                _send_again(lead.standing(), box)
            else:
                take_part(lead, box, once)
    assert lead.result_json is not None
    deliver(json.loads(lead.result_json), out, as_json)


@app.command()
def status(
    study: StudyName, as_json: AsJson = False, mailbox: Address = None, ca: Ca = None
) -> None:
    """Say which sites are awaited, and since when."""
    from veilfit.mailbox.base import MailboxError
    from veilfit.parties import lead
    from veilfit.parties.exchange import step_name
    from veilfit.parties.study_file import find_study, spoken
    from veilfit.protocol.study import LEAD
    from veilfit.store.home import Home

    with Home() as home:
        file, unread = find_study(home, study), []
        if not lead.status(home, file).finished:
            address = settled(mailbox) if mailbox else file.mailbox
            try:
                with mailbox_of(home, file, LEAD, address, ca, patient=False) as box:
                    while received := box.receive(0):
                        unread += received
            except MailboxError as error:
                say("Warning", f"{error} Replies that lie there are not counted.")
        found = lead.status(home, file, unread)
    if as_json:
        print(json.dumps({"fingerprint": file.name} | dataclasses.asdict(found), indent=2))
        return
    show(f"Fingerprint: {spoken(file.name)}")
    since = f"{found.since} ({_ago(found.since)} ago)"
    if found.finished:
        show(f"Finished at {since}. `veilfit study run` shows the result.")
    elif found.awaited:
        show(f"Waiting for {', '.join(found.awaited)} in {step_name(found.round)}, since {since}.")
    else:
        show(f"Every site has answered in {step_name(found.round)}. `veilfit study run` goes on.")
    if found.problem:
        show(f"The last run stopped: {found.problem}")


@app.command()
def delete(study: StudyName, mailbox: Address = None, ca: Ca = None) -> None:
    """Remove a study's messages from its mailbox, once every site has the result."""
    from veilfit.parties.lead import forget_outcome, leading
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.store.home import Home

    with Home() as home, leading(home, file := find_study(home, study), Teller()) as lead:
        address = settled(mailbox) if mailbox else file.mailbox
        with mailbox_of(home, file, LEAD, address, ca, patient=False) as box:
            box.delete_study()
        forget_outcome(home, file)
    show(f"The study's messages are gone from {address}.")
    if not lead.finished:
        say("Note", "It had not finished. Ask the stewards to revoke it, which erases its keys.")


def _roster(pairs: list[str]) -> dict[str, str]:
    roster: dict[str, str] = {}
    for pair in pairs:
        name, equals, key = (part.strip() for part in pair.rpartition("="))
        if not equals:
            raise PlanError(f"Write --site NAME=KEY, not {pair!r:.80}.")
        if name in roster:
            raise PlanError(f"Two sites are named {name!r}. Give each its own name.")
        roster[name] = key.lower()
    return roster


def _send_again(outcome: list[bytes], box: "Mailbox") -> None:
    """No site acknowledges the result, so every later run offers it again."""
    from veilfit.mailbox.base import MailboxError

    try:
        for data in outcome:
            box.send(data)
    except MailboxError as error:
        say("Warning", f"{error} If a site still lacks the result, run this again later.")
    pass_on(box)


def _ago(time: str) -> str:
    then = datetime.strptime(time, "%Y-%m-%dT%H:%M:%S%z")
    minutes = max(0, int((datetime.now(timezone.utc) - then).total_seconds()) // 60)
    days, hours = divmod(minutes // 60, 24)
    return (
        f"{days} d {hours} h"
        if days
        else f"{hours} h {minutes % 60} min"
        if hours
        else f"{minutes} min"
    )

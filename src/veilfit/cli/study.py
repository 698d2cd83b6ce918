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
from veilfit.common.errors import PlanError

if TYPE_CHECKING:
    from veilfit.mailbox.base import Mailbox
    from veilfit.parties.study_file import StudyFile
    from veilfit.store.home import Home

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
    from veilfit.analyses import read_plan
    from veilfit.parties.lead import draft_study
    from veilfit.store.home import Home

    with Home() as home:
        roster = _roster(site + (more_sites or []))
        _issue(home, draft_study(home, read_plan(plan), roster, settled(mailbox)), out, ca)


@app.command()
def amend(
    study: StudyName,
    out: Annotated[Path, typer.Option(metavar="NEW", help="The file to send every steward.")],
    plan: Annotated[
        Path | None, typer.Argument(metavar="[PLAN]", help="A plan in place of the study's own.")
    ] = None,
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME=KEY", help="Add a site, or change its key.")
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Drop a site.")] = None,
    save_plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the study's own plan, to edit.")
    ] = None,
    mailbox: Address = None,
    ca: Ca = None,
) -> None:
    """Make a new study from an earlier one: after an upgrade, or with another plan or roster."""
    from veilfit.analyses import read_plan
    from veilfit.parties.amendment import amended_study, own_plan_text
    from veilfit.parties.study_file import find_study
    from veilfit.report.writing import write_whole
    from veilfit.store.home import Home

    with Home() as home:
        old = find_study(home, study)
        if save_plan:
            if save_plan.exists():
                raise PlanError(f"{save_plan} exists. Give --save-plan another name.")
            write_whole(save_plan, own_plan_text(old))
            say("Written", str(save_plan))
        new = amended_study(
            home,
            old,
            plan=read_plan(plan) if plan else None,
            added=_roster(site or []),
            dropped=drop or [],
            mailbox=settled(mailbox) if mailbox else old.mailbox,
        )
        _issue(home, new, out, ca)
    if not old.record.outdated:
        say("Note", f"If study {old.name[:8]} is not to finish, ask its stewards to revoke it.")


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
    from veilfit.parties.lead import leading, outcome, stored_result
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.report.files import prepare_for_result
    from veilfit.store.home import Home

    with Home() as home:
        file = find_study(home, study)
        result_json = stored_result(home, file)
        address = settled(mailbox) if mailbox else file.mailbox
        if out:
            prepare_for_result(out, file.name)
        if result_json is None:
            with (
                leading(home, file, Teller()) as lead,
                mailbox_of(home, file, LEAD, address, ca, patient=not once) as box,
            ):
                take_part(lead, box, once)
            result_json = lead.result_json
        elif messages := outcome(home, file):
            with mailbox_of(home, file, LEAD, address, ca, patient=False) as box:
                _send_again(messages, box)
    assert result_json is not None
    deliver(json.loads(result_json), out, as_json)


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

    with Home(reading=True) as home:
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
    elif file.record.why_it_cannot_run:
        show(f"Stopped in {step_name(found.round)}, since {since}. {found.problem}")
        return
    elif found.awaited:
        show(f"Waiting for {', '.join(found.awaited)} in {step_name(found.round)}, since {since}.")
    else:
        show(f"Every site has answered in {step_name(found.round)}. `veilfit study run` goes on.")
    if found.problem:
        show(f"The last run stopped: {found.problem}")


@app.command()
def delete(study: StudyName, mailbox: Address = None, ca: Ca = None) -> None:
    """Remove a study's messages from its mailbox, once every site has the result."""
    from veilfit.parties.lead import stored_result
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.store.home import Home

    with Home() as home:
        file = find_study(home, study)
        finished = stored_result(home, file) is not None
        address = settled(mailbox) if mailbox else file.mailbox
        with (
            home.alone(file.name, "lead"),
            mailbox_of(home, file, LEAD, address, ca, patient=False) as box,
        ):
            box.delete_study()
    show(f"The study's messages are gone from {address}.")
    if finished and not file.record.outdated:
        say("Note", "If a site still lacks the result, `veilfit study run` sends it again.")
    if not finished:
        say("Note", "It had not finished. Ask the stewards to revoke it, which erases its keys.")


def _issue(home: "Home", file: "StudyFile", out: Path, ca: Path | None) -> None:
    """Open a new study's mailbox, store it, and write the file for the stewards."""
    from veilfit.mailbox.base import Unavailable
    from veilfit.parties.lead import keep_study
    from veilfit.parties.study_file import read_study, spoken
    from veilfit.protocol.study import LEAD
    from veilfit.report.writing import write_whole

    try:
        replaced = read_study(out) if out.exists() else None
    except PlanError:
        raise PlanError(f"{out} exists, and is no study. Give --out another name.") from None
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
    else:
        say("Note", "The result is in the mailbox for every site, until `veilfit study delete`.")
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

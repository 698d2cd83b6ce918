"""`veilfit study`: the lead's commands."""

import dataclasses
import json
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.cli.output import AsJson, Out, deliver, say
from veilfit.cli.running import (
    WAITING,
    Address,
    Ca,
    Once,
    StudyName,
    Teller,
    lead_route,
    pass_on,
    say_of_mailbox,
    show,
    take_part,
)
from veilfit.common.errors import PlanError, listing
from veilfit.common.shell import quoted
from veilfit.mailbox.address import settled

if TYPE_CHECKING:
    from veilfit.parties.carrier import Route
    from veilfit.parties.lead import Status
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
    out: Annotated[
        Path | None, typer.Option(metavar="NEW", help="The file to send every steward.")
    ] = None,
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
    """Change a study's plan or roster. Stewards approve only what changed."""
    from veilfit.analyses import read_plan
    from veilfit.parties.amendment import amended_study, own_plan_text
    from veilfit.parties.study_file import find_study
    from veilfit.report.writing import write_whole
    from veilfit.store.home import Home

    if not out and (plan or site or drop or mailbox or not save_plan):
        raise PlanError("Give --out NEW.json, the amendment's file to send every steward.")
    with Home() as home:
        old = find_study(home, study)
        if save_plan:
            if save_plan.exists():
                raise PlanError(f"{save_plan} exists. Give --save-plan another name.")
            write_whole(save_plan, own_plan_text(old))
            say("Written", str(save_plan))
        if not out:
            edited = f"{old.name[:8]} {quoted(str(save_plan))}"
            show(f"Nothing was amended. Edit it, then: veilfit study amend {edited} --out NEW.json")
            return
        new = amended_study(
            home,
            old,
            plan=read_plan(plan) if plan else None,
            added=_roster(site or []),
            dropped=drop or [],
            mailbox=settled(mailbox) if mailbox else old.mailbox,
        )
        _issue(home, new, out, ca)
    if unfinished := [own.fingerprint[:8] for own in new.record.earlier if not own.finished]:
        say(
            "Note",
            f"Do not run {listing(unfinished)} any more. It ends at each site that approves this "
            "amendment, and `veilfit study cancel` ends it at the others.",
        )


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
        route = lead_route(file, mailbox, ca)
        if out:
            prepare_for_result(out, file.name)
        if result_json is None:
            with (
                leading(home, file, Teller()) as lead,
                route.open(home, file, LEAD, say_of_mailbox, patient=not once) as box,
            ):
                take_part(lead, box, once)
            result_json = lead.result_json
        elif messages := outcome(home, file):
            _offer_result(home, file, route, messages)
    assert result_json is not None
    deliver(json.loads(result_json), out, as_json)


@app.command()
def status(
    study: StudyName, as_json: AsJson = False, mailbox: Address = None, ca: Ca = None
) -> None:
    """Say how each site stands, which are awaited, and since when."""
    from veilfit.parties import lead
    from veilfit.parties.study_file import find_study, spoken
    from veilfit.store.home import Home

    with Home(reading=True) as home:
        file = find_study(home, study)
        found = lead.status(home, file)
        if not (found.is_settled or (found.finished and file.record.outdated)):
            found = lead.status(home, file, _unread(home, file, lead_route(file, mailbox, ca)))
    if as_json:
        facts = dataclasses.asdict(found)
        if file.record.outdated:
            # Its sites sent no notices.
            del facts["sites"], facts["cancelled"]
        print(json.dumps({"fingerprint": file.name} | facts, indent=2))
        return
    show(f"Fingerprint: {spoken(file.name)}")
    show(_in_a_sentence(file, found))
    if file.record.outdated:
        return
    for name, standing in found.sites.items():
        show(f"  {name}: {standing.value}")
    if found.problem:
        show(f"Stopped: {found.problem}")


@app.command()
def cancel(study: StudyName, mailbox: Address = None, ca: Ca = None) -> None:
    """End a study at every site, which frees the budget that it has not spent."""
    from veilfit.mailbox.base import Unavailable
    from veilfit.parties import lead
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.store.home import Home

    with Home() as home:
        file = find_study(home, study)
        route = lead_route(file, mailbox, ca)
        with route.open(home, file, LEAD, say_of_mailbox, patient=False) as box:
            message = lead.cancel(home, file)
            try:
                box.send(message)
            except Unavailable as error:
                say("Waiting", f"{error} It is cancelled here. Run this again to tell the sites.")
                raise typer.Exit(WAITING) from None
            pass_on(box.to_pass_on())
    show("Cancelled. Each site erases its keys and frees the unspent budget when it next runs.")


@app.command()
def delete(
    study: StudyName,
    force: Annotated[
        bool,
        typer.Option("--force", help="Do not wait for a site that lacks the result or cancel."),
    ] = False,
    mailbox: Address = None,
    ca: Ca = None,
) -> None:
    """Remove a study's messages from its mailbox, once every site has the result or cancel."""
    from veilfit.parties import lead
    from veilfit.parties.about import expired_on
    from veilfit.parties.standings import SiteStanding, keep_notices
    from veilfit.parties.study_file import find_study
    from veilfit.protocol.study import LEAD
    from veilfit.store.home import Home

    with Home() as home:
        file = find_study(home, study)
        found, route = lead.status(home, file), lead_route(file, mailbox, ca)
        # After its last day a site takes a result, and answers nothing else.
        lapsed = expired_on(file.record) and not found.finished
        has_notices = not (file.record.outdated or route.is_flower or lapsed)
        if has_notices:
            keep_notices(home, file, unread := _unread(home, file, route))
            found = lead.status(home, file, unread)
        command, news = ("run", "result") if found.finished else ("cancel", "cancel")
        if has_notices and found.unaware and not force:
            say(
                "Waiting",
                f"Nothing was removed: {listing(found.unaware, 20)} may still lack the {news}. "
                "Run this again after their next `veilfit site run`, or give --force.",
            )
            if silent := [n for n in found.unaware if found.sites[n] is SiteStanding.SILENT]:
                say(
                    "Note",
                    f"Not heard from: {listing(silent, 20)}. Such a site may have approved and "
                    "hold budget, and it takes a cancel without replying. Give --force once its "
                    "steward says that it never approved, has run since, or has revoked the study.",
                )
            raise typer.Exit(WAITING)
        with (
            home.alone(file.name, "lead"),
            route.open(home, file, LEAD, say_of_mailbox, patient=False) as box,
        ):
            box.delete_study()
    show(f"The study's messages are gone from {route.address}.")
    if has_notices and found.unaware:
        say("Note", f"For a site that lacks the {news}, `veilfit study {command}` sends it again.")
    elif has_notices and not (found.finished or found.cancelled):
        say("Note", "It had not finished. `veilfit study cancel` ends it at the sites.")


def _unread(home: "Home", file: "StudyFile", route: "Route") -> list[bytes]:
    from veilfit.mailbox.base import MailboxError
    from veilfit.parties.carrier import waiting_in
    from veilfit.protocol.study import LEAD

    try:
        with route.open(home, file, LEAD, say_of_mailbox, patient=False) as box:
            return waiting_in(box)
    except MailboxError as error:
        say("Warning", f"{error} What lies there is not counted.")
        return []


def _in_a_sentence(file: "StudyFile", found: "Status") -> str:
    from veilfit.parties.exchange import step_name

    since, step = f"{found.since} ({_ago(found.since)} ago)", step_name(found.round)
    if found.finished:
        return f"Finished at {since}. `veilfit study run` shows the result."
    if found.cancelled:
        return f"Cancelled in {step}, at {since}."
    if file.record.why_it_cannot_run:
        return f"Stopped in {step}, since {since}. {found.problem}"
    if found.awaited:
        return f"Waiting for {', '.join(found.awaited)} in {step}, since {since}."
    return f"Every site has answered in {step}. `veilfit study run` goes on."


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
    with lead_route(file, None, ca).open(home, file, LEAD, say_of_mailbox, patient=False) as box:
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


def _offer_result(home: "Home", file: "StudyFile", route: "Route", outcome: list[bytes]) -> None:
    """Again, until every site has said that it has it."""
    from veilfit.mailbox.base import MailboxError
    from veilfit.parties import lead
    from veilfit.parties.carrier import waiting_in
    from veilfit.parties.standings import keep_notices
    from veilfit.protocol.study import LEAD

    if not lead.status(home, file).unaware:
        return
    with route.open(home, file, LEAD, say_of_mailbox, patient=False) as box:
        try:
            for data in outcome:
                box.send(data)
            keep_notices(home, file, waiting_in(box))
        except MailboxError as error:
            say("Warning", f"{error} If a site still lacks the result, run this again later.")
        else:
            say("Note", "The result is in the mailbox again, until `veilfit study delete`.")
        pass_on(box.to_pass_on())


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

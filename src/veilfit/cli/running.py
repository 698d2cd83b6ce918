"""What the lead's and the steward's commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.cli.output import say
from veilfit.common.text import printable
from veilfit.mailbox.address import settled

if TYPE_CHECKING:
    from veilfit.mailbox.base import Mailbox
    from veilfit.parties.carrier import Route
    from veilfit.parties.exchange import Party
    from veilfit.parties.study_file import StudyFile

WAITING = 3

StudyName = Annotated[
    str, typer.Argument(metavar="STUDY", help="The study's file, or the start of its fingerprint.")
]
Once = Annotated[bool, typer.Option("--once", help="Do what can be done now, and exit.")]
Address = Annotated[
    str | None,
    typer.Option("--mailbox", metavar="URL_OR_FOLDER", help="The mailbox, as known from here."),
]
Ca = Annotated[
    Path | None,
    typer.Option(metavar="FILE", envvar="VEILFIT_CA", help="Also trust this PEM certificate."),
]


class Teller:
    """Says each thing once, on standard error; after a pause, all may be said again."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, label: str, text: str) -> None:
        if label in ("Paused", "Resumed"):
            self._said.clear()
        if text not in self._said:
            self._said.add(text)
            say(label, text)


def lead_route(file: "StudyFile", mailbox: str | None, ca: Path | None) -> "Route":
    from veilfit.parties.carrier import Route

    return Route(settled(mailbox) if mailbox else file.mailbox, ca)


def say_of_mailbox(text: str) -> None:
    say("Mailbox", text)


def take_part(party: "Party", mailbox: "Mailbox", once: bool) -> None:
    """Returns when the party has finished. Otherwise it exits as still waiting."""
    from veilfit.mailbox.base import Full, Unavailable
    from veilfit.parties.exchange import exchange

    try:
        exchange(party, mailbox, once)
    except Full:
        raise
    except Unavailable as error:
        say("Waiting", f"{error} Run this command again later.")
        raise typer.Exit(WAITING) from None
    except KeyboardInterrupt:
        say("Stopped", "Nothing is lost. The same command goes on from here.")
        raise typer.Exit(WAITING) from None
    finally:
        if once:
            pass_on(mailbox.to_pass_on())
    if not party.finished:
        raise typer.Exit(WAITING)


def pass_on(paths: Iterable[str]) -> None:
    for path in paths:
        say("Pass on", path)


def show(line: str) -> None:
    print(printable(line))

"""What the lead's and the steward's commands share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.cli.output import say
from veilfit.common.errors import VeilfitError
from veilfit.common.text import printable

if TYPE_CHECKING:
    from veilfit.mailbox.base import Mailbox
    from veilfit.parties.exchange import Party
    from veilfit.parties.study_file import StudyFile
    from veilfit.store.home import Home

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


def settled(address: str) -> str:
    """A mailbox's address that means the same from any working folder."""
    from veilfit.mailbox import is_folder, looks_like_a_host

    if not (address.strip() and address.isprintable()):
        raise VeilfitError(f"{address!r:.80} is not a mailbox. Give a relay's URL or a folder.")
    if looks_like_a_host(name := address.strip()) and not Path(address).is_dir():
        raise VeilfitError(
            f"{name!r:.200} looks like a relay's address without https://. Write https://{name}, "
            f"or ./{name} if you mean a folder."
        )
    return str(Path(address).expanduser().absolute()) if is_folder(address) else address.strip()


@contextmanager
def mailbox_of(
    home: "Home", file: "StudyFile", party: int, address: str, ca: Path | None, patient: bool
) -> Iterator["Mailbox"]:
    from veilfit.mailbox import open_mailbox

    def on_wait(text: str) -> None:
        say("Mailbox", text)

    mailbox = open_mailbox(
        address, file.record, home.identity(), party, ca=ca, on_wait=on_wait, patient=patient
    )
    with closing(mailbox):
        yield mailbox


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
            pass_on(mailbox)
    if not party.finished:
        raise typer.Exit(WAITING)


def pass_on(mailbox: "Mailbox") -> None:
    for path in mailbox.to_pass_on():
        say("Pass on", path)


def show(line: str) -> None:
    print(printable(line))

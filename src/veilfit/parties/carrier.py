"""A party's way to its study's mailbox."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from veilfit.common.errors import VeilfitError
from veilfit.mailbox import is_folder, looks_like_a_host, open_mailbox
from veilfit.mailbox.base import Mailbox, OnWait
from veilfit.parties.study_file import StudyFile
from veilfit.store.home import Home


@dataclass(frozen=True)
class Route:
    address: str
    # A private certificate authority.
    ca: Path | None = None

    def open(
        self, home: Home, file: StudyFile, party: int, on_wait: OnWait | None, patient: bool
    ) -> closing[Mailbox]:
        mailbox = open_mailbox(
            self.address,
            file.record,
            home.identity(),
            party,
            ca=self.ca,
            on_wait=on_wait,
            patient=patient,
        )
        return closing(mailbox)

    @property
    def is_flower(self) -> bool:
        """There a site speaks only when it is asked, and nothing can be deleted."""
        return self.address.lower().startswith("flower:")


def settled(address: str) -> str:
    """A mailbox's address that means the same from any working folder."""
    if not (address.strip() and address.isprintable()):
        raise VeilfitError(f"{address!r:.80} is not a mailbox. Give a relay's URL or a folder.")
    if looks_like_a_host(name := address.strip()) and not Path(address).is_dir():
        raise VeilfitError(
            f"{name!r:.200} looks like a relay's address without https://. Write https://{name}, "
            f"or ./{name} if you mean a folder."
        )
    return str(Path(address).expanduser().absolute()) if is_folder(address) else address.strip()


def waiting_in(mailbox: Mailbox) -> list[bytes]:
    """All that lies there now."""
    found: list[bytes] = []
    while received := mailbox.receive(0):
        found += received
    return found

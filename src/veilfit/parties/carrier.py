"""A party's way to its study's mailbox."""

from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import veilfit.mailbox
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
        mailbox = veilfit.mailbox.open_mailbox(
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


def waiting_in(mailbox: Mailbox) -> list[bytes]:
    """All that lies there now."""
    found: list[bytes] = []
    while received := mailbox.receive(0):
        found += received
    return found

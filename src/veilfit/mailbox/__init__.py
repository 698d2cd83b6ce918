"""Carriers of envelopes. None is trusted."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from veilfit.mailbox.base import Mailbox, OnWait, Patience

if TYPE_CHECKING:
    from veilfit.protocol.identity import Identity
    from veilfit.protocol.study import Study


def is_folder(address: str) -> bool:
    # A scheme has two letters or more, which tells it from a Windows drive.
    return not re.match(r"\s*([a-z][a-z0-9+.-]+://|https?:|flower:)", address, re.IGNORECASE)


def open_mailbox(
    address: str,
    study: "Study",
    identity: "Identity",
    party: int,
    *,
    ca: Path | None = None,
    on_wait: OnWait | None = None,
    patient: bool = True,
) -> Mailbox:
    """One party's end of a study's mailbox. This checks the address and contacts nobody.

    `on_wait` is told what holds things up. Unless `patient`, a mailbox raises Unavailable where
    it would go on trying.
    """
    patience = Patience(on_wait, patient)
    if is_folder(address):
        from veilfit.mailbox.folder import FolderMailbox

        return FolderMailbox(Path(address).expanduser(), study, party, patience)
    from veilfit.mailbox.connection import Connection
    from veilfit.mailbox.relay import RelayMailbox

    return RelayMailbox(Connection(address, ca), study, identity, party, patience)

"""Carriers of envelopes. None is trusted."""

import importlib.util
import re
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from veilfit.mailbox.base import Mailbox, MailboxError, OnWait, Patience

if TYPE_CHECKING:
    from veilfit.protocol.identity import Identity
    from veilfit.protocol.study import StudyRecord


def is_folder(address: str) -> bool:
    # A scheme has two letters or more, which tells it from a Windows drive.
    return not re.match(r"\s*([a-z][a-z0-9+.-]+://|https?(:|;?//)|flower:)", address, re.IGNORECASE)


def looks_like_a_host(address: str) -> bool:
    """As relay.example.org/veilfit, 10.1.2.3 and relay:8750 do."""
    host = r"localhost|\[[0-9a-f:]+\]|\d+(\.\d+){3}|([\w-]+\.)+[a-z]{2,}|[\w-]{2,}(?=:\d)"
    return bool(re.fullmatch(rf"({host})(:\d+)?(/.*)?", address, re.IGNORECASE))


def open_mailbox(
    address: str,
    study: "StudyRecord",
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
    if flower := re.fullmatch(r"flower:/*(.*?)/?", address.strip(), re.IGNORECASE):
        return _flower(flower[1], study, party, patience)
    from veilfit.mailbox.connection import Connection
    from veilfit.mailbox.relay import RelayMailbox

    return RelayMailbox(Connection(address, ca), study, identity, party, patience)


def _flower(connection: str, study: "StudyRecord", party: int, patience: Patience) -> Mailbox:
    if party:
        return _SuperNode()
    if not importlib.util.find_spec("flwr"):
        raise MailboxError(
            'A Flower mailbox needs `pip install "flwr==1.42.*"`, under Python 3.11 or later.'
        )
    from veilfit.mailbox.flower import FlowerMailbox

    return FlowerMailbox(connection, study, patience)


class _SuperNode:
    """A site may approve a study that travels by Flower, but carries nothing itself."""

    def _refuse(self, *arguments: object, **keywords: object) -> NoReturn:
        raise MailboxError(
            "This study travels by Flower, so your SuperNode answers for you. Start it with "
            "veilfit-home in its --node-config; or with veilfit-folder, and give that folder "
            "here as --mailbox."
        )

    open_study = send = receive = delete_study = _refuse

    def to_pass_on(self) -> list[str]:
        return []

    def close(self) -> None:
        pass

"""The loop that joins a party to its mailbox, and repairs lost messages."""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from veilfit.mailbox.base import Mailbox

# Gets a label (Progress, Waiting, Note, Passed over) and a sentence for the person at this machine.
Tell = Callable[[str, str], None]

# While nothing moves, a party sends its last message again, after a pause that doubles.
FIRST_PAUSE = 2.0
LONGEST_PAUSE = 30.0
_STOP_SECONDS = 2.0


def step_name(round: int) -> str:
    return f"round {round}" if round else "the set-up"


class Party(Protocol):
    """Whatever it returns for sending is already stored."""

    @property
    def finished(self) -> bool: ...

    def take(self, messages: list[bytes]) -> list[bytes]:
        """What is newly to be sent. Repeats and garbage give nothing."""

    def standing(self) -> list[bytes]:
        """What it sent last, which may not have arrived."""

    def rest(self) -> None:
        """The mailbox had nothing more."""


def exchange(
    party: Party, mailbox: Mailbox, once: bool = False, stop: threading.Event | None = None
) -> None:
    """Until the party has finished, `stop` is set or, with `once`, it has done what it can."""
    pause, resend_at = 0.0, time.monotonic()
    while not (party.finished or (stop and stop.is_set())):
        wait = 0.0 if once else max(0.0, resend_at - time.monotonic())
        received = mailbox.receive(min(wait, _STOP_SECONDS) if stop else wait)
        outgoing = party.take(received)
        if outgoing or (not party.finished and time.monotonic() >= resend_at):
            pause = FIRST_PAUSE if outgoing else min(max(2 * pause, FIRST_PAUSE), LONGEST_PAUSE)
            for data in outgoing or party.standing():
                mailbox.send(data)
            resend_at = time.monotonic() + pause
        if not received:
            party.rest()
            if once:
                return

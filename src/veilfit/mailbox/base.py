"""What every carrier between machines can do."""

import itertools
import random
import time
from collections.abc import Callable
from typing import Protocol, TypeVar

from veilfit.common.errors import VeilfitError

T = TypeVar("T")
OnWait = Callable[[str], None]

MAX_MESSAGE_BYTES = 2**30
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 10.0
_IMPATIENT_TRIES = 4


class MailboxError(VeilfitError):
    """Someone must act before messages can travel. Nothing stored is lost."""


class Unavailable(MailboxError):
    """Trying again later may be enough."""


class Full(Unavailable):
    """There is no room for a message until someone makes some."""


class Mailbox(Protocol):
    """One party's end. It may drop, repeat, reorder or alter messages: the protocol copes."""

    def open_study(self) -> None:
        """The lead makes the mailbox ready for the sites. Doing so again is harmless."""

    def send(self, data: bytes) -> None:
        """Hand over an envelope. Sending the same bytes again is harmless, and repairs a loss."""

    def receive(self, wait: float) -> list[bytes]:
        """Messages for this party that this object has not yet given, waiting up to `wait` seconds.

        A new object starts over, with at least the latest message of each sender.
        """

    def to_pass_on(self) -> list[str]:
        """The files just sent, if a person may have to carry them."""

    def delete_study(self) -> None:
        """The lead removes the study's messages, read or not."""

    def close(self) -> None: ...


class Patience:
    """Tries again while a mailbox is unavailable, and says why."""

    def __init__(self, on_wait: OnWait | None, patient: bool) -> None:
        self._on_wait = on_wait
        self.patient = patient

    def say(self, text: str) -> None:
        if self._on_wait:
            self._on_wait(text)

    def persist(self, action: Callable[[], T]) -> T:
        pause, said, tries = _FIRST_PAUSE, "", itertools.count(1)
        while True:
            try:
                return action()
            except Unavailable as error:
                if not self.patient and next(tries) == _IMPATIENT_TRIES:
                    raise
                if self.patient and str(error) != said:
                    said = str(error)
                    self.say(f"{said} Trying again.")
            # Uneven pauses keep many sites from returning at the same moment.
            time.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 1.5, _LONGEST_PAUSE)

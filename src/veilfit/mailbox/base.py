"""What every carrier between machines can do."""

from typing import Protocol


class Mailbox(Protocol):
    """One party's end. It may drop, repeat, reorder or alter messages: the protocol copes."""

    def send(self, data: bytes) -> None:
        """Hand over an envelope. Sending the same bytes again is harmless, and repairs a loss."""

    def receive(self, wait: float) -> list[bytes]:
        """Messages for this party that this object has not yet given, waiting up to `wait` seconds.

        A new object starts over, with at least the latest message of each sender.
        """

    def to_pass_on(self) -> list[str]:
        """The files just sent, if a person may have to carry them."""

    def close(self) -> None: ...

"""A mailbox for parties that share a process."""

from collections import defaultdict

from veilfit.protocol import envelope
from veilfit.protocol.study import EVERYONE, LEAD


class MemoryMailbox:
    def __init__(self, sites: range) -> None:
        self._sites = sites
        self._inboxes: defaultdict[int, list[bytes]] = defaultdict(list)

    def send(self, data: bytes) -> None:
        """Whatever a site sends goes to the lead, who passes on what others need."""
        header = envelope.parse(data).header
        if header.sender != LEAD:
            self._inboxes[LEAD].append(data)
            return
        for site in self._sites if header.recipient == EVERYONE else [header.recipient]:
            self._inboxes[site].append(data)

    def receive(self, party: int) -> list[bytes]:
        return self._inboxes.pop(party, [])

"""What a relay allows."""

import contextlib
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

from veilfit.relay.wire import Fault, Refused

MB = 2**20


@dataclass(frozen=True)
class Limits:
    message_bytes: int = 256 * MB
    storage_bytes: int = 10_240 * MB
    studies_per_lead: int = 1000
    # These two hold for each party of a study.
    requests_per_second: int = 200
    requests_at_once: int = 16


class Throttle:
    """A token bucket for each party. Strangers are refused before they get here."""

    _BURST_SECONDS = 10

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # When each bucket will be full again.
        self._refilled: dict[Hashable, float] = {}
        self._open: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def admit(self, party: Hashable) -> Iterator[None]:
        now, rate = time.monotonic(), self._limits.requests_per_second
        refilled = max(self._refilled.get(party, now), now) + 1 / rate
        if (
            refilled > now + self._BURST_SECONDS
            or self._open[party] >= self._limits.requests_at_once
        ):
            raise Refused(Fault.TOO_FAST, rate)
        self._refilled[party] = refilled
        self._open[party] += 1
        try:
            yield
        finally:
            self._open[party] -= 1

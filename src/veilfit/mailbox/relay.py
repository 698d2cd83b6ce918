"""A party's end of a relay."""

import contextlib
import time
from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from veilfit.mailbox.base import MAX_MESSAGE_BYTES, Full, MailboxError, Patience, Unavailable
from veilfit.mailbox.connection import PASSING_STATUSES, Connection, is_refusal
from veilfit.protocol import envelope
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Refusal
from veilfit.protocol.study import LEAD, StudyRecord
from veilfit.relay import wire
from veilfit.relay.limits import MB
from veilfit.relay.wire import Delivery, Fault, Label, Problem

T = TypeVar("T")

# A larger message is offered first, so that it is not uploaded in vain.
_SMALL_BYTES = wire.PART_BYTES
_DELIVERY_BYTES = 16 * MB


class _Gone(Unavailable):
    """The relay does not hold the study, or the message."""


class RelayMailbox:
    def __init__(
        self,
        connection: Connection,
        study: StudyRecord,
        identity: Identity,
        party: int,
        patience: Patience,
    ) -> None:
        self._connection = connection
        self._study = study
        self._identity = identity
        self._party = party
        self._patience = patience
        self._relay = f"The relay at {connection.address}"
        self._cursor = ""
        self._given: set[str] = set()
        # The last message to each recipient, to send again if the relay loses it.
        self._latest: dict[int, tuple[Label, str, bytes]] = {}
        self._clock_error = 0.0
        self._has_answered = False

    def open_study(self) -> None:
        self._patience.persist(self._open)

    def send(self, data: bytes) -> None:
        found = envelope.parse(data)
        header, digest = found.header, wire.digest(data)
        to = header.recipient if self._party == LEAD else LEAD
        label = Label(to, header.round, len(data), found.holds(Refusal))
        repeated = to in self._latest and self._latest[to][1] == digest
        self._latest = {to: old for to, old in self._latest.items() if old[0].round >= label.round}
        self._latest[to] = label, digest, data
        ask_first = len(data) > _SMALL_BYTES or repeated
        self._patience.persist(lambda: self._put(label, digest, data, ask_first))

    def receive(self, wait: float) -> list[bytes]:
        deadline = time.monotonic() + wait
        while True:
            polled_before = bool(self._cursor)
            found = self._patience.persist(lambda: self._poll(deadline - time.monotonic()))
            if found or time.monotonic() >= deadline:
                return found
            if polled_before:
                # A relay that answers at once with nothing must not keep a processor busy.
                time.sleep(0.02)

    def to_pass_on(self) -> list[str]:
        return []

    def delete_study(self) -> None:
        def delete() -> None:
            with contextlib.suppress(_Gone):
                self._call("DELETE", "")

        self._patience.persist(delete)

    def close(self) -> None:
        self._connection.close()

    def _open(self) -> None:
        self._call("PUT", "", msgspec.json.encode(wire.Opening(self._study.keys)))

    def _put(self, label: Label, digest: str, data: bytes, ask_first: bool) -> None:
        query = urlencode(msgspec.structs.asdict(label))
        if not ask_first or self._call("GET", f"/offers/{digest}?{query}") != b"false":
            self._call("POST", f"/messages?{query}", data)

    def _poll(self, wait: float) -> list[bytes]:
        wait = min(max(wait, 0), wire.MAX_WAIT_SECONDS)
        body = self._call("GET", f"/messages?after={self._cursor}&wait={wait:.3f}")
        delivery = self._decoded(body, Delivery)
        if delivery.yours is not None:
            held = set(delivery.yours)
            for label, digest, sent in self._latest.values():
                if digest not in held:
                    self._put(label, digest, sent, len(sent) > _SMALL_BYTES)
        found: dict[str, bytes] = {}
        cursor, size = delivery.cursor, 0
        for digest, data in delivery.messages:
            if digest in self._given:
                continue
            if size > MAX_MESSAGE_BYTES // 4:
                # The rest can wait for the next call.
                cursor = self._cursor
                break
            with contextlib.suppress(_Gone):
                data = data or self._call("GET", f"/messages/{digest}", most=MAX_MESSAGE_BYTES)
                # One that came altered is not counted as given, so it is fetched again.
                if wire.digest(data) == digest:
                    found[digest] = data
                    size += len(data)
        self._cursor = cursor
        self._given.update(found)
        return list(found.values())

    def _call(
        self, method: str, route: str, body: bytes = b"", most: int = _DELIVERY_BYTES
    ) -> bytes:
        answer = self._request(method, route, body, most)
        if isinstance(answer, Problem) and answer.fault is Fault.CLOCK:
            self._clock_error = answer.number - time.time()
            answer = self._request(method, route, body, most)
        if isinstance(answer, Problem) and answer.fault is Fault.NO_STUDY:
            self._cursor = ""
            if self._party == LEAD and route:
                self._open()
                answer = self._request(method, route, body, most)
        if isinstance(answer, Problem):
            raise self._explained(answer)
        return answer

    def _request(self, method: str, route: str, body: bytes, most: int) -> bytes | Problem:
        target = f"/v{wire.VERSION}/studies/{self._study.fingerprint.hex()}{route}"
        now = int(time.time() + self._clock_error)
        signature = wire.sign(self._identity, self._party, now, method, target, body)
        headers = {wire.SIGNATURE_HEADER: signature, "Content-Type": "application/octet-stream"}
        response, answer = self._connection.request(method, target, headers, body, most)
        if wire.RELAY_HEADER not in response.headers:
            raise self._not_the_relay(response.status_code, len(body))
        self._has_answered = True
        return answer if response.status_code == 200 else self._decoded(answer, Problem)

    def _decoded(self, answer: bytes, kind: type[T]) -> T:
        try:
            return wire.decode(answer, kind)
        except ValueError:
            raise Unavailable(f"{self._relay} gave a damaged answer.") from None

    def _not_the_relay(self, status: int, size: int) -> MailboxError:
        if status == 413:
            return MailboxError(
                f"A message of {size / MB:,.1f} MB is too large for a proxy in front of "
                f"{self._connection.address}. Ask the relay's operator to raise that limit "
                "(client_max_body_size in nginx), then run this again."
            )
        if self._has_answered and is_refusal(status):
            return MailboxError(
                f"A firewall or proxy on the way to {self._connection.address} refuses a request "
                f"(HTTP {status}). Ask your IT department or the relay's operator to let it "
                "through, then run this again."
            )
        # Once it has answered, the address is right: a proxy is showing a page of its own.
        if status in PASSING_STATUSES or self._has_answered:
            return Unavailable(f"{self._relay} is not answering (HTTP {status}).")
        return MailboxError(
            f"{self._connection.address} answers (HTTP {status}), but not as a veilfit relay. "
            "Check the address and its path with the lead, and that no web filter blocks it."
        )

    def _explained(self, problem: Problem) -> MailboxError:
        relay, number = self._relay, problem.number
        match problem.fault:
            case Fault.NO_STUDY | Fault.NO_MESSAGE:
                return _Gone(
                    f"{relay} does not hold this study. The lead has yet to run `veilfit study "
                    "run`, or has deleted it."
                )
            case Fault.NOT_A_LEAD:
                return MailboxError(
                    f"{relay} does not know you as a lead. Ask its operator to add "
                    f"--lead {self._identity.public}"
                )
            case Fault.VERSION:
                return MailboxError(
                    f"{relay} speaks version {number}, and this veilfit version {wire.VERSION}. "
                    "Whoever has the lower one must upgrade veilfit."
                )
            case Fault.OTHER_ROSTER:
                return MailboxError(
                    f"{relay} holds this study under another roster. Ask its operator to delete "
                    "it with `veilfit relay --delete`."
                )
            case Fault.TOO_LARGE:
                return MailboxError(
                    f"A message is too large. {relay} takes up to {number / MB:,.0f} MB. Ask its "
                    "operator to raise --max-message, then run this again."
                )
            case Fault.TOO_MANY_STUDIES:
                return MailboxError(
                    f"{relay} holds {number:,} of your studies, which is its limit. Remove "
                    "finished ones with `veilfit study delete`."
                )
            case Fault.QUOTA:
                return Full(
                    f"{relay} is full ({number / MB:,.0f} MB). Ask its operator to delete finished "
                    "studies or raise --max-storage."
                )
            case Fault.DISK:
                return Full(f"{relay} has a full or failing disk. Ask its operator to make room.")
            case Fault.TOO_FAST:
                return Unavailable(f"{relay} takes only {number:,} requests a second from a party.")
        return Unavailable(
            f"{relay} got a request late or altered. If this lasts, ask its operator whether a "
            "proxy rewrites requests or drops their headers."
        )

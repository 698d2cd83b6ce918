"""The coordinator: it sends each step to every site, and goes on only when all have replied."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from veilfit.common import codec
from veilfit.common.errors import PlanError, ProtocolError
from veilfit.protocol import envelope, handshake, segments, software
from veilfit.protocol.agenda import Agenda
from veilfit.protocol.earlier import Opened
from veilfit.protocol.envelope import BadEnvelope, Envelope, Signer
from veilfit.protocol.gate import Gate
from veilfit.protocol.handshake import LeadKeys
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import (
    DERIVED_OTHERWISE,
    EXPLANATIONS,
    Ask,
    Challenge,
    Contribution,
    Hello,
    Links,
    Message,
    Outcome,
    Reason,
    Refusal,
    Share,
    Tally,
)
from veilfit.protocol.segments import Total
from veilfit.protocol.sketch import Sketch, sketch
from veilfit.protocol.study import EVERYONE, LEAD, Study

M = TypeVar("M", bound=Message)

_PILE_BYTES = 16 << 20
# With an honest lead, only a site that has lost some of its state refuses for these reasons.
SITE_FORGOT = Reason.SET_UP, Reason.OUT_OF_TURN
# The second reply of a round, by the first.
_FOLLOWS = {Hello.__name__: Links.__name__, Contribution.__name__: Share.__name__}
_KINDS: dict[str, type[Message]] = {k.__name__: k for k in (Links, Tally, Contribution, Share)}
_LEAD_FORGOT = (
    "That happens when the lead's home is restored from an older copy. Put the newest copy back, "
    "or make a new study with `veilfit study amend`."
)


class SiteRefused(ProtocolError):
    pass


class CoordinatorState(msgspec.Struct, frozen=True):
    """All that the lead must store before sending `outbox`. Resuming replays the totals."""

    awaiting: str = Hello.__name__
    round: int = 0
    # The current step as it was sent. A resumed lead resends these bytes, not new ones.
    outbox: list[bytes] = []
    keys: LeadKeys = LeadKeys(b"", [])
    gate: list[dict[int, bytes]] = []
    # One for each round after the gate. The last sketch may still await its totals.
    sketches: list[Sketch] = []
    totals: list[dict[int, Total]] = []
    # The round's sum, while the decryption shares are awaited.
    sealed_total: bytes = b""
    lengths: list[int] = []
    result_json: bytes | None = None
    opened: Opened = Opened()


class Coordinator:
    # A rehearsal never resumes, so it need not hold every total in memory.
    resumable = True

    def __init__(
        self, study: Study, identity: Identity, state: CoordinatorState | None = None
    ) -> None:
        if identity.public != study.keys[LEAD]:
            raise PlanError("This key is not the study's lead. Run it where it was created.")
        self.study = study
        self.signer = Signer(study, identity, LEAD)
        self.state = state or CoordinatorState()
        self.gate = Gate.replay(study, self.state.gate)
        self.agenda = Agenda(self.gate)
        # Whether it has replaced the current step's queries, so that earlier replies are void.
        self.asks_anew = False
        self._replay()
        # By site: what it signed, where that is forwarded, and its message less any sealed vector.
        self._replies: dict[int, tuple[bytes, Any]] = {}
        # The step's sealed vectors or shares. They are added up as they come.
        self._pile: list[bytes] = []
        self._steps: dict[str, Callable[[], None]] = {
            Hello.__name__: self._invite,
            Links.__name__: self._start,
            Tally.__name__: self._count,
            Contribution.__name__: self._add,
            Share.__name__: self._decrypt,
        }

    @property
    def awaited(self) -> list[str]:
        """The sites whose reply is missing. A total never goes on without one."""
        missing = [site for site in self.study.sites if site not in self._replies]
        return [self.study.site_names[site - 1] for site in missing if self.state.awaiting]

    def receive(self, data: bytes) -> list[bytes]:
        """Returns the next step's messages once the last reply is in. Repeats do nothing."""
        found = envelope.verify(self.study, data)
        header, state = found.header, self.state
        if header.sender == LEAD or header.recipient not in (LEAD, EVERYONE):
            raise BadEnvelope("A message is meant for another party.")
        if self.is_ahead(found):
            raise ProtocolError(
                f"In round {header.round}, {self.study.name(header.sender)} answered a message of "
                f"which this lead has no record. {_LEAD_FORGOT}"
            )
        if header.round != state.round or header.kind not in (state.awaiting, Refusal.__name__):
            return []
        try:
            if found.holds(Refusal):
                refusal = found.open(Refusal)
                standing = (envelope.parse(sent).signature for sent in state.outbox)
                if refusal.refused and refusal.refused not in standing:
                    return []
                raise SiteRefused(
                    f"In round {header.round}{self.study.of_analysis(refusal.analysis)}, "
                    f"{self.study.name(header.sender)} refused: {EXPLANATIONS[refusal.reason]}. "
                    + _advice(refusal)
                )
            if header.sender not in self._replies:
                self._take(data, found)
            if len(self._replies) < len(self.study.sites):
                return []
            self._steps[state.awaiting]()
        except ValueError as error:
            raise ProtocolError(
                f"The replies to round {state.round} cannot be used: {error}. Check that all "
                "sites run the same veilfit, and create a new study."
            ) from error
        self._replies, self._pile = {}, []
        return self.state.outbox

    def is_ahead(self, reply: Envelope) -> bool:
        """A lead stores each step before sending it, so no reply can be to a later one."""
        header, state = reply.header, self.state
        if not state.awaiting or reply.holds(Refusal):
            return False
        later_step = header.round == state.round and header.kind == _FOLLOWS.get(state.awaiting)
        return later_step or header.round > state.round

    def _replay(self) -> None:
        if self.state.result_json is not None:
            return
        for asked, totals in zip_longest(self.state.sketches, self.state.totals):
            if totals is None and self._mend_queries():
                return
            if not asked.matches(sketch(self.agenda.queries)):
                raise ProtocolError(
                    "The study cannot resume here: this installation would have asked the sites "
                    "other queries than they answered. Resume it on the machine and with the "
                    "veilfit that started it, or create a new study."
                )
            if totals is not None:
                self.agenda.advance(totals)

    def _mend_queries(self) -> bool:
        """A faulty installation may have sent checked queries that this one does not derive.

        Sound sites have refused those, so the round is asked again. No site answers it twice.
        """
        state = self.state
        if state.awaiting != Contribution.__name__:
            return False
        sent = [envelope.parse(data) for data in state.outbox]
        asks = {own.header.recipient: own.open(Ask, state.keys.group) for own in sent}
        earlier, derived = next(iter(asks.values())).queries, self._queries()
        checked = [index for index, model in enumerate(self.study.models) if model.checked]
        if all(earlier.get(index) == derived.get(index) for index in checked):
            return False
        self.state = replace(state, round=state.round - 1, sketches=state.sketches[:-1])
        self._ask({recipient: replace(ask, queries={}) for recipient, ask in asks.items()})
        self.asks_anew = True
        return True

    def _queries(self) -> dict[int, bytes]:
        return {index: codec.encode(query) for index, query in self.agenda.queries.items()}

    def _signed(self) -> list[bytes]:
        return [self._replies[site][0] for site in self.study.sites]

    def _take(self, data: bytes, found: Envelope) -> None:
        site, keys, scheme = found.header.sender, self.state.keys, self.study.scheme
        if found.holds(Hello):
            self._replies[site] = data, None
            return
        kind = _KINDS[found.header.kind]
        try:
            message = found.open(kind, keys.group if kind is Tally else keys.sites[site - 1])
        except codec.Malformed as error:
            raise ValueError(f"that of {self.study.name(site)} is malformed") from error
        if type(message) is Contribution:
            self._pile.append(message.sealed)
            if self._pile_is_large:
                self._pile = [scheme.merge(self._pile, sum(message.lengths))]
            message = replace(message, sealed=b"")
        elif isinstance(message, Share):
            self._pile.append(message.share)
            if self._pile_is_large:
                self._pile = scheme.merge_shares(self._pile)
            message = Share(b"")
        self._replies[site] = data if kind is Tally else b"", message

    @property
    def _pile_is_large(self) -> bool:
        return len(self._pile) > 1 and len(self._pile) * len(self._pile[-1]) > _PILE_BYTES

    def _opened(self, kind: type[M]) -> list[M]:
        return [self._replies[site][1] for site in self.study.sites]

    def _invite(self) -> None:
        keys, roster = handshake.invite(self.study, self._signed())
        outbox = [self.signer.write(roster, 0, EVERYONE)]
        self.state = replace(self.state, awaiting=Links.__name__, outbox=outbox, keys=keys)

    def _start(self) -> None:
        replies, sites = self._opened(Links), self.study.sites
        if any(len(replies[site - 1].links) != len(sites) - site for site in sites):
            raise ValueError("a site has not linked to every later one")
        joint_key = self.study.scheme.join([reply.key_part for reply in replies])
        # Site i's list starts with its link to site i + 1.
        links = {j: [replies[i - 1].links[j - i - 1] for i in range(1, j)] for j in sites}
        self._ask({site: Ask(links=links[site], joint_key=joint_key) for site in sites})

    def _count(self) -> None:
        self.gate = self.gate.advance(self._opened(Tally))
        self.agenda = Agenda(self.gate)
        self.state = replace(self.state, gate=self.gate.totals)
        self._ask({EVERYONE: Ask(tallies=self._signed())})

    def _add(self) -> None:
        replies = self._opened(Contribution)
        lengths = segments.agreed_lengths(replies, len(self.agenda.queries))
        total, challenge = self.study.scheme.add(self._pile, sum(lengths))
        self.state = replace(self.state, sealed_total=total, lengths=lengths)
        if challenge:
            proofs = [reply.key_proof for reply in replies if reply.key_proof]
            self._send({EVERYONE: Challenge(challenge, proofs)}, self.state.round, Share.__name__)
        else:
            self._open([])

    def _decrypt(self) -> None:
        self._open(self._pile)

    def _open(self, shares: list[bytes]) -> None:
        state = self.state
        opened = segments.split(self.study.scheme.open(state.sealed_total, shares), state.lengths)
        totals = dict(zip(sorted(self.agenda.queries), opened, strict=True))
        shared = {i: total or b"" for i, total in totals.items() if self.agenda.is_checked(i)}
        self.agenda.advance(totals)
        kept = [*state.totals, totals] if self.resumable else []
        self.state = replace(state, totals=kept, sealed_total=b"", lengths=[])
        self._ask({EVERYONE: Ask(totals=shared)})

    def _ask(self, asks: dict[int, Ask]) -> None:
        round, self.state = self.state.round + 1, replace(self.state, opened=self.gate.opened)
        asks = {recipient: replace(ask, software=software.OWN) for recipient, ask in asks.items()}
        if self.gate.waiting:
            self._send(dict(asks), round, Tally.__name__)
        elif self.agenda.queries:
            queries = self._queries()
            asks = {recipient: replace(ask, queries=queries) for recipient, ask in asks.items()}
            self._send(dict(asks), round, Contribution.__name__)
            if self.resumable:
                sketches = [*self.state.sketches, sketch(self.agenda.queries)]
                self.state = replace(self.state, sketches=sketches)
        else:
            result = self.agenda.result_json
            self._send({EVERYONE: Outcome(result, asks[EVERYONE])}, round, awaiting="")
            self.state = replace(self.state, result_json=result)

    def _send(self, messages: dict[int, Message], round: int, awaiting: str) -> None:
        key = self.state.keys.group
        outbox = [self.signer.write(message, round, to, key) for to, message in messages.items()]
        self.state = replace(self.state, round=round, awaiting=awaiting, outbox=outbox)


def _advice(refusal: Refusal) -> str:
    if (reason := refusal.reason) in DERIVED_OTHERWISE:
        return software.likely_cause(refusal.software, "the site")
    if reason in SITE_FORGOT:
        return (
            "That happens when a site's home is restored from an older copy. Its steward can put "
            "the newest copy back; otherwise make a new study with `veilfit study amend`."
        )
    if reason is Reason.ALREADY_ANSWERED:
        return _LEAD_FORGOT
    return "Check that all parties run the same study and the same veilfit."

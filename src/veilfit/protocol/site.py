"""A site: it answers each message of the lead once, and only within the approved plan."""

import hashlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from veilfit.common import codec
from veilfit.data.table import Table
from veilfit.protocol import envelope, handshake, replay, software
from veilfit.protocol.agenda import Agenda
from veilfit.protocol.earlier import Opened
from veilfit.protocol.envelope import BadEnvelope, Envelope, Signer
from veilfit.protocol.gate import Gate
from veilfit.protocol.handshake import SiteKeys
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import (
    DERIVED_OTHERWISE,
    EXPLANATIONS,
    Ask,
    Challenge,
    Contribution,
    Links,
    Outcome,
    Reason,
    Refusal,
    Refuse,
    Roster,
    Share,
    Tally,
)
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.study import EVERYONE, LEAD, Study
from veilfit.sealing import masks, tags
from veilfit.sealing.fixed import Slots
from veilfit.sealing.scheme import WrongSize
from veilfit.sums import Memory, SiteContext, Sum, rounds
from veilfit.sums.sum import OutsidePlan, SourceMemory


class Progress(msgspec.Struct, frozen=True):
    """One analysis at this site."""

    # Hashes every query so far. Masks depend on it, so sites that were ever asked different
    # things open nothing again.
    transcript: bytes
    used: dict[str, int] = {}
    asked: Memory = {}
    kept: Memory = {}


class SiteState(msgspec.Struct, frozen=True):
    """All that a site must store, with its reply and before sending it."""

    keys: SiteKeys
    analyses: list[Progress]
    last_reply: bytes
    # What was signed in each message that it has answered, oldest first, by kind and round.
    answered: dict[str, bytes] = {}
    round: int = 0
    joint_key: bytes = b""
    gate: list[dict[int, bytes]] = []
    # The length of the contribution for which it still owes a decryption share.
    share_owed: int = 0
    # Of checked analyses: each round's totals, those that the lead owes for the last round, and
    # the analyses that have ended in a total for the lead alone.
    totals: list[dict[int, bytes]] = []
    totals_owed: list[int] = []
    unfollowed: list[int] = []
    result_json: bytes | None = None
    opened: Opened = Opened()


@dataclass
class Reply:
    """`data` is for the lead, if there is any. The rest stays at the site."""

    data: bytes | None
    notes: list[str] = field(default_factory=list)
    # For the steward, by analysis name.
    findings: dict[str, dict[str, float]] = field(default_factory=dict)
    # The queries that this reply answers for the first time, by analysis.
    queries: dict[int, list[Sum[Any]]] = field(default_factory=dict)


def prepare(study: Study, table: Table) -> SiteRows:
    """Check a table against every analysis, before anything is sent."""
    return SiteRows(study, table)


class Site:
    """A new site's first message is `state.last_reply`."""

    def __init__(
        self,
        study: Study,
        identity: Identity,
        rows: SiteRows | None,
        state: SiteState | None = None,
    ) -> None:
        self.study = study
        # A site that resumes is given its rows only when it has something to answer.
        if rows is not None:
            self.rows = rows
        self.signer = Signer(study, identity, study.site_number(identity.public))
        if state is None:
            keys = handshake.fresh_keys()
            analyses = [Progress(_chain(b"", index)) for index in range(len(study.models))]
            state = SiteState(keys, analyses, self.signer.write(handshake.hello(keys), 0, EVERYONE))
        self.state = state
        self.gate = Gate.replay(study, state.gate)
        # Gives what the checked analyses ask after these totals.
        self.derive: Callable[[Gate, list[dict[int, bytes]]], Agenda] = replay.Replay().after
        self._lead_software = ""

    def receive(self, data: bytes) -> Reply:
        """Raises BadEnvelope for what the lead did not send here. A refusal changes no state."""
        found = envelope.verify(self.study, data)
        header = found.header
        if header.sender != LEAD or header.recipient not in (self.signer.sender, EVERYONE):
            raise BadEnvelope("A message is meant for another party.")
        step = f"{header.kind} {header.round}"
        try:
            if step in self.state.answered:
                return self._repeat(step, found)
            state, reply = self._respond(found)
        except (Refuse, codec.Malformed, WrongSize) as error:
            return self._refuse(
                error if isinstance(error, Refuse) else Refuse(Reason.MALFORMED), found
            )
        answered = state.answered | {step: hashlib.sha256(found.signed).digest()}
        self.state = replace(state, answered=answered, last_reply=reply.data or b"")
        return reply

    def _refuse(self, error: Refuse, found: Envelope) -> Reply:
        differs, round = error.reason in DERIVED_OTHERWISE, found.header.round
        refusal = Refusal(
            error.reason, error.analysis, software.OWN * differs, found.signature * differs
        )
        where = f"round {round}{self.study.of_analysis(error.analysis)}"
        note = f"Refused {where}: {EXPLANATIONS[error.reason]}."
        notes = (
            [note, software.likely_cause(self._lead_software, "the lead")] if differs else [note]
        )
        return Reply(self.signer.write(refusal, round, LEAD), notes)

    def _repeat(self, step: str, found: Envelope) -> Reply:
        if self.state.answered[step] != hashlib.sha256(found.signed).digest():
            raise Refuse(Reason.ALREADY_ANSWERED)
        latest = step == next(reversed(self.state.answered))
        return Reply(self.state.last_reply if latest and self.state.last_reply else None)

    def _respond(self, found: Envelope) -> tuple[SiteState, Reply]:
        state, round, group = self.state, found.header.round, self.state.keys.group
        if not state.answered and found.holds(Roster) and round == 0:
            return self._join(found.open(Roster))
        if group and found.holds(Ask) and round == state.round + 1:
            return self._contribute(found.open(Ask, group), round)
        if state.share_owed and found.holds(Challenge) and round == state.round:
            return self._decrypt(found.open(Challenge, group))
        if state.round and group and found.holds(Outcome) and round == state.round + 1:
            return self._finish(found.open(Outcome, group)), Reply(None)
        raise Refuse(Reason.OUT_OF_TURN)

    def _join(self, roster: Roster) -> tuple[SiteState, Reply]:
        try:
            keys, links = handshake.join(self.signer, self.state.keys, roster)
        except ValueError:
            raise Refuse(Reason.SET_UP) from None
        share, key_part = self.study.scheme.keygen(roster.proposal)
        reply = Reply(self.signer.write(Links(links, key_part), 0, LEAD, keys.lead))
        return replace(self.state, keys=replace(keys, share=share, key_part=key_part)), reply

    def _contribute(self, ask: Ask, round: int) -> tuple[SiteState, Reply]:
        state, gate = self._take_news(ask) if round > 1 else (self._take_keys(ask), self.gate)
        state = replace(state, round=round, share_owed=0, opened=gate.opened)
        self.rows.make_common(gate.passes)
        state, reply = self._tally(state, gate) if gate.waiting else self._answer(state, gate, ask)
        self.gate = gate
        return state, reply

    def _finish(self, outcome: Outcome) -> SiteState:
        state, gate = self._take_news(outcome.last)
        if gate.waiting:
            raise Refuse(Reason.OUT_OF_TURN)
        replay.require_result(
            self.derive(gate, state.totals), outcome.result_json, state.unfollowed
        )
        state = replace(state, keys=SiteKeys(), share_owed=0, opened=gate.opened)
        return replace(state, result_json=outcome.result_json)

    def _take_keys(self, ask: Ask) -> SiteState:
        self._lead_software = ask.software
        try:
            keys = handshake.finish(self.signer, self.state.keys, ask.links)
        except ValueError:
            raise Refuse(Reason.SET_UP) from None
        return replace(self.state, keys=keys, joint_key=ask.joint_key)

    def _take_news(self, ask: Ask) -> tuple[SiteState, Gate]:
        """What the last round opened: the gate's tallies, or the checked analyses' totals."""
        state, study, self._lead_software = self.state, self.study, ask.software
        if not self.gate.waiting:
            # Only the masks protect what a site sends under a key that it has not confirmed.
            if state.round == 1 and state.share_owed and study.plan.scheme != "masks":
                raise Refuse(Reason.OUT_OF_TURN)
            return self._take_totals(ask.totals), self.gate
        try:
            signed, key = ask.tallies, state.keys.group
            tallies = handshake.forwarded(study, signed, Tally, study.sites, state.round, key=key)
            gate = self.gate.advance(tallies)
        except ValueError:
            raise Refuse(Reason.GATE) from None
        state = self._confirm_key([tally.key_proof for tally in tallies])
        return replace(state, gate=gate.totals), gate

    def _confirm_key(self, proofs: list[bytes]) -> SiteState:
        if (state := self.state).round > 1:
            return state
        try:
            key = handshake.confirmed_key(self.study, state.keys, state.joint_key, proofs)
        except ValueError:
            raise Refuse(Reason.JOINT_KEY) from None
        return replace(state, joint_key=key, keys=replace(state.keys, key_part=b""))

    def _take_totals(self, totals: dict[int, bytes]) -> SiteState:
        state, key = self.state, self.state.keys.derived(b"tags")
        for index in state.totals_owed:
            total, context = totals.get(index, b""), state.analyses[index].transcript
            if not tags.is_authentic(total, key, context):
                raise Refuse(Reason.TOTAL, index)
        if not state.totals_owed:
            return state
        owed = {index: totals[index] for index in state.totals_owed}
        return replace(state, totals=[*state.totals, owed], totals_owed=[])

    def _key_proof(self, state: SiteState) -> bytes:
        return handshake.key_proof(self.signer, state.keys) if state.round == 1 else b""

    def _tally(self, state: SiteState, gate: Gate) -> tuple[SiteState, Reply]:
        vectors, notes = gate.counts(self.rows)
        masked = [
            _mask(state, counts, _chain(b"gate", state.round, index))
            for index, counts in zip(gate.parts, vectors, strict=True)
        ]
        tally = Tally(
            list(map(len, masked)), np.concatenate(masked).tobytes(), self._key_proof(state)
        )
        return state, Reply(
            self.signer.write(tally, state.round, EVERYONE, state.keys.group), notes
        )

    def _answer(self, state: SiteState, gate: Gate, ask: Ask) -> tuple[SiteState, Reply]:
        if not ask.queries:
            raise Refuse(Reason.MALFORMED)
        replay.require_queries(self.derive(gate, state.totals), ask.queries, state.unfollowed)
        analyses, reply = list(state.analyses), Reply(None)
        # Every query is admitted before any row is read.
        for index, data in sorted(ask.queries.items()):
            reply.queries[index], progress = self._admit(gate, index, data)
            transcript = _chain(progress.transcript, state.round, data)
            analyses[index] = replace(progress, transcript=transcript)
        masked, owed, unfollowed = [], [], list(state.unfollowed)
        for index, queries in reply.queries.items():
            model, kept = self.study.models[index], dict(analyses[index].kept)
            site = SiteContext(
                kept, self.signer.sender, len(self.study.sites), state.keys.derived(b"seed")
            )
            site.own_seed = state.keys.own_seed
            site.sources = {source.name: self._memory_of(source.name) for source in model.builds_on}
            values = rounds.answer(model, self.rows[index].rows, queries, site)
            analyses[index] = replace(analyses[index], kept=site.memory)
            reply.notes += [f"Analysis {model.name!r}: {note}" for note in site.notes]
            if site.findings:
                reply.findings[model.name] = site.findings
            context = analyses[index].transcript
            if rounds.is_shared(model, queries):
                owed.append(index)
                values = tags.tagged(values, state.keys.derived(b"tags"), context, site.number == 1)
            elif model.checked:
                unfollowed.append(index)
            masked.append(_mask(state, values, context))
        vector = np.concatenate(masked)
        sealed = self.study.scheme.seal(state.joint_key, vector)
        contribution = Contribution(list(map(len, masked)), sealed, self._key_proof(state))
        reply.data = self.signer.write(contribution, state.round, LEAD, state.keys.lead)
        state = replace(state, analyses=analyses, totals_owed=owed, unfollowed=unfollowed)
        return replace(state, share_owed=len(vector)), reply

    def _memory_of(self, analysis: str) -> SourceMemory:
        progress = self.state.analyses[self.study.index[analysis]]
        return SourceMemory(progress.asked, progress.kept)

    def _admit(self, gate: Gate, index: int, data: bytes) -> tuple[list[Sum[Any]], Progress]:
        if index not in gate.passed:
            raise Refuse(Reason.RULE if index in gate.refused else Reason.OUTSIDE_PLAN)
        progress = self.state.analyses[index]
        used, asked = Counter(progress.used), dict(progress.asked)
        try:
            queries = rounds.admit(self.study.models[index], data, used, asked)
        except rounds.TooOften:
            raise Refuse(Reason.TOO_MANY_ROUNDS) from None
        except OutsidePlan:
            raise Refuse(Reason.OUTSIDE_PLAN) from None
        return queries, replace(progress, used=dict(used), asked=asked)

    def _decrypt(self, asked: Challenge) -> tuple[SiteState, Reply]:
        state = self._confirm_key(asked.key_proofs)
        share = self.study.scheme.answer(state.keys.share, asked.challenge, state.share_owed)
        data = self.signer.write(Share(share), state.round, LEAD, state.keys.lead)
        return replace(state, share_owed=0), Reply(data)


def _mask(state: SiteState, values: Slots, context: bytes) -> Slots:
    return masks.Masker(state.keys.before, state.keys.after).mask(values, context)


def _chain(*parts: bytes | int) -> bytes:
    return hashlib.sha256(codec.encode(parts)).digest()

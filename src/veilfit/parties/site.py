"""A site of a real study. An answer, its state, its log entry and its charge commit together,
before the answer leaves."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from veilfit.errors import DataError, ProtocolError
from veilfit.parties import data as site_data
from veilfit.parties import record
from veilfit.parties.approval import (
    close,
    close_outdated,
    require_approved,
    site_states,
)
from veilfit.parties.exchange import Tell, step_name
from veilfit.parties.study_file import StudyFile, stored_study
from veilfit.protocol import envelope
from veilfit.protocol.envelope import BadEnvelope
from veilfit.protocol.messages import Outcome, Refusal, Tally
from veilfit.protocol.site import Reply, Site, prepare
from veilfit.store import approvals, ledger
from veilfit.store.home import Home
from veilfit.tables.table import SourceLost


@contextmanager
def serving(home: Home, file: StudyFile, tell: Tell) -> Iterator["ServingSite"]:
    close_outdated(home)
    with home.alone(file.name, "site"):
        yield ServingSite(home, file, tell)


def answer_once(
    home: Path, fingerprint: bytes, data: bytes | None, tell: Tell = lambda *_: None
) -> bytes | None:
    """For a carrier that starts a process for each message.

    Returns the reply to `data`, or else what the site sent last; None once it has the result.
    """
    name = fingerprint.hex()
    with Home(home) as opened, serving(opened, stored_study(opened, name), tell) as site:
        outgoing = site.take([data] if data else [])
        return None if site.finished else (outgoing or site.standing())[-1]


class ServingSite:
    def __init__(self, home: Home, file: StudyFile, tell: Tell) -> None:
        self._home, self._file, self._tell = home, file, tell
        with home.transaction(writes=False):
            self._states = site_states(home, file.name)
            self.result_json: bytes | None = self._states.field("result_json")
            if self.finished:
                return
            study = file.study
            self.approval = require_approved(home, file.name)
            self._begun = self._states.field("keys") is not None
            state = self._states.load() if self._begun else None
        self._site = Site(study, home.identity(), [], state)
        self._stamp: object = None
        self._refused: str | None = None

    @property
    def finished(self) -> bool:
        return self.result_json is not None

    @property
    def round(self) -> int:
        return self._site.state.round

    def take(self, messages: list[bytes]) -> list[bytes]:
        outgoing: list[bytes] = []
        # The result needs no rows, and makes every other message stale.
        for data in sorted(messages, key=lambda data: not _is_outcome(data)):
            if self.finished:
                return []
            if not _is_outcome(data):
                self._read_rows()
            try:
                outgoing = self._answer(data) or outgoing
            except BadEnvelope as error:
                self._tell("Passed over", str(error))
        return outgoing

    def standing(self) -> list[bytes]:
        self._require_going_on()
        self._read_rows()
        hello_or_answer = self._site.state.last_reply
        if not self._begun:
            self._commit(Reply(hello_or_answer))
        return [hello_or_answer]

    def rest(self) -> None:
        self._require_going_on()
        self._tell("Waiting", f"For the lead and the other sites, in {step_name(self.round)}.")

    def _require_going_on(self) -> None:
        require_approved(self._home, self._file.name)
        if self._refused:
            raise ProtocolError(
                f"{self._refused} The lead has been told. Check that you both run the same "
                "veilfit; if you do, ask the lead why, or revoke the study."
            )

    def _answer(self, data: bytes) -> list[bytes]:
        site, before = self._site, self._site.state
        if not self._begun:
            # Its first message is the first entry, whatever arrives before it is sent.
            self.standing()
        try:
            reply = site.receive(data)
        except SourceLost:
            # Reading it all again tells changed data, which ends the study, from an outage.
            self._stamp = None
            self._read_rows()
            reply = site.receive(data)
        if site.state is not before:
            if reply.data:
                # A large file is read while the answer is computed, and may have changed since.
                self._read_rows()
            self._commit(reply)
            self._refused = None
            if reply.data:
                self._tell("Progress", f"Answered in {step_name(self.round)}.")
            for note in reply.notes:
                self._tell("Note", note)
        elif reply.data and envelope.parse(reply.data).holds(Refusal):
            with self._home.transaction():
                require_approved(self._home, self._file.name)
                if not record.has_left(self._home, self._file.name, reply.data):
                    record.sent(self._home, self._file, reply, {})
            self._refused = " ".join(reply.notes)
        else:
            # A repeat draws nothing at once, or a mailbox could make this site flood it.
            return []
        return [reply.data] if reply.data else []

    def _commit(self, reply: Reply) -> None:
        home, file, state = self._home, self._file, self._site.state
        with home.transaction():
            if require_approved(home, file.name) != self.approval:
                approvals.put(home, self.approval)
            self._states.save(state)
            if reply.data:
                costs = self._costs(reply.data, reply)
                ledger.charge(home, file.name, costs)
                record.sent(home, file, reply, costs)
            if state.result_json is not None:
                close(home, self.approval, "finished", "The lead sent the result.")
        self._begun, self.result_json = True, state.result_json

    def _costs(self, data: bytes, reply: Reply) -> dict[int, float]:
        """By analysis, for each that the reply tells anything about."""
        if envelope.parse(data).holds(Tally):
            return dict.fromkeys(self._site.gate.waiting, 0.0)
        models = self._file.study.models
        return {index: models[index].cost(query) for index, query in reply.queries.items()}

    def _read_rows(self) -> None:
        """At the start, and whenever the file is saved again."""
        study, terms = self._file.study, self.approval.terms
        while (stamp := site_data.stamp(terms)) != self._stamp:
            key = self._site.pen.identity.public
            table, digest = site_data.read(study, key, terms.data, terms.mapping)
            if digest != self.approval.digest:
                if self.round:
                    raise self._end_for_changed_data()
                self._require_same_dataset()
                self._tell("Note", f"{terms.data} has changed since it was approved.")
                self.approval = replace(self.approval, digest=digest)
            self._site.rows, self._stamp = prepare(study, table), stamp

    def _require_same_dataset(self) -> None:
        """A path that is used again for another extract must not spend the first one's budget."""
        terms = self.approval.terms
        table = site_data.table_of(Path(terms.mapping) if terms.mapping else None)
        known = site_data.known_as(self._home, None, site_data.content_hash(terms.data), table)
        if table != terms.table or (known and terms.dataset not in known):
            raise DataError(
                f"{terms.data} now gives other data than data set {terms.dataset!r}, for which "
                "this study was approved. Nothing was answered. Put the data back, or approve "
                "again with --dataset."
            )

    def _end_for_changed_data(self) -> DataError:
        why = f"The data in {self.approval.terms.data} changed after this site's first answer."
        with self._home.transaction():
            close(self._home, require_approved(self._home, self._file.name), "ended", why)
        return DataError(
            f"{why} Totals over two versions would be wrong, and could expose the rows that "
            "differ, so the study has ended here. Ask the lead to create a new one, and give it "
            "a copy of the data that stays as it is."
        )


def _is_outcome(data: bytes) -> bool:
    with suppress(BadEnvelope):
        return envelope.parse(data).holds(Outcome)
    return False

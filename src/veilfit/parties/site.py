"""A site of a real study. An answer, its state, its log entry and its charge commit together,
before the answer leaves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from veilfit.common.errors import ProtocolError
from veilfit.data.table import SourceLost
from veilfit.parties import history, record
from veilfit.parties.about import expired_on
from veilfit.parties.approval import (
    StudyOver,
    close,
    close_lapsed,
    require_approved,
    site_states,
)
from veilfit.parties.data import ApprovedData, DataChanged
from veilfit.parties.exchange import Tell, step_name
from veilfit.parties.notices import give_notice, own_notice
from veilfit.parties.study_file import StudyFile, stored_study
from veilfit.protocol import envelope, notices
from veilfit.protocol.coordinator import SITE_FORGOT
from veilfit.protocol.envelope import BadEnvelope
from veilfit.protocol.messages import DERIVED_OTHERWISE, Outcome, Reason, Refusal, Standing, Tally
from veilfit.protocol.site import Reply, Site
from veilfit.store import ledger
from veilfit.store.home import Home

_BEFORE_ANSWERING = "To use the data as it is now, stop this command and approve again."
_AFTER_ANSWERING = (
    "The order of its rows does not matter. If it cannot be put back, revoke the study and ask "
    "the lead for a new one."
)
_LEAD_HAS_LEFT = "Tell the lead, whose run ended with the result and hears no refusal."


@contextmanager
def serving(home: Home, file: StudyFile, tell: Tell) -> Iterator["ServingSite"]:
    close_lapsed(home, sparing=file.name)
    with home.alone(file.name, "site"):
        yield ServingSite(home, file, tell)


def answer_once(
    home: Path, fingerprint: bytes, data: bytes | None, tell: Tell = lambda *_: None
) -> bytes | None:
    """For a carrier that starts a process for each message.

    Returns the reply to `data`, or else what the site sent last; None if it has nothing to say.
    """
    name = fingerprint.hex()
    with Home(home) as opened:
        file = stored_study(opened, name)
        try:
            with serving(opened, file, tell) as site:
                outgoing = site.take([data] if data else [])
                if not site.finished:
                    return next(reversed(outgoing or site.standing()), None)
        except StudyOver as over:
            if not (notice := own_notice(opened, file)):
                raise
            tell("Error", str(over))
            return notice.data
        notice = None if data else own_notice(opened, file)
        return notice.data if notice else None


class ServingSite:
    def __init__(self, home: Home, file: StudyFile, tell: Tell) -> None:
        self._home, self._file, self._tell = home, file, tell
        # The lead's messages that wait for the data. A mailbox gives each only once.
        self._held: dict[bytes, None] = {}
        with home.transaction(writes=False):
            self._states = site_states(home, file.name)
            self.result_json: bytes | None = self._states.field("result_json")
            if self.finished:
                return
            study = file.study
            self.approval = require_approved(home, file.name)
            self._begun = self._states.field("keys") is not None
            state = self._states.load() if self._begun else None
        self._site = Site(study, home.identity(), None, state)
        self._data = ApprovedData(study, home.identity().public, self.approval)
        self._paused: str | None = None
        self._refused: str | None = None
        self._notice = own_notice(home, file)
        self._notice_is_new = False

    @property
    def finished(self) -> bool:
        return self.result_json is not None

    @property
    def round(self) -> int:
        return self._site.state.round

    @property
    def _expired(self) -> bool:
        return expired_on(self._file.record) is not None

    def take(self, messages: list[bytes]) -> list[bytes]:
        if self.finished:
            return []
        outgoing: list[bytes] = []
        waiting, self._held = [*self._held, *self._without_cancels(messages)], {}
        # The result needs no rows, and makes every other message stale.
        for data in sorted(waiting, key=lambda data: not _is_outcome(data)):
            if self.finished:
                return []
            if self._expired and not _is_outcome(data):
                continue
            try:
                outgoing = self._answer(data) or outgoing
            except BadEnvelope as error:
                self._tell("Passed over", str(error))
        if self._expired or self.finished:
            return []
        return (self._current_notice() if self._notice_is_new else []) + outgoing

    def standing(self) -> list[bytes]:
        self._require_going_on()
        if self._expired:
            return []
        if self._has_its_data() and not self._begun:
            self._commit(Reply(self._site.state.last_reply))
        hello_or_answer = [self._site.state.last_reply] if self._begun else []
        return self._current_notice() + hello_or_answer

    def rest(self) -> None:
        if self._expired:
            close_lapsed(self._home)
        self._require_going_on()
        if not self._paused:
            self._tell("Waiting", f"For the lead and the other sites, in {step_name(self.round)}.")

    def tell_of_hold(self) -> None:
        """Before any wait: a mailbox that the lead has deleted may never reply."""
        if any(model.spend for model in self._file.study.models):
            self._tell(
                "Note",
                "Until it is over, this study holds the budget that it has not spent. If the lead "
                f"has given it up, `veilfit site revoke {self._file.name[:8]}` frees that.",
            )

    def _without_cancels(self, messages: list[bytes]) -> Iterator[bytes]:
        """The lead's own ends the study here."""
        for data in messages:
            if not notices.claims_to_cancel(self._file.record, data):
                yield data
            elif notices.is_leads_cancel(self._file.record, data):
                self._close_as_cancelled()
                raise StudyOver("cancelled")
            else:
                self._tell("Passed over", f"A message. {notices.NOT_THE_LEADS}")

    def _close_as_cancelled(self) -> None:
        with self._home.transaction():
            require_approved(self._home, self._file.name)
            # A site that has sent nothing leaves it at that.
            if (self._begun or self._notice) and not self._expired:
                give_notice(self._home, self._file, Standing.CLOSED, self.round)
            close(self._home, self.approval, "cancelled", "The lead cancelled the study.")

    def _notify(self, standing: Standing) -> None:
        """Of a pause or its end, unless the last notice says so already."""
        last = self._notice
        said = last.standing if last else Standing.RESUMED
        if said is not standing:
            with self._home.transaction():
                require_approved(self._home, self._file.name)
                give_notice(self._home, self._file, standing, self.round)
            self._notice, self._notice_is_new = own_notice(self._home, self._file), True

    def _current_notice(self) -> list[bytes]:
        """An answer in a later round says that the site goes on, so ends its repeats."""
        notice, is_new, self._notice_is_new = self._notice, self._notice_is_new, False
        return [notice.data] if notice and (is_new or notice.round == self.round) else []

    def _require_going_on(self) -> None:
        require_approved(self._home, self._file.name)
        if self._refused:
            raise ProtocolError(self._refused)

    def _has_its_data(self) -> bool:
        """Totals over two versions would be wrong, and could expose the rows that differ."""
        try:
            self._site.rows = self._data.rows()
        except DataChanged as change:
            if str(change) != self._paused:
                self._paused = str(change)
                way_on = _AFTER_ANSWERING if self.round else _BEFORE_ANSWERING
                self._tell("Paused", f"{change} Nothing is answered until it is back. {way_on}")
            self._notify(Standing.PAUSED)
            return False
        self._notify(Standing.RESUMED)
        if self._paused:
            self._paused = None
            self._tell("Resumed", "The approved data is back.")
        return True

    def _reply_to(self, data: bytes) -> Reply | None:
        """None while the data is not what was approved."""
        # A table that is read anew in each round may change under the answer. If it was only
        # sorted, the second try succeeds.
        for _ in range(2):
            if not (_is_outcome(data) or self._has_its_data()):
                return None
            try:
                return self._site.receive(data)
            except SourceLost:
                self._data.forget()
        return None

    def _answer(self, data: bytes) -> list[bytes]:
        site, before = self._site, self._site.state
        if not self._begun:
            # Its first message is the first entry, whatever arrives before it is sent.
            self.standing()
        if (reply := self._reply_to(data)) is None:
            envelope.verify(self._file.record, data)
            self._held[data] = None
            return []
        if site.state is not before:
            self._commit(reply)
            self._refused = None
            if reply.data:
                self._tell("Progress", f"Answered in {step_name(self.round)}.")
            for note in reply.notes:
                self._tell("Note", note)
        elif reply.data and (sent := envelope.parse(reply.data)).holds(Refusal):
            with self._home.transaction():
                require_approved(self._home, self._file.name)
                if not record.has_left(self._home, self._file.name, reply.data):
                    record.sent(self._home, self._file, reply, {})
            advice = self._after_refusing(sent.open(Refusal).reason)
            told = _LEAD_HAS_LEFT if _is_outcome(data) else "The lead has been told."
            self._refused = f"{' '.join(reply.notes)} {told} {advice}"
        else:
            # A repeat draws nothing at once, or a mailbox could make this site flood it.
            return []
        return [reply.data] if reply.data else []

    def _after_refusing(self, reason: Reason) -> str:
        if reason in DERIVED_OTHERWISE:
            return "Nothing is lost."
        if reason in (Reason.TOTAL, Reason.JOINT_KEY):
            return "No honest lead's veilfit sends that. Ask the lead why, or revoke the study."
        if reason in SITE_FORGOT:
            return (
                f"The lead holds a message from this site of which {self._home.folder} has no "
                "record, as happens when a home is restored from an older copy. Put the newest "
                "copy back. Without it, revoke the study and ask the lead for a new one; the log "
                "and the ledger then lack what was sent and spent since the copy was made."
            )
        if reason is Reason.ALREADY_ANSWERED:
            return (
                "The lead's home may have been restored from an older copy. Ask the lead, or "
                "revoke the study."
            )
        return (
            "Check that you both run the same veilfit; if you do, ask the lead why, or revoke the "
            "study."
        )

    def _commit(self, reply: Reply) -> None:
        home, file, state = self._home, self._file, self._site.state
        with home.transaction():
            terms = require_approved(home, file.name).terms
            if reply.data and terms.result_only:
                raise StudyOver("amended")
            if reply.data and state.round == 1:
                # Another study may have been answered since this one was approved.
                history.require_no_site_exposed(home, file, terms.dataset)
            self._states.save(state)
            if reply.data:
                costs = self._costs(reply.data, reply)
                ledger.charge(home, file.name, costs)
                record.sent(home, file, reply, costs)
            if state.result_json is not None:
                give_notice(home, file, Standing.HAS_RESULT, state.round)
                close(home, self.approval, "finished", "The lead sent the result.")
        self._begun, self.result_json = True, state.result_json

    def _costs(self, data: bytes, reply: Reply) -> dict[int, float]:
        """By analysis, for each that the reply tells anything about."""
        if envelope.parse(data).holds(Tally):
            return dict.fromkeys(self._site.gate.waiting, 0.0)
        models = self._file.study.models
        return {i: math.fsum(map(models[i].cost, queries)) for i, queries in reply.queries.items()}


def _is_outcome(data: bytes) -> bool:
    with suppress(BadEnvelope):
        return envelope.parse(data).holds(Outcome)
    return False

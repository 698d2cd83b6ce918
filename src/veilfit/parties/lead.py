"""The lead of a real study: it stores each step before sending it, and resumes from there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from veilfit.analyses import CATALOGUE
from veilfit.analyses.custom.plugins import pin
from veilfit.common.errors import PlanError, ProtocolError, listing
from veilfit.parties.about import expiry_problem, require_unexpired
from veilfit.parties.exchange import Tell, step_name
from veilfit.parties.standings import SiteStanding, keep_notices, latest_notices, standings
from veilfit.parties.study_file import StudyFile, sign_study
from veilfit.parties.withdrawal import way_on
from veilfit.plan.schema import Plan
from veilfit.protocol import envelope
from veilfit.protocol.coordinator import Coordinator, CoordinatorState, SiteRefused
from veilfit.protocol.earlier import Earlier, Opened
from veilfit.protocol.envelope import BadEnvelope
from veilfit.protocol.identity import public_key
from veilfit.protocol.notices import write_cancel
from veilfit.protocol.study import LEAD, Study
from veilfit.store import notices
from veilfit.store.home import Home, now
from veilfit.store.states import StateStore

MAX_NAME = 100
_PAST_THE_GATE = 3
_UNSTORED_BYTES = 16 << 20
# All that outlives a study: its result, the message that brings it to the sites, and what an
# amendment must say of it.
_KEPT = "round", "awaiting", "outbox", "result_json", "opened"
_KEPT_IF_CANCELLED = "round", "awaiting", "opened"
_CANCELLED = "This study was cancelled, and cannot go on. `veilfit study amend` makes a new one."


def draft_study(
    home: Home, plan: Plan, sites: Mapping[str, str], mailbox: str, earlier: Sequence[Earlier] = ()
) -> StudyFile:
    """`sites` maps names to public keys. Nothing is stored."""
    for name, key in sites.items():
        if not (name.isprintable() and 0 < len(name) <= MAX_NAME):
            raise PlanError(
                f"{name!r:.120} cannot name a site. Use 1 to {MAX_NAME} printable characters."
            )
        try:
            public_key(key)
        except PlanError as error:
            raise PlanError(f"Site {name!r}: {error}") from None
    identity = home.identity()
    study = Study.create(pin(plan), identity.public, sites, CATALOGUE, earlier)
    require_unexpired(study)
    return sign_study(study, mailbox, identity)


def keep_study(home: Home, file: StudyFile) -> None:
    with home.transaction():
        home.sql("INSERT INTO led VALUES (?, ?, NULL)", file.name, now())
        file.keep(home)
        _states(home, file).save(CoordinatorState())


@dataclass(frozen=True)
class Status:
    finished: bool
    # 0 is the set-up.
    round: int
    # When the lead stored the current step.
    since: str
    awaited: list[str]
    answered: list[str]
    # What stopped the last run, or would stop the next.
    problem: str | None
    cancelled: bool
    sites: dict[str, SiteStanding]

    @property
    def unaware(self) -> list[str]:
        """The sites that may have yet to take the result or the cancel from the mailbox."""
        # Approving sends nothing, so a silent site may hold budget for the study.
        busy = SiteStanding.SILENT, SiteStanding.APPROVED, SiteStanding.PAUSED
        over = self.finished or self.cancelled
        return [name for name, standing in self.sites.items() if over and standing in busy]

    @property
    def is_settled(self) -> bool:
        """Whether no site has anything more to say."""
        return (self.finished or self.cancelled) and not self.unaware


def status(home: Home, file: StudyFile, unread: Sequence[bytes] = ()) -> Status:
    """`unread` is what lies in the mailbox. This works beside a running lead."""
    with home.transaction(writes=False):
        since, problem = _require_led(home, file)
        states = _states(home, file)
        round, awaiting = states.field("round"), states.field("awaiting")
        heard = {
            site for (site,) in home.sql("SELECT site FROM replies WHERE study = ?", file.name)
        }
        cancelled, noticed = _is_cancelled(home, file), latest_notices(home, file, unread)
    for data in unread:
        try:
            header = envelope.verify(file.record, data).header
        except BadEnvelope:
            continue
        if (header.kind, header.round) == (awaiting, round):
            heard.add(header.sender)
    names = dict(zip(file.record.sites, file.record.site_names, strict=True))
    missing = [name for site, name in names.items() if awaiting and site not in heard]
    answered = [name for name in names.values() if name not in missing]
    sites = standings(file, noticed, round, awaiting, heard)
    if cancelled:
        return Status(False, round, since, [], answered, None, True, sites)
    if awaiting:
        stop = file.record.why_it_cannot_run or expiry_problem(file.record)
        problem = stop or _withdrawal(home, file, sites, missing) or problem
    return Status(not awaiting, round, since, missing, answered, problem, False, sites)


def cancel(home: Home, file: StudyFile) -> bytes:
    """The message that ends the study at the sites. This works beside a running lead."""
    with home.transaction():
        if stored_result(home, file) is not None:
            raise PlanError(
                "This study has finished, so there is nothing to cancel. `veilfit study delete` "
                "removes its messages."
            )
        data = write_cancel(file.record, home.identity())
        if not _is_cancelled(home, file):
            notices.put(home, file.name, LEAD, data)
            _states(home, file).erase(keep=_KEPT_IF_CANCELLED)
            # Only who has answered is kept.
            home.sql("UPDATE replies SET data = x'' WHERE study = ?", file.name)
            home.sql("UPDATE led SET since = ? WHERE study = ?", now(), file.name)
    return data


def _is_cancelled(home: Home, file: StudyFile) -> bool:
    return LEAD in notices.by_sender(home, file.name)


def _require_uncancelled(home: Home, file: StudyFile) -> None:
    if _is_cancelled(home, file):
        raise PlanError(_CANCELLED)


def _withdrawal(
    home: Home, file: StudyFile, sites: Mapping[str, SiteStanding], awaited: Sequence[str]
) -> str | None:
    """A site that withdraws after its last answer stops nothing."""
    gone = [name for name, standing in sites.items() if standing is SiteStanding.WITHDRAWN]
    if not set(gone) & set(awaited):
        return None
    return way_on(file, account_of(home, file), gone)


def account_of(home: Home, file: StudyFile) -> Earlier:
    """What an amendment must tell the sites of this study."""
    states, study = _states(home, file), file.record
    # A home that was restored from an older copy may not know the study at all.
    round = known if (known := states.field("round")) is not None else _PAST_THE_GATE
    opened = states.field("opened") or Opened.assumed(study.raw_plan, round)
    finished = states.field("result_json") is not None
    return Earlier(file.name, study.members, study.raw_plan, round > 0, finished, opened)


def stored_result(home: Home, file: StudyFile) -> bytes | None:
    _require_led(home, file)
    result_json: bytes | None = _states(home, file).field("result_json")
    return result_json


def outcome(home: Home, file: StudyFile) -> list[bytes]:
    """The message that brings a finished study's result to the sites, if they can still take it."""
    return [] if file.record.outdated else list(_states(home, file).field("outbox"))


@contextmanager
def leading(home: Home, file: StudyFile, tell: Tell) -> Iterator["Lead"]:
    _require_led(home, file)
    _require_uncancelled(home, file)
    with home.alone(file.name, "lead"):
        yield Lead(home, file, tell)


class Lead:
    def __init__(self, home: Home, file: StudyFile, tell: Tell) -> None:
        self._home, self._file, self._tell = home, file, tell
        self._states = _states(home, file)
        self._coordinator = Coordinator(file.study, home.identity(), self._states.load())
        if self._coordinator.asks_anew:
            self._store_step()
        for (data,) in home.sql("SELECT data FROM replies WHERE study = ?", file.name):
            self._coordinator.receive(data)
        # Replies are stored only once the lead has to wait, so a quick round writes none.
        self._unstored: dict[int, bytes] = {}

    @property
    def result_json(self) -> bytes | None:
        return self._coordinator.state.result_json

    @property
    def finished(self) -> bool:
        return self.result_json is not None

    def take(self, messages: list[bytes]) -> list[bytes]:
        outgoing: list[bytes] = []
        refusals: dict[int, SiteRefused] = {}
        noticed = keep_notices(self._home, self._file, messages)
        messages = [data for data in messages if data not in noticed]
        # A lead that has lost a step must find that out before it takes the step again.
        for data in sorted(messages, key=self._is_ahead, reverse=True):
            try:
                sender = envelope.parse(data).header.sender
                if step := self._receive(sender, data):
                    outgoing, refusals = step, {}
            except BadEnvelope as error:
                self._tell("Passed over", str(error))
            except SiteRefused as refusal:
                refusals[sender] = refusal
            except ProtocolError as error:
                raise self._stopped(error) from None
        # A site that refused may have answered since, after an upgrade.
        for sender, refused in refusals.items():
            if self._file.study.site_names[sender - 1] in self._coordinator.awaited:
                raise self._stopped(refused)
        if outgoing and not self.finished:
            self._tell("Progress", f"All sites have answered. This is {self._step}.")
        return outgoing

    def standing(self) -> list[bytes]:
        _require_uncancelled(self._home, self._file)
        return self._coordinator.state.outbox

    def rest(self) -> None:
        self._store_replies()
        require_unexpired(self._file.record)
        _require_uncancelled(self._home, self._file)
        awaited, sites = self._coordinator.awaited, status(self._home, self._file).sites
        if problem := _withdrawal(self._home, self._file, sites, awaited):
            raise ProtocolError(problem)
        names = [name + " (paused)" * (sites[name] is SiteStanding.PAUSED) for name in awaited]
        self._tell("Waiting", f"For {listing(names, 20)}, in {self._step}.")

    def _store_replies(self) -> None:
        if self._unstored:
            with self._home.transaction():
                _require_uncancelled(self._home, self._file)
                for site, data in self._unstored.items():
                    row = self._file.name, site, data
                    self._home.sql("INSERT OR IGNORE INTO replies VALUES (?, ?, ?)", *row)
            self._unstored = {}

    @property
    def _step(self) -> str:
        return step_name(self._coordinator.state.round)

    def _is_ahead(self, data: bytes) -> bool:
        with suppress(BadEnvelope):
            return self._coordinator.is_ahead(envelope.parse(data))
        return False

    def _receive(self, sender: int, data: bytes) -> list[bytes]:
        coordinator = self._coordinator
        missing = len(coordinator.awaited)
        if step := coordinator.receive(data):
            self._store_step()
        elif len(coordinator.awaited) < missing:
            self._unstored[sender] = data
            if len(data) * len(self._unstored) > _UNSTORED_BYTES:
                self._store_replies()
        return step

    def _store_step(self) -> None:
        name = self._file.name
        with self._home.transaction():
            _require_uncancelled(self._home, self._file)
            self._states.save(self._coordinator.state)
            self._home.sql("DELETE FROM replies WHERE study = ?", name)
            self._home.sql("UPDATE led SET since = ?, problem = NULL WHERE study = ?", now(), name)
            if self.finished:
                self._states.erase(keep=_KEPT)
        self._unstored = {}

    def _stopped(self, error: ProtocolError) -> ProtocolError:
        self._home.sql("UPDATE led SET problem = ? WHERE study = ?", str(error), self._file.name)
        return error


def _states(home: Home, file: StudyFile) -> StateStore[CoordinatorState]:
    return StateStore(home, file.name, "lead", CoordinatorState)


def _require_led(home: Home, file: StudyFile) -> tuple[str, str | None]:
    for since, problem in home.sql("SELECT since, problem FROM led WHERE study = ?", file.name):
        return since, problem
    raise PlanError(
        f"This study was not created from {home.folder}. Its lead runs this with the same "
        "VEILFIT_HOME as `veilfit study create`; a steward uses `veilfit site`."
    )

"""A steward's decisions: to approve a study, and to end it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from veilfit.common.errors import DataError, PlanError, VeilfitError
from veilfit.data import read
from veilfit.data.mock_mark import is_dry_run
from veilfit.mailbox import is_folder
from veilfit.mailbox.base import MailboxError
from veilfit.parties import checking, history
from veilfit.parties import data as site_data
from veilfit.parties.about import expired_on, require_unexpired
from veilfit.parties.budget import dataset_name
from veilfit.parties.carrier import Route, waiting_in
from veilfit.parties.notices import give_notice
from veilfit.parties.page import Facts, approval_page
from veilfit.parties.person import require_same_person
from veilfit.parties.study_file import StudyFile, stored_study
from veilfit.protocol.messages import Standing
from veilfit.protocol.notices import is_leads_cancel
from veilfit.protocol.site import SiteState, prepare
from veilfit.store import approvals, ledger, log
from veilfit.store.approvals import Approval, Section, Status, Terms
from veilfit.store.home import Home
from veilfit.store.ledger import Person
from veilfit.store.states import StateStore

_OVER = {
    "finished": "This study has finished here",
    "revoked": "This study was revoked here",
    "cancelled": "The lead cancelled this study",
    "amended": "This study was replaced here by its amendment",
    "expired": "This study's last day has passed",
    "outdated": "This study was closed here when veilfit was upgraded",
    "ended": "This study ended here when the site's data changed",
}


class StudyOver(VeilfitError):
    def __init__(self, status: Status) -> None:
        super().__init__(
            f"{_OVER[status]}. This site keeps no key of it, and it can never be approved or "
            "answered again. For more, the lead must amend it or create a new study."
        )


class DataProblems(DataError):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("The data does not fit the plan, so nothing was approved. See above.")
        self.problems = problems


@dataclass(frozen=True)
class Proposal:
    """What the steward is shown, and what a yes would store."""

    file: StudyFile
    approval: Approval
    page: list[Section]
    person: Person | None


def propose(
    home: Home,
    file: StudyFile,
    data: str | None = None,
    *,
    dataset: str | None = None,
    mapping: Path | None = None,
    mailbox: str | None = None,
    ca: Path | None = None,
) -> Proposal:
    """Check the data and the budget. Approving again may only say where things have moved.

    What is not given is as it was for this study, or else for the one that it amends.
    """
    require_open_to_approval(home, file)
    study, key = file.study, home.identity().public
    earlier, pasts = approvals.find(home, file.name), history.predecessors(home, file)
    kept = kept_terms(home, file)
    if kept and kept.mapping and not mapping and not (earlier and data):
        mapping = Path(kept.mapping)
    if not (data := data or (kept.data if kept else None)):
        raise DataError("Give your data after the study: a file, or a database's URL.")
    map_path = str(mapping.absolute()) if mapping else None
    table, digest = site_data.read(study, key, data, map_path)
    checked = checking.check_for_approval(study, table)
    if checked.problems:
        raise DataProblems(checked.problems)
    if study.compared:
        history.require_same_rows(home, study, table)
        prepare(study, table)
    source, content = read.storable(data), site_data.content_hash(data)
    part = site_data.table_of(mapping)
    known = site_data.known_as(home, source, content, part)
    if dataset is None:
        dataset = _dataset_of(home, file, known) or read.dataset_name(data, mapping)
    terms = Terms(
        source,
        map_path,
        mailbox or (kept or file).mailbox,
        str(ca.absolute()) if ca else kept.ca if kept else None,
        dataset_name(dataset),
        content,
        part,
    )
    if not terms.mailbox.isprintable() or (
        is_folder(terms.mailbox) and not Path(terms.mailbox).is_absolute()
    ):
        raise PlanError(
            f"The study's mailbox, {terms.mailbox!r:.200}, is no folder on this kind of machine. "
            "Give its path here with --mailbox."
        )
    check_mailbox(home, file, Route(terms.mailbox, ca))
    approval = Approval(file.name, "approved", terms, digest)
    _require_same_data(home, approval)
    account = account_before(home, file, terms.dataset)
    history.require_no_site_exposed(home, file, terms.dataset)
    ledger.require_room(account, [model.spend for model in study.models])
    require_same_person(account, study.plan, table)
    aliases = [name for name in known if name != terms.dataset]
    unrelated = list(history.unrelated(home, file, terms.dataset))
    amended = (pasts[-1], _whole_page(home, pasts[-1].file.name)) if pasts else None
    page = approval_page(Facts(study, key, terms, checked, account, aliases, unrelated, amended))
    return Proposal(file, approval, page, account.person)


def account_before(home: Home, file: StudyFile, dataset: str) -> ledger.Account:
    """What the study must fit into: without its own share, or the holds that it takes over."""
    closed = _closed_by(file, history.predecessors(home, file))
    account = ledger.account(home, dataset, without=file.name)
    return account.after_closing([past.file.name for past in closed])


def usual_dataset(home: Home, file: StudyFile, data: str, mapping: Path | None) -> str:
    """The name that `propose` gives the data, unless the steward names it."""
    place = read.storable(data), site_data.content_hash(data), site_data.table_of(mapping)
    known = site_data.known_as(home, *place)
    return _dataset_of(home, file, known) or read.dataset_name(data, mapping)


def _dataset_of(home: Home, file: StudyFile, known: list[str]) -> str | None:
    """An amendment keeps its data set, unless its data is known as another."""
    if approval := approvals.find(home, file.name):
        return approval.terms.dataset
    pasts = history.predecessors(home, file)
    kept = [p.approval.terms.dataset for p in pasts if not is_dry_run(p.file.record.raw_plan)]
    return kept[-1] if kept and (kept[-1] in known or not known) else next(iter(known), None)


def _whole_page(home: Home, study: str) -> list[Section]:
    page = approvals.page(home, study)
    return [section for section in page if section.kind == "whole"] or page


def require_open_to_approval(home: Home, file: StudyFile) -> None:
    """All that can be said against a study before its data is chosen."""
    close_lapsed(home)
    require_unexpired(file.record)
    if (key := home.identity().public) not in file.study.keys[1:]:
        raise PlanError(
            f"The key in {home.folder} is not on this study's roster. Use the same VEILFIT_HOME "
            "as for `veilfit key`, or send the lead this key for a new study: " + key
        )
    if approvals.find(home, file.name):
        require_approved(home, file.name)
    history.require_true_account(home, file)


def kept_terms(home: Home, file: StudyFile) -> Terms | None:
    """Those of this study's own approval, or else of the latest that it amends."""
    if approval := approvals.find(home, file.name):
        return approval.terms
    if not (pasts := history.predecessors(home, file)):
        return None
    terms, moved = pasts[-1].approval.terms, pasts[-1].file.mailbox != file.mailbox
    return msgspec.structs.replace(terms, mailbox=file.mailbox) if moved else terms


def _closed_by(file: StudyFile, pasts: list[history.Past]) -> list[history.Past]:
    """An amendment ends the studies before it, but for one whose result is on its way."""
    unfinished = {own.fingerprint for own in file.record.earlier if not own.finished}
    return [p for p in pasts if p.approval.status == "approved" and p.file.name in unfinished]


def _replace_predecessors(home: Home, file: StudyFile) -> None:
    """No earlier study may open more than the amendment says that it has."""
    history.require_true_account(home, file)
    pasts = history.predecessors(home, file)
    closed = _closed_by(file, pasts)
    for past in pasts:
        if past in closed:
            close(home, past.approval, "amended", f"Its amendment {file.name[:8]} was approved.")
        elif past.approval.status == "approved":
            terms = msgspec.structs.replace(past.approval.terms, result_only=True)
            approvals.put(home, replace(past.approval, terms=terms))


def check_mailbox(home: Home, file: StudyFile, route: Route) -> None:
    """Checks the address and the certificate file, and contacts nobody.

    A folder can be read, so a cancel is found there. A relay is first asked by `site run`.
    """
    site = file.record.site_number(home.identity().public)
    with route.open(home, file, site, None, patient=False) as box, suppress(MailboxError):
        found = waiting_in(box) if is_folder(route.address) else []
        if any(is_leads_cancel(file.record, data) for data in found):
            raise StudyOver("cancelled")


def approve(home: Home, proposal: Proposal) -> None:
    file, approval = proposal.file, proposal.approval
    # The steward may have taken minutes, so all that could have changed is checked again.
    with home.alone(file.name, "site"), home.transaction():
        if approvals.find(home, file.name):
            require_approved(home, file.name)
        _require_same_data(home, approval)
        if ledger.account(home, approval.terms.dataset).person != proposal.person:
            raise VeilfitError("The data set's person was changed meanwhile. Approve again.")
        _replace_predecessors(home, file)
        if not has_answered(home, file.name):
            spends = {model.name: model.spend for model in file.study.models}
            ledger.hold(home, file.name, approval.terms.dataset, spends)
        file.keep(home)
        approvals.put(home, approval)
        approvals.put_page(home, file.name, proposal.page)
        text = f"The steward approved the study for data set {approval.terms.dataset!r}."
        log.append(home, file.name, "approved", text, page=approvals.page_hash(home, file.name))


def revoke(home: Home, file: StudyFile) -> Status:
    """Returns how the study stood. This works beside a running site, which then stops."""
    with home.transaction():
        approval = find_approval(home, file.name)
        if approval.status == "approved":
            if not (file.record.outdated or expired_on(file.record)):
                give_notice(home, file, Standing.WITHDRAWN, last_round(home, file.name))
            close(home, approval, "revoked", "The steward revoked the study.")
    return approval.status


def close_lapsed(home: Home, sparing: str | None = None) -> None:
    """Studies that can never go on must not hold budget for ever.

    `sparing` stays open though it has expired, since its result may lie in the mailbox.
    """
    with home.transaction():
        for approval in (a for a in approvals.every(home) if a.status == "approved"):
            study = stored_study(home, approval.study).record
            if study.outdated:
                why = "The study was closed, since this veilfit does not run its algorithms."
                close(home, approval, "outdated", why)
            elif approval.study != sparing and (last_day := expired_on(study)):
                close(home, approval, "expired", f"The study's last day was {last_day}.")


def close(home: Home, approval: Approval, status: Status, why: str) -> None:
    """End a study for good, inside a transaction."""
    site_states(home, approval.study).erase(keep=("round", "result_json", "opened"))
    approvals.put(home, replace(approval, status=status))
    log.append(home, approval.study, status, f"{why} Its keys were erased.")


def find_approval(home: Home, study: str) -> Approval:
    if (approval := approvals.find(home, study)) is None:
        raise PlanError(
            f"This study has not been approved in {home.folder}. Run `veilfit site approve` first; "
            "a changed plan or roster is a new study."
        )
    return approval


def require_approved(home: Home, study: str) -> Approval:
    approval = find_approval(home, study)
    if approval.status != "approved":
        raise StudyOver(approval.status)
    return approval


def site_states(home: Home, study: str) -> StateStore[SiteState]:
    return StateStore(home, study, "site", SiteState)


def last_round(home: Home, study: str) -> int:
    return int(site_states(home, study).field("round") or 0)


def has_answered(home: Home, study: str) -> bool:
    """The set-up, which is round 0, uses no rows."""
    return last_round(home, study) > 0


def _require_same_data(home: Home, wanted: Approval) -> None:
    if not has_answered(home, wanted.study):
        return
    earlier = find_approval(home, wanted.study)
    if (earlier.digest, earlier.terms.dataset) != (wanted.digest, wanted.terms.dataset):
        raise DataError(
            f"This site has already answered from data set {earlier.terms.dataset!r}, in "
            f"{earlier.terms.data}, and cannot change to other data or another data set. Give "
            "the same data, or revoke the study and ask the lead for a new one."
        )

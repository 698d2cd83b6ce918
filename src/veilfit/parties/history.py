"""A site holds a new study to its own record of earlier ones, and takes no lead's word for it."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from veilfit.common import codec
from veilfit.common.errors import DataError, PlanError, listing
from veilfit.data.digest import digest_of, what_differs
from veilfit.data.mock_mark import is_dry_run
from veilfit.data.table import Table
from veilfit.parties.data import columns_used
from veilfit.parties.study_file import StudyFile, stored_study
from veilfit.protocol.earlier import Earlier, Opened, exposed_members
from veilfit.protocol.site import SiteState
from veilfit.protocol.study import LEAD, EarlierStudy, Study
from veilfit.store import approvals, ledger
from veilfit.store.approvals import Approval
from veilfit.store.home import Home
from veilfit.store.states import StateStore


@dataclass(frozen=True)
class Past:
    """A study that this site's steward has approved."""

    approval: Approval
    file: StudyFile

    def __str__(self) -> str:
        return f"study {self.file.name[:8]}"


class _Digested(msgspec.Struct):
    rows: int
    columns: dict[str, int]


def predecessors(home: Home, file: StudyFile) -> list[Past]:
    """Those of an amendment's earlier studies that were approved here, oldest first."""
    found = (approvals.find(home, own.fingerprint) for own in file.record.earlier)
    pasts = [Past(own, stored_study(home, own.study)) for own in found if own]
    for past in pasts:
        if past.file.record.keys[LEAD] != file.record.keys[LEAD]:
            raise PlanError(
                f"This claims to amend {past}, but another lead signed it. Only a study's own "
                "lead can amend it. Nothing was approved."
            )
    return pasts


def require_true_account(home: Home, file: StudyFile) -> None:
    """An amendment must name every study of its line, and all that each has opened."""
    study, listed = file.record, {own.fingerprint: own for own in file.record.earlier}
    for approval in approvals.every(home):
        if approval.study == file.name:
            continue
        past = Past(approval, stored_study(home, approval.study))
        line = {own.fingerprint for own in past.file.record.earlier}
        if past.file.record.keys[LEAD] != study.keys[LEAD]:
            continue
        if file.name in line:
            raise PlanError(
                f"This study has been replaced here by its amendment, {past}, so it cannot be "
                "approved. Use that one."
            )
        if account := listed.get(past.file.name):
            if not _is_borne_out(home, account, past):
                raise _untrue(f"says less of {past} than this site has answered, or other things")
            if lacking := sorted(line - listed.keys()):
                raise _untrue(f"leaves out study {lacking[0][:8]}, which {past} amends")
        elif line & listed.keys():
            raise _untrue(f"leaves out {past}, which amends the same study")
    key = home.identity().public
    for name, account in listed.items():
        if account.asked and key in account.keys and not approvals.find(home, name):
            raise _untrue(f"says that this site took part in study {name[:8]}, which it did not")


def _is_borne_out(home: Home, account: Earlier, past: Past) -> bool:
    record, states = past.file.record, StateStore(home, past.file.name, "site", SiteState)
    round = states.field("round") or 0
    opened = states.field("opened") or Opened.assumed(record.raw_plan, round)
    same = (account.sites, account.plan) == (record.members, record.raw_plan)
    return same and (account.asked or not round) and account.opened.covers(opened)


def _untrue(how: str) -> PlanError:
    return PlanError(
        f"This amendment {how}. What its totals would show by subtraction cannot be checked, so "
        "nothing was approved. Ask the lead to run `veilfit study amend` again, on the latest."
    )


def require_same_rows(home: Home, study: Study, table: Table) -> None:
    """Old totals less new ones would show each row that was added, removed or corrected."""
    for old in study.compared:
        approval = approvals.find(home, old.name)
        if not (approval and old.account.opened.counted and (was := _digested(approval.digest))):
            continue
        # It may have read more columns, for the sake of a study that this one is not compared with.
        held = [name for name in was.columns if table.matches(name)]
        now = digest_of(table, list({*held, *columns_used(old.study)}))
        if now != approval.digest and _changes_what_was_summed(old, was, now):
            raise DataError(
                f"This data is not what {old} was answered from: "
                f"{what_differs(approval.digest, now)}. Its totals are open, and subtraction would "
                "show the rows that changed, so nothing was approved. Use an export with the same "
                "rows and cells; it may have more columns. For new data, the lead creates a new "
                "study."
            )


def _changes_what_was_summed(old: EarlierStudy, before: _Digested, digest: bytes) -> bool:
    """A column of an analysis that was refused, as for its unit, may be mended."""
    after, study = codec.decode(digest, _Digested), old.study
    changed = {name for name, cells in after.columns.items() if cells != before.columns.get(name)}
    moved_between_rows = before.columns == after.columns
    summed = [index for index, _ in old.account.opened.rows]
    behind = study.cohort_counts.cohort.columns_behind
    used = {n for i in summed for n in behind(study.plan.analysis[i], study.models[i].columns)}
    return before.rows != after.rows or moved_between_rows or bool(changed & used)


def _digested(digest: bytes) -> _Digested | None:
    """None for that of the first release, which names no column."""
    try:
        return codec.decode(digest, _Digested)
    except codec.Malformed:
        return None


def unrelated(home: Home, file: StudyFile, dataset: str) -> Iterator[Past]:
    """Studies outside this one's line that have had exact totals of some of its columns."""
    line = {file.name, *(own.fingerprint for own in file.record.earlier)}
    columns = file.study.exact_columns
    answered = dict.fromkeys(own.study for own in ledger.account(home, dataset).exact)
    for name in answered if columns else ():
        if name not in line and (approval := approvals.find(home, name)):
            digested = _digested(approval.digest)
            if digested is None or columns & digested.columns.keys():
                past = Past(approval, stored_study(home, name))
                if not is_dry_run(past.file.record.raw_plan):
                    yield past


def require_no_site_exposed(home: Home, file: StudyFile, dataset: str) -> None:
    """A lead who creates a new study in place of an amendment is held to the same rule."""
    study = file.study
    if study.plan.rules.allow_site_results:
        return
    lead = study.keys[LEAD]
    own = [past for past in unrelated(home, file, dataset) if past.file.record.keys[LEAD] == lead]
    rosters = [past.file.record.members for past in own] + [o.account.sites for o in study.compared]
    if own and (exposed := exposed_members([*rosters, study.members])):
        raise PlanError(
            f"Its lead has had totals of the same columns in {listing(own)}, over another roster. "
            f"Subtraction would show the own sums of {listing(list(map(repr, exposed)))}, "
            "so this site does not take part. The lead can keep the roster, change three sites or "
            "more, or set allow_site_results = true under [rules]."
        )

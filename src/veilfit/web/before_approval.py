"""The pages that lead from a study file to its approval. None of them sends anything."""

import hashlib
from pathlib import Path

import msgspec
from msgspec.structs import replace
from starlette.responses import PlainTextResponse, RedirectResponse, Response

from veilfit.common.errors import DataError, VeilfitError
from veilfit.data import read
from veilfit.data.sitemap import read_map
from veilfit.mailbox.address import settled
from veilfit.parties import approval, record
from veilfit.parties.approval import Proposal
from veilfit.parties.budget import dataset_name, set_budget
from veilfit.parties.person import set_person
from veilfit.parties.study_file import decode_study
from veilfit.report.steward import sections, steward_page
from veilfit.store import ledger
from veilfit.web import drafts, folders
from veilfit.web.export import read_export
from veilfit.web.map_form import map_from_form
from veilfit.web.matching import match_columns
from veilfit.web.visit import Visit, document

_EACH_ROW = "row"


def open_study(visit: Visit) -> Response:
    """For the start page's script, which shows the text of a refusal."""
    file = decode_study(visit.body, f"The file {visit.given.get('name', '')!r:.200}")
    drafts.begin(visit.home, file)
    return PlainTextResponse(f"{visit.root}/study/{file.name}/")


def forget(visit: Visit) -> Response:
    drafts.discard(visit.home, visit.file)
    return RedirectResponse(f"{visit.root}/", 303)


def data(visit: Visit) -> Response:
    chosen = visit.draft.data
    start = Path(chosen).parent if chosen and not read.is_url(chosen) else Path.cwd()
    try:
        listing = folders.list_folder(Path(visit.given.get("folder") or start))
    except DataError as error:
        visit.error, listing = visit.error or str(error), None
    typed = visit.given.get("path", "")
    return visit.study_page(
        "data.html", listing=listing, usual=folders.usual_folders(), typed=typed
    )


def choose_data(visit: Visit) -> Response:
    draft, typed = visit.draft, visit.given.get("file") or visit.given.get("path", "").strip()
    if mapping := visit.given.get("mapping", "").strip():
        read_map(path := folders.typed_path(mapping))
        drafts.save(visit.home, visit.file, draft := replace(draft, mapping=str(path)))
    elif draft.map_path and not draft.map_path.is_file():
        draft = replace(draft, mapping=None)
    if not (typed := typed or draft.data or ""):
        raise DataError("Choose a file from the list, or type its path.")
    if read.is_url(typed):
        source = folders.typed_database(typed)
    elif (path := folders.typed_path(typed)).is_dir():
        visit.given = {"study": visit.file.name, "folder": str(path)}
        return data(visit)
    else:
        source = str(path)
    drafts.save(visit.home, visit.file, replace(draft, data=source))
    return visit.go("columns")


def columns(visit: Visit) -> Response:
    if not visit.draft.data:
        return visit.go("data")
    matching = match_columns(visit.file.study, visit.site, visit.draft)
    return visit.study_page("columns.html", matching=matching)


def save_columns(visit: Visit) -> Response:
    study, form, draft = visit.file.study, visit.given, visit.draft
    if not draft.data:
        return visit.go("data")
    matching = match_columns(study, visit.site, draft)
    if form.get("version") != matching.version:
        raise VeilfitError(
            "The data or its matches were changed meanwhile, perhaps in another window. Your last "
            "change was not saved. This is how they stand now."
        )
    if (site_map := map_from_form(matching, form)) != matching.site_map:
        draft = drafts.save_map(visit.home, visit.file, draft, site_map)
        if "go_on" in form:
            matching = match_columns(study, visit.site, draft)
    if "go_on" in form and matching.is_ready:
        return visit.go("budget" if any(model.spend for model in study.models) else "review")
    place = form.get("accept") or form.get("at", "")
    return visit.go(f"columns#column-{place}" if place.isdecimal() else "columns")


def budget(visit: Visit) -> Response:
    if not visit.draft.data:
        return visit.go("data")
    account = ledger.account(visit.home, _dataset(visit))
    return visit.study_page(
        "budget.html",
        account=account,
        cost=account.as_epsilon(_rho(visit)),
        room=approval.account_before(visit.home, visit.file, account.dataset).room(),
        headers=_headers(visit),
        typed=visit.given,
    )


def save_budget(visit: Visit) -> Response:
    form, home = visit.given, visit.home
    dataset = dataset_name(form.get("dataset", ""))
    if dataset != _dataset(visit):
        # Another data set's budget must be seen before it is changed.
        drafts.save(home, visit.file, replace(visit.draft, dataset=dataset))
        if ledger.account(home, dataset).epsilon is not None:
            return visit.go("budget")
    try:
        epsilon = float(form.get("epsilon", "").replace(",", "."))
    except ValueError:
        raise VeilfitError("Write the lifetime budget as a number, such as 3.") from None
    choices = {f"column {name}": name for name in _headers(visit)} | {_EACH_ROW: None}
    if form.get("person") not in choices:
        raise VeilfitError("Say who a person is: choose a column, or that each row is one.")
    with home.transaction():
        if epsilon != ledger.account(home, dataset).epsilon:
            set_budget(home, dataset, epsilon)
        _require_room(visit, dataset)
        set_person(home, dataset, ledger.Person(choices[form["person"]]))
    return visit.go("review")


def _require_room(visit: Visit, dataset: str) -> None:
    account, rho = approval.account_before(visit.home, visit.file, dataset), _rho(visit)
    if not account.affords(rho):
        others = ", with what other studies have spent or hold" * bool(account.spent + account.held)
        raise VeilfitError(
            f"A budget of {account.epsilon:g} is too small for this study, so nothing was saved. "
            f"It needs {account.least_budget(rho):g} or more{others}. If that is more than you "
            f"allow, ask the lead for a smaller epsilon.{ledger.how_to_free(account)}"
        )


def _rho(visit: Visit) -> float:
    return sum(model.spend.rho for model in visit.file.study.models if model.spend)


def review(visit: Visit) -> Response:
    if not visit.draft.data:
        return visit.go("data")
    try:
        proposal = _proposal(visit)
    except VeilfitError as error:
        if isinstance(error, DataError) and not _columns_fit(visit):
            return visit.go("columns")
        if _lacks_budget(visit):
            return visit.go("budget")
        visit.error = str(error)
        return visit.study_page("review.html", page=None, asked=visit.given)
    page = sections(msgspec.to_builtins(proposal.page))
    return visit.study_page(
        "review.html", page=page, version=_version(proposal), sent=visit.sent, asked=visit.given
    )


def page_to_forward(visit: Visit) -> Response:
    page = steward_page(record.proposed(visit.home, _proposal(visit)))
    return document(page, save_as=f"request-{visit.file.name[:8]}.html")


def save_settings(visit: Visit) -> Response:
    mailbox, ca, dataset = (visit.given.get(k, "").strip() for k in ("mailbox", "ca", "dataset"))
    draft = replace(
        visit.draft,
        mailbox=settled(mailbox.strip('"')) if mailbox and mailbox != visit.file.mailbox else None,
        ca=str(folders.typed_path(ca)) if ca else None,
        dataset=dataset_name(dataset) if dataset else None,
    )
    drafts.save(visit.home, visit.file, draft)
    return visit.go("review?settings#settings" if visit.approval else "review")


def approve(visit: Visit) -> Response:
    if "compared" not in visit.given:
        raise VeilfitError("Compare the fingerprint with the lead first, and tick the box.")
    proposal = _proposal(visit)
    if visit.given.get("version") != _version(proposal):
        raise VeilfitError(
            "The data or the page changed while you were reading, perhaps in another window. "
            "Nothing was approved. Please read it again."
        )
    visit.stop_answering()
    approval.approve(visit.home, proposal)
    drafts.discard(visit.home, visit.file)
    return visit.go()


def _proposal(visit: Visit) -> Proposal:
    draft = visit.draft
    return approval.propose(
        visit.home,
        visit.file,
        draft.data,
        dataset=draft.dataset,
        mapping=draft.map_path,
        mailbox=draft.mailbox or visit.file.mailbox,
        ca=Path(draft.ca) if draft.ca else None,
    )


def _version(proposal: Proposal) -> str:
    """A yes holds for just the page that was read, and the data behind it."""
    return hashlib.sha256(ascii((proposal.page, proposal.approval)).encode()).hexdigest()


def _dataset(visit: Visit) -> str:
    draft = visit.draft
    data = draft.data or ""
    return draft.dataset or approval.usual_dataset(visit.home, visit.file, data, draft.map_path)


def _columns_fit(visit: Visit) -> bool:
    return match_columns(visit.file.study, visit.site, visit.draft).is_ready


def _lacks_budget(visit: Visit) -> bool:
    if visit.file.record.outdated or not any(model.spend for model in visit.file.study.models):
        return False
    account = ledger.account(visit.home, _dataset(visit))
    return account.epsilon is None or account.person is None


def _headers(visit: Visit) -> list[str]:
    return read_export(visit.draft.data or "", visit.site, read_map(visit.draft.map_path)).headers

"""A study that the steward has opened and not yet approved. It outlives the browser."""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import tomli_w
from msgspec.structs import replace

from veilfit.common.errors import VeilfitError
from veilfit.data.sitemap import FORMAT, SiteMap
from veilfit.mailbox.base import MailboxError
from veilfit.parties import approval
from veilfit.parties.carrier import Route
from veilfit.parties.study_file import StudyFile, parse_study, stored_study
from veilfit.report.writing import write_whole, writing
from veilfit.store import approvals
from veilfit.store.home import Home


class Draft(msgspec.Struct, frozen=True):
    """The study file's text, and the arguments of `site approve` so far."""

    study: str
    data: str | None = None
    mapping: str | None = None
    dataset: str | None = None
    mailbox: str | None = None
    ca: str | None = None
    format: int = 1

    @property
    def map_path(self) -> Path | None:
        return Path(self.mapping) if self.mapping else None


def begin(home: Home, file: StudyFile) -> None:
    """Raises VeilfitError for a study that could not be approved, and then stores nothing."""
    if approvals.find(home, file.name):
        return
    approval.require_open_to_approval(home, file)
    draft = _stored(home, file.name) or _from_approval(home, file)
    # The steward can give another mailbox later.
    with suppress(MailboxError):
        approval.check_mailbox(home, file, Route(draft.mailbox or file.mailbox))
    save(home, file, draft)


def load(home: Home, name: str) -> tuple[StudyFile, Draft]:
    if draft := _stored(home, name):
        return parse_study(draft.study), draft
    if not approvals.find(home, name):
        raise VeilfitError("This study is not open here any more. Open its file again.")
    file = stored_study(home, name)
    return file, _from_approval(home, file)


def unapproved(home: Home) -> list[StudyFile]:
    names = [path.stem for path in sorted(_path(home, "").parent.glob("*.json"))]
    drafts = (_stored(home, name) for name in names if not approvals.find(home, name))
    return [parse_study(draft.study) for draft in drafts if draft]


def save(home: Home, file: StudyFile, draft: Draft) -> None:
    _write(_path(home, file.name), json.dumps(msgspec.to_builtins(draft)))


def discard(home: Home, file: StudyFile) -> None:
    with writing(path := _path(home, file.name)):
        path.unlink(missing_ok=True)


def save_map(home: Home, file: StudyFile, draft: Draft, site_map: SiteMap) -> Draft:
    """Never over the steward's own file, or one that an approved study is read by."""
    in_use = {approval.terms.mapping for approval in approvals.every(home)}
    paths = (home.folder / "maps" / f"{file.name[:8]}-{number}.toml" for number in count(1))
    path = next(path for path in paths if str(path) not in in_use)
    _write(path, map_text(site_map))
    save(home, file, draft := replace(draft, mapping=str(path)))
    return draft


def map_text(site_map: SiteMap) -> str:
    return tomli_w.dumps({"format": FORMAT} | site_map.model_dump(exclude_defaults=True))


def _from_approval(home: Home, file: StudyFile) -> Draft:
    if not (kept := approval.kept_terms(home, file)):
        return Draft(file.text)
    return Draft(file.text, kept.data, kept.mapping, mailbox=kept.mailbox, ca=kept.ca)


def _stored(home: Home, name: str) -> Draft | None:
    """A damaged draft is as good as none: the steward opens the study again."""
    try:
        return msgspec.convert(json.loads(_path(home, name).read_bytes()), Draft)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def _path(home: Home, name: str) -> Path:
    return home.folder / "drafts" / f"{name}.json"


def _write(path: Path, text: str) -> None:
    with writing(path):
        path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, text)

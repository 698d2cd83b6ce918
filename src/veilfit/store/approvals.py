"""The studies that a site's steward has approved, and how each stands."""

import hashlib
import json
from dataclasses import dataclass
from typing import Literal

import msgspec

from veilfit.store.home import Home

# Only the first can change. The last is found in old stores, where changed data ended a study.
Status = Literal[
    "approved", "finished", "revoked", "cancelled", "amended", "expired", "outdated", "ended"
]


class Terms(msgspec.Struct, frozen=True):
    """Where the data and the mailbox are. `data` never holds a password."""

    data: str
    mapping: str | None
    mailbox: str
    ca: str | None
    dataset: str
    # The SHA-256 of the data file, by which a copy of it is known.
    content: str | None
    # The table or sheet that the map file names. Others in the same place may hold other people.
    table: str | None = None
    # Once an amendment is approved, a study stays open only for a result that is on its way.
    result_only: bool = False


class Section(msgspec.Struct, frozen=True):
    """A part of the approval page. A line that starts with "- " belongs to the one before."""

    heading: str
    lines: list[str]
    # A detail is for those who want it. After an amendment's changes comes its whole page.
    kind: Literal["plain", "warning", "detail", "whole", "fingerprint"] = "plain"


@dataclass(frozen=True)
class Approval:
    study: str
    status: Status
    terms: Terms
    # Of the columns that the study uses.
    digest: bytes


def every(home: Home) -> list[Approval]:
    """Oldest first."""
    return [_read(*row) for row in home.sql("SELECT * FROM approvals ORDER BY rowid")]


def find(home: Home, study: str) -> Approval | None:
    rows = home.sql("SELECT * FROM approvals WHERE study = ?", study)
    return _read(*rows[0]) if rows else None


def put(home: Home, approval: Approval) -> None:
    terms = _as_json(approval.terms)
    row = approval.study, approval.status, terms, approval.digest
    home.sql("INSERT OR REPLACE INTO approvals VALUES (?, ?, ?, ?)", *row)


def put_page(home: Home, study: str, page: list[Section]) -> None:
    home.sql("INSERT OR REPLACE INTO pages VALUES (?, ?)", study, _as_json(page))


def page(home: Home, study: str) -> list[Section]:
    """The page that the steward last approved."""
    return msgspec.convert(json.loads(_stored_page(home, study)), list[Section])


def page_hash(home: Home, study: str) -> str:
    """Of the stored text, so that a new field in Section does not make old pages look altered."""
    return hashlib.sha256(_stored_page(home, study).encode()).hexdigest()


def _stored_page(home: Home, study: str) -> str:
    rows = home.sql("SELECT page FROM pages WHERE study = ?", study)
    return str(rows[0][0]) if rows else "[]"


def _read(study: str, status: Status, terms: str, digest: bytes) -> Approval:
    return Approval(study, status, msgspec.convert(json.loads(terms), Terms), digest)


def _as_json(value: object) -> str:
    # The standard library's JSON also keeps a path that is not UTF-8.
    return json.dumps(msgspec.to_builtins(value))

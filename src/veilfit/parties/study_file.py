"""The file that the lead hands to every steward: the study and its mailbox, signed by the lead.

It is JSON, and the signature covers its meaning, so line ends and indents may change on the way.
"""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from cryptography.exceptions import InvalidSignature

from veilfit.analyses import CATALOGUE
from veilfit.common.errors import PlanError
from veilfit.protocol.identity import Identity, public_key
from veilfit.protocol.study import Study, StudyRecord
from veilfit.store.home import Home

FORMAT = 1
MAX_STUDY_BYTES = 32 << 20
_AGAIN = "Ask the lead to send it again, as an attachment."


class _File(msgspec.Struct, forbid_unknown_fields=True):
    veilfit_study: int
    mailbox: str
    study: dict[str, Any]
    signature: str


@dataclass(frozen=True)
class StudyFile:
    record: StudyRecord
    mailbox: str
    text: str

    @cached_property
    def study(self) -> Study:
        """For approving and running. Whatever only reads uses `record`, which always opens."""
        return Study(self.record.document, CATALOGUE)

    @property
    def name(self) -> str:
        """What stores call the study."""
        return self.record.fingerprint.hex()

    @property
    def title(self) -> str:
        return str(self.record.raw_plan.get("title") or "Untitled study")

    def keep(self, home: Home) -> None:
        home.sql("INSERT OR REPLACE INTO files VALUES (?, ?)", self.name, self.text)


def sign_study(study: StudyRecord, mailbox: str, lead: Identity) -> StudyFile:
    file = _File(FORMAT, mailbox, dict(study.document), "")
    file.signature = lead.sign(_signed(file)).hex()
    text = json.dumps(msgspec.to_builtins(file), indent=2, ensure_ascii=False)
    return StudyFile(study, mailbox, text + "\n")


def find_study(home: Home, given: str) -> StudyFile:
    """By its file or, once this party knows it, by the start of its fingerprint."""
    start = given.replace(" ", "").lower()
    if not re.fullmatch(r"[0-9a-f]{8,64}", start) or Path(given).exists():
        return read_study(Path(given))
    return stored_study(home, start)


def stored_study(home: Home, start: str) -> StudyFile:
    found = home.sql("SELECT file FROM files WHERE study LIKE ?", f"{start}%")
    if len(found) != 1:
        raise PlanError(
            f"{len(found) or 'No'} studies that were created or approved from {home.folder} have a "
            f"fingerprint that starts with {start}. Give the study's file."
        )
    return parse_study(found[0][0])


def read_study(path: Path) -> StudyFile:
    try:
        with path.open("rb") as file:
            return decode_study(file.read(MAX_STUDY_BYTES + 1), str(path))
    except OSError as error:
        raise PlanError(f"Cannot read the study {path}: {error.strerror}.") from None


def decode_study(data: bytes, source: str) -> StudyFile:
    if len(data) > MAX_STUDY_BYTES:
        raise PlanError(f"{source} is over {MAX_STUDY_BYTES >> 20} MB, too large for a study.")
    try:
        return parse_study(data.decode("utf-8-sig"), source)
    except UnicodeDecodeError:
        raise PlanError(f"{source} is not UTF-8 text, as a study file is. {_AGAIN}") from None


def parse_study(text: str, source: str = "The stored study") -> StudyFile:
    try:
        document = msgspec.json.decode(text, type=dict[str, Any])
        version = document.get("veilfit_study")
        if type(version) is int and version > FORMAT:
            raise PlanError(
                f"{source} has format {version}, and this veilfit reads format {FORMAT}. "
                "Upgrade veilfit."
            )
        file = msgspec.convert(document, _File)
        signed = _signed(file)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise PlanError(
            f"{source} is damaged, or is not a study file: `veilfit study create` makes one from "
            f"a plan. {_AGAIN}"
        ) from None
    try:
        public_key(str(file.study.get("lead"))).verify(bytes.fromhex(file.signature), signed)
    except (InvalidSignature, PlanError, ValueError):
        raise PlanError(
            f"{source} was edited after the lead signed it. {_AGAIN} A changed plan or roster "
            "needs `veilfit study amend`; for another mailbox, use --mailbox."
        ) from None
    return StudyFile(StudyRecord(file.study), file.mailbox, text)


def spoken(fingerprint: str) -> str:
    """A fingerprint in groups that can be read out."""
    return " ".join(fingerprint[start : start + 4] for start in range(0, len(fingerprint), 4))


def _signed(file: _File) -> bytes:
    parts = ["veilfit study file", file.veilfit_study, file.mailbox, file.study]
    return json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()

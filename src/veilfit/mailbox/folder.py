"""A mailbox in a folder: a shared drive, a sync tool, or files carried by hand.

A message is known by its contents and believed only if its signature holds, so any other file
may lie beside it under any name. A party replaces or removes only files that bear its own name.
"""

import contextlib
import errno
import hashlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from veilfit.common.atomic import PARTIAL, write_atomically
from veilfit.common.errors import nearest
from veilfit.mailbox.base import MAX_MESSAGE_BYTES, Full, MailboxError, Patience, Unavailable
from veilfit.protocol import envelope, notices
from veilfit.protocol.envelope import BadEnvelope, Header, OtherVersion
from veilfit.protocol.messages import Refusal
from veilfit.protocol.study import EVERYONE, LEAD, StudyRecord

# The magic, the version and a header fit in this many bytes.
_HEAD_BYTES = 128
_REFUSAL = Refusal.__name__
# Windows' codes while a sync tool or a virus scanner has a file open: access denied, a sharing
# violation and a lock violation.
_FILE_IS_HELD = 5, 32, 33
# Some copies fill a file without changing its size or time, so rejected files are read again.
_SECOND_LOOK_SECONDS = 10.0


class FolderMailbox:
    def __init__(self, folder: Path, study: StudyRecord, party: int, patience: Patience) -> None:
        self._folder = folder
        self._study = study
        self._party = party
        self._patience = patience
        self._prefix = f"veilfit-{study.fingerprint.hex()[:12]}-"
        self._mine = f"{self._prefix}from-{self._label(party)}-round-"
        # Until another party's file is seen, this may be the wrong folder.
        self._doubtful = True
        self._sent: dict[Path, None] = {}
        self._given: set[bytes] = set()
        self._latest_round: dict[int, int] = {}
        # When to read a file again, by its name, size and time.
        self._due: dict[tuple[str, int, int], float] = {}
        self._remarked: set[str] = set()

    def open_study(self) -> None:
        with self._explained():
            self._make(parents=True)

    def send(self, data: bytes) -> None:
        self._patience.persist(lambda: self._write(data))

    def receive(self, wait: float) -> list[bytes]:
        deadline, pause = time.monotonic() + wait, 0.01
        while not (found := self._patience.persist(self._collect)):
            if (left := deadline - time.monotonic()) <= 0:
                self._doubt()
                break
            time.sleep(min(pause, left))
            pause = min(pause * 1.1, 1.0)
        return found

    def to_pass_on(self) -> list[str]:
        return list(map(str, self._sent))

    def delete_study(self) -> None:
        self._patience.persist(self._delete)

    def _delete(self) -> None:
        with self._explained():
            if not self._folder.is_dir():
                self._patience.say(f"There is no folder {self._folder}, so nothing was removed.")
            for path in self._folder.glob(f"{self._prefix}*"):
                path.unlink(missing_ok=True)

    def close(self) -> None:
        pass

    def _make(self, parents: bool = False) -> None:
        if not self._folder.is_dir():
            self._folder.mkdir(parents=parents, exist_ok=True)
            self._patience.say(f"Made the folder {self._folder}, which did not exist.")

    def _missing(self) -> MailboxError:
        siblings: list[str] = []
        with contextlib.suppress(OSError):
            siblings = [path.name for path in self._folder.parent.iterdir() if path.is_dir()]
        return MailboxError(
            f"There is no folder {self._folder}.{nearest(self._folder.name, siblings)} Connect its "
            "drive or make it, or give the right one with --mailbox."
        )

    def _doubt(self) -> None:
        if self._doubtful:
            self._doubtful = False
            self._patience.say(
                f"The folder {self._folder} holds nothing yet from another party of this study. "
                "If they have started, check its name, and give the right one with --mailbox."
            )

    def _write(self, data: bytes) -> None:
        header = envelope.parse(data).header
        to = header.recipient if header.sender == LEAD else LEAD
        path = self._folder / f"{self._mine}{header.round}-{header.kind}-to-{self._label(to)}.veil"
        with self._explained():
            if not self._patience.patient:
                # A party that carries files by hand has a folder of its own. Its parents are not
                # made: without them a drive is missing.
                self._make()
            if new := not _holds(path, data):
                write_atomically(path, data)
            self._sent[path] = None
            if new and header.kind != _REFUSAL:
                self._prune(header.round)

    def _prune(self, round: int) -> None:
        """Whoever answers in one round has been heard in all before it, and refuses it no more."""
        for older in self._folder.glob(f"{self._mine}*"):
            step = re.match(r"(\d+)-(\w+)", older.name.removeprefix(self._mine))
            if step and int(step[1]) - (step[2] == _REFUSAL) < round:
                self._sent.pop(older, None)
                with contextlib.suppress(OSError):
                    older.unlink()

    def _label(self, party: int) -> str:
        if party in (LEAD, EVERYONE):
            return "lead" if party == LEAD else "all"
        name = re.sub(r"[^A-Za-z0-9]+", "_", self._study.site_names[party - 1])[:20].strip("_")
        return f"site{party}_{name}".rstrip("_")

    def _collect(self) -> list[bytes]:
        with self._explained():
            if not (self._patience.patient or self._folder.exists()):
                return []
            entries = list(os.scandir(self._folder))
        if any(
            e.name.startswith(self._prefix) and not e.name.startswith(self._mine) for e in entries
        ):
            self._doubtful = False
        now, due, found = time.monotonic(), {}, []
        for entry in entries:
            try:
                # On Windows, reading a file would keep its writer from renaming it.
                if not entry.is_file() or entry.name.endswith(PARTIAL):
                    continue
                status = entry.stat()
                mark = entry.name, status.st_size, status.st_mtime_ns
                due[mark] = self._due.get(mark, now)
                if due[mark] <= now:
                    due[mark] = now + _SECOND_LOOK_SECONDS
                    if message := self._read(Path(entry.path), status.st_size):
                        due[mark] = float("inf")
                        found += self._if_new(*message)
            except FileNotFoundError:
                # Its sender has just pruned it.
                continue
            except OSError as error:
                self._remark(entry.name, f"It cannot be read ({error.strerror}).")
        self._due = due
        current = [item for item in found if item[0].round == self._latest_round[item[0].sender]]
        return [data for _, data in sorted(current, key=lambda item: item[0].kind)]

    def _read(self, path: Path, size: int) -> tuple[envelope.Envelope, bytes] | None:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            named = path.name.startswith(self._prefix)
            if size > MAX_MESSAGE_BYTES or not (named or self._study.fingerprint in head):
                return None
            file.seek(0)
            data = file.read(size)
        study = self._study
        if notices.claims_to_cancel(study, data) and not notices.is_leads_cancel(study, data):
            if path.name not in self._remarked:
                self._remarked.add(path.name)
                self._patience.say(f"Passed over the file {path.name!r}. {notices.NOT_THE_LEADS}")
            return None
        try:
            return envelope.verify(self._study, data), data
        except OtherVersion as error:
            self._remark(path.name, str(error))
        except BadEnvelope:
            self._remark(path.name, "It is damaged, or still being copied. Copy it again.")
        return None

    def _if_new(self, found: envelope.Envelope, data: bytes) -> list[tuple[Header, bytes]]:
        header, identifier = found.header, hashlib.sha256(found.signed).digest()
        if self._party == LEAD:
            wanted = header.sender != LEAD
        else:
            wanted = header.sender == LEAD and header.recipient in (self._party, EVERYONE)
        if not wanted or identifier in self._given:
            return []
        self._given.add(identifier)
        self._doubtful = False
        latest = self._latest_round.get(header.sender, header.round)
        self._latest_round[header.sender] = max(latest, header.round)
        return [(header, data)]

    def _remark(self, name: str, cause: str) -> None:
        if name.startswith(self._prefix) and name.endswith(".veil") and name not in self._remarked:
            self._remarked.add(name)
            self._patience.say(f"Passed over the file {name!r}. {cause}")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"The folder {self._folder} cannot be used ({error.strerror})."
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise Full(f"The disk of {self._folder} is full. Make room on it.") from None
            if self._is_held(error):
                raise Unavailable(
                    f"{problem} Another program may have a file open there. If this lasts, ask "
                    "for the right to rename and delete files in it."
                ) from None
            if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise MailboxError(f"{problem} Ask for the right to write there.") from None
            if error.errno == errno.ENOENT:
                raise self._missing() from None
            if error.errno in (errno.EEXIST, errno.ENOTDIR, errno.EINVAL):
                raise MailboxError(
                    f"{problem} Connect its drive, or name the folder as this machine knows it."
                ) from None
            raise Unavailable(problem) from None

    def _is_held(self, error: OSError) -> bool:
        """Access to the folder itself is denied for lack of a right, which no waiting brings."""
        on_the_folder = error.filename in map(str, [self._folder, *self._folder.parents])
        return getattr(error, "winerror", None) in _FILE_IS_HELD and not on_the_folder


def _holds(path: Path, data: bytes) -> bool:
    # Reading a held file gives no code of Windows' own. Replacing it then does.
    with contextlib.suppress(PermissionError):
        return path.is_file() and path.stat().st_size == len(data) and path.read_bytes() == data
    return False

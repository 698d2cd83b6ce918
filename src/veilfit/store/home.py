"""A party's home: a folder with one SQLite file.

On Linux and macOS only its owner can read the file. On Windows it has its folder's permissions.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal

import filelock
import platformdirs

from veilfit.common.errors import VeilfitError
from veilfit.protocol.identity import Identity
from veilfit.store import schema

FILE_NAME = "veilfit.sqlite"
_BUSY_SECONDS = 60

_SETTINGS = (
    # A write-ahead log would keep erased keys. This journal goes with each commit.
    "journal_mode = DELETE",
    "secure_delete = ON",
    "temp_store = MEMORY",
    # A commit that a power cut undid would let a site answer twice.
    "synchronous = EXTRA",
    "fullfsync = ON",
)

_NO_ROOM = "Make room on its disk and run the command again. Nothing stored is lost."
_DAMAGED = "The file is damaged. Keep it as a record, and set VEILFIT_HOME to a new folder."
_NO_RIGHT = "Run veilfit as the user who owns it, or set VEILFIT_HOME to a folder of your own."
# By a phrase of SQLite's message, since Python 3.10 gives no error codes.
_ADVICE = {
    "is full": _NO_ROOM,
    "I/O error": f"The disk may be full or over its quota. {_NO_ROOM}",
    "locked": "Close the program that holds it open, and run the command again.",
    "readonly": _NO_RIGHT,
    "unable to open": f"If its disk is full, make room. {_NO_RIGHT}",
    "malformed": _DAMAGED,
    "not a database": _DAMAGED,
}

# One party may be both, even in one study.
Role = Literal["lead", "site"]


class StoreError(VeilfitError):
    """A party's own file cannot be used."""


class Home:
    def __init__(self, folder: Path | None = None, *, reading: bool = False) -> None:
        """With `reading`, a file of an older format stays as it is, as an archive must."""
        default = os.environ.get("VEILFIT_HOME") or platformdirs.user_data_dir("veilfit", False)
        self.folder = Path(folder or default).expanduser().absolute()
        self.path = self.folder / FILE_NAME
        with self._explained(OSError):
            # Windows heeds this mode from Python 3.12.4, and only for a folder that is new.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing a file drops this process's locks on it, so one that exists is left alone.
            if not self.path.exists():
                self.path.touch(mode=0o600)
            # SQLite gives the journal the same mode.
            if os.name == "posix" and self.path.stat().st_mode & 0o077:
                self.path.chmod(0o600)
            self._db = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare(reading)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Home":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def sql(self, statement: str, *values: object) -> list[Any]:
        with self._explained():
            return self._db.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self, writes: bool = True) -> Iterator[None]:
        """All or nothing, and on disk by the time that it ends."""
        self.sql("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            yield
            self.sql("COMMIT")
        finally:
            if self._db.in_transaction:
                self.sql("ROLLBACK")

    def identity(self) -> Identity:
        """This party's key, which is made on first use."""
        if not self.sql("SELECT 1 FROM identity"):
            self.sql(
                "INSERT INTO identity SELECT ? WHERE NOT EXISTS (SELECT 1 FROM identity)",
                Identity().seed,
            )
        return Identity(self.sql("SELECT seed FROM identity")[0][0])

    @contextmanager
    def alone(self, study: str, role: Role) -> Iterator[None]:
        """Keeps other processes from this role in this study. A killed process holds no lock."""
        lock = filelock.FileLock(self.folder / f"{role}-{study[:16]}.lock", mode=0o600)
        with self._explained(OSError):
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise StoreError(
                    f"Another veilfit process is already running this study from {self.folder}. "
                    "Leave it to work, or stop it first."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def _prepare(self, reading: bool) -> None:
        for setting in _SETTINGS:
            self.sql(f"PRAGMA {setting}")
        if not self.sql("SELECT 1 FROM sqlite_master"):
            # The file shrinks again when a large study ends.
            self.sql("PRAGMA auto_vacuum = FULL")
            self._migrate()
        if self.sql("PRAGMA application_id") != [(schema.APPLICATION_ID,)]:
            raise StoreError(f"{self.path} is not veilfit's. Set VEILFIT_HOME to another folder.")
        [(version,)] = self.sql("PRAGMA user_version")
        if not 0 < version <= schema.FORMAT:
            raise StoreError(
                f"{self.path} has format {version}, and this veilfit reads formats up to "
                f"{schema.FORMAT}. Upgrade veilfit."
            )
        if version < schema.FORMAT:
            if reading:
                self._work_on_a_copy()
            self._migrate()

    def _work_on_a_copy(self) -> None:
        copy = sqlite3.connect(":memory:", isolation_level=None)
        with self._explained(), closing(self._db):
            self._db.backup(copy)
        self._db = copy

    def _migrate(self) -> None:
        with self.transaction():
            # Another process may have got here first.
            [(version,)] = self.sql("PRAGMA user_version")
            for reached, statements in enumerate(schema.MIGRATIONS[version:], version + 1):
                for statement in statements:
                    self.sql(statement)
                self.sql(f"PRAGMA user_version = {reached}")

    @contextmanager
    def _explained(self, *also: type[OSError]) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            for phrase, advice in _ADVICE.items():
                if phrase in str(error):
                    raise StoreError(f"Cannot use {self.path}: {error}. {advice}") from None
            raise
        except also as error:
            advice = _ADVICE["unable to open"]
            raise StoreError(f"Cannot use {self.path}: {error.strerror}. {advice}") from None


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

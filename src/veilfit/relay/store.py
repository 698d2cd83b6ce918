"""The relay's SQLite file. One thread at a time may use a Store."""

import sqlite3
import time
from pathlib import Path
from typing import IO, NamedTuple

from veilfit.common.errors import VeilfitError
from veilfit.relay.limits import MB, Limits
from veilfit.relay.wire import EVERYONE, PART_BYTES, Fault, Label, Refused

FORMAT = 1
FILE_NAME = "relay.sqlite"
_APPLICATION = int.from_bytes(b"VLRY", "big")
# A round has two steps, and perhaps a refusal.
_KEPT_PER_ROUTE = 3
_INLINE_BYTES = 8 * MB

_SCHEMA = f"""
BEGIN;
CREATE TABLE studies (
    fingerprint TEXT PRIMARY KEY, lead TEXT NOT NULL, active REAL NOT NULL, size INTEGER NOT NULL
);
CREATE TABLE members (
    study TEXT REFERENCES studies ON DELETE CASCADE, party INTEGER, key TEXT NOT NULL,
    PRIMARY KEY (study, party)
);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, study TEXT REFERENCES studies ON DELETE CASCADE,
    sender INTEGER, recipient INTEGER, round INTEGER, refusal INTEGER, digest TEXT, size INTEGER,
    UNIQUE (study, sender, recipient, digest)
);
CREATE INDEX inboxes ON messages (study, recipient, id);
CREATE INDEX digests ON messages (study, digest);
CREATE TABLE parts (
    message INTEGER REFERENCES messages ON DELETE CASCADE, position INTEGER, data BLOB NOT NULL,
    PRIMARY KEY (message, position)
);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StoredStudy(NamedTuple):
    fingerprint: str
    lead: str
    active: float
    size: int


class Store:
    def __init__(self, folder: Path, limits: Limits | None = None) -> None:
        self._limits = limits or Limits()
        path = folder / FILE_NAME
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=30, check_same_thread=False)
            self._prepare(path)
        except (OSError, sqlite3.Error) as error:
            raise VeilfitError(
                f"The store {path} cannot be opened ({error}). Give --store a folder with room, "
                "where this user may write. An empty one will do: parties send again."
            ) from None

    def _prepare(self, path: Path) -> None:
        db = self._db
        if not self._value("SELECT count(*) FROM sqlite_master"):
            db.executescript(f"PRAGMA auto_vacuum = INCREMENTAL; {_SCHEMA}")
        if self._value("PRAGMA application_id") != _APPLICATION:
            raise sqlite3.DatabaseError("it is not a relay's")
        if (found := self._value("PRAGMA user_version")) != FORMAT:
            raise VeilfitError(
                f"The store {path} has format {found}, and this veilfit reads format {FORMAT}. "
                "Upgrade veilfit."
            )
        # A power cut may lose the last messages, which their senders repair. All are ciphertext.
        db.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = OFF;"
            f"PRAGMA foreign_keys = ON; PRAGMA journal_size_limit = {16 * MB};"
        )

    def close(self) -> None:
        self._db.close()

    def studies(self) -> list[StoredStudy]:
        return [StoredStudy(*row) for row in self._db.execute("SELECT * FROM studies ORDER BY 3")]

    def open_study(self, study: str, keys: list[str]) -> None:
        query = "SELECT key FROM members WHERE study = ? ORDER BY party"
        if known := [key for (key,) in self._db.execute(query, [study])]:
            if known != keys:
                raise Refused(Fault.OTHER_ROSTER)
            return
        most = self._limits.studies_per_lead
        if self._value("SELECT count(*) FROM studies WHERE lead = ?", keys[0]) >= most:
            raise Refused(Fault.TOO_MANY_STUDIES, most)
        with self._db as db:
            db.execute("INSERT INTO studies VALUES (?, ?, ?, 0)", [study, keys[0], time.time()])
            members = [(study, party, key) for party, key in enumerate(keys)]
            db.executemany("INSERT INTO members VALUES (?, ?, ?)", members)

    def delete_study(self, study: str) -> None:
        with self._db as db:
            db.execute("DELETE FROM studies WHERE fingerprint = ?", [study])
        self._db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE);")

    def lead_of(self, study: str, party: int, key: str) -> str | None:
        """The lead's key, if the study's roster has this key for this party."""
        query = (
            "SELECT lead FROM studies JOIN members ON study = fingerprint "
            "WHERE study = ? AND party = ? AND key = ?"
        )
        row = self._db.execute(query, [study, party, key]).fetchone()
        return row[0] if row else None

    def offer(self, study: str, sender: int, digest: str, label: Label) -> bool:
        """Whether a message is still wanted. Refuses one that could not be stored."""
        query = "SELECT count(*) FROM members WHERE study = ? AND party IN (?, ?)"
        parties = self._value(query, study, sender, max(label.to, 1))
        # The protocol is a star: sites write to the lead, and the lead to sites.
        if (sender == 0) == (label.to == 0) or (sender == 0 and parties < 2):
            raise Refused(Fault.BAD_REQUEST)
        query = "SELECT count(*) FROM messages WHERE (study, sender, recipient, digest) = (?,?,?,?)"
        if self._value(query, study, sender, label.to, digest):
            return False
        if label.size > self._limits.message_bytes:
            raise Refused(Fault.TOO_LARGE, self._limits.message_bytes)
        growth = label.size - sum(self._displaced(study, sender, label).values())
        if self._value("SELECT sum(size) FROM studies") + growth > self._limits.storage_bytes:
            raise Refused(Fault.QUOTA, self._limits.storage_bytes)
        return True

    def put(self, study: str, sender: int, digest: str, label: Label, body: IO[bytes]) -> None:
        if not self.offer(study, sender, digest, label):
            return
        displaced = self._displaced(study, sender, label)
        row = study, sender, label.to, label.round, label.refusal, digest, label.size
        with self._db as db:
            db.executemany("DELETE FROM messages WHERE id = ?", [(id,) for id in displaced])
            id = db.execute("INSERT INTO messages VALUES (NULL,?,?,?,?,?,?,?)", row).lastrowid
            for position, part in enumerate(iter(lambda: body.read(PART_BYTES), b"")):
                db.execute("INSERT INTO parts VALUES (?, ?, ?)", [id, position, part])
            db.execute(
                "UPDATE studies SET active = ?, size = size + ? WHERE fingerprint = ?",
                [time.time(), label.size - sum(displaced.values()), study],
            )

    def _displaced(self, study: str, sender: int, label: Label) -> dict[int, int]:
        """The sizes, by id, of the sender's own messages that a new one makes needless."""
        where = "FROM messages WHERE study = ? AND sender = ?"
        query = f"SELECT id, size {where} AND recipient = ? ORDER BY id DESC LIMIT -1 OFFSET ?"
        found = dict(self._db.execute(query, [study, sender, label.to, _KEPT_PER_ROUTE - 1]))
        if not label.refusal:
            # Whoever answers in one round has been heard in all before it.
            query = f"SELECT id, size {where} AND round - refusal < ?"
            found.update(self._db.execute(query, [study, sender, label.round]))
        return found

    def inbox(
        self, study: str, party: int, after: int, inline: bool
    ) -> list[tuple[int, str, bytes | None]]:
        """Each message's id, digest and, while they are few and small, its bytes."""
        query = (
            "SELECT id, digest, size FROM messages "
            "WHERE study = ? AND recipient IN (?, ?) AND id > ? ORDER BY id"
        )
        found, room = [], _INLINE_BYTES if inline else 0
        for id, digest, size in self._db.execute(query, [study, *_addresses(party), after]):
            fits = size <= min(room, PART_BYTES)
            room -= size if fits else 0
            found.append((id, digest, self.part(id, 0) if fits else None))
        return found

    def outbox(self, study: str, party: int) -> list[str]:
        query = "SELECT digest FROM messages WHERE study = ? AND sender = ?"
        return [digest for (digest,) in self._db.execute(query, [study, party])]

    def find(self, study: str, party: int, digest: str) -> int:
        query = "SELECT id FROM messages WHERE study = ? AND digest = ? AND recipient IN (?, ?)"
        if not (id := self._value(query, study, digest, *_addresses(party))):
            raise Refused(Fault.NO_MESSAGE)
        return id

    def part(self, message: int, position: int) -> bytes:
        """Empty past the end, or once the message is gone."""
        query = "SELECT data FROM parts WHERE message = ? AND position = ?"
        row = self._db.execute(query, [message, position]).fetchone()
        return row[0] if row else b""

    def _value(self, query: str, *values: object) -> int:
        row = self._db.execute(query, values).fetchone()
        return (row and row[0]) or 0


def _addresses(party: int) -> tuple[int, int]:
    return party, EVERYONE if party else party

"""A site's log: every message that left and every decision of its steward, in one hash chain."""

import hashlib
import json
from typing import Any

from veilfit.store.home import Home, StoreError, now

Entry = dict[str, Any]


def append(home: Home, study: str | None, event: str, text: str, **facts: object) -> None:
    """Call it in the transaction that does what it records."""
    [(number, previous)] = home.sql("SELECT number, hash FROM log_head")
    entry = {"number": number + 1, "time": now(), "study": study, "event": event, "text": text}
    written = json.dumps(entry | facts)
    link = _link(previous, written)
    home.sql("INSERT INTO log VALUES (?, ?, ?, ?)", number + 1, study, written, link)
    home.sql("UPDATE log_head SET number = ?, hash = ?", number + 1, link)


def entries(home: Home, study: str | None = None) -> list[Entry]:
    query = "SELECT number, entry, hash FROM log"
    rows = home.sql(f"{query} WHERE study = ?", study) if study else home.sql(query)
    try:
        return [json.loads(written) | {"hash": link} for _, written, link in sorted(rows)]
    except (ValueError, TypeError):
        raise broken(home, "an entry cannot be read") from None


def mentions(home: Home, study: str, digest: str) -> bool:
    return bool(home.sql("SELECT 1 FROM log WHERE study = ? AND instr(entry, ?)", study, digest))


def verify(home: Home) -> tuple[int, str]:
    """The number of entries and the last hash. Call it in a transaction."""
    count, previous = 0, ""
    for number, study, written, link in home.sql("SELECT * FROM log ORDER BY number"):
        count += 1
        if number != count:
            raise broken(home, f"entry {count} is missing")
        if link != _link(previous, str(written)) or json.loads(written)["study"] != study:
            raise broken(home, f"entry {number} was altered")
        previous = link
    if home.sql("SELECT number, hash FROM log_head") != [(count, previous)]:
        raise broken(home, f"the entries after number {count} are missing")
    return count, previous


def broken(home: Home, how: str) -> StoreError:
    return StoreError(
        f"The log in {home.path} does not verify: {how}. Keep the file as it is, and find out who "
        "could write to it."
    )


def _link(previous: str, written: str) -> str:
    return hashlib.sha256((previous + written).encode()).hexdigest()

"""The latest notice of each site, as sent or as heard, and the lead's cancel."""

from veilfit.store.home import Home


def put(home: Home, study: str, sender: int, data: bytes) -> None:
    home.sql("INSERT OR REPLACE INTO notices VALUES (?, ?, ?)", study, sender, data)


def by_sender(home: Home, study: str) -> dict[int, bytes]:
    return dict(home.sql("SELECT sender, data FROM notices WHERE study = ?", study))

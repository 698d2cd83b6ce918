"""A protocol state on disk. Only what changed is written, so a late round costs no more."""

import itertools
from typing import Any, Generic, TypeVar

import msgspec

from veilfit.common import codec
from veilfit.store.home import Home, Role, StoreError

S = TypeVar("S", bound=msgspec.Struct)

# These fields only grow, so each item has a row.
_GROWING: dict[str, type] = {"sketches": list, "totals": list, "answered": dict}


class StateStore(Generic[S]):
    """Call `save` and `erase` inside a transaction, and drop this object if that fails."""

    def __init__(self, home: Home, study: str, role: Role, kind: type[S]) -> None:
        self._home = home
        self._key = study, role
        self._types = {field.name: field.type for field in msgspec.structs.fields(kind)}
        self._kind = kind
        self._saved: S | None = None
        self._revision = self._stored_revision()

    def load(self) -> S:
        self._saved = self._kind(**{name: self.field(name) for name in self._stored_fields()})
        return self._saved

    def field(self, name: str) -> Any:
        """One field, without reading the others. None if it is not stored."""
        rows = self._home.sql(
            "SELECT value FROM states WHERE study = ? AND role = ? AND field = ? ORDER BY position",
            *self._key,
            name,
        )
        try:
            parts = [codec.decode(value, self._types[name]) for (value,) in rows]
        except codec.Malformed:
            raise StoreError(
                f"The study's state in {self._home.path} is damaged. The lead must create a new "
                "study."
            ) from None
        if _GROWING.get(name) is list:
            return [item for part in parts for item in part]
        if _GROWING.get(name) is dict:
            return {key: value for part in parts for key, value in part.items()}
        return parts[0] if parts else None

    def save(self, state: S) -> None:
        # The lock file keeps a second process out, but some network drives ignore it.
        if self._stored_revision() != self._revision:
            raise StoreError(
                f"Another veilfit process has moved this study on in {self._home.folder}, so this "
                "one sent nothing more. Run only one."
            )
        for name in self._types:
            value = getattr(state, name)
            if name in _GROWING:
                saved: Any = getattr(self._saved, name, ())
                known = len(saved)
                if isinstance(value, list) and known and value[known - 1] is not saved[-1]:
                    # A lead that asks a round anew replaces its last entry.
                    known -= 1
                items = value.items() if isinstance(value, dict) else value
                for position, item in enumerate(itertools.islice(items, known, None), known):
                    self._write(name, position, _GROWING[name]([item]))
            elif self._saved is None or value is not getattr(self._saved, name):
                self._write(name, 0, value)
        self._advance()
        self._saved = state

    def erase(self, *, keep: tuple[str, ...] = ()) -> None:
        for name in set(self._stored_fields()) - set(keep):
            self._home.sql(
                "DELETE FROM states WHERE study = ? AND role = ? AND field = ?", *self._key, name
            )
        self._advance()

    def _write(self, name: str, position: int, value: object) -> None:
        row = *self._key, name, position, codec.encode(value)
        self._home.sql("INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?, ?)", *row)

    def _stored_fields(self) -> list[str]:
        query = "SELECT DISTINCT field FROM states WHERE study = ? AND role = ?"
        return [name for (name,) in self._home.sql(query, *self._key)]

    def _stored_revision(self) -> int:
        query = "SELECT number FROM revisions WHERE study = ? AND role = ?"
        return max((number for (number,) in self._home.sql(query, *self._key)), default=0)

    def _advance(self) -> None:
        self._revision = self._stored_revision() + 1
        row = *self._key, self._revision
        self._home.sql("INSERT OR REPLACE INTO revisions VALUES (?, ?, ?)", *row)

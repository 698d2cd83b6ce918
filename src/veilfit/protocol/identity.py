"""A party's long-term signing key, and its public half as one word that people can paste."""

import base64
import hashlib
import os

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from veilfit.common.errors import PlanError
from veilfit.protocol.algorithms import needing

_PREFIX = "veilfit1"


class Identity:
    @needing("Ed25519")
    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = os.urandom(32) if seed is None else seed
        self._key = Ed25519PrivateKey.from_private_bytes(self.seed)
        self.public = _word(self._key.public_key().public_bytes_raw())

    def sign(self, data: bytes) -> bytes:
        return self._key.sign(data)


@needing("Ed25519")
def public_key(word: str) -> Ed25519PublicKey:
    try:
        raw = base64.b32decode(word.removeprefix(_PREFIX), casefold=True)[:32]
    except ValueError:
        raw = b""
    if len(raw) != 32 or _word(raw) != word:
        raise PlanError(
            f"{word[:80]!r} is not a veilfit key: it is mistyped or cut short. "
            "Paste the whole word that `veilfit key` prints."
        )
    return Ed25519PublicKey.from_public_bytes(raw)


def _word(raw: bytes) -> str:
    checksum = hashlib.sha256(raw).digest()[:3]
    return _PREFIX + base64.b32encode(raw + checksum).decode().lower()

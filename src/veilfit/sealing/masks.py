"""Pairwise masks, which lie under every scheme.

Sites i < j expand AES-256-CTR under HMAC(pair key; context, length); i adds the stream and j
subtracts it. The masks cancel only in the total of all sites, and only if all had one context.
A last slot that every site leaves at zero shows whether they did.
"""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes

from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots

# Each key expands one stream, so the counter can always start at zero.
_COUNTER = modes.CTR(bytes(16))
_PIECES, _LEAST_PIECE = 1 << 13, 256
_CHECK_SLOT = np.zeros((1, 4), "<u4")


def expand(key: bytes, size: int) -> bytes:
    """`size` pseudorandom bytes from a 256-bit key."""
    return stream(key).update(bytes(size))


def stream(key: bytes) -> CipherContext:
    return Cipher(algorithms.AES256(key), _COUNTER).encryptor()


@dataclass(frozen=True, repr=False)
class Masker:
    """One site's pair keys with the sites before it and after it on the roster."""

    before: Sequence[bytes]
    after: Sequence[bytes]

    def mask(self, values: Slots, context: bytes) -> Slots:
        """The values and a check slot, masked. A context must never be used twice."""
        checked = np.concatenate([values, _CHECK_SLOT])
        label = context + len(checked).to_bytes(8, "big")
        streams = [stream(hmac.digest(key, label, "sha256")) for key in (*self.before, *self.after)]
        # A piece of every stream at a time, few enough slots in all to stay in the cache.
        step = max(_LEAST_PIECE, _PIECES // len(streams))
        for start in range(0, len(checked), step):
            piece = checked[start : start + step]
            zeros = bytes(piece.nbytes)
            drawn = fixed.from_bytes(b"".join([own.update(zeros) for own in streams]))
            minus, plus = np.split(drawn.reshape(len(streams), -1, 4), [len(self.before)])
            piece[:] = fixed.carry(plus.sum(0, np.int64) - minus.sum(0, np.int64) + piece)
        return checked


def unmasked(total: Slots) -> Slots | None:
    """A total without its check slot, or None if the masks did not cancel."""
    return None if total[-1].any() else total[:-1]

"""Pairwise masks, which lie under every scheme.

Sites i < j expand AES-256-CTR under HMAC(pair key; context, length); i adds the stream and j
subtracts it. The masks cancel only in the total of all sites, and only if all had one context.
A last slot that every site leaves at zero shows whether they did.
"""

import hmac
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from veilfit.sums import fixed
from veilfit.sums.fixed import Slots

# Each key expands one stream, so the counter can always start at zero.
_COUNTER = modes.CTR(bytes(16))
_CHECK_SLOT = np.zeros((1, 4), "<u4")


def expand(key: bytes, size: int) -> bytes:
    """`size` pseudorandom bytes from a 256-bit key."""
    return Cipher(algorithms.AES256(key), _COUNTER).encryptor().update(bytes(size))


@dataclass(frozen=True, repr=False)
class Masker:
    """One site's pair keys with the sites before it and after it on the roster."""

    before: Sequence[bytes]
    after: Sequence[bytes]

    def mask(self, values: Slots, context: bytes) -> Slots:
        """The values and a check slot, masked. A context must never be used twice."""
        checked = np.concatenate([values, _CHECK_SLOT])
        label = context + len(checked).to_bytes(8, "big")

        def stream(pair_key: bytes) -> Slots:
            return fixed.from_bytes(expand(hmac.digest(pair_key, label, "sha256"), checked.nbytes))

        return fixed.add(checked, map(stream, self.after), map(stream, self.before))


def failure(count: int) -> Slots:
    """What a site sends in place of `count` values that it could not compute."""
    return fixed.noise(count + 1)


def unmasked(total: Slots) -> Slots | None:
    """A total without its check slot, or None if the masks did not cancel."""
    return None if total[-1].any() else total[:-1]

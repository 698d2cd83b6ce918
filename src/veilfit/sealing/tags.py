"""Tags by which sites know a total for the true one, under a key that the lead lacks.

Each site appends 64 secret subset sums of its vector, so the total ends in those of the total. One
site adds a pad, which hides them from the lead. An altered total then passes once in 2^64 tries.
One multiplicative tag would not do: modulo 2^128 it misses half of all errors in the top bit.
"""

import hmac

import numpy as np

from veilfit.common.arrays import Array, Ints
from veilfit.sealing import fixed, masks
from veilfit.sealing.fixed import Slots

COUNT = 64
# Few enough rows to stay in the cache. Their 32-bit words add up exactly in floating point.
_PIECE = 2048


def subset_sums(words: Array, key: bytes) -> Ints:
    """Of the rows of `words`, which are whole numbers below 2^32."""
    stream, sums = masks.stream(key), np.zeros((COUNT, words.shape[1]), np.int64)
    for start in range(0, len(words), _PIECE):
        piece = words[start : start + _PIECE].astype(np.float64)
        drawn = np.frombuffer(stream.update(bytes(COUNT // 8 * len(piece))), np.uint8)
        chosen = np.unpackbits(drawn).reshape(COUNT, -1).astype(np.float64)
        sums += (chosen @ piece).astype(np.int64)
    return sums


def tagged(values: Slots, key: bytes, context: bytes, padded: bool) -> Slots:
    """The values and their tags. A context must never be used twice."""
    # Zeros add to no subset, so the length has to be bound in another way.
    context += len(values).to_bytes(8, "big")
    sums = subset_sums(values, hmac.digest(key, b"subsets" + context, "sha256"))
    if padded:
        pad = masks.expand(hmac.digest(key, b"pad" + context, "sha256"), COUNT * fixed.SLOT_BYTES)
        sums += fixed.from_bytes(pad)
    return np.concatenate([values, fixed.carry(sums)])


def is_authentic(data: bytes, key: bytes, context: bytes) -> bool:
    if len(data) % fixed.SLOT_BYTES:
        return False
    total = fixed.from_bytes(data)
    expected = tagged(total[:-COUNT], key, context, padded=True)[-COUNT:]
    return hmac.compare_digest(expected.tobytes(), total[-COUNT:].tobytes())

"""Exact arithmetic on vectors of integers modulo 2^128.

A slot is four little-endian 32-bit words. A real number x occupies one as round(x * 2^64).
"""

import os
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from veilfit.common.arrays import Floats, Ints

Slots = NDArray[np.uint32]

MAX_SITES = 1024
# 1,024 values below 2^53 cannot wrap the 63 bits of the whole part.
LIMIT = 2.0**53
SLOT_BYTES = 16
# A wide integer is cut into digits of 112 bits, which leaves each slot room for 1,024 addends.
DIGIT_BYTES = 14
_ONE = 2.0**64
# Long vectors are converted in pieces that stay in the cache.
_PIECE = 1 << 14


class OutOfRange(ArithmeticError):
    """A value that no slot can hold."""


def encode(values: ArrayLike) -> Slots:
    """Real numbers as slots."""
    reals = np.asarray(values, dtype=np.float64).ravel()
    if len(reals) > _PIECE:
        return np.concatenate([encode(reals[piece]) for piece in _pieces(len(reals))])
    size = np.abs(reals)
    if not (size < LIMIT).all():
        raise OutOfRange("a value is not finite, or its size is 2^53 (9e15) or more")
    whole = np.floor(size)
    halves = np.empty((len(reals), 2), "<u8")
    halves[:, 0] = np.rint((size - whole) * _ONE)
    halves[:, 1] = whole
    return _negate(halves, reals < 0).view("<u4")


def decode(slots: Slots) -> Floats:
    if len(slots) > _PIECE:
        return np.concatenate([decode(slots[piece]) for piece in _pieces(len(slots))])
    halves = np.ascontiguousarray(slots).view("<u8")
    negative = slots[:, 3] >= 2**31
    size = _negate(halves, negative)
    reals = size[:, 1] + size[:, 0] / _ONE
    return np.where(negative, -reals, reals)


def encode_integers(values: ArrayLike) -> Slots:
    """Integers of up to 64 bits as they are, with no fractional bits."""
    integers = np.asarray(values, dtype="<i8").ravel()
    return np.column_stack([integers, integers >> 63]).view("<u4")


def decode_integers(slots: Slots) -> Ints:
    """Totals of small integers of either sign."""
    return np.ascontiguousarray(slots).view("<i8")[:, 0].astype(np.int64)


def decode_counts(slots: Slots) -> Ints:
    """Totals of counts. A slot that holds anything else, such as noise, reads as -1."""
    halves = np.ascontiguousarray(slots).view("<i8")
    return np.where((halves[:, 1] == 0) & (halves[:, 0] >= 0), halves[:, 0], -1)


def encode_wide(values: Iterable[int], digits: int) -> Slots:
    """Integers too large for one slot, in two's complement over `digits` slots each."""
    width = digits * DIGIT_BYTES
    try:
        data = b"".join([value.to_bytes(width, "little", signed=True) for value in values])
    except OverflowError:
        raise OutOfRange(f"an integer needs more than {8 * width} bits") from None
    slots = np.zeros((len(data) // DIGIT_BYTES, SLOT_BYTES), np.uint8)
    slots[:, :DIGIT_BYTES] = np.frombuffer(data, np.uint8).reshape(-1, DIGIT_BYTES)
    return slots.view("<u4")


def decode_wide(slots: Slots, digits: int) -> list[int]:
    """Totals of wide integers, which must themselves fit the width."""
    wide = slots.reshape(-1, digits, 4).astype(np.int64)
    for digit in range(digits - 1):
        wide[:, digit + 1, 0] += wide[:, digit, 3] >> 16
        wide[:, digit + 1] = carry(wide[:, digit + 1])
    data = wide.astype("<u4").view(np.uint8)[:, :, :DIGIT_BYTES].tobytes()
    width = digits * DIGIT_BYTES
    return [
        int.from_bytes(data[start : start + width], "little", signed=True)
        for start in range(0, len(data), width)
    ]


def add(first: Slots, plus: Iterable[Slots]) -> Slots:
    """first + sum(plus), holding one addend at a time."""
    words = first.astype(np.int64)
    for slots in plus:
        words += slots
    return carry(words)


def total(vectors: Sequence[Slots]) -> Slots:
    return add(vectors[0], vectors[1:])


def noise(count: int) -> Slots:
    """Uniform slots. One such addend makes a total uniform too."""
    return from_bytes(os.urandom(count * SLOT_BYTES))


def from_bytes(data: bytes) -> Slots:
    return np.frombuffer(data, "<u4").reshape(-1, 4)


def carry(words: Ints) -> Slots:
    """Slots from words that have run over their 32 bits. Overwrites its argument."""
    for word in range(3):
        words[:, word + 1] += words[:, word] >> 32
    return words.astype("<u4")


def _pieces(length: int) -> list[slice]:
    return [slice(start, start + _PIECE) for start in range(0, length, _PIECE)]


def _negate(halves: NDArray[np.uint64], where: NDArray[np.bool_]) -> NDArray[np.uint64]:
    flip = -where.astype(np.uint64)
    negated = np.empty_like(halves)
    negated[:, 0] = (halves[:, 0] ^ flip) - flip
    negated[:, 1] = (halves[:, 1] ^ flip) + (where & (halves[:, 0] == 0))
    return negated

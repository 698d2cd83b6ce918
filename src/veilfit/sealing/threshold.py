"""Additive n-of-n BFV without a dealer (Mouchet et al. 2021), with t = 2^128.

key part    -a*s_i + e            their sum p is the joint key; s_i never leaves site i
sealed y    (p*u + e0 + 2^80*y,  a*u + e1)
share       s_i*C + flooding      C is the sum of the second parts
total       round((sum of first parts + sum of shares) / 2^80)

A vector is cut into blocks of 8,192 slots. Only used coefficients of first parts and shares travel.
"""

import io
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from veilfit.common.arrays import Ints
from veilfit.sealing import masks, ring, tags
from veilfit.sealing.fixed import Slots
from veilfit.sealing.ring import COEFFICIENT_BYTES, DEGREE
from veilfit.sealing.scheme import Scheme, require_size

ERROR_COINS = 21
# 1,024 shares then add at most 2^78, and rounding allows 2^79.
FLOODING_BITS = 68
_POLYNOMIAL_BYTES = DEGREE * COEFFICIENT_BYTES
# Limbs 0 to 2 are the 80 bits below the plaintext; limb 2 starts at bit 48.
_PLAINTEXT = slice(3, None)
_LIMB_2_SHIFT = 48


class Threshold(Scheme):
    def keygen(self, proposal: bytes) -> tuple[bytes, bytes]:
        secret = ternary()
        part = -ring.multiply(_common(self.seed), ring.spectrum(secret))
        part[0] += error(DEGREE)
        return secret.astype(np.int8).tobytes(), ring.to_bytes(part)

    def join(self, parts: Sequence[bytes]) -> bytes:
        require_size(parts, _POLYNOMIAL_BYTES)
        return ring.to_bytes(ring.total(*parts))

    def key_proof(self, part: bytes, secret: bytes) -> bytes:
        """Secret subset sums of the coefficients: 2 kB, where the part itself is 213 kB."""
        require_size([part], _POLYNOMIAL_BYTES)
        return ring.to_bytes(tags.subset_sums(ring.total(part).T, secret).T.copy())

    def confirmed_key(self, joint_key: bytes, proofs: Sequence[bytes], secret: bytes) -> bytes:
        require_size(proofs, tags.COUNT * COEFFICIENT_BYTES)
        if ring.to_bytes(ring.total(*proofs)) != self.key_proof(joint_key, secret):
            raise ValueError("the joint key is not the sum of the sites' parts")
        return joint_key

    def seal(self, joint_key: bytes, masked: Slots) -> bytes:
        require_size([joint_key], _POLYNOMIAL_BYTES)
        public, split = _public(joint_key), len(masked) * COEFFICIENT_BYTES
        # Written in place: joining pieces would cost half as much again in page faults.
        sealed = io.BytesIO(bytes(split + _challenge_bytes(len(masked))))
        with sealed.getbuffer() as out:
            for start in range(0, len(masked), DEGREE):
                block, at = masked[start : start + DEGREE], start * COEFFICIENT_BYTES
                u = ring.spectrum(ternary())
                ring.write(_blinded(public, u, len(block), block.T), out[at:])
                ring.write(_blinded(_common(self.seed), u, DEGREE), out[split + at :])
        return sealed.getvalue()

    def add(self, sealed: Sequence[bytes], count: int) -> tuple[bytes, bytes]:
        split = count * COEFFICIENT_BYTES
        require_size(sealed, split + _challenge_bytes(count))
        firsts = _block_totals([memoryview(data)[:split] for data in sealed])
        seconds = _block_totals([memoryview(data)[split:] for data in sealed])
        return b"".join(map(ring.to_bytes, firsts)), b"".join(map(ring.to_bytes, seconds))

    def merge_shares(self, shares: Sequence[bytes]) -> list[bytes]:
        require_size(shares, len(shares[0]))
        return [b"".join(map(ring.to_bytes, _block_totals([memoryview(s) for s in shares])))]

    def answer(self, secret: bytes, challenge: bytes, count: int) -> bytes:
        require_size([challenge], _challenge_bytes(count))
        key = ring.spectrum(np.frombuffer(secret, np.int8).astype(np.int64))
        shares = []
        for index, block in enumerate(_block_totals([memoryview(challenge)])):
            used = min(DEGREE, count - index * DEGREE)
            share = ring.multiply(ring.spectrum(block), key, used)
            share[: _PLAINTEXT.start] += flooding(used)
            shares.append(ring.to_bytes(share))
        return b"".join(shares)

    def open(self, sealed_total: bytes, shares: Sequence[bytes]) -> Slots:
        require_size(shares, len(sealed_total))
        blocks = []
        for noisy in _block_totals([memoryview(data) for data in (sealed_total, *shares)]):
            noisy[2] += 1 << 31
            ring.carry(noisy)
            blocks.append(noisy[_PLAINTEXT].astype("<u4").T)
        return np.ascontiguousarray(np.concatenate(blocks))


def _blinded(key: ring.Spectrum, u: ring.Spectrum, count: int, plain: Slots | None = None) -> Ints:
    """key * u + e + 2^80 * plain."""
    limbs = ring.multiply(key, u, count)
    limbs[0] += error(count)
    if plain is not None:
        limbs[_PLAINTEXT] += plain
    return limbs


def ternary() -> Ints:
    """A polynomial with coefficients uniform on -1, 0 and 1."""
    while True:
        draws = np.frombuffer(os.urandom(DEGREE + 256), np.uint8)
        unbiased = draws[draws < 255]
        if len(unbiased) >= DEGREE:
            return (unbiased[:DEGREE] % 3).astype(np.int64) - 1


def error(count: int) -> Ints:
    """Centred binomial coefficients: the heads among 42 coins, less 21."""
    # A fresh key from the system, expanded: asking it for every coin takes a sixth of a sealing.
    coins = np.frombuffer(masks.expand(os.urandom(32), 8 * count), "<u8")
    heads = np.bitwise_count(coins & np.uint64(2 ** (2 * ERROR_COINS) - 1))
    return np.asarray(heads, np.int64) - ERROR_COINS


def flooding(count: int) -> Ints:
    """The lowest three limbs of coefficients uniform in [-2^68, 2^68)."""
    limbs = np.frombuffer(os.urandom(12 * count), "<u4").reshape(3, count).astype(np.int64)
    half_range = 1 << (FLOODING_BITS - _LIMB_2_SHIFT)
    limbs[0] &= 0xFFFF
    limbs[2] = (limbs[2] & (2 * half_range - 1)) - half_range
    return limbs


@lru_cache(maxsize=2)
def _common(seed: bytes) -> ring.Spectrum:
    return ring.spectrum(ring.total(masks.expand(seed, _POLYNOMIAL_BYTES)))


@lru_cache(maxsize=2)
def _public(joint_key: bytes) -> ring.Spectrum:
    return ring.spectrum(ring.total(joint_key))


def _challenge_bytes(count: int) -> int:
    return -(-count // DEGREE) * _POLYNOMIAL_BYTES


def _block_totals(vectors: Sequence[memoryview]) -> Iterator[Ints]:
    for start in range(0, len(vectors[0]), _POLYNOMIAL_BYTES):
        yield ring.total(*(data[start : start + _POLYNOMIAL_BYTES] for data in vectors))

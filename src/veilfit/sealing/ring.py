"""The ring Z_q[X]/(X^8192 + 1) with q = 2^208, as arrays of seven limbs by coefficients.

The lowest limb has 16 bits and the others 32, so the top four are exactly a 128-bit slot.
Limbs may run over or below their width until they are carried and cast.

The only product needed is by a ternary polynomial. Limb by limb it stays under 2^45, and a
float64 FFT computes it to well within 1/2 (the tests measure the margin), so it rounds exactly.
"""

import threading

import numpy as np
from numpy.typing import NDArray

from veilfit.common.arrays import Ints

DEGREE = 8192
LIMB_BITS = (16, 32, 32, 32, 32, 32, 32)
COEFFICIENT_BYTES = sum(LIMB_BITS) // 8

Spectrum = NDArray[np.complex128]

_HALF = DEGREE // 2
# X^4096 -> i folds a real polynomial into half as many complex terms; the twist then makes
# multiplication modulo X^4096 - i cyclic.
_TWIST = np.exp(1j * np.pi * np.arange(_HALF) / DEGREE)
_UNTWIST = _TWIST.conj() / _HALF
# This few terms of an inverse transform cost less as plain sums.
_FEW = 4
_FIRST_TERMS = np.exp(2j * np.pi * np.outer(range(_FEW), range(_HALF)) / _HALF)


class _Scratch(threading.local):
    """Fresh memory of this size costs as much in page faults as the transform itself."""

    def __init__(self) -> None:
        self.folded = np.empty((len(LIMB_BITS), _HALF), np.complex128)
        self.product = np.empty((len(LIMB_BITS), DEGREE), np.int64)


_scratch = _Scratch()


def spectrum(coefficients: Ints) -> Spectrum:
    """The transform of a reduced polynomial's limbs, or of a ternary polynomial."""
    folded = np.empty((*coefficients.shape[:-1], _HALF), np.complex128)
    folded.real = coefficients[..., :_HALF]
    folded.imag = coefficients[..., _HALF:]
    folded *= _TWIST
    return np.fft.fft(folded, out=folded)


def multiply(limbs: Spectrum, ternary: Spectrum, count: int = DEGREE) -> Ints:
    """The first `count` coefficients of a product, which this thread's next one overwrites."""
    if count <= _FEW:
        folded = np.vecdot((_FIRST_TERMS[:count] * ternary).conj(), limbs[:, None])
    else:
        folded = np.multiply(limbs, ternary, out=_scratch.folded)
        np.fft.ifft(folded, norm="forward", out=folded)
    low = min(count, _HALF)
    folded = folded[:, :low]
    folded *= _UNTWIST[:low]
    parts = folded.view(np.float64)
    np.rint(parts, out=parts)
    product = _scratch.product[:, :count]
    product[:, :low] = folded.real
    product[:, low:] = folded.imag[:, : count - low]
    return product


def carry(limbs: Ints) -> None:
    """Add each limb's overflow to the next. Casting a limb to its width then reduces it."""
    for limb, bits in enumerate(LIMB_BITS[:-1]):
        limbs[limb + 1] += limbs[limb] >> bits


def to_bytes(limbs: Ints) -> bytes:
    out = bytearray(limbs.shape[1] * COEFFICIENT_BYTES)
    write(limbs, memoryview(out))
    return bytes(out)


def write(limbs: Ints, out: memoryview) -> None:
    """26 bytes a coefficient, limb after limb, at the start of `out`. Overwrites `limbs`."""
    carry(limbs)
    count = limbs.shape[1]
    np.frombuffer(out, "<u2", count)[:] = limbs[0]
    np.frombuffer(out, "<u4", limbs[1:].size, 2 * count).reshape(-1, count)[:] = limbs[1:]


def total(*polynomials: bytes | memoryview) -> Ints:
    """The sum of serialised polynomials of one length."""
    count = len(polynomials[0]) // COEFFICIENT_BYTES
    limbs = np.zeros((len(LIMB_BITS), count), np.int64)
    for data in polynomials:
        limbs[0] += np.frombuffer(data, "<u2", count)
        limbs[1:] += np.frombuffer(data, "<u4", offset=2 * count).reshape(-1, count)
    return limbs

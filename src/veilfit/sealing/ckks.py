"""Threshold CKKS from OpenFHE, for institutions whose policy asks for an established library.

CKKS is approximate, so each slot travels as its four 32-bit words, two to a complex number. Their
sums over 1,024 sites stay under 2^42, far enough within a float's 53 bits to round back exactly.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, reduce
from typing import Any

import numpy as np

from veilfit.common import codec
from veilfit.common.errors import VeilfitError
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sealing.scheme import Scheme, WrongSize

try:
    import openfhe
except ImportError as error:
    if error.name == "openfhe":
        raise VeilfitError(
            'scheme = "ckks" needs OpenFHE. Under Python 3.10 on Linux, run '
            "`pip install openfhe==1.5.1.0.22.4`, or use the default scheme."
        ) from None
    raise VeilfitError(
        f"The installed OpenFHE does not load under Python {sys.version.split()[0]} on this "
        f"system ({error}). Each wheel holds a binary for one Python on Linux: 3.10 for versions "
        "that end in .22.4. Install veilfit under that Python, or use the default scheme."
    ) from None

DEGREE = 8192
SLOTS_PER_BLOCK = DEGREE // 4
# OpenFHE floods shares with an SD of 2^(estimate + 16.8), and allows at most 2^56. The real noise
# is about 2^20 or less, so the estimate is overstated to get the most.
NOISE_ESTIMATE = 39
# Plaintexts are scaled twice by 2^59, which lifts them clear of that noise.
_SCALINGS = 2


@cache
def context() -> Any:
    parameters = openfhe.CCParamsCKKSRNS()
    parameters.SetSecurityLevel(openfhe.HEStd_128_classic)
    parameters.SetRingDim(DEGREE)
    parameters.SetMultiplicativeDepth(_SCALINGS)
    parameters.SetScalingTechnique(openfhe.FIXEDMANUAL)
    # Sums switch no key, and the default technique would double the ring for its extra modulus.
    parameters.SetKeySwitchTechnique(openfhe.BV)
    parameters.SetCKKSDataType(openfhe.COMPLEX)
    parameters.SetExecutionMode(openfhe.EXEC_EVALUATION)
    parameters.SetDecryptionNoiseMode(openfhe.NOISE_FLOODING_DECRYPT)
    parameters.SetNoiseEstimate(NOISE_ESTIMATE)
    made = openfhe.GenCryptoContext(parameters)
    for feature in (openfhe.PKE, openfhe.LEVELEDSHE, openfhe.MULTIPARTY):
        made.Enable(feature)
    return made


@contextmanager
def _foreign_bytes() -> Iterator[None]:
    # What is read attaches itself to an equal context, if one has been made.
    context()
    try:
        yield
    except (RuntimeError, ValueError, MemoryError, IndexError):
        raise WrongSize("OpenFHE cannot use a key or a ciphertext") from None


class Ckks(Scheme):
    def propose(self) -> bytes:
        # Sites take only its uniform half, so the secret that is dropped here opens nothing.
        return _written(context().KeyGen().publicKey)

    @_foreign_bytes()
    def keygen(self, proposal: bytes) -> tuple[bytes, bytes]:
        pair = context().MultipartyKeyGen(_public_key(proposal), fresh=True)
        return _written(pair.secretKey), _written(pair.publicKey)

    @_foreign_bytes()
    def join(self, parts: Sequence[bytes]) -> bytes:
        return _written(reduce(context().MultiAddPubKeys, map(_public_key, parts)))

    @_foreign_bytes()
    def seal(self, joint_key: bytes, masked: Slots) -> bytes:
        key, blocks = _public_key(joint_key), []
        for start in range(0, len(masked), SLOTS_PER_BLOCK):
            words = masked[start : start + SLOTS_PER_BLOCK].astype(np.float64).ravel()
            plain = context().MakeCKKSPackedPlaintext(words.view(complex).tolist(), _SCALINGS)
            blocks.append(_written(context().Encrypt(key, plain)))
        return codec.encode((len(masked), blocks))

    @_foreign_bytes()
    def add(self, sealed: Sequence[bytes], count: int) -> tuple[bytes, bytes]:
        blocks = zip(*(_blocks(data, count) for data in sealed), strict=True)
        total = codec.encode((count, [_written(reduce(context().EvalAdd, b)) for b in blocks]))
        return total, total

    def merge(self, sealed: Sequence[bytes], count: int) -> bytes:
        return self.add(sealed, count)[0]

    @_foreign_bytes()
    def answer(self, secret: bytes, challenge: bytes, count: int) -> bytes:
        key = openfhe.DeserializePrivateKeyString(secret, openfhe.BINARY)
        shares = context().MultipartyDecryptMain(list(_blocks(challenge, count)), key)
        return codec.encode((count, list(map(_written, shares))))

    @_foreign_bytes()
    def open(self, sealed_total: bytes, shares: Sequence[bytes]) -> Slots:
        count, _ = codec.decode(sealed_total, tuple[int, list[bytes]])
        # Fusion adds the first polynomial of each, so the total itself stands in for a lead share.
        blocks = zip(*(_blocks(data, count) for data in (sealed_total, *shares)), strict=True)
        opened = [context().MultipartyDecryptFusion(list(b)).GetCKKSPackedValue() for b in blocks]
        words = np.array(opened, complex).view(np.float64).reshape(-1, 4)[:count]
        # Without every share these are huge. They wrap, and the check slot shows it.
        return fixed.carry(np.fmod(np.rint(words), 2.0**52).astype(np.int64))


def _written(item: Any) -> bytes:
    return bytes(openfhe.Serialize(item, openfhe.BINARY))


def _public_key(data: bytes) -> Any:
    return openfhe.DeserializePublicKeyString(data, openfhe.BINARY)


def _blocks(data: bytes, count: int) -> Iterator[Any]:
    held, blocks = codec.decode(data, tuple[int, list[bytes]])
    if held != count or len(blocks) != -(-count // SLOTS_PER_BLOCK):
        raise WrongSize(f"expected {count} slots")
    return (openfhe.DeserializeCiphertextString(block, openfhe.BINARY) for block in blocks)

"""What every scheme can do, and the one that adds nothing to the masks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots


class WrongSize(ValueError):
    """A key, ciphertext or share has a length or form that the scheme cannot have produced."""


class Scheme(ABC):
    """Carries masked vectors to their total. A scheme holds no state, and speaks in bytes."""

    def __init__(self, seed: bytes) -> None:
        """`seed` is 32 public bytes that all parties agree on."""
        self.seed = seed

    def propose(self) -> bytes:
        """Coordinator: what every site's key builds on, if the seed cannot give it."""
        return b""

    @abstractmethod
    def keygen(self, proposal: bytes) -> tuple[bytes, bytes]:
        """Site: a secret key share, and its part of the joint public key."""

    @abstractmethod
    def join(self, parts: Sequence[bytes]) -> bytes:
        """Coordinator: the joint public key."""

    def key_proof(self, part: bytes, secret: bytes) -> bytes:
        """Site: what lets every site, which all know `secret`, find `part` in the joint key."""
        return part

    def confirmed_key(self, joint_key: bytes, proofs: Sequence[bytes], secret: bytes) -> bytes:
        """Site: the sum of all sites' parts. Raises ValueError if that cannot be had."""
        return self.join(proofs)

    @abstractmethod
    def seal(self, joint_key: bytes, masked: Slots) -> bytes:
        """Site: its contribution."""

    @abstractmethod
    def add(self, sealed: Sequence[bytes], count: int) -> tuple[bytes, bytes]:
        """Coordinator: the sealed total, and a challenge for the sites if opening needs them."""

    def merge(self, sealed: Sequence[bytes], count: int) -> bytes:
        """Coordinator: several contributions as one, so that it need not hold them all."""
        return b"".join(self.add(sealed, count))

    def merge_shares(self, shares: Sequence[bytes]) -> list[bytes]:
        """Coordinator: the same for decryption shares, where a scheme can."""
        return list(shares)

    @abstractmethod
    def answer(self, secret: bytes, challenge: bytes, count: int) -> bytes:
        """Site: its decryption share. A second one for the same round would leak the secret."""

    @abstractmethod
    def open(self, sealed_total: bytes, shares: Sequence[bytes]) -> Slots:
        """Coordinator: the total."""


class MasksAlone(Scheme):
    """The masked vector travels as it is, so a round takes one trip."""

    def keygen(self, proposal: bytes) -> tuple[bytes, bytes]:
        return b"", b""

    def join(self, parts: Sequence[bytes]) -> bytes:
        return b""

    def seal(self, joint_key: bytes, masked: Slots) -> bytes:
        return masked.tobytes()

    def add(self, sealed: Sequence[bytes], count: int) -> tuple[bytes, bytes]:
        require_size(sealed, count * fixed.SLOT_BYTES)
        return fixed.total([fixed.from_bytes(data) for data in sealed]).tobytes(), b""

    def answer(self, secret: bytes, challenge: bytes, count: int) -> bytes:
        raise WrongSize("masks alone have no challenge")

    def open(self, sealed_total: bytes, shares: Sequence[bytes]) -> Slots:
        return fixed.from_bytes(sealed_total)


def require_size(items: Sequence[bytes], size: int) -> None:
    if any(len(item) != size for item in items):
        raise WrongSize(f"expected {size} bytes")

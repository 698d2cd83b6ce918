"""What a relay and its clients say to each other. docs/relay.md lists the routes."""

import enum
import hashlib
from typing import Annotated, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature

from veilfit.common.errors import PlanError
from veilfit.protocol.identity import Identity, public_key

T = TypeVar("T")

VERSION = 1
# On every response, which tells a relay from a proxy's page or another server.
RELAY_HEADER = "Veilfit-Relay"
SIGNATURE_HEADER = "Veilfit-Signature"
MAX_PARTIES = 1025
# Shorter than the idle time after which proxies commonly hang up.
MAX_WAIT_SECONDS = 20
MAX_SIGNATURE_AGE_SECONDS = 900
# Stored messages are cut into parts. One of a single part may ride in a Delivery.
PART_BYTES = 2**20
EVERYONE = -1

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**53)]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Opening(msgspec.Struct):
    """The lead's key, then each site's. This is all that a relay is told of a study."""

    keys: Annotated[list[str], msgspec.Meta(min_length=2, max_length=MAX_PARTIES)]


class Label(msgspec.Struct, frozen=True):
    """What a sender says of its message, so that the relay can route and prune it."""

    to: Annotated[int, msgspec.Meta(ge=EVERYONE, lt=MAX_PARTIES)]
    round: Count
    size: Count
    refusal: bool = False


class Poll(msgspec.Struct):
    after: str = ""
    wait: Annotated[float, msgspec.Meta(ge=0, le=MAX_WAIT_SECONDS)] = 0


class Delivery(msgspec.Struct):
    """New messages. When there are none it lists all, so that a client can repair any loss."""

    cursor: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f.]{1,64}\Z")]
    # By SHA-256, oldest first. One without its bytes must be fetched.
    messages: list[tuple[Digest, bytes | None]]
    # What the relay holds from the party that asks; only beside the full list.
    yours: list[Digest] | None = None


class Fault(enum.Enum):
    BAD_REQUEST = "bad-request"
    VERSION = "version"
    SIGNATURE = "signature"
    CLOCK = "clock"
    NOT_A_LEAD = "not-a-lead"
    # Also what a key outside the roster is told.
    NO_STUDY = "no-study"
    NO_MESSAGE = "no-message"
    OTHER_ROSTER = "other-roster"
    TOO_LARGE = "too-large"
    TOO_FAST = "too-fast"
    TOO_MANY_STUDIES = "too-many-studies"
    QUOTA = "quota"
    DISK = "disk"


class Problem(msgspec.Struct):
    """The body of an error. It holds no text, so a relay cannot put words on a steward's screen."""

    fault: Fault
    # The limit that was passed, or the relay's time.
    number: Count = 0


class Refused(Exception):
    def __init__(self, fault: Fault, number: int = 0) -> None:
        self.problem = Problem(fault, number)


class Signer(msgspec.Struct, frozen=True):
    key: str
    party: int
    time: int
    # The SHA-256 of the body, so that a request is judged before its body is read.
    digest: str

    def covered(self, method: str, target: str) -> bytes:
        """`target` is the path from /v1 on, with its query. No envelope starts like this."""
        fields = "veilfit relay request", method, target, *msgspec.structs.astuple(self)
        return "\n".join(map(str, fields)).encode()


def decode(data: bytes, kind: type[T]) -> T:
    """A Delivery is MessagePack, and all else JSON. Raises ValueError."""
    codec = msgspec.msgpack if kind is Delivery else msgspec.json
    try:
        decoded: T = codec.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from None
    return decoded


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def sign(identity: Identity, party: int, time: int, method: str, target: str, body: bytes) -> str:
    signer = Signer(identity.public, party, time, digest(body))
    signature = identity.sign(signer.covered(method, target))
    return f"{signer.key} {party} {time} {signer.digest} {signature.hex()}"


def verify(header: str, method: str, target: str, now: float) -> Signer:
    try:
        key, party, time, body_digest, signature = header.split(" ")
        signer = Signer(key, int(party), int(time), body_digest)
        public_key(key).verify(bytes.fromhex(signature), signer.covered(method, target))
    except (ValueError, PlanError, InvalidSignature):
        raise Refused(Fault.SIGNATURE) from None
    if not 0 <= signer.party < MAX_PARTIES:
        raise Refused(Fault.BAD_REQUEST)
    if abs(signer.time - int(now)) > MAX_SIGNATURE_AGE_SECONDS:
        raise Refused(Fault.CLOCK, int(now))
    return signer

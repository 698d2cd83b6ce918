"""Signed, encrypted envelopes.

The wire form is "VEIL", a 16-bit protocol version and a MessagePack array. The signature covers
the version, the header and the SHA-256 of the body. Every body but public keys, notices and refusal
codes is AES-256-GCM, or whoever carried all the masked vectors could add them.
"""

import hashlib
import os
from functools import cached_property
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from veilfit.common import codec
from veilfit.common.errors import ProtocolError
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Message
from veilfit.protocol.study import Study, StudyRecord

VERSION = 1
_MAGIC = b"VEIL"
_PREAMBLE = _MAGIC + VERSION.to_bytes(2, "big")
_NONCE_BYTES = 12

M = TypeVar("M", bound=Message)


class BadEnvelope(ProtocolError):
    """Not a sound message of this study. It changes nothing, and gets no reply."""


class OtherVersion(BadEnvelope):
    pass


class Header(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True):
    kind: str
    study: bytes
    round: int
    sender: int
    recipient: int


class Envelope(msgspec.Struct, frozen=True, array_like=True, forbid_unknown_fields=True, dict=True):
    header: Header
    body: bytes
    signature: bytes

    @cached_property
    def signed(self) -> bytes:
        """What the signature covers, which also identifies the message."""
        return _signed(self.header, self.body)

    def holds(self, kind: type[Message]) -> bool:
        return self.header.kind == kind.__name__

    def open(self, kind: type[M], key: bytes | None = None) -> M:
        """Raises codec.Malformed if the sender signed something else than it said."""
        body = self.body if key is None else decrypt(key, self.body, codec.encode(self.header))
        return codec.decode(body, kind)


def parse(data: bytes) -> Envelope:
    """An envelope that has not been verified. A mailbox routes by its header."""
    if len(data) < len(_PREAMBLE) or not data.startswith(_MAGIC):
        raise BadEnvelope("This is not a veilfit message.")
    version = int.from_bytes(data[len(_MAGIC) : len(_PREAMBLE)], "big")
    if version != VERSION:
        raise OtherVersion(
            f"A message has protocol version {version}, and this veilfit speaks version "
            f"{VERSION}. The party with the lower one must upgrade veilfit."
        )
    try:
        return codec.decode(memoryview(data)[len(_PREAMBLE) :], Envelope)
    except codec.Malformed:
        raise BadEnvelope("A message is damaged or cut short.") from None


def verify(study: StudyRecord, data: bytes) -> Envelope:
    envelope = parse(data)
    header = envelope.header
    if header.study != study.fingerprint:
        raise BadEnvelope("A message belongs to another study.")
    if not 0 <= header.sender < len(study.keys):
        raise BadEnvelope("A message names a sender who is not on the roster.")
    try:
        study.verifiers[header.sender].verify(envelope.signature, envelope.signed)
    except InvalidSignature:
        sender = study.name(header.sender)
        raise BadEnvelope(f"A message from {sender} was altered or forged.") from None
    return envelope


class Signer:
    """Writes one party's envelopes."""

    def __init__(self, study: Study, identity: Identity, sender: int) -> None:
        self.study = study
        self.identity = identity
        self.sender = sender

    def write(
        self, message: Message, round: int, recipient: int, key: bytes | None = None
    ) -> bytes:
        return write(self.study, self.identity, self.sender, message, round, recipient, key)


def write(
    study: StudyRecord,
    identity: Identity,
    sender: int,
    message: Message,
    round: int,
    recipient: int,
    key: bytes | None = None,
) -> bytes:
    header = Header(type(message).__name__, study.fingerprint, round, sender, recipient)
    body = codec.encode(message)
    if key is not None:
        body = encrypt(key, body, codec.encode(header))
    signature = identity.sign(_signed(header, body))
    return _PREAMBLE + codec.encode(Envelope(header, body, signature))


def encrypt(key: bytes, data: bytes, context: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return nonce + AESGCM(key).encrypt(nonce, data, context)


def decrypt(key: bytes, data: bytes, context: bytes) -> bytes:
    try:
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], memoryview(data)[_NONCE_BYTES:], context)
    except (InvalidTag, ValueError):
        raise codec.Malformed("the body does not decrypt") from None


def _signed(header: Header, body: bytes) -> bytes:
    return _PREAMBLE + codec.encode(header) + hashlib.sha256(body).digest()

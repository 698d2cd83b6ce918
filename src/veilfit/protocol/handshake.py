"""Set-up: one key for each pair of parties, one that all share, and one of the sites alone.

A pair's key comes by HKDF from an X25519 and an ML-KEM-768 secret, so it holds if either does.
The party with the lower number encapsulates. The salt hashes the study and everyone's fresh keys,
so parties that were shown different rosters share no key.
"""

import hashlib
import hmac
import os
from collections.abc import Sequence
from typing import TypeVar, cast

import msgspec
from cryptography.hazmat.primitives.asymmetric.mlkem import MLKEM768PrivateKey, MLKEM768PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from veilfit.common import codec
from veilfit.protocol import envelope
from veilfit.protocol.algorithms import needing
from veilfit.protocol.envelope import BadEnvelope, Header, Signer
from veilfit.protocol.messages import Hello, Link, Message, Roster
from veilfit.protocol.study import EVERYONE, LEAD, Study

M = TypeVar("M", bound=Message)

_GROUP_KEY, _SITES_KEY = b"veilfit group key", b"veilfit sites' key"


class Secret(msgspec.Struct, frozen=True):
    """Holds key material, which must reach no log."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class LeadKeys(Secret, frozen=True):
    group: bytes
    sites: list[bytes]


class SiteKeys(Secret, frozen=True):
    """Filled in over the three steps of set-up, after which the exchange keys are dropped."""

    x25519: bytes = b""
    ml_kem: bytes = b""
    salt: bytes = b""
    earlier_x25519: list[bytes] = []
    lead: bytes = b""
    group: bytes = b""
    before: list[bytes] = []
    after: list[bytes] = []
    share: bytes = b""
    # All sites have it, and the lead does not.
    sites: bytes = b""
    # This site's part of the joint key, until the others have been told of it.
    key_part: bytes = b""

    def derived(self, purpose: bytes) -> bytes:
        """From the sites' own key."""
        return hmac.digest(self.sites, purpose, "sha256")

    @property
    def own_seed(self) -> bytes:
        """Known elsewhere only to sites that could together take this one's masks off."""
        return hmac.digest(b"".join([*self.before, *self.after]), b"own seed", "sha256")


def fresh_keys() -> SiteKeys:
    return SiteKeys(x25519=os.urandom(32), ml_kem=os.urandom(64))


def hello(keys: SiteKeys) -> Hello:
    x25519, ml_kem = _private(keys)
    return Hello(x25519.public_key().public_bytes_raw(), ml_kem.public_key().public_bytes_raw())


@needing("X25519 and ML-KEM")
def invite(study: Study, signed_hellos: list[bytes]) -> tuple[LeadKeys, Roster]:
    """Lead: answer the sites' hellos."""
    hellos = forwarded(study, signed_hellos, Hello, study.sites)
    own = X25519PrivateKey.from_private_bytes(os.urandom(32))
    public = own.public_key().public_bytes_raw()
    salt = _salt(study, public, hellos)
    offers = [_offer(own, hellos[site - 1], salt, LEAD, site) for site in study.sites]
    keys = LeadKeys(os.urandom(32), [key for key, _ in offers])
    wrapped = [envelope.encrypt(key, keys.group, _GROUP_KEY) for key in keys.sites]
    capsules = [capsule for _, capsule in offers]
    return keys, Roster(signed_hellos, public, capsules, wrapped, study.scheme.propose())


def join(signer: Signer, keys: SiteKeys, roster: Roster) -> tuple[SiteKeys, list[bytes]]:
    """Site: check the roster, and write a Link to each later site. Raises ValueError."""
    study, me = signer.study, signer.sender
    hellos = forwarded(study, roster.hellos, Hello, study.sites)
    counts = {len(roster.capsules), len(roster.wrapped_group_keys), len(hellos)}
    if hellos[me - 1] != hello(keys) or len(counts) > 1:
        raise ValueError("the roster does not hold this site's keys")
    salt = _salt(study, roster.x25519, hellos)
    private = _private(keys)
    lead = _accept(private, roster.x25519, roster.capsules[me - 1], salt, LEAD, me)
    offers = {i: _offer(private[0], hellos[i - 1], salt, me, i) for i in study.sites[me:]}
    keys = msgspec.structs.replace(
        keys,
        salt=salt,
        earlier_x25519=[earlier.x25519 for earlier in hellos[: me - 1]],
        lead=lead,
        group=envelope.decrypt(lead, roster.wrapped_group_keys[me - 1], _GROUP_KEY),
        after=[key for key, _ in offers.values()],
        sites=os.urandom(32) if me == 1 else b"",
    )
    links = []
    for site, (key, capsule) in offers.items():
        wrapped = envelope.encrypt(key, keys.sites, _SITES_KEY) if me == 1 else b""
        links.append(signer.write(Link(capsule, wrapped), 0, site))
    return keys, links


def finish(signer: Signer, keys: SiteKeys, signed_links: list[bytes]) -> SiteKeys:
    """Site: take the Link of each earlier site. Raises ValueError."""
    me, private = signer.sender, _private(keys)
    links = forwarded(signer.study, signed_links, Link, range(1, me), recipient=me)
    before = [
        _accept(private, keys.earlier_x25519[site - 1], link.capsule, keys.salt, site, me)
        for site, link in enumerate(links, 1)
    ]
    sites = keys.sites or envelope.decrypt(before[0], links[0].wrapped_sites_key, _SITES_KEY)
    dropped = {"x25519": b"", "ml_kem": b"", "earlier_x25519": []}
    return msgspec.structs.replace(keys, before=before, sites=sites, **dropped)


def key_proof(signer: Signer, keys: SiteKeys) -> bytes:
    """Site: encrypted, since from it the lead could learn which other key would pass."""
    proof = signer.study.scheme.key_proof(keys.key_part, keys.derived(b"joint key"))
    return envelope.encrypt(keys.derived(b"key proofs"), proof, codec.encode(signer.sender))


def confirmed_key(study: Study, keys: SiteKeys, joint_key: bytes, proofs: Sequence[bytes]) -> bytes:
    """Site: the joint key, if it holds every site's part. Raises ValueError."""
    key, numbered = keys.derived(b"key proofs"), zip(study.sites, proofs, strict=True)
    opened = [envelope.decrypt(key, proof, codec.encode(site)) for site, proof in numbered]
    return study.scheme.confirmed_key(joint_key, opened, keys.derived(b"joint key"))


def forwarded(
    study: Study,
    signed: Sequence[bytes],
    kind: type[M],
    senders: range,
    round: int = 0,
    recipient: int = EVERYONE,
    key: bytes | None = None,
) -> list[M]:
    """Messages that came through the lead: one from each sender, in order. Raises ValueError."""
    asked = signed, kind, senders, round, recipient, key
    # A rehearsal's sites share one Study and get the same broadcast, so one checks it for all.
    if study.last_forwarded[0] == asked:
        return cast(list[M], study.last_forwarded[1])
    messages = []
    for sender, data in zip(senders, signed, strict=True):
        try:
            found = envelope.verify(study, data)
        except BadEnvelope as error:
            raise ValueError(error) from None
        if found.header != Header(kind.__name__, study.fingerprint, round, sender, recipient):
            raise ValueError(f"expected a {kind.__name__} from {study.name(sender)}")
        messages.append(found.open(kind, key))
    if study.shared:
        study.last_forwarded = (list(signed), *asked[1:]), messages
    return messages


@needing("X25519 and ML-KEM")
def _private(keys: SiteKeys) -> tuple[X25519PrivateKey, MLKEM768PrivateKey]:
    x25519 = X25519PrivateKey.from_private_bytes(keys.x25519)
    return x25519, MLKEM768PrivateKey.from_seed_bytes(keys.ml_kem)


def _salt(study: Study, lead_x25519: bytes, hellos: list[Hello]) -> bytes:
    return hashlib.sha256(codec.encode([study.fingerprint, lead_x25519, hellos])).digest()


def _offer(
    own: X25519PrivateKey, peer: Hello, salt: bytes, lower: int, higher: int
) -> tuple[bytes, bytes]:
    secret, capsule = MLKEM768PublicKey.from_public_bytes(peer.ml_kem).encapsulate()
    return _derive(own, peer.x25519, secret, salt, [lower, higher, capsule]), capsule


def _accept(
    own: tuple[X25519PrivateKey, MLKEM768PrivateKey],
    peer_x25519: bytes,
    capsule: bytes,
    salt: bytes,
    lower: int,
    higher: int,
) -> bytes:
    return _derive(own[0], peer_x25519, own[1].decapsulate(capsule), salt, [lower, higher, capsule])


def _derive(
    own: X25519PrivateKey, peer_x25519: bytes, kem_secret: bytes, salt: bytes, pair: list[object]
) -> bytes:
    shared = own.exchange(X25519PublicKey.from_public_bytes(peer_x25519))
    info = codec.encode(["veilfit pair key", *pair])
    return HKDF(SHA256(), 32, salt, info).derive(shared + kem_secret)

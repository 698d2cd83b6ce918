"""Notices and cancels: signed messages outside the rounds. They need no key but the roster's."""

from contextlib import suppress
from typing import NamedTuple

from veilfit.common import codec
from veilfit.protocol import envelope
from veilfit.protocol.envelope import BadEnvelope
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Cancel, Notice, Standing
from veilfit.protocol.study import EVERYONE, LEAD, StudyRecord

# A mailbox keeps each sender's latest round, and nothing may displace a cancel.
_LAST_ROUND = 999_999_999
NOT_THE_LEADS = "It would cancel the study, but the lead did not sign it. The study goes on."


class SignedNotice(NamedTuple):
    site: int
    # The last that the site had answered in.
    round: int
    standing: Standing
    number: int
    data: bytes


def write_notice(study: StudyRecord, identity: Identity, notice: Notice, round: int) -> bytes:
    site = study.site_number(identity.public)
    return envelope.write(study, identity, site, notice, round, LEAD)


def read_notice(study: StudyRecord, data: bytes) -> SignedNotice | None:
    """None for anything but a notice that a site of this study signed."""
    with suppress(BadEnvelope, codec.Malformed):
        if envelope.parse(data).holds(Notice):
            found = envelope.verify(study, data)
            header, notice = found.header, found.open(Notice)
            if header.sender != LEAD:
                return SignedNotice(
                    header.sender, header.round, notice.standing, notice.number, data
                )
    return None


def write_cancel(study: StudyRecord, lead: Identity) -> bytes:
    return envelope.write(study, lead, LEAD, Cancel(), _LAST_ROUND, EVERYONE)


def claims_to_cancel(study: StudyRecord, data: bytes) -> bool:
    with suppress(BadEnvelope):
        found = envelope.parse(data)
        return found.holds(Cancel) and found.header.study == study.fingerprint
    return False


def is_leads_cancel(study: StudyRecord, data: bytes) -> bool:
    with suppress(BadEnvelope):
        return claims_to_cancel(study, data) and envelope.verify(study, data).header.sender == LEAD
    return False

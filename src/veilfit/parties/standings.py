"""How each site stands, as far as the lead can tell from what the sites have signed."""

import enum
from collections.abc import Collection, Iterable

from veilfit.parties.study_file import StudyFile
from veilfit.protocol.messages import Hello, Share, Standing
from veilfit.protocol.notices import SignedNotice, read_notice
from veilfit.store import notices
from veilfit.store.home import Home


class SiteStanding(str, enum.Enum):
    SILENT = "not heard from"
    APPROVED = "has approved"
    PAUSED = "is paused"
    WITHDRAWN = "has withdrawn"
    HAS_RESULT = "has the result"
    CLOSED = "has closed it"


_FOR_GOOD = {
    Standing.WITHDRAWN: SiteStanding.WITHDRAWN,
    Standing.HAS_RESULT: SiteStanding.HAS_RESULT,
    Standing.CLOSED: SiteStanding.CLOSED,
}


def latest_notices(
    home: Home, file: StudyFile, unread: Iterable[bytes] = ()
) -> dict[int, SignedNotice]:
    """By site, of those stored and those among `unread`."""
    stored = notices.by_sender(home, file.name).values()
    found = filter(None, (read_notice(file.record, data) for data in [*stored, *unread]))
    return {notice.site: notice for notice in sorted(found, key=lambda notice: notice.number)}


def keep_notices(home: Home, file: StudyFile, messages: Iterable[bytes]) -> list[bytes]:
    """Returns those of the messages that are notices."""
    if new := [data for data in messages if read_notice(file.record, data)]:
        with home.transaction():
            for site, notice in latest_notices(home, file, new).items():
                notices.put(home, file.name, site, notice.data)
    return new


def standings(
    file: StudyFile,
    heard: dict[int, SignedNotice],
    round: int,
    awaiting: str,
    answered: Collection[int],
) -> dict[str, SiteStanding]:
    """By name. `answered` are the sites that have sent what the lead is `awaiting` in `round`."""

    def standing(site: int) -> SiteStanding:
        if notice := heard.get(site):
            if notice.standing in _FOR_GOOD:
                return _FOR_GOOD[notice.standing]
            # The notice that a site goes on can be lost, but a later answer says as much.
            last_answer = round if site in answered or awaiting == Share.__name__ else round - 1
            if notice.standing is Standing.PAUSED and notice.round >= last_answer:
                return SiteStanding.PAUSED
        # A site's first message is its notice of approval.
        begun = notice or site in answered or awaiting != Hello.__name__
        return SiteStanding.APPROVED if begun else SiteStanding.SILENT

    return dict(zip(file.record.site_names, map(standing, file.record.sites), strict=True))

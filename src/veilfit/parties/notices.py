"""What a site tells the lead outside the rounds. Each notice is logged before it leaves."""

import hashlib

from veilfit.parties.study_file import StudyFile
from veilfit.protocol.messages import Notice, Standing
from veilfit.protocol.notices import SignedNotice, read_notice, write_notice
from veilfit.store import log, notices
from veilfit.store.home import Home

_SAYS = {
    Standing.PAUSED: "is paused",
    Standing.RESUMED: "goes on",
    Standing.WITHDRAWN: "has withdrawn",
    Standing.HAS_RESULT: "has the result",
    Standing.CLOSED: "has closed the study",
}


def own_notice(home: Home, file: StudyFile) -> SignedNotice | None:
    """This site's latest."""
    site = file.record.site_number(home.identity().public)
    data = notices.by_sender(home, file.name).get(site)
    return read_notice(file.record, data) if data else None


def give_notice(home: Home, file: StudyFile, standing: Standing, round: int) -> None:
    """Store it for sending, inside a transaction."""
    last, identity = own_notice(home, file), home.identity()
    notice = Notice(standing, last.number + 1 if last else 1)
    data = write_notice(file.record, identity, notice, round)
    notices.put(home, file.name, file.record.site_number(identity.public), data)
    log.append(
        home,
        file.name,
        "sent",
        f"A notice that this site {_SAYS[standing]}. It gives no reason.",
        kind=Notice.__name__,
        round=round,
        bytes=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
    )

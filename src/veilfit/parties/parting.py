"""A site's last word in a study: that it has the result, has withdrawn or has closed it."""

from pathlib import Path

from veilfit.mailbox.address import settled
from veilfit.mailbox.base import MailboxError
from veilfit.parties.carrier import Route
from veilfit.parties.exchange import Tell
from veilfit.parties.notices import own_notice
from veilfit.parties.study_file import StudyFile
from veilfit.protocol.messages import Standing
from veilfit.store import approvals
from veilfit.store.approvals import Terms
from veilfit.store.home import Home


def site_route(terms: Terms, mailbox: str | None = None, ca: Path | None = None) -> Route:
    """As it was approved, unless the steward gives another."""
    address = settled(mailbox) if mailbox else terms.mailbox
    return Route(address, ca or (Path(terms.ca) if terms.ca else None))


def send_last_notice(
    home: Home, file: StudyFile, tell: Tell, mailbox: str | None = None, ca: Path | None = None
) -> list[str] | None:
    """For a study that is over here. Nobody acknowledges it, so it may be sent again.

    Returns the files that a person may have to carry, or None if nothing was sent.
    """
    approval = approvals.find(home, file.name)
    if not approval or approval.status == "approved" or not (notice := own_notice(home, file)):
        return None
    route = site_route(approval.terms, mailbox, ca)
    if route.is_flower or notice.standing in (Standing.PAUSED, Standing.RESUMED):
        return None
    try:
        with route.open(home, file, notice.site, None, patient=False) as box:
            # A mailbox that the lead has emptied stays empty.
            if notice.standing is not Standing.WITHDRAWN and not box.receive(0):
                return None
            box.send(notice.data)
            return box.to_pass_on()
    except MailboxError as error:
        tell("Note", f"This site's last notice to the lead could not be sent now. {error}")
        return None

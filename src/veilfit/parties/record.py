"""A site's record: what its log says of each message, and the checks and copies made of it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from veilfit.common.errors import listing
from veilfit.parties.approval import Proposal, find_approval
from veilfit.parties.study_file import StudyFile
from veilfit.protocol import envelope
from veilfit.protocol.site import Reply
from veilfit.store import approvals, ledger, log
from veilfit.store.home import Home

_HOLDS = {
    "Hello": "Fresh public keys for this study.",
    "Links": "Key material for the lead and the other sites.",
    "Tally": "Masked counts for the rules.",
    "Contribution": "This site's sealed part of the round's totals.",
    "Share": "This site's share in opening the round's total.",
    "Refusal": "A refusal, with a fixed reason.",
}


def sent(home: Home, file: StudyFile, reply: Reply, costs: Mapping[int, float]) -> None:
    """Log a message, inside the transaction that lets it leave."""
    assert reply.data
    header, models = envelope.parse(reply.data).header, file.study.models
    opens = defaultdict(list)
    for index, queries in reply.queries.items():
        for what in dict.fromkeys(query.opens for query in queries):
            opens[what].append(repr(models[index].name))
    totals = "".join(f" For {listing(names)}: {what}." for what, names in opens.items())
    log.append(
        home,
        file.name,
        "sent",
        _HOLDS[header.kind] + totals,
        kind=header.kind,
        round=header.round,
        bytes=len(reply.data),
        sha256=hashlib.sha256(reply.data).hexdigest(),
        analyses=[models[index].name for index in costs],
        rho=math.fsum(costs.values()),
        notes=reply.notes,
        # JSON has no NaN, and msgspec writes it as null.
        findings=msgspec.json.decode(msgspec.json.encode(reply.findings, enc_hook=float)),
    )


def has_left(home: Home, study: str, data: bytes) -> bool:
    return log.mentions(home, study, hashlib.sha256(data).hexdigest())


def findings(home: Home, study: str) -> dict[str, dict[str, float | None]]:
    """The latest of each figure about this site's own rows, by analysis."""
    latest: dict[str, dict[str, float | None]] = defaultdict(dict)
    for entry in log.entries(home, study):
        for analysis, figures in entry.get("findings", {}).items():
            latest[analysis] |= figures
    return dict(latest)


def verify(home: Home) -> dict[str, Any]:
    """Check the chain, and that the ledger and the approval pages are the ones that it records."""
    with home.transaction(writes=False):
        count, head = log.verify(home)
        logged: dict[str, float] = defaultdict(float)
        pages = {}
        for entry in log.entries(home):
            logged[entry["study"]] += entry.get("rho", 0.0)
            if entry["event"] == "approved":
                pages[entry["study"]] = entry["page"]
        charged = ledger.spent_by_study(home)
        for study in sorted(pages.keys() | charged.keys()):
            if not math.isclose(logged[study], charged.get(study, -1.0), rel_tol=1e-9):
                raise log.broken(home, f"the ledger disagrees with it on study {study[:8]}")
            if pages.get(study) != approvals.page_hash(home, study):
                raise log.broken(home, f"the approval page of study {study[:8]} was altered")
    return {"entries": count, "head": head}


def proposed(home: Home, proposal: Proposal) -> dict[str, Any]:
    """The page of a study that awaits a decision, as plain data."""
    return _heading(home, proposal.file) | {"page": msgspec.to_builtins(proposal.page)}


def stewards_copy(home: Home, file: StudyFile) -> dict[str, Any]:
    """The approval page and the verified log of one study, as plain data."""
    return {
        "status": find_approval(home, file.name).status,
        **_heading(home, file),
        "chain": verify(home),
        "page": msgspec.to_builtins(approvals.page(home, file.name)),
        "log": log.entries(home, file.name),
    }


def _heading(home: Home, file: StudyFile) -> dict[str, str]:
    site = file.record.site_name(home.identity().public)
    return {"title": file.title, "fingerprint": file.name, "site": site}

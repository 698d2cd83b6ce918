"""Every party of a study in one process, exchanging the bytes that a real study would."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from veilfit.analyses import CATALOGUE
from veilfit.common.errors import listing
from veilfit.data.table import Table
from veilfit.mailbox.memory import MemoryMailbox
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import TooFewSites
from veilfit.protocol.coordinator import Coordinator
from veilfit.protocol.identity import Identity
from veilfit.protocol.site import Site, prepare
from veilfit.protocol.study import LEAD, Study
from veilfit.sums.model import Catalogue

# Called with the round under way.
OnRound = Callable[[int], None]


class Stage:
    def __init__(
        self, plan: Plan, tables: Sequence[Table], catalogue: Catalogue = CATALOGUE
    ) -> None:
        lead, identities = Identity(), [Identity() for _ in tables]
        roster = {table.site: key.public for table, key in zip(tables, identities, strict=True)}
        self.study = Study.create(plan, lead.public, roster, catalogue)
        self.study.shared = True
        self.coordinator = Coordinator(self.study, lead)
        self.sites = [
            Site(self.study, identity, prepare(self.study, table))
            for identity, table in zip(identities, tables, strict=True)
        ]
        for index, model in enumerate(self.study.models):
            # They are exact, so a result that claims an epsilon cannot hold them.
            model.informs_steward = model.spend is None
            model.require_memory([site.rows[index].rows for site in self.sites])
        # What each site would have told its steward.
        self.notes = {
            f"Site {name!r}: Analysis {model.name!r}: {remark}": None
            for name, site in zip(roster, self.sites, strict=True)
            for model, rows in zip(self.study.models, site.rows, strict=True)
            for remark in rows.remarks()
        }
        # By analysis, then by site.
        self.findings: dict[str, dict[str, dict[str, float]]] = {}
        self.mailbox = MemoryMailbox(self.study.sites)
        for site in self.sites:
            self.mailbox.send(site.state.last_reply)

    def trip(self) -> None:
        """The lead takes the replies and sends its next step, which every site answers."""
        for reply in self.mailbox.receive(LEAD):
            for data in self.coordinator.receive(reply):
                self.mailbox.send(data)
        for number, site in enumerate(self.sites, 1):
            for data in self.mailbox.receive(number):
                answer = site.receive(data)
                name = self.study.site_names[number - 1]
                self.notes |= dict.fromkeys(f"Site {name!r}: {note}" for note in answer.notes)
                for analysis, found in answer.findings.items():
                    self.findings.setdefault(analysis, {})[name] = found
                if answer.data:
                    self.mailbox.send(answer.data)

    def run(self, on_round: OnRound | None = None) -> dict[str, Any]:
        """The result, with what only a rehearsal can add to it."""
        self.coordinator.resumable = False
        # One process derives each query once. Sites still check totals, and compare queries.
        # Were the sites to refer to the stage, their rows would outlive the run.
        coordinator = self.coordinator
        for site in self.sites:
            site.derive = lambda gate, totals: coordinator.agenda
        while (finished := self.coordinator.state.result_json) is None:
            if on_round:
                on_round(self.coordinator.state.round)
            self.trip()
        result: dict[str, Any] = msgspec.json.decode(finished)
        for index, model in enumerate(self.study.models):
            if empty := self._empty_sites(index):
                said = f"No usable row at {listing(empty, 20)}."
                if isinstance(self.coordinator.gate.refused.get(index), TooFewSites):
                    result["analyses"][model.name]["refused"] += f" {said}"
                else:
                    self.notes[f"Analysis {model.name!r}: {said}"] = None
        return result | {"rehearsal": {"notes": list(self.notes), "findings": self.findings}}

    def _empty_sites(self, analysis: int) -> list[str]:
        found = []
        for number, site in enumerate(self.sites, 1):
            if not len(rows := site.rows[analysis]):
                columns = rows.why_empty()
                cause = f"empty cells in {listing(columns)}" if columns else "no rows"
                found.append(f"{self.study.name(number)} ({cause})")
        return found

"""Advances the lead halves of all analyses together, and assembles the result."""

from collections.abc import Mapping
from typing import Any

import veilfit
from veilfit.errors import AnalysisRefused
from veilfit.models.base import Entry, Lead, Query
from veilfit.privacy import combined, overlap
from veilfit.protocol import segments
from veilfit.protocol.gate import Gate
from veilfit.protocol.segments import Total
from veilfit.sums.fixed import SLOT_BYTES

RESULT_FORMAT = 1


class Agenda:
    """Starts once the gate is over. `queries` are the next round's; none are left at the end."""

    def __init__(self, gate: Gate) -> None:
        self.study = gate.study
        self._gate = gate
        self.rounds = len(gate.totals)
        self.queries: dict[int, Query] = {}
        self.entries: dict[int, Entry] = {i: {"refused": str(r)} for i, r in gate.refused.items()}
        self._opened: list[dict[str, Entry]] = [{} for _ in self.study.models]
        for step, totals in zip(gate.steps, gate.totals, strict=True):
            for index, total in totals.items():
                self._count(index, step.value, total)
        self._leads: dict[int, Lead[Entry]] = {}
        for index, counts in sorted(gate.passed.items()):
            self._leads[index] = self.study.models[index].lead(counts, len(self.study.sites))
            self._resume(index, None)

    def advance(self, totals: Mapping[int, Total]) -> None:
        self.rounds += 1
        for index, total in totals.items():
            self._count(index, self.queries[index].opens, total)
            self._resume(index, total)

    def result(self) -> dict[str, Any]:
        study = self.study
        spends = [model.spend for model in study.models if model.spend]
        privacy = {"privacy": combined.combined(spends, len(study.sites))} if spends else {}
        return {
            "format": RESULT_FORMAT,
            "veilfit": veilfit.__version__,
            "revision": study.revision,
            "title": study.plan.title,
            "fingerprint": study.fingerprint.hex(),
            "scheme": study.plan.scheme,
            "plan": study.plan.document(),
            "sites": len(study.sites),
            "site_names": study.site_names,
            "rounds": self.rounds,
            **privacy,
            "analyses": {model.name: self._entry(i) for i, model in enumerate(study.models)},
        }

    def _entry(self, index: int) -> Entry:
        models, entry = self.study.models, self.entries[index]
        warnings = list(entry.get("warnings", ()))
        if (counts := self._gate.passed.get(index)) and "refused" not in entry:
            entry = entry | {"sites": counts.sites}
            if others := [models[other].name for other in self._gate.gave_way_to(index)]:
                entry["common_rows_with"] = others
                warnings.append(overlap.common_rows_note(others, self.study.plan.rules.min_cell))
        if models[index].spend and not all(model.spend for model in models):
            warnings.append(combined.MIXED)
        opened = list(self._opened[index].values())
        return {"model": models[index].kind, **entry, "warnings": warnings, "opened": opened}

    def _resume(self, index: int, total: Total) -> None:
        try:
            self.queries[index] = self._leads[index].send(segments.slots(total))
            return
        except StopIteration as stop:
            self.entries[index] = stop.value
        except AnalysisRefused as refusal:
            self.entries[index] = {"refused": str(refusal)}
        self.queries.pop(index, None)

    def _count(self, index: int, what: str, total: Total) -> None:
        seen = self._opened[index].setdefault(what, {"what": what, "rounds": 0, "slots": 0})
        seen["rounds"] += 1
        seen["slots"] += len(total or b"") // SLOT_BYTES

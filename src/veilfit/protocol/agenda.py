"""Advances the lead halves of all analyses together, and assembles the result."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import Any

import msgspec

import veilfit
from veilfit.common.errors import AnalysisRefused
from veilfit.display.result import Result
from veilfit.privacy import combined, overlap
from veilfit.protocol import segments
from veilfit.protocol.gate import COHORT, Gate, Step
from veilfit.protocol.segments import Total
from veilfit.sealing.fixed import SLOT_BYTES
from veilfit.sums import Inputs, Sum
from veilfit.sums.rounds import Inquiry, as_entry

RESULT_FORMAT = 1


class Agenda:
    """Starts once the gate is over. `queries` are the next round's; none are left at the end."""

    def __init__(self, gate: Gate, at_site: bool = False) -> None:
        """A site follows only the checked analyses."""
        self.study = gate.study
        self._gate = gate
        self.rounds = len(gate.totals)
        self._opened: dict[int, dict[str, dict[str, Any]]] = defaultdict(dict)
        for step, totals in zip(gate.steps, gate.totals, strict=True):
            for index, total in totals.items():
                what = self.study.cohort_counts.words if index == COHORT else step.value
                self._count(index, {what: len(total) // SLOT_BYTES})
        self._inquiries: dict[int, Inquiry] = {}
        self._refused = dict(gate.refused)
        # The analyses that await a source, or have yet to be looked at.
        self._unstarted = [
            index
            for index in self.study.sources_first
            if not gate.waiting and (self.study.models[index].checked or not at_site)
        ]
        self._start_those_ready()

    @property
    def queries(self) -> dict[int, list[Sum[Any]]]:
        under_way = sorted(self._inquiries.items())
        return {index: own.queries for index, own in under_way if own.queries}

    def outcome(self, index: int) -> Any:
        """An analysis's result or its refusal. None until it has ended."""
        inquiry = self._inquiries.get(index)
        return inquiry.outcome if inquiry else self._refused.get(index)

    def _start_those_ready(self) -> None:
        study, waiting = self.study, []
        for index in self._unstarted:
            model = study.models[index]
            ended = {key: self.outcome(study.index[s.name]) for key, s in model.sources.items()}
            if refused := [key for key in ended if isinstance(ended[key], AnalysisRefused)]:
                key, name = refused[0], model.sources[refused[0]].name
                self._refused[index] = AnalysisRefused(
                    f"It is {key} {name!r}, which was refused: {ended[key]}"
                )
            elif index in self._refused:
                continue
            elif any(outcome is None for outcome in ended.values()):
                waiting.append(index)
            else:
                inputs = Inputs(len(study.sites), self._gate.passed[index], ended)
                self._inquiries[index] = Inquiry(model, inputs)
        self._unstarted = waiting

    def is_checked(self, index: int) -> bool:
        """Whether sites follow the analysis this far, and are sent any total that it awaits."""
        inquiry = self._inquiries.get(index)
        return inquiry.checked if inquiry else self.study.models[index].checked

    def advance(self, totals: Mapping[int, Total]) -> None:
        """The totals end in their tags, if they have any."""
        self.rounds += 1
        for index, total in totals.items():
            inquiry, slots = self._inquiries[index], Counter[str]()
            for query, length in zip(inquiry.queries, inquiry.lengths, strict=True):
                slots[query.opens] += length
            self._count(index, slots)
            inquiry.advance(segments.slots(total))
        self._start_those_ready()

    @cached_property
    def result_json(self) -> bytes:
        """Once no query is left."""
        entries = {model.name: self.entry(i) for i, model in enumerate(self.study.models)}
        return msgspec.json.encode(self.heading() | {"rounds": self.rounds, "analyses": entries})

    def heading(self) -> dict[str, Any]:
        """The part of the result that follows from the study and its gate."""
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
            **privacy,
            **self._about_cohort(),
        }

    def _about_cohort(self) -> dict[str, Any]:
        cohort, found = self._gate.cohort, {}
        # With too few sites for any analysis, the flow would be theirs.
        if cohort.counts.has_flow and Step.COUNTS in self._gate.steps:
            found["flow"] = msgspec.to_builtins(cohort.flow())
        if cohort.far:
            found["harmonisation"] = dict(cohort.far)
        return found | ({"opened": [*self._opened[COHORT].values()]} if cohort.counts.opens else {})

    def entry(self, index: int) -> dict[str, Any]:
        models, gate = self.study.models, self._gate
        outcome = self.outcome(index)
        result = (
            Result(refused=str(outcome)) if isinstance(outcome, AnalysisRefused) else copy(outcome)
        )
        warnings = list(result.warnings)
        if (counts := gate.passed.get(index)) and not result.refused:
            result.sites = counts.sites
            warnings += gate.cohort.warnings(models[index].name)
            if others := [models[other].name for other in gate.gave_way_to(index)]:
                result.common_rows_with = others
                name, least = models[index].name, self.study.plan.rules.min_cell
                warnings.append(overlap.common_rows_note(name, others, least))
            if gate.had_rare_gaps(index):
                warnings.append(overlap.rare_gaps_note(self.study.plan.rules.min_cell))
        if models[index].spend and not all(model.spend for model in models):
            warnings.append(combined.MIXED)
        opened = list(self._opened[index].values())
        return {
            "model": models[index].kind,
            **as_entry(result),
            "checked": self.is_checked(index),
            "warnings": warnings,
            "opened": opened,
        }

    def _count(self, index: int, slots: Mapping[str, int]) -> None:
        for what, count in slots.items():
            seen = self._opened[index].setdefault(what, {"what": what, "rounds": 0, "slots": 0})
            seen["rounds"] += 1
            seen["slots"] += count

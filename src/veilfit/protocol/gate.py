"""The gate: masked totals that every party adds, and applies the rules to, by itself.

It counts the sites with a usable row. If there are enough, it makes the rows of analyses common
where they nearly are. Only then does it count the people in each cell.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from veilfit.common.errors import AnalysisRefused
from veilfit.privacy.merging import is_small
from veilfit.privacy.overlap import Pair, compared_pairs
from veilfit.privacy.rules import GateCounts, require_usable_rows
from veilfit.protocol import segments
from veilfit.protocol.messages import Tally
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.study import Study
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sealing.scheme import MasksAlone

# Leaving rows out changes other differences, so they are counted again, up to this often.
MOST_PASSES = 20


class Step(enum.Enum):
    """A round of the gate, as what it opens."""

    SITES = "how many sites have a usable row (every party sees this)"
    DIFFERENCES = (
        "by how many people the rows of two analyses that share a column differ (every party sees "
        "this)"
    )
    COUNTS = "the counts of rows, events and levels that the rules need (every party sees these)"


def most_rounds(study: Study) -> dict[Step, int]:
    """How often each step may be taken."""
    passes = {Step.DIFFERENCES: MOST_PASSES} if any(Gate.replay(study).pairs.values()) else {}
    return {Step.SITES: 1, **passes, Step.COUNTS: 1}


@dataclass(frozen=True)
class Gate:
    study: Study
    # The analyses that the next round counts for. The gate is over when there are none.
    waiting: list[int]
    step: Step = Step.SITES
    # Each round's totals, by analysis: all that a party stores.
    totals: list[dict[int, bytes]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    sites: dict[int, int] = field(default_factory=dict)
    # For each pass so far, the sets of rows that differed by a few people.
    passes: list[list[Pair]] = field(default_factory=list)
    passed: dict[int, GateCounts | None] = field(default_factory=dict)
    refused: dict[int, AnalysisRefused] = field(default_factory=dict)
    # The analyses that left rows out for those.
    reduced: frozenset[int] = frozenset()

    @classmethod
    def replay(cls, study: Study, totals: Sequence[dict[int, bytes]] = ()) -> "Gate":
        gated = [index for index, model in enumerate(study.models) if model.gated]
        exempt = {index: None for index, model in enumerate(study.models) if not model.gated}
        gate = cls(study, gated, passed=dict(exempt))
        for opened in totals:
            gate = gate._judge(opened)
        return gate

    @cached_property
    def pairs(self) -> dict[int, list[Pair]]:
        """With min_cell = 1 no difference is too small, so none is opened."""
        compared = self.study.plan.rules.min_cell > 1
        models = self.study.models
        return compared_pairs({i: models[i].summed_columns * compared for i in self.waiting})

    def gave_way_to(self, analysis: int) -> list[int]:
        """The analyses for whose sake this one left rows out."""
        pairs = [{a.analysis, b.analysis} for close in self.passes for a, b in close]
        sources = {self.study.index[own.name] for own in self.study.models[analysis].builds_on}
        own = {analysis, *sources}
        others = {other for pair in pairs if own & pair for other in pair - {analysis}}
        return sorted(others) if analysis in self.reduced else []

    def counts(self, rows: SiteRows) -> list[Slots]:
        """A site's vector for each waiting analysis."""
        if self.step is Step.COUNTS:
            return [
                np.concatenate([fixed.encode_integers([rows.dropped(i)]), rows[i].gate_counts()])
                for i in self.waiting
            ]
        people = rows.people_between(self.pairs) if self.step is Step.DIFFERENCES else {}
        return [fixed.encode_integers([len(rows[i]) > 0, *people.get(i, ())]) for i in self.waiting]

    def advance(self, tallies: Sequence[Tally]) -> "Gate":
        """Raises ValueError unless the tallies add up."""
        lengths = segments.agreed_lengths(tallies, len(self.waiting))
        total, _ = MasksAlone(b"").add([tally.sealed for tally in tallies], sum(lengths))
        opened = [t for t in segments.split(fixed.from_bytes(total), lengths) if t is not None]
        if len(opened) < len(lengths):
            raise ValueError("the masks do not cancel")
        return self._judge(dict(zip(self.waiting, opened, strict=True)))

    def _judge(self, opened: dict[int, bytes]) -> "Gate":
        totals = {analysis: fixed.from_bytes(total) for analysis, total in sorted(opened.items())}
        judge = self._judge_counts if self.step is Step.COUNTS else self._judge_rows
        return replace(judge(totals), totals=[*self.totals, opened], steps=[*self.steps, self.step])

    def _judge_rows(self, totals: dict[int, Slots]) -> "Gate":
        rules, sites, refused = self.study.plan.rules, dict(self.sites), dict(self.refused)
        close: list[Pair] = []
        for analysis, total in totals.items():
            counts = fixed.decode_counts(total)
            sites[analysis] = int(counts[0])
            small = np.flatnonzero(is_small(counts[1:], rules.min_cell))
            close += [self.pairs[analysis][index] for index in small]
            try:
                require_usable_rows(sites[analysis], rules)
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        if len(self.passes) + 1 == MOST_PASSES:
            for pair in close:
                refused[pair[0].analysis] = AnalysisRefused(
                    f"Its rows differ from those of {self.study.models[pair[1].analysis].name!r} "
                    f"by fewer than min_cell = {rules.min_cell} people, and leaving those out only "
                    "makes other such differences. Use fewer columns that miss a few values."
                )
        close = [(a, b) for a, b in close if not {a.analysis, b.analysis} & refused.keys()]
        waiting = [analysis for analysis in totals if analysis not in refused]
        passes = [*self.passes, close] if close else self.passes
        gate = replace(self, waiting=waiting, sites=sites, refused=refused, passes=passes)
        compares = close or (self.step is Step.SITES and any(gate.pairs.values()))
        return replace(gate, step=Step.DIFFERENCES if compares else Step.COUNTS)

    def _judge_counts(self, totals: dict[int, Slots]) -> "Gate":
        passed, refused, reduced = dict(self.passed), dict(self.refused), set()
        for analysis, total in totals.items():
            if dropped := fixed.decode_counts(total[:1]).item():
                reduced.add(analysis)
            try:
                counts = self.study.models[analysis].pass_gate(self.sites[analysis], total[1:])
                passed[analysis] = replace(counts, left_out=counts.left_out + dropped)
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        return replace(self, waiting=[], passed=passed, refused=refused, reduced=frozenset(reduced))

"""The gate: two masked totals that every party adds, and applies the rules to, by itself.

The first counts the sites with a usable row. Only if there are enough does the second count rows.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field

import numpy as np

from veilfit.errors import AnalysisRefused
from veilfit.privacy import overlap
from veilfit.privacy.rules import Counts, require_sites
from veilfit.protocol import segments
from veilfit.protocol.messages import Tally
from veilfit.protocol.study import Study
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots
from veilfit.sums.scheme import MasksAlone

OPENS = (
    "how many sites have a usable row (every party sees this)",
    "the counts of rows, events and levels that the rules need (every party sees these)",
)


@dataclass(frozen=True)
class Gate:
    study: Study
    # The analyses that the next round counts for. The gate is over when there are none.
    waiting: list[int]
    # Each round's totals, by analysis: all that a party stores.
    totals: list[dict[int, bytes]] = field(default_factory=list)
    passed: dict[int, Counts | None] = field(default_factory=dict)
    refused: dict[int, AnalysisRefused] = field(default_factory=dict)
    # For an analysis, the earlier ones whose usable rows are nearly its own.
    close_to: dict[int, list[int]] = field(default_factory=dict)

    @classmethod
    def replay(cls, study: Study, totals: Sequence[dict[int, bytes]] = ()) -> "Gate":
        gated = [index for index, model in enumerate(study.models) if model.gated]
        exempt = {index: None for index, model in enumerate(study.models) if not model.gated}
        gate = cls(study, gated, passed=dict(exempt))
        for opened in totals:
            gate = gate._judge(opened)
        return gate

    def counts(self, rows: Sequence[Sized]) -> list[Slots]:
        """A site's vector for each waiting analysis."""
        waiting = [(self.study.models[index], rows[index]) for index in self.waiting]
        if not self.totals:
            return [fixed.encode_integers([len(held) > 0]) for _, held in waiting]
        differences = overlap.site_differences([model.usable(held) for model, held in waiting])
        return [
            np.concatenate([from_earlier, model.gate_counts(held)])
            for from_earlier, (model, held) in zip(differences, waiting, strict=True)
        ]

    def advance(self, tallies: Sequence[Tally]) -> "Gate":
        """Raises ValueError unless the tallies add up."""
        lengths = segments.agreed_lengths(tallies, len(self.waiting))
        total, _ = MasksAlone(b"").add([tally.sealed for tally in tallies], sum(lengths))
        opened = [t for t in segments.split(fixed.from_bytes(total), lengths) if t is not None]
        if len(opened) < len(lengths):
            raise ValueError("the masks do not cancel")
        return self._judge(dict(zip(self.waiting, opened, strict=True)))

    def _judge(self, opened: dict[int, bytes]) -> "Gate":
        totals = [*self.totals, opened]
        waiting, passed, refused = [], dict(self.passed), dict(self.refused)
        close_to = {}
        for position, (analysis, total) in enumerate(sorted(opened.items())):
            sites = fixed.decode_counts(fixed.from_bytes(totals[0][analysis])).item()
            try:
                if self.totals:
                    model = self.study.models[analysis]
                    differences, counts = np.split(fixed.from_bytes(total), [position])
                    passed[analysis] = model.pass_gate(sites, counts)
                    close = overlap.too_close(differences, self.study.plan.rules.min_cell)
                    close_to[analysis] = [self.waiting[earlier] for earlier in close]
                else:
                    require_sites(sites, self.study.plan.rules)
                    waiting.append(analysis)
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        return Gate(self.study, waiting, totals, passed, refused, close_to)

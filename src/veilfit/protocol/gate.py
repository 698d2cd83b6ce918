"""The gate: two masked totals that every party adds, and applies the rules to, by itself.

The first counts the sites with a usable row. Only if there are enough does the second count rows.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass, field, replace

from veilfit.errors import AnalysisRefused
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

    @classmethod
    def replay(cls, study: Study, totals: Sequence[dict[int, bytes]] = ()) -> "Gate":
        gated = [index for index, model in enumerate(study.models) if model.gated]
        exempt = {index: None for index, model in enumerate(study.models) if not model.gated}
        gate = cls(study, gated, passed=dict(exempt))
        for opened in totals:
            gate = gate._judge(opened)
        return gate

    def counts(self, analysis: int, rows: Sized) -> Slots:
        """A site's vector for the next round."""
        if self.totals:
            return self.study.models[analysis].gate_counts(rows)
        return fixed.encode_integers([len(rows) > 0])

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
        for analysis, total in opened.items():
            sites = fixed.decode_counts(fixed.from_bytes(totals[0][analysis])).item()
            try:
                if self.totals:
                    model = self.study.models[analysis]
                    passed[analysis] = model.pass_gate(sites, fixed.from_bytes(total))
                else:
                    require_sites(sites, self.study.plan.rules)
                    waiting.append(analysis)
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        return replace(self, waiting=waiting, totals=totals, passed=passed, refused=refused)

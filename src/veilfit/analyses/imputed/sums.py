"""An analysis's own sums, each asked of one imputation."""

from dataclasses import replace
from functools import cache
from typing import Any

import msgspec

from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, SiteContext, Sizes, Sum, require
from veilfit.sums.fields import Packed
from veilfit.sums.memory import memory_part
from veilfit.sums.rounds import MOST_SLOTS
from veilfit.sums.sum import SourceMemory


class CountAgain(Sum[Slots], frozen=True):
    """Imputed values move rows between levels, so the rules are applied to each imputation."""

    opens = "the counts of rows, events and levels that the rules need"
    total = Packed("slots")
    slots: int

    def sizes(self, model: Any) -> Sizes:
        require(0 < self.slots <= MOST_SLOTS)
        return {"slots": self.slots}

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Slots:
        counts: Slots = model.gate_counts(rows)
        return counts


class InImputation(Sum[Any], frozen=True):
    """`in_imputation` gives `query` its type. `model.each` is the analysis that it is a sum of."""

    number: int
    query: Any

    @property
    def total(self) -> Any:
        return self.query.total

    def sizes(self, model: Any) -> Sizes:
        require(0 <= self.number < model.imputations)
        sizes: Sizes = model.each.sizes_of(self.query)
        return sizes

    def admit(self, model: Any, asked: Memory) -> None:
        self.query.admit(model.each, self._own_part(asked))

    def at_site(self, model: Any, rows: Any, site: SiteContext) -> Any:
        rows = model.completed_rows(rows, self.number, site)
        sources = {
            name: SourceMemory(*map(self._own_part, kept)) for name, kept in site.sources.items()
        }
        site = replace(site, memory=self._own_part(site.memory), sources=sources)
        if not isinstance(self.query, CountAgain):
            rows = model.each.rows_for(self.query, rows, site)
        return self.query.at_site(model.each, rows, site)

    def _own_part(self, memory: Memory) -> Memory:
        return memory_part(memory, f"imputation {self.number}")


@cache
def in_imputation(kind: type[Sum[Any]]) -> Any:
    said = {"opens": f"in each imputation, {kind.opens}", "lead_alone": kind.lead_alone}
    return msgspec.defstruct(
        f"Imputed{kind.__name__}",
        [("query", kind)],
        bases=(InImputation,),
        namespace=said | {"failure": kind.failure},
        frozen=True,
        module=__name__,
    )

"""What leaves a site for `subgroups`: counts by level and arm, and each refit's own sums."""

import operator
from dataclasses import replace
from functools import cache, reduce
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from veilfit.analyses.regression.sample import Sample
from veilfit.analyses.regression.subgroups.model import Subgrouped, SubgroupSum
from veilfit.analyses.regression.subgroups.refit import Refit, RefitRows
from veilfit.common.arrays import Floats, Ints
from veilfit.data.counting import count_people
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sizes, Sum, require
from veilfit.sums.memory import memory_part
from veilfit.sums.rounds import TooOften


class _OnMergedLevels(SubgroupSum, frozen=True):
    # The level that each is counted in: itself, unless it was merged.
    into: Annotated[Ints, Counts("levels")]

    def own(self, model: Subgrouped) -> Refit:
        require(0 <= self.refit < len(model.refits))
        return model.refits[self.refit]

    def sizes(self, model: Subgrouped) -> Sizes:
        return {"levels": len(self.own(model).levels)}

    def admit(self, model: Subgrouped, asked: Memory) -> None:
        """The first query fixes the merging, since two of them could be subtracted."""
        require((self.into < len(self.into)).all())
        require(np.array_equal(asked.setdefault(f"levels of {self.refit}", self.into), self.into))


class ArmCounts(_OnMergedLevels, frozen=True):
    opens = (
        "for each subgroup column, once small levels are merged: the rows, the events and the "
        "people with and without an event, in each arm of each level"
    )
    by_arm: bool
    # Whether the rows that miss the column are counted too, as one more level.
    with_missing: bool

    class Total(NamedTuple):
        rows: Annotated[Ints, Counts("places", "counted arms")]
        events: Annotated[Floats, Reals("places with events", "counted arms")]
        people_with: Annotated[Ints, Counts("places with events", "counted arms")]
        people_without: Annotated[Ints, Counts("places with risks", "counted arms")]

    total = Total

    @classmethod
    def allowed(cls, model: Subgrouped) -> int:
        return len(model.refits)

    def sizes(self, model: Subgrouped) -> Sizes:
        refit, family = self.own(model), model.likelihood
        places, has_events = len(refit.levels) + 1, family.counts_events or model.layout.survival
        return super().sizes(model) | {
            "places": places,
            "places with events": places * has_events,
            "places with risks": places * (family.link == "logit"),
            "counted arms": refit.arm_count if self.by_arm else 1,
        }

    def at_site(self, model: Subgrouped, rows: Sample, site: SiteContext) -> Total:
        own: RefitRows = rows.refits[self.refit]
        sizes, design = self.sizes(model), rows.design
        places, arms = sizes["places"], sizes["counted arms"]
        cell = np.append(self.into, places - 1)[own.level] * arms + own.arm * self.by_arm
        counted = (own.level < places - 1) | self.with_missing
        outcome = design.responses["event" if model.layout.survival else "y"]
        tables = [
            np.bincount(cell[counted], minlength=places * arms),
            np.bincount(cell, outcome * counted, places * arms).astype(np.float64),
            count_people(np.where(counted & (outcome > 0), cell, -1), places * arms, design.person),
            count_people(np.where(counted & (outcome < 1), cell, -1), places * arms, design.person),
        ]
        wanted = places, *[sizes["places with events"]] * 2, sizes["places with risks"]
        sent: list[Any] = [table[: n * arms] for table, n in zip(tables, wanted, strict=True)]
        return self.Total(*sent)


class InRefit(_OnMergedLevels, frozen=True):
    """Another sum, `query`, asked of a refit. `in_refit` gives that field its type."""

    opens = (
        "for each subgroup column, the fit's totals once more, with that column and its "
        "interaction with the exposure as terms, on the rows that have it"
    )
    # By level and arm: 1 for a cell without an event, which in the limit adds nothing to a sum.
    silent: Annotated[Ints, Counts("levels", "silent arms")]
    query: Any

    @property
    def total(self) -> Any:
        return self.query.total

    @classmethod
    def allowed(cls, model: Subgrouped) -> int:
        return sum(sum(refit.model.allowance.values()) for refit in model.refits)

    def sizes(self, model: Subgrouped) -> Sizes:
        own = self.own(model).model
        require(type(self.query) in own.allowance)
        return own.sizes_of(self.query) | super().sizes(model)

    def admit(self, model: Subgrouped, asked: Memory) -> None:
        super().admit(model, asked)
        refit, kind = self.own(model), type(self.query)
        require(self.silent.shape[1] in (1, refit.arm_count))
        own = self._own_part(asked)
        self.query.admit(refit.model, own)
        own[kind.__name__] = own.get(kind.__name__, np.zeros(1)) + 1
        if own[kind.__name__].item() > refit.model.allowance[kind]:
            raise TooOften

    def at_site(self, model: Subgrouped, rows: Sample, site: SiteContext) -> Any:
        refit, own = self.own(model), rows.refits[self.refit]
        site = replace(site, memory=self._own_part(site.memory))
        sample = refit.model.rows_for(self.query, refit.merged(own, self.into), site)
        sample = refit.without_cells(sample, own, self.into, self.silent > 0)
        return self.query.at_site(refit.model, sample, site)

    def _own_part(self, memory: Memory) -> Memory:
        return memory_part(memory, f"refit {self.refit}")


def in_refit(model: Subgrouped) -> type[InRefit]:
    kinds = (kind for refit in model.refits for kind in refit.model.allowance)
    typed: type[InRefit] = _holding(tuple(dict.fromkeys(kinds)))
    return typed


@cache
def _holding(kinds: tuple[type[Sum[Any]], ...]) -> Any:
    fields = [("query", reduce(operator.or_, kinds) if kinds else Any)]
    return msgspec.defstruct("InRefit", fields, bases=(InRefit,), frozen=True, module=__name__)

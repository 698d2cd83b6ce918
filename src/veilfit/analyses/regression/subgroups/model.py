"""A regression that carries a refit for each subgroup column through the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.analyses.regression.model import Likelihood, Regression
from veilfit.analyses.regression.sample import Sample
from veilfit.analyses.regression.subgroups.refit import (
    MOST_LEVELS,
    Build,
    Refit,
    RefitCounts,
    RefitRows,
    require_one_effect,
)
from veilfit.common.arrays import Bools, Ints
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.counting import count_people
from veilfit.data.matrix import require_room
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import SiteContext, Sum


@dataclass(frozen=True)
class SubgroupGate(GateCounts):
    refits: list[RefitCounts | AnalysisRefused] = field(default_factory=list)


class SubgroupSum(Sum[Any], frozen=True):
    """A sum about one of the model's refits."""

    refit: int


class Subgrouped(Regression):
    def __init__(self, keys: RegressionKeys, plan: Plan, family: Likelihood, build: Build) -> None:
        super().__init__(keys, plan, family)
        require_one_effect(self.layout, keys)
        # The gate counts the sites that have each column, and would count each chunk as one.
        self.additive, self.refits = False, list[Refit]()
        for column in keys.subgroups or ():
            count = len(plan.columns.get(column, UNDECLARED).categories)
            if count > MOST_LEVELS:
                raise PlanError(
                    f"subgroups names {column!r}, which has {count:,} levels, and the limit is "
                    f"{MOST_LEVELS}. Make bands of it with cut() under [derive]."
                )
            if count != 1:
                self.refits.append(Refit(self, column, build))

    compares_own_rows = True

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *(refit.column for refit in self.refits)]))

    @property
    def summed_columns(self) -> list[set[str]]:
        own = set(super().columns) - {self.keys.cluster}
        levels = (set[str]() for _ in self.level_sets)
        return [own, *(own | {refit.column} for refit in self.refits), *levels]

    @property
    def level_sets(self) -> range:
        first = 1 + len(self.refits)
        return range(first, first + sum(len(refit.levels) for refit in self.refits))

    @property
    def cautions(self) -> list[str]:
        return [
            *super().cautions,
            "The totals show the events in each arm of each subgroup, however few. The result "
            "withholds a small count, but its estimates can give that count away.",
        ]

    def prepare(self, table: Table) -> Sample:
        rows = super().prepare(table)
        rows.refits = [refit.prepare(table, rows) for refit in self.refits]
        return rows

    def rows_for(self, query: Sum[Any], rows: Sample, site: SiteContext) -> Any:
        return rows if isinstance(query, SubgroupSum) else super().rows_for(query, rows, site)

    def used_rows(self, rows: Sample) -> list[Ints]:
        used = rows.design.rows
        levels = [used[members] for column in self._members(rows) for members in column]
        return [used, *(own.sample.design.rows for own in rows.refits), *levels]

    def _members(self, rows: Sample) -> list[Bools]:
        """For each column, by level and row."""
        pairs = zip(self.refits, rows.refits, strict=True)
        return [own.level == np.arange(len(refit.levels))[:, None] for refit, own in pairs]

    def _people_apart(self, rows: Sample) -> list[Ints]:
        """For each column, by how many people each level differs from each of earlier columns."""
        members, person, found = self._members(rows), rows.design.person, []
        for place, levels in enumerate(members):
            apart = (a != b for a in levels for earlier in members[:place] for b in earlier)
            people = [count_people(np.where(own, 0, -1), 1, person)[0] for own in apart]
            found.append(np.array(people, np.int64).clip(max=self.rules.min_cell))
        return found

    def require_memory(self, sites: Sequence[Sample]) -> None:
        refits: list[RefitRows] = [own for rows in sites for own in rows.refits]
        samples = [*sites, *(own.sample for own in refits)]
        widest = max([self, *(refit.model for refit in self.refits)], key=lambda own: own.width)
        require_room(self.name, widest.layout, [sample.design.matrix for sample in samples])

    def gate_counts(self, rows: Sample) -> Slots:
        """The parts, then their lengths, and a one. Each total is so many times its site's."""
        pairs = zip(self.refits, rows.refits, strict=True)
        parts = [refit.gate_counts(own, rows.design.person) for refit, own in pairs]
        parts += map(fixed.encode_integers, self._people_apart(rows))
        lengths = fixed.encode_integers([*map(len, parts), 1])
        return np.concatenate([*parts, super().gate_counts(rows), lengths])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        tail = 2 * len(self.refits) + 1
        *lengths, roster = fixed.decode_counts(total[-tail:]).tolist()
        *parts, own = np.split(total[:-tail], np.cumsum(lengths, dtype=np.int64) // roster)
        refits = [refit.pass_gate(part) for refit, part in zip(self.refits, parts, strict=False)]
        for place, apart in enumerate(parts[len(refits) :]):
            if self._has_near_twin(refits[place], fixed.decode_counts(apart)):
                refits[place] = AnalysisRefused(
                    f"One of its levels differs from one of an earlier column by fewer than "
                    f"min_cell = {self.rules.min_cell} people, whom subtraction would show."
                )
        return SubgroupGate(**vars(super().pass_gate(sites, own)), refits=refits)

    def _has_near_twin(self, counts: RefitCounts | AnalysisRefused, apart: Ints) -> bool:
        """A small level is merged, so it is no twin of another."""
        if isinstance(counts, AnalysisRefused):
            return False
        shown = counts.people[:-1].sum(axis=1) >= self.rules.min_cell
        by_level = apart.reshape(len(shown), len(apart) // len(shown))
        return bool(is_small(by_level[shown], self.rules.min_cell).any())

"""Everything that leaves a site for a private Table 1: noisy counts, tails and moments."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import astuple

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError
from veilfit.models.base import Array, Desk, Memory, Query, require_reals
from veilfit.models.descriptive import running
from veilfit.models.descriptive.baseline import BaselineModel, Cohort
from veilfit.models.descriptive.spread import bin_edges
from veilfit.models.private.base import PrivateModel, Stage
from veilfit.plan.analyses.descriptive import Table1Analysis
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.bounds import clip_table, value_range, without_codes
from veilfit.privacy.mechanism import People, Release
from veilfit.sums.fixed import Slots
from veilfit.tables import cells
from veilfit.tables.table import Table

# How a number's part of the budget is split.
_PRESENT, _HISTOGRAM, _TAILS, _MEANS, _SQUARES = 0.08, 0.32, 0.1, 0.25, 0.25


class NoisyCounts(Query, frozen=True):
    opens = (
        "in each group, with noise: its size, each level's count, and each number's count and "
        "histogram"
    )


class NoisyTails(Query, frozen=True):
    opens = "with noise: for each number, how many people lie far from its middle"
    centre: Array
    reach: Array


class NoisyMoments(Query, frozen=True):
    """For each number: where deviations are measured from, and their units."""

    opens = "in each group, with noise: each number's summed deviations, and their squares"
    centre: Array
    mean_width: Array
    square_width: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class _People(Cohort):
    people: People
    clipped: list[str]


class PrivateTable1Site(PrivateModel[Cohort], BaselineModel):
    def __init__(self, analysis: Table1Analysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        ranges = {
            index: value_range(variable.node, plan.columns)
            for index, variable in enumerate(self.variables)
            if not variable.levels
        }
        for index, (low, high) in ranges.items():
            if low == high:
                raise PlanError(f"{self.variables[index].name} can only be {low:g}. Take it out.")
        # Of each number's histogram, by the number's place among the variables.
        self.edges = {index: bin_edges(*ends) for index, ends in ranges.items()}

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *filter(None, [self.cluster])]))

    @property
    def stages(self) -> dict[type[Query], Stage]:
        """The groups' sizes and each variable weigh 1."""
        numbers = len(self.edges)
        later: dict[type[Query], Stage] = {
            NoisyTails: Stage(1, numbers * _TAILS),
            NoisyMoments: Stage(1, numbers * (_MEANS + _SQUARES)),
        }
        counts = len(self.variables) + 1 - numbers * (_TAILS + _MEANS + _SQUARES)
        return {NoisyCounts: Stage(1, counts), **(later if numbers else {})}

    def prepare(self, table: Table) -> Cohort:
        clusters = np.arange(table.row_count, dtype=float)
        if self.cluster is not None:
            declared = self.dictionary.get(self.cluster, UNDECLARED)
            clusters = cells.identifiers(table, self.cluster, declared)
        clipped, remarks = clip_table(table, self.formula.columns, self.dictionary)
        cohort = self.read(clipped, without_codes(self.dictionary), clusters)
        people = People(len(cohort), clusters[cohort.rows])
        return _People(**vars(cohort), people=people, clipped=remarks)

    def remarks(self, rows: Cohort) -> list[str]:
        assert isinstance(rows, _People)
        return rows.clipped

    def releases(self, query: Query, roster: int) -> dict[str, tuple[Release, int]]:
        """The parts of the answer in order, each with its length."""

        def release(weight: float, bound: float = 1) -> Release:
            return self.release(query, bound, roster, weight / self.stages[type(query)].weight)

        groups, numbers = len(self.groups), len(self.edges)
        if isinstance(query, NoisyTails):
            return {"tails": (release(numbers * _TAILS), numbers)}
        if isinstance(query, NoisyMoments):
            return {
                "means": (release(numbers * _MEANS), groups * numbers),
                "squares": (release(numbers * _SQUARES), groups * numbers),
            }
        found = {"sizes": (release(1), groups)}
        for index, variable in enumerate(self.variables):
            if variable.levels:
                found[f"counts {index}"] = release(1), groups * (len(variable.levels) + 1)
            else:
                bins = len(self.edges[index]) - 1
                found[f"counts {index}"] = release(_PRESENT), groups * 2
                found[f"histogram {index}"] = (
                    release(_HISTOGRAM, running.bound(bins)),
                    groups * bins,
                )
        return found

    def admit(self, query: Query, asked: Memory) -> int:
        for reals in astuple(query):
            require_reals(reals, len(self.edges))
        # No length depends on the roster.
        return sum(length for _, length in self.releases(query, self.spend.colluding + 1).values())

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        assert isinstance(rows, _People)
        person, sizes = rows.people.of_row, running.rows_of_person(rows.people)
        releases = self.releases(query, desk.roster)

        def add(
            name: str, places: Ints, values: Floats | float = 1.0, pooled: bool = False
        ) -> Slots:
            """Each row adds `values` at `places` of its group; both have a column for each row."""
            release, length = releases[name]
            start = 0 if pooled else rows.group * (length // len(self.groups))
            slots, weighed = np.broadcast_arrays(start + places, values / sizes)
            owners = np.broadcast_to(person, slots.shape).ravel()
            return release.answer_sparse(owners, slots.ravel(), weighed.ravel(), length)

        def deviations(centre: Floats, unit: Floats) -> Floats:
            """By number and row. A missing value has none."""
            values = np.array([rows.values[index] for index in self.edges])
            return np.nan_to_num((values - centre[:, None]) / unit[:, None]).clip(-1, 1)

        numbers = np.arange(len(self.edges))[:, None]
        if isinstance(query, NoisyTails):
            beyond = np.abs(deviations(query.centre, query.reach)) == 1
            return add("tails", numbers, beyond, pooled=True)
        if isinstance(query, NoisyMoments):
            means = add("means", numbers, deviations(query.centre, query.mean_width))
            squares = add("squares", numbers, deviations(query.centre, query.square_width) ** 2)
            return np.concatenate([means, squares])
        parts = [add("sizes", np.zeros(len(rows), np.int64))]
        for index, values in enumerate(rows.values):
            missing = np.isnan(values)
            if levels := len(self.variables[index].levels):
                parts.append(add(f"counts {index}", np.where(missing, levels, values).astype(int)))
                continue
            release, bins = releases[f"histogram {index}"][0], len(self.edges[index]) - 1
            bin_of = np.searchsorted(self.edges[index][1:-1], values, side="right")
            histogram = np.where(missing, -1, rows.group)
            parts += [
                add(f"counts {index}", missing.astype(np.int64)),
                running.answer(release, (len(self.groups), bins), histogram, bin_of, sizes),
            ]
        return np.concatenate(parts)

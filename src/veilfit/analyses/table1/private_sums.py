"""Everything that leaves a site for a private Table 1: noisy counts, tails and moments."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from veilfit.analyses.table1.model import BaselineModel, Cohort, Table1Keys
from veilfit.analyses.table1.spread import bin_edges
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.data import cells
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy import running_totals as running
from veilfit.privacy.bounds import clip_table, value_range, without_codes
from veilfit.privacy.mechanism import People, Release
from veilfit.sealing.fixed import Slots
from veilfit.sums import Reals, SiteContext
from veilfit.sums.noisy import Noised, NoisySum, PrivateModel

# How a number's part of the budget is split.
_PRESENT, _HISTOGRAM, _TAILS, _MEANS, _SQUARES = 0.08, 0.32, 0.1, 0.25, 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class _People(Cohort):
    people: People
    clipped: list[str]


class PrivateTable1(PrivateModel[Cohort], BaselineModel):
    def __init__(self, keys: Table1Keys, plan: Plan) -> None:
        super().__init__(keys, plan)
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
        self.sizes = {"numbers": len(self.edges)}

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *filter(None, [self.cluster])]))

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


class NoisyCounts(NoisySum, frozen=True):
    opens = (
        "noisy counts in each group, of its rows, of each level and of each numeric column's "
        "values, with their histogram"
    )

    @classmethod
    def weight_in(cls, model: PrivateTable1) -> float:
        """The groups' sizes and each variable weigh 1, over all the sums."""
        return len(model.variables) + 1 - len(model.edges) * (_TAILS + _MEANS + _SQUARES)

    def parts(self, model: PrivateTable1) -> dict[str, Noised]:
        groups = len(model.groups)
        found = {"sizes": Noised(groups)}
        for index, variable in enumerate(model.variables):
            if variable.levels:
                found[f"counts {index}"] = Noised(groups * (len(variable.levels) + 1))
            else:
                bins = len(model.edges[index]) - 1
                found[f"counts {index}"] = Noised(groups * 2, weight=_PRESENT)
                found[f"histogram {index}"] = Noised(groups * bins, running.bound(bins), _HISTOGRAM)
        return found

    def at_site(self, model: PrivateTable1, rows: _People, site: SiteContext) -> Slots:
        releases, groups = self.releases(model, site.roster), len(model.groups)
        parts = [_add(releases["sizes"], rows, rows.group, groups)]
        for index, values in enumerate(rows.values):
            missing, levels = np.isnan(values), len(model.variables[index].levels)
            # The last place counts those who miss the variable.
            places = (levels or 1) + 1
            place = np.where(missing, places - 1, values if levels else 0).astype(np.int64)
            parts.append(
                _add(
                    releases[f"counts {index}"], rows, rows.group * places + place, groups * places
                )
            )
            if not levels:
                edges, sizes = model.edges[index], running.rows_of_person(rows.people)
                bin_of = np.searchsorted(edges[1:-1], values, side="right")
                histogram, shape = np.where(missing, -1, rows.group), (groups, len(edges) - 1)
                parts.append(
                    running.answer(releases[f"histogram {index}"], shape, histogram, bin_of, sizes)
                )
        return np.concatenate(parts)


class _AboutCentres(NoisySum, frozen=True):
    centre: Annotated[Floats, Reals("numbers")]

    @classmethod
    def allowed(cls, model: PrivateTable1) -> int:
        return int(bool(model.edges))

    @classmethod
    def weight_in(cls, model: PrivateTable1) -> float:
        return len(model.edges) * cls.weight

    def deviations(self, model: PrivateTable1, rows: Cohort, unit: Floats) -> Floats:
        """By number and row. A missing value has none."""
        values = np.array([rows.values[index] for index in model.edges])
        return np.nan_to_num((values - self.centre[:, None]) / unit[:, None]).clip(-1, 1)


class NoisyTails(_AboutCentres, frozen=True):
    opens = "noisy counts of the people who lie far from the middle of each numeric column"
    weight = _TAILS
    reach: Annotated[Floats, Reals("numbers")]

    def parts(self, model: PrivateTable1) -> dict[str, Noised]:
        return {"tails": Noised(len(model.edges))}

    def at_site(self, model: PrivateTable1, rows: _People, site: SiteContext) -> Slots:
        beyond = np.abs(self.deviations(model, rows, self.reach)) == 1
        release, numbers = self.releases(model, site.roster)["tails"], len(model.edges)
        return _add(release, rows, np.arange(numbers)[:, None], numbers, beyond)


class NoisyMoments(_AboutCentres, frozen=True):
    opens = "noisy sums of each numeric column's deviations and of their squares, in each group"
    weight = _MEANS + _SQUARES
    # The units of the deviations.
    mean_width: Annotated[Floats, Reals("numbers")]
    square_width: Annotated[Floats, Reals("numbers")]

    def parts(self, model: PrivateTable1) -> dict[str, Noised]:
        length = len(model.groups) * len(model.edges)
        return {"means": Noised(length, weight=_MEANS), "squares": Noised(length, weight=_SQUARES)}

    def at_site(self, model: PrivateTable1, rows: _People, site: SiteContext) -> Slots:
        releases, numbers = self.releases(model, site.roster), len(model.edges)
        slots = rows.group * numbers + np.arange(numbers)[:, None]
        length = len(model.groups) * numbers
        means = self.deviations(model, rows, self.mean_width)
        squares = self.deviations(model, rows, self.square_width) ** 2
        pairs = (releases["means"], means), (releases["squares"], squares)
        return np.concatenate(
            [_add(release, rows, slots, length, values) for release, values in pairs]
        )


def _add(
    release: Release, rows: _People, slots: Ints, length: int, values: Floats | float = 1.0
) -> Slots:
    """Each row adds its column of `values` at its column of `slots`. A person counts once."""
    slots, weighed = np.broadcast_arrays(slots, values / running.rows_of_person(rows.people))
    owners = np.broadcast_to(rows.people.of_row, slots.shape).ravel()
    return release.answer_sparse(owners, slots.ravel(), weighed.ravel(), length)

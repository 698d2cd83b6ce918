"""A private Table 1, from one round of noisy sums. Variables share the budget equally."""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError, listing
from veilfit.models.base import Desk, Entry, Lead, Memory, Query
from veilfit.models.descriptive import baseline, running
from veilfit.models.descriptive.asking import opened
from veilfit.models.descriptive.baseline import ALL, FIGURES, BaselineModel, Cohort
from veilfit.models.descriptive.quartiles import SHARES
from veilfit.models.private.base import PrivateModel, Stage
from veilfit.plan.analyses.descriptive import Table1Analysis
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.schema import Plan
from veilfit.privacy.bounds import clip_table, value_range, without_codes
from veilfit.privacy.mechanism import People, Release
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots
from veilfit.tables import cells
from veilfit.tables.table import Table

BINS = 128
# A figure is withheld if what it rests on is within this many of its noise's SDs of zero.
_LEAST_SIGNAL = 3
# For a number z, scaled to [-1, 1]: 1 if it is missing, else 1, z and 2z^2 - 1.
_SUMS, _SUMS_BOUND = 4, math.sqrt(3)


class NoisyTable(Query, frozen=True):
    opens = (
        "in each group, with noise: its size, each level's count, and each number's count, sum, "
        "sum of squares and histogram"
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _People(Cohort):
    people: People
    clipped: list[str]


class PrivateTable1(PrivateModel[Cohort], BaselineModel):
    def __init__(self, analysis: Table1Analysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.ranges = {
            index: value_range(variable.node, plan.columns)
            for index, variable in enumerate(self.variables)
            if not variable.levels
        }
        for index, (low, high) in self.ranges.items():
            if low == high:
                raise PlanError(f"{self.variables[index].name} can only be {low:g}. Take it out.")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *filter(None, [self.cluster])]))

    @property
    def stages(self) -> dict[type[Query], Stage]:
        return {NoisyTable: Stage(1, 1)}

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

    def _releases(self, query: Query, roster: int) -> list[list[tuple[Release, int]]]:
        """With their lengths for one group: for the groups' sizes, then for each variable."""
        part = 1 / (len(self.variables) + 1)
        counts = self.release(query, 1, roster, part)
        number = [
            (self.release(query, _SUMS_BOUND, roster, part / 2), _SUMS),
            (self.release(query, running.bound(BINS), roster, part / 2), BINS),
        ]
        rest = [[(counts, len(v.levels) + 1)] if v.levels else number for v in self.variables]
        return [[(counts, 1)], *rest]

    def admit(self, query: Query, asked: Memory) -> int:
        lengths = [len(v.levels) + 1 if v.levels else _SUMS + BINS for v in self.variables]
        return len(self.groups) * (1 + sum(lengths))

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        assert isinstance(rows, _People)
        person, sizes = rows.people.of_row, running.rows_of_person(rows.people)

        def add(release: Release, width: int, places: Ints, values: Floats) -> Slots:
            """Each row adds `values` at `places` of its group; both have a column for each row."""
            slots, weighed = np.broadcast_arrays(rows.group * width + places, values / sizes)
            owners = np.broadcast_to(person, slots.shape).ravel()
            length = len(self.groups) * width
            return release.answer_sparse(owners, slots.ravel(), weighed.ravel(), length)

        ones, (first, *rest) = np.ones(len(rows)), self._releases(query, desk.roster)
        parts = [add(*first[0], np.zeros(len(rows), np.int64), ones)]
        for index, (values, releases) in enumerate(zip(rows.values, rest, strict=True)):
            if levels := len(self.variables[index].levels):
                parts.append(add(*releases[0], np.nan_to_num(values, nan=levels).astype(int), ones))
                continue
            (low, high), missing = self.ranges[index], np.isnan(values)
            z = np.nan_to_num(2 * (values - low) / (high - low) - 1).clip(-1, 1)
            sums = np.array([missing, ~missing, z, ~missing * (2 * z * z - 1)])
            bins = np.minimum((z + 1) / 2 * BINS, BINS - 1).astype(np.int64)
            shape, histogram = (len(self.groups), BINS), np.where(missing, -1, rows.group)
            parts += [
                add(*releases[0], np.arange(_SUMS)[:, None], sums),
                running.answer(releases[1][0], shape, histogram, bins, sizes),
            ]
        return np.concatenate(parts)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        query, groups = NoisyTable(), len(self.groups)
        total = yield from opened(query)
        found: list[list[dict[str, _Noisy]]] = []
        for releases in self._releases(query, roster):
            found.append([])
            for release, width in releases:
                part, total = np.split(total, [groups * width])
                found[-1].append(self._columns(release.open(part).reshape(groups, -1), release.sd))
        (sizes,), *rest = found
        variables = {
            variable.name: _levels(variable.levels, *parts)
            if variable.levels
            else _number(self.ranges[index], *parts)
            for index, (variable, parts) in enumerate(zip(self.variables, rest, strict=True))
        }
        warnings = []
        if faint := [name for name, entry in variables.items() if entry.pop("faint")]:
            warnings.append(
                f"Some figures of {listing(faint, 20)} are withheld, since the noise would swamp "
                "them. Use fewer variables or groups, narrower bounds or a larger epsilon."
            )
        return {
            "n": _count(sizes[ALL].values[0]),
            "by": self.by.name if self.by else None,
            "groups": {name: _count(size.values[0]) for name, size in sizes.items()},
            "noise_sd": {name: size.sd for name, size in sizes.items()},
            "variables": variables,
            "privacy": self.spend.entry(roster),
            "warnings": warnings,
        }

    def _columns(self, by_group: Floats, sd: float) -> dict[str, "_Noisy"]:
        columns = {ALL: _Noisy(by_group.sum(axis=0), sd * math.sqrt(len(by_group)))}
        return columns | {g: _Noisy(by_group[i], sd) for i, g in enumerate(self.groups) if self.by}


@dataclass(frozen=True)
class _Noisy:
    """One column's part of a release, and the SD of the noise in each value."""

    values: Floats
    sd: float


def _count(noisy: float) -> int:
    return max(0, round(noisy))


def _levels(levels: tuple[str, ...], columns: dict[str, _Noisy]) -> Entry:
    groups, tables, faint = {}, [], False
    for name, column in columns.items():
        counts = [_count(value) for value in column.values[:-1]]
        clear = column.values[:-1].sum() > max(
            len(levels), _LEAST_SIGNAL * column.sd * math.sqrt(len(levels))
        )
        percent = [100 * count / sum(counts) if clear else None for count in counts]
        groups[name] = {
            "missing": _count(column.values[-1]),
            "counts": dict(zip(levels, counts, strict=True)),
            "percent": dict(zip(levels, percent, strict=True)),
            "noise_sd": {"count": column.sd},
        }
        tables.append(counts)
        faint |= not clear
    smd = None if faint else baseline.level_difference(np.array(tables, float).T[:, 1:])
    return {"kind": "levels", "levels": list(levels), "groups": groups, "smd": smd, "faint": faint}


def _number(ends: tuple[float, float], sums: dict[str, _Noisy], bins: dict[str, _Noisy]) -> Entry:
    groups = {name: _figures(ends, sums[name], bins[name]) for name in sums}
    faint = any(None in figures.values() for figures in groups.values())
    pairs = np.array([(figures["mean"], figures["sd"]) for figures in groups.values()], float)
    return {
        "kind": "number",
        "groups": groups,
        "resolution": (ends[1] - ends[0]) / BINS,
        "smd": None if faint else baseline.number_difference(*pairs[1:].T),
        "faint": faint,
    }


def _figures(ends: tuple[float, float], sums: _Noisy, bins: _Noisy) -> Entry:
    missing, rows, first, second = sums.values.tolist()
    figures: Entry = dict.fromkeys(FIGURES) | {"n": _count(rows), "missing": _count(missing)}
    figures["noise_sd"] = noise = {"count": sums.sd}
    if rows < max(1.5, _LEAST_SIGNAL * sums.sd):
        return figures
    low, half = ends[0], (ends[1] - ends[0]) / 2
    mean, curve, unit = min(1, max(-1, first / rows)), second / rows, sums.sd / rows
    figures["mean"], noise["mean"] = low + half * (mean + 1), half * unit * math.hypot(1, mean)
    variance = min(1, (curve + 1) / 2) - mean**2
    variance_noise = unit * math.hypot(1 / 2, 2 * mean, 2 * mean**2 - curve / 2)
    if variance > _LEAST_SIGNAL * variance_noise:
        figures["sd"] = half * math.sqrt(variance * rows / (rows - 1))
        noise["sd"] = half * variance_noise / (2 * math.sqrt(variance))
    below = np.concatenate([[0], running.rising(running.totals(bins.values))])
    # A quartile needs a quarter of the rows to stand out from the noise in a running total.
    if rows / 4 > 2 * (total_noise := bins.sd * running.bound(BINS)):
        edges = np.linspace(*ends, BINS + 1)
        for key, share in SHARES.items():
            ranks = share * rows + np.array([-1, 0, 1]) * math.hypot(total_noise, share * sums.sd)
            lower, figures[key], upper = np.interp(ranks, below, edges).tolist()
            noise[key] = (upper - lower) / 2
    return figures

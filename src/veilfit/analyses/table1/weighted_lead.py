"""The lead's half of a weighted Table 1. Means and SDs are those of R's survey package.

It has no medians: the weights below two neighbouring cuts could differ by one person's.
"""

import math

import numpy as np

from veilfit.analyses.table1 import lead as plain
from veilfit.analyses.table1.differences import level_difference, number_difference
from veilfit.analyses.table1.figures import Summary
from veilfit.analyses.table1.result import ALL, Levels, LevelsCell, Number, NumberCell, Table1Result
from veilfit.analyses.table1.weighted_sums import TabulateAll, Weigh, WeightedTable1
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import listing
from veilfit.display.result import Figure
from veilfit.privacy.merging import is_small
from veilfit.sums import Inputs, Lead, ask


def lead(model: WeightedTable1, inputs: Inputs) -> Lead[Table1Result]:
    found, least = plain.tabulated(model, (yield from ask(TabulateAll()))), model.rules.min_cell
    yield from plain.find_moments(model, found)
    summaries = [found[index] for index in sorted(found)]
    levels, places = [], []
    for index, summary in enumerate(summaries):
        if summary.levels:
            weighed = np.flatnonzero(_weighed_levels(summary, least)).tolist()
            levels += [(index, level) for level in weighed]
        else:
            places += [(index, group) for group in _weighed_groups(summary)]
    centre, sd = np.array([summaries[i].moments[g] for i, g in places]).reshape(-1, 2).T
    scale = np.where(sd > 0, sd, 1)
    total = yield from ask(Weigh(_pairs(levels), _pairs(places), centre, scale))

    weights = [np.full(summary.counts[:, :-1].shape, np.nan) for summary in summaries]
    for (index, level), by_group in zip(levels, total.levels, strict=True):
        weights[index][level] = by_group
    moments = np.full((len(summaries), len(model.groups), 3), np.nan)
    for place, (weight, first, second), *frame in zip(
        places, total.powers, centre, scale, strict=True
    ):
        mean = first / weight
        variance = max(second / weight - mean**2, 0)
        moments[place] = weight, frame[0] + frame[1] * mean, frame[1] ** 2 * variance

    columns = {ALL: len(model.groups)}
    columns |= {name: index for index, name in enumerate(model.groups) if model.by}
    variables: dict[str, Number | Levels] = {
        variable.name: _levels(summary, weights[index], total.groups, columns)
        if summary.levels
        else _number(summary, moments[index], columns)
        for index, (variable, summary) in enumerate(zip(model.variables, summaries, strict=True))
    }
    counts, sizes = inputs.counts, [*model.group_sizes.tolist(), inputs.counts.rows]
    weighted = [*total.groups.tolist(), float(total.groups.sum())]
    return Table1Result(
        n=counts.rows,
        left_out=None if is_small(counts.left_out, least) else counts.left_out,
        by=model.by.name if model.by else None,
        groups={name: sizes[column] for name, column in columns.items()},
        weighted_n={name: weighted[column] for name, column in columns.items()},
        variables=variables,
        warnings=_warnings(variables, least),
    )


def _pairs(pairs: list[tuple[int, int]]) -> Ints:
    return np.array(pairs, np.int64).reshape(-1, 2)


def _weighed_levels(summary: Summary, min_cell: int) -> Bools:
    """Those shown in every column. Subtraction gives the others' sum, so that must not be small."""
    shown, counts = np.asarray(~summary.hidden.any(axis=1)), summary.counts[:, :-1]
    for level in np.flatnonzero(shown & counts.any(axis=1)):
        if is_small(counts[~shown].sum(axis=0), min_cell).any():
            shown[level] = False
    return shown


def _weighed_groups(summary: Summary) -> list[int]:
    """A group's weight, less that of those with a value, is that of those who miss it."""
    groups = range(summary.counts.shape[1] - 1)
    return [g for g in groups if g in summary.moments and not summary.hidden[:, g].any()]


def _levels(summary: Summary, weights: Floats, sizes: Floats, columns: dict[str, int]) -> Levels:
    """`weights` is by level and group, and ends in a row for those who miss the variable."""
    table, groups = np.vstack([weights[:-1], sizes - weights[-1]]), {}
    table = np.column_stack([table, table.sum(axis=1)])
    for name, column in columns.items():
        *people, missing = summary.shown_counts(column)
        own, with_value = table[:-1, column], table[-1, column]
        percent = 100 * own / (with_value if summary.counts[:-1, column].any() else np.nan)
        groups[name] = LevelsCell(
            missing,
            dict(zip(summary.levels, people, strict=True)),
            dict(zip(summary.levels, map(_figure, percent), strict=True)),
            weighted=dict(zip(summary.levels, map(_figure, own), strict=True)),
        )
    smd = None if np.isnan(weights[:-1]).any() else level_difference(weights[:-1])
    return Levels(levels=list(summary.levels), groups=groups, smd=smd)


def _number(summary: Summary, moments: Floats, columns: dict[str, int]) -> Number:
    """`moments` has each group's weight, weighted mean and weighted variance."""
    rows = summary.counts[0]
    weight, mean, variance = moments[rows[:-1] > 0].T
    overall = np.full(3, np.nan)
    if len(weight):
        overall[1] = weight @ mean / weight.sum()
        overall[2] = weight @ (variance + (mean - overall[1]) ** 2) / weight.sum()
    _, means, variances = np.vstack([moments, overall]).T
    sds = np.sqrt(variances * rows / np.where(rows > 1, rows - 1, np.nan))
    groups = {}
    for name, column in columns.items():
        present, missing = summary.shown_counts(column)
        groups[name] = NumberCell(present, missing, _figure(means[column]), _figure(sds[column]))
    compared = np.flatnonzero(rows[:-1])
    return Number(groups=groups, smd=number_difference(means[compared], sds[compared]))


def _figure(value: float) -> Figure:
    return None if math.isnan(value) else float(value)


def _warnings(variables: dict[str, Number | Levels], min_cell: int) -> list[str]:
    def is_withheld(cell: NumberCell | LevelsCell) -> bool:
        if isinstance(cell, NumberCell):
            return cell.mean is None and cell.n != 0
        return None in (cell.weighted or {}).values()

    names = [name for name, own in variables.items() if any(map(is_withheld, own.groups.values()))]
    said = (
        f"Figures of {listing(names, 20)} are withheld, since they would give the weight of fewer "
        f"than min_cell = {min_cell} people who have some value or miss it. Merge levels, or leave "
        "out those who miss it by [[eligibility]]."
    )
    return [said] * bool(names)

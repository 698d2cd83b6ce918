"""The lead's half of an exact Table 1: it counts, and asks for sums only where it can show them."""

from collections import defaultdict
from collections.abc import Container, Mapping

import numpy as np

from veilfit.analyses.table1 import few_values, quartiles
from veilfit.analyses.table1.figures import Summary, level_figures, number_figures
from veilfit.analyses.table1.quartiles import Bracket, Search
from veilfit.analyses.table1.result import ALL, Levels, Number, Table1Result
from veilfit.analyses.table1.sums import CountLevels, Narrow, Summarise, Table1, Tabulate
from veilfit.analyses.table1.withholding import hide_in_table
from veilfit.common.arrays import Bools, Ints
from veilfit.common.errors import listing
from veilfit.plan.formula import columns_of
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sums import Inputs, Lead, ask
from veilfit.sums.fields import UNCOUNTED
from veilfit.sums.moments import PooledMoments


def lead(model: Table1, inputs: Inputs) -> Lead[Table1Result]:
    found = yield from summarise_numbers(model)
    found |= yield from summarise_levels(model)
    return write_up(model, found, inputs.counts)


def summarise_numbers(model: Table1, measured: Container[int] = ()) -> Lead[dict[int, Summary]]:
    """With the levels tied to them. A number of 0s and 1s gets levels, unless it is `measured`."""
    if not model.numbers:
        return {}
    found = tabulated(model, (yield from ask(Tabulate())), measured)
    yield from find_moments(model, found)
    yield from _find_quartiles(model, found)
    return found


def summarise_levels(model: Table1) -> Lead[dict[int, Summary]]:
    """No query may follow, since the lead alone sees these counts."""
    if not model.other_levels:
        return {}
    found = _levels(model, model.other_levels, (yield from ask(CountLevels())))
    _withhold_linked(model, found)
    return found


def write_up(model: Table1, found: dict[int, Summary], counts: GateCounts) -> Table1Result:
    summaries = [found[index] for index in sorted(found)]
    columns = {ALL: len(model.groups)}
    columns |= {name: index for index, name in enumerate(model.groups) if model.by}
    sizes, unlisted = _with_overall(model.group_sizes), np.append(model.unlisted, False)
    variables = {
        variable.name: (level_figures if summary.levels else number_figures)(summary, columns)
        for variable, summary in zip(model.variables, summaries, strict=True)
    }
    return Table1Result(
        n=counts.rows,
        left_out=None if is_small(counts.left_out, model.rules.min_cell) else counts.left_out,
        by=model.by.name if model.by else None,
        groups={name: None if unlisted[i] else int(sizes[i]) for name, i in columns.items()},
        variables=variables,
        warnings=_warnings(model, summaries, variables),
    )


def tabulated(
    model: Table1, total: Tabulate.Total, measured: Container[int] = ()
) -> dict[int, Summary]:
    """The numbers, and the levels that are tied to them."""
    found = _levels(model, model.tied_levels, total.levels)
    found |= {index: _number(model, index, total, index in measured) for index in model.numbers}
    _withhold_linked(model, found)
    return found


def _levels(model: Table1, which: list[int], counts: Ints) -> dict[int, Summary]:
    found = {}
    for index in which:
        levels = model.variables[index].levels
        own, counts = np.split(counts, [len(levels)])
        found[index] = _counted(model, own, levels)
    return found


def _number(model: Table1, index: int, total: Tabulate.Total, measured: bool) -> Summary:
    place, min_cell = model.numbers.index(index), model.rules.min_cell
    present, ones = model.present[index], total.ones[place]
    if present.any() and (ones != UNCOUNTED).all() and not measured:
        return _counted(model, np.array([present - ones, ones]), ("0", "1"))
    summary, fits = _counted(model, present[None]), np.flatnonzero(~total.too_few_places[place])
    summary.decimals = int(fits[0]) if len(fits) else None
    summary.revealing = [
        block
        for block, not_zero in enumerate(total.not_zero[place])
        if is_small(not_zero, min_cell)
        or few_values.has_small_count(total.by_value[place, block], min_cell)
    ]
    return summary


def _counted(model: Table1, known: Ints, levels: tuple[str, ...] = ()) -> Summary:
    """Subtraction gives the unlisted groups' sum, so that is guarded in their place."""
    counts = _with_overall(np.vstack([known, model.group_sizes - known.sum(axis=0)]))
    unlisted = np.append(model.unlisted, False)
    table = np.column_stack([counts[:, unlisted].sum(axis=1), counts[:, ~unlisted]])
    guarded, hidden = hide_in_table(table, model.rules.min_cell), np.ones(counts.shape, bool)
    hidden[:, ~unlisted] = guarded[:, 1:]
    small = is_small(table, model.rules.min_cell)
    return Summary(counts, levels, hidden, bool(small[:-1].any()), bool(small[-1].any()))


def _withhold_linked(model: Table1, summaries: dict[int, Summary]) -> None:
    """A column's mean, or other cuts of it, could give back the counts that are withheld."""
    sources = [set(columns_of([variable.node])) for variable in model.variables]
    grouping = set(columns_of([model.formula.response]) if model.unlisted.any() else ())
    guarded: list[tuple[set[str], Summary]] = []
    # The first use of a column stays: one with a small level, or else one with levels.
    order = sorted(
        ((sources[index], summaries[index]) for index in sorted(summaries)),
        key=lambda pair: (
            not pair[1].small_level,
            not pair[1].small_missing,
            not pair[1].levels,
        ),
    )
    for columns, summary in order:
        summary.linked = bool(columns & grouping) or any(
            columns & theirs and _could_give_back(summary, other) for theirs, other in guarded
        )
        if summary.linked:
            summary.hidden[:] = True
        if summary.small_level or summary.small_missing:
            guarded.append((columns, summary))


def find_moments(model: Table1, summaries: dict[int, Summary]) -> Lead[None]:
    shown = {index: _shown(model, index, summaries[index]) for index in model.numbers}
    # The last block serves only to complete the overall column.
    wanted = [
        (index, int(block))
        for index, columns in shown.items()
        for block in np.flatnonzero(columns & (model.blocks[index].people > 0))
    ]
    if not wanted:
        return
    total = yield from ask(Summarise(*map(np.array, zip(*wanted, strict=True))))
    sums: dict[int, dict[int, PooledMoments]] = defaultdict(dict)
    for (index, block), part in zip(wanted, total, strict=True):
        sums[index][block] = part
    for index, by_column in sums.items():
        summary = summaries[index]
        by_column[len(model.groups)] = PooledMoments(
            fixed.total([part.total for part in by_column.values()])
        )
        for column in np.flatnonzero(shown[index]).tolist():
            rows = int(summary.counts[0, column])
            mean, sd = (found.item() for found in by_column[column].mean_and_sd(rows))
            summary.moments[column] = mean, sd
            assured = int(model.blocks[index].assured[column])
            names = quartiles.allowed(assured, model.rules.min_cell)
            if names and (model.by or column == len(model.groups)):
                summary.searches[column] = Search(names, rows, mean, sd, summary.decimals)


def _shown(model: Table1, index: int, summary: Summary) -> Bools:
    """The columns that get a mean. The overall one, less the groups, would give any other."""
    shown = model.blocks[index].assured > 0
    if summary.levels or summary.linked:
        shown[:] = False
    elif summary.revealing:
        shown[[*summary.revealing, -1]] = False
    return shown


def _find_quartiles(model: Table1, summaries: dict[int, Summary]) -> Lead[None]:
    for _ in range(quartiles.ROUNDS):
        wanted: dict[tuple[int, int, float, float], list[Bracket]] = defaultdict(list)
        for index, summary in summaries.items():
            for column, search in summary.searches.items():
                for bracket in search.unsettled:
                    wanted[index, column, bracket.low, bracket.high].append(bracket)
        if not wanted:
            return
        answers = yield from ask(Narrow(*map(np.array, zip(*wanted, strict=True))))
        for ((*_, low, high), brackets), below in zip(wanted.items(), answers, strict=True):
            for bracket in brackets:
                bracket.narrow(quartiles.cuts_between(low, high), below)


def _warnings(
    model: Table1, summaries: list[Summary], variables: Mapping[str, Number | Levels]
) -> list[str]:
    rule, warnings = f"min_cell = {model.rules.min_cell}", []
    named = dict(zip(variables, summaries, strict=True))
    if groups := [model.groups[index] for index in np.flatnonzero(model.unlisted)]:
        warnings.append(
            f"The groups {listing(groups)} are withheld: those below {rule}, and any that "
            "would give them back. Merging groups may help."
        )
    if names := [name for name, s in named.items() if s.small_level or s.small_missing]:
        warnings.append(
            f"Cells of {listing(names, 20)} are withheld: counts below {rule}, of missing "
            "values too, and figures that would give them back."
        )
    if names := [name for name, summary in named.items() if summary.linked]:
        warnings.append(
            f"All of {listing(names)} is withheld, since it comes from a column whose small "
            "cells it could give back. Use that column once."
        )
    if names := [name for name, s in named.items() if s.revealing and not s.linked]:
        warnings.append(
            f"Figures of {listing(names, 20)} are withheld where nearly everyone shares a few "
            f"values, since the mean and SD would give back a count below {rule}. Describe it "
            "by levels, with C() or a comparison."
        )
    if names := [name for name, found in variables.items() if _lacks_quartile(found)]:
        warnings.append(
            f"Medians or quartiles of {listing(names, 20)} are withheld where fewer than "
            f"{rule} people may lie on one side of them."
        )
    if names := [name for name, found in variables.items() if found.smd_infinite]:
        warnings.append(
            f"The standardised difference of {listing(names, 20)} is infinite, since two "
            "groups have no value of it in common."
        )
    return warnings


def _with_overall(counts: Ints) -> Ints:
    return np.concatenate([counts, counts.sum(axis=-1, keepdims=True)], axis=-1)


def _could_give_back(summary: Summary, other: Summary) -> bool:
    """A number tells nothing of `other`'s missing counts if it withholds the same ones."""
    same_gaps = (summary.hidden[-1] == other.hidden[-1]).all()
    return bool(other.small_level or summary.levels or not same_gaps)


def _lacks_quartile(variable: Number | Levels) -> bool:
    cells = variable.groups.values() if isinstance(variable, Number) else ()
    return any(cell.mean is not None and None in (cell.q1, cell.median, cell.q3) for cell in cells)

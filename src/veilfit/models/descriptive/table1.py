"""The lead's half of an exact Table 1: it counts, and asks for sums only where it can show them."""

from collections import defaultdict

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import listing
from veilfit.models import moments
from veilfit.models.base import Entry, Lead
from veilfit.models.descriptive import few_values, quartiles
from veilfit.models.descriptive.asking import opened
from veilfit.models.descriptive.baseline import ALL
from veilfit.models.descriptive.quartiles import SHARES, Bracket, Search
from veilfit.models.descriptive.table1_figures import Summary, level_figures, number_figures
from veilfit.models.descriptive.table1_site import (
    BLOCK_SLOTS,
    PLACES,
    Narrow,
    Summarise,
    Table1Site,
    Tabulate,
)
from veilfit.models.descriptive.withholding import hide_in_table
from veilfit.plan.formula import columns_of
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots


class Table1(Table1Site):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        total = yield from opened(Tabulate())
        parts = np.split(total, np.cumsum(self.lengths[:-1], dtype=np.int64))
        summaries = [self._summary(index, part) for index, part in enumerate(parts)]
        self._withhold_linked(summaries)
        yield from self._find_moments(summaries)
        yield from self._find_quartiles(summaries)
        columns = {ALL: len(self.groups)}
        columns |= {name: index for index, name in enumerate(self.groups) if self.by}
        sizes, unlisted = _with_overall(self.sizes), np.append(self.unlisted, False)
        variables = {
            variable.name: (level_figures if summary.levels else number_figures)(summary, columns)
            for variable, summary in zip(self.variables, summaries, strict=True)
        }
        return {
            "n": counts.rows,
            "left_out": None if is_small(counts.left_out, self.rules.min_cell) else counts.left_out,
            "by": self.by.name if self.by else None,
            "groups": {name: None if unlisted[i] else int(sizes[i]) for name, i in columns.items()},
            "variables": variables,
            "warnings": self._warnings(summaries, variables),
        }

    def _summary(self, index: int, total: Slots) -> Summary:
        groups, min_cell = len(self.groups), self.rules.min_cell
        if levels := self.variables[index].levels:
            return self._counted(fixed.decode_counts(total).reshape(-1, groups), levels)
        places, binary, by_block = np.split(total, [PLACES, PLACES + groups])
        present, ones = self.present[index], fixed.decode_counts(binary)
        if present.any() and (ones >= 0).all():
            return self._counted(np.array([present - ones, ones]), ("0", "1"))
        summary, fits = (
            self._counted(present[None]),
            np.flatnonzero(fixed.decode_counts(places) == 0),
        )
        summary.decimals = int(fits[0]) if len(fits) else None
        summary.revealing = [
            block
            for block, part in enumerate(by_block.reshape(groups + 1, BLOCK_SLOTS, -1))
            if is_small(fixed.decode_counts(part[:1]), min_cell).any()
            or few_values.has_small_count(part[1:], min_cell)
        ]
        return summary

    def _counted(self, known: Ints, levels: tuple[str, ...] = ()) -> Summary:
        """Subtraction gives the unlisted groups' sum, so that is guarded in their place."""
        counts = _with_overall(np.vstack([known, self.sizes - known.sum(axis=0)]))
        unlisted = np.append(self.unlisted, False)
        table = np.column_stack([counts[:, unlisted].sum(axis=1), counts[:, ~unlisted]])
        guarded, hidden = hide_in_table(table, self.rules.min_cell), np.ones(counts.shape, bool)
        hidden[:, ~unlisted] = guarded[:, 1:]
        small = is_small(table, self.rules.min_cell)
        return Summary(counts, levels, hidden, bool(small[:-1].any()), bool(small[-1].any()))

    def _withhold_linked(self, summaries: list[Summary]) -> None:
        """A column's mean, or other cuts of it, could give back the counts that are withheld."""
        sources = [set(columns_of([variable.node])) for variable in self.variables]
        grouping = set(columns_of([self.formula.response]) if self.unlisted.any() else ())
        guarded: list[tuple[set[str], Summary]] = []
        # The first use of a column stays: one with a small level, or else one with levels.
        order = sorted(
            zip(sources, summaries, strict=True),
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

    def _find_moments(self, summaries: list[Summary]) -> Lead[None]:
        shown = {index: self._shown(index, summaries[index]) for index in self.numbers}
        # The last block serves only to complete the overall column.
        wanted = [
            (index, int(block))
            for index, columns in shown.items()
            for block in np.flatnonzero(columns & (self.blocks[index].people > 0))
        ]
        if not wanted:
            return
        total = yield from opened(Summarise(*map(np.array, zip(*wanted, strict=True))))
        sums: dict[int, dict[int, Slots]] = defaultdict(dict)
        for (index, block), part in zip(wanted, np.split(total, len(wanted)), strict=True):
            sums[index][block] = part
        for index, by_column in sums.items():
            summary = summaries[index]
            by_column[len(self.groups)] = fixed.total(list(by_column.values()))
            for column in np.flatnonzero(shown[index]).tolist():
                rows = int(summary.counts[0, column])
                mean, sd = (
                    found.item() for found in moments.pooled_moments(by_column[column], rows)
                )
                summary.moments[column] = mean, sd
                assured = int(self.blocks[index].assured[column])
                names = quartiles.allowed(assured, self.rules.min_cell)
                if names and (self.by or column == len(self.groups)):
                    summary.searches[column] = Search(names, rows, mean, sd, summary.decimals)

    def _shown(self, index: int, summary: Summary) -> Bools:
        """The columns that get a mean. The overall one, less the groups, would give any other."""
        shown = self.blocks[index].assured > 0
        if summary.levels or summary.linked:
            shown[:] = False
        elif summary.revealing:
            shown[[*summary.revealing, -1]] = False
        return shown

    def _find_quartiles(self, summaries: list[Summary]) -> Lead[None]:
        for _ in range(quartiles.ROUNDS):
            wanted: dict[tuple[int, int, float, float], list[Bracket]] = defaultdict(list)
            for index, summary in enumerate(summaries):
                for column, search in summary.searches.items():
                    for bracket in search.unsettled:
                        wanted[index, column, bracket.low, bracket.high].append(bracket)
            if not wanted:
                return
            total = yield from opened(Narrow(*map(np.array, zip(*wanted, strict=True))))
            answers = fixed.decode_counts(total).reshape(len(wanted), -1)
            for ((*_, low, high), brackets), below in zip(wanted.items(), answers, strict=True):
                for bracket in brackets:
                    bracket.narrow(quartiles.cuts_between(low, high), below)

    def _warnings(self, summaries: list[Summary], variables: Entry) -> list[str]:
        rule, warnings = f"min_cell = {self.rules.min_cell}", []
        named = dict(zip(variables, summaries, strict=True))
        if groups := [self.groups[index] for index in np.flatnonzero(self.unlisted)]:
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
        if names := [name for name, found in variables.items() if found["smd_infinite"]]:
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


def _lacks_quartile(variable: Entry) -> bool:
    described = [found for found in variable["groups"].values() if found.get("mean") is not None]
    return any(found[name] is None for found in described for name in SHARES)

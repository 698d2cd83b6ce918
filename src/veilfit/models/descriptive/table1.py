"""The lead's half of an exact Table 1: it withholds what is small, then finds the quartiles."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from veilfit.arrays import Bools, Ints
from veilfit.errors import listing
from veilfit.models import moments
from veilfit.models.base import Entry, Lead
from veilfit.models.descriptive import baseline, quartiles
from veilfit.models.descriptive.asking import opened
from veilfit.models.descriptive.baseline import ALL, FIGURES
from veilfit.models.descriptive.quartiles import Bracket, Search
from veilfit.models.descriptive.table1_site import SHAPES, Narrow, Table1Site, Tabulate
from veilfit.models.descriptive.withholding import hide_in_column, hide_in_table
from veilfit.plan.formula import columns_of
from veilfit.privacy.rules import Counts
from veilfit.sums import fixed
from veilfit.sums.fixed import Slots


@dataclass
class _Summary:
    """One variable's totals. The last column of each array is everyone."""

    # By level and column. A number has one level: those who have a value.
    counts: Ints
    levels: tuple[str, ...] = ()
    hidden: Bools = field(init=False)
    # The columns that show nothing at all.
    closed: Bools = field(init=False)
    # For a number, by column: the mean and the sample SD; the quartiles.
    moments: dict[int, tuple[float, float]] = field(default_factory=dict)
    searches: dict[int, Search] = field(default_factory=dict)


class Table1(Table1Site):
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        assert counts is not None
        total = yield from opened(Tabulate())
        first, *parts = np.split(total, np.cumsum(self.lengths[:-1]))
        sizes = _with_overall(fixed.decode_counts(first))
        unlisted = hide_in_column(sizes[:-1], self.rules.min_cell)
        unlisted = np.append(sizes[:-1] >= 0 if unlisted is None else unlisted, False)
        summaries = [self._summary(index, part) for index, part in enumerate(parts)]
        own = [self._withhold(summary, unlisted) for summary in summaries]
        linked = self._withhold_linked(summaries, own, bool(unlisted.any()))
        yield from self._find_quartiles(summaries)
        columns = {ALL: len(self.groups)}
        columns |= {name: index for index, name in enumerate(self.groups) if self.by}
        return {
            "n": counts.rows,
            "left_out": counts.left_out,
            "by": self.by.name if self.by else None,
            "groups": {name: None if unlisted[i] else int(sizes[i]) for name, i in columns.items()},
            "variables": {
                variable.name: (_levels if summary.levels else _number)(summary, sizes, columns)
                for variable, summary in zip(self.variables, summaries, strict=True)
            },
            "warnings": self._warnings(unlisted, own, linked),
        }

    def _summary(self, index: int, total: Slots) -> _Summary:
        groups, cuts = len(self.groups), len(quartiles.FIRST_CUTS)
        if levels := self.variables[index].levels:
            return _Summary(_with_overall(fixed.decode_counts(total).reshape(-1, groups)), levels)
        binary, *fits = (fixed.decode_counts(total[:SHAPES]) == 0).tolist()
        by_group = list(total[SHAPES:].reshape(groups, -1, 4))
        sums = [part[cuts:] for part in by_group]
        below = _with_overall(np.column_stack([fixed.decode_counts(p[:cuts]) for p in by_group]))
        present = below[-1]
        if binary and present.any():
            zeros = below[np.searchsorted(quartiles.FIRST_CUTS, 0)]
            return _Summary(np.array([zeros, present - zeros]), ("0", "1"))
        summary, decimals = _Summary(present[None]), fits.index(True) if any(fits) else None
        for column, part in enumerate([*sums, fixed.total(sums)]):
            if rows := int(present[column]):
                mean, sd = (found.item() for found in moments.pooled_moments(part, rows))
                sample_sd = sd * math.sqrt(rows / (rows - 1)) if rows > 1 else math.nan
                summary.moments[column] = mean, sample_sd
                summary.searches[column] = Search(below[:, column], mean, sd, decimals)
        return summary

    def _withhold(self, summary: _Summary, unlisted: Bools) -> bool:
        """Returns whether the variable has small cells of its own.

        Subtraction gives the unlisted groups' sum, so that is guarded as a group in their place.
        """
        counts, listed = summary.counts, np.flatnonzero(~unlisted)
        table = np.column_stack([counts[:, unlisted].sum(axis=1), counts[:, listed]])
        hidden, closed = hide_in_table(table, self.rules.min_cell)
        summary.hidden, summary.closed = np.ones(counts.shape, bool), unlisted.copy()
        summary.hidden[:, listed], summary.closed[listed] = hidden[:, 1:], closed[1:]
        return bool(hidden.any())

    def _withhold_linked(self, summaries: list[_Summary], own: list[bool], by: bool) -> list[str]:
        """A column's mean, or other cuts of it, could give back the counts that are withheld."""
        sources = [set(columns_of([variable.node])) for variable in self.variables]
        guarded = set(columns_of([self.formula.response]) if by else ())
        linked = []
        for index in sorted(range(len(own)), key=lambda index: not own[index]):
            if sources[index] & guarded:
                summaries[index].hidden[:] = summaries[index].closed[:] = True
                linked.append(self.variables[index].name)
            if own[index]:
                guarded |= sources[index]
        return linked

    def _find_quartiles(self, summaries: list[_Summary]) -> Lead[None]:
        for _ in range(quartiles.ROUNDS):
            wanted: dict[tuple[int, int, float, float], list[Bracket]] = defaultdict(list)
            for index, summary in enumerate(summaries):
                for column, search in summary.searches.items():
                    if not summary.closed[column] and (self.by or column == len(self.groups)):
                        for bracket in search.unsettled:
                            wanted[index, column, bracket.low, bracket.high].append(bracket)
            if not wanted:
                return
            total = yield from opened(Narrow(*map(np.array, zip(*wanted, strict=True))))
            answers = fixed.decode_counts(total).reshape(len(wanted), -1)
            for ((*_, low, high), brackets), below in zip(wanted.items(), answers, strict=True):
                for bracket in brackets:
                    bracket.narrow(quartiles.cuts_between(low, high), below)

    def _warnings(self, unlisted: Bools, own: list[bool], linked: list[str]) -> list[str]:
        rule, warnings = f"min_cell = {self.rules.min_cell}", []
        if groups := [self.groups[index] for index in np.flatnonzero(unlisted)]:
            warnings.append(
                f"The groups {listing(groups)} are withheld: those below {rule}, and any that "
                "would give them back. Merging groups may help."
            )
        if names := [v.name for v, small in zip(self.variables, own, strict=True) if small]:
            warnings.append(
                f"Cells of {listing(names, 20)} are withheld: those below {rule}, and others that "
                "would give them back. Merging levels may help. The coordinator saw them all."
            )
        if linked:
            warnings.append(
                f"All of {listing(linked)} is withheld, since it comes from a column whose small "
                "cells it could give back. Use that column once."
            )
        return warnings


def _with_overall(counts: Ints) -> Ints:
    return np.concatenate([counts, counts.sum(axis=-1, keepdims=True)], axis=-1)


def _levels(summary: _Summary, sizes: Ints, columns: dict[str, int]) -> Entry:
    groups = {}
    for name, column in columns.items():
        present = int(summary.counts[:, column].sum())
        counts = {
            level: None if summary.hidden[row, column] else int(summary.counts[row, column])
            for row, level in enumerate(summary.levels)
        }
        groups[name] = {
            "missing": None if summary.closed[column] else int(sizes[column]) - present,
            "counts": counts,
            "percent": {
                level: None if count is None or not present else 100 * count / present
                for level, count in counts.items()
            },
        }
    smd = baseline.level_difference(summary.counts[:, :-1].astype(float))
    return {
        "kind": "levels",
        "levels": list(summary.levels),
        "groups": groups,
        "smd": None if summary.hidden.any() else smd,
    }


def _number(summary: _Summary, sizes: Ints, columns: dict[str, int]) -> Entry:
    groups, resolution = {}, 0.0
    for name, column in columns.items():
        groups[name] = figures = dict.fromkeys(FIGURES)
        if summary.closed[column]:
            continue
        present = int(summary.counts[0, column])
        figures.update(n=present, missing=int(sizes[column]) - present)
        if present:
            (mean, sd), search = summary.moments[column], summary.searches[column]
            figures.update(search.quartiles(), mean=mean, sd=None if math.isnan(sd) else sd)
            resolution = max(resolution, search.resolution)
    # The last of these is everyone.
    pairs = np.array(list(summary.moments.values())[:-1]).reshape(-1, 2)
    smd = None if summary.closed.any() else baseline.number_difference(*pairs.T)
    return {"kind": "number", "groups": groups, "resolution": resolution, "smd": smd}

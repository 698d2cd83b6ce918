"""An amendment's analyses against those whose totals are already open.

Sites add up the differences under their masks, as they do within a study. An old analysis can
leave no row out any more, so where the two differ by a few people the new one is refused.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Bools, Ints
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.expressions import type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.syntax import Node, column
from veilfit.privacy.merging import is_small
from veilfit.privacy.overlap import UNDECIDED, RowSet
from veilfit.privacy.rosters import LEAST_SITES
from veilfit.privacy.twins import are_of_one_kind, by_sources, summed_terms
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.study import EarlierStudy, Study
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Flags

OPENS = (
    "by how many people an analysis's rows, or two versions of a column, differ from those of an "
    "earlier study, at how many sites, and whether any earlier row, or any whole site, is left out"
)


class _Sets(NamedTuple):
    old_study: EarlierStudy
    new: RowSet
    old: RowSet
    # Whether the old set summed every column that the new one does.
    repeats: bool = False

    @property
    def of_undecided(self) -> bool:
        return UNDECIDED in (self.new.number, self.old.number)


class _Versions(NamedTuple):
    old_study: EarlierStudy
    new: Node
    old: Node


class Verdict(NamedTuple):
    reason: str
    # Otherwise the analysis only has a few rows more, which it may yet leave out for common rows.
    final: bool = True


@dataclass(frozen=True)
class Comparisons:
    """Those of one exact analysis. They follow from the study alone."""

    study: Study
    analysis: int

    def __len__(self) -> int:
        """In slots."""
        return 2 * len(self._sets) + len(self._versions) + 2 * len(self._by_site)

    def at_site(self, rows: SiteRows) -> Slots:
        differences = [self._difference(sets, rows) for sets in self._sets]
        by_site = [self._site_difference(sets, rows) for sets in self._by_site]
        counts = [people for people, _ in differences]
        counts += [self._apart(versions, rows) for versions in self._versions]
        counts += [sites for sites, _ in by_site]
        flags = Flags().pack([flag for _, flag in (*differences, *by_site)])
        return np.concatenate([fixed.encode_integers(counts), flags])

    def judge(self, total: Slots) -> Verdict | None:
        lengths = len(self._sets), len(self._versions), len(self._by_site), len(self._sets)
        people, apart, sites, lacking, whole = np.split(
            fixed.decode_integers(total), np.cumsum(lengths)
        )
        least = self.study.plan.rules.min_cell
        if exposing := self._exposing_sites(sites, whole != 0):
            return Verdict(self._few_sites(exposing))
        for versions, count in zip(self._versions, apart, strict=True):
            if is_small(count, least):
                return Verdict(self._close_versions(versions))
        people = people + np.array(list(map(self._rows_before, self._sets)), np.int64)
        found = list(zip(self._sets, people, lacking != 0, strict=True))
        # A set that is summed just as before shows nothing new.
        repeated = {sets.new for sets, count, _ in found if sets.repeats and not count}
        verdicts = [
            Verdict(self._close_rows(sets, bool(lacks)), bool(lacks))
            for sets, count, lacks in found
            if is_small(count, least) and sets.new not in repeated
        ]
        return max(verdicts, key=lambda verdict: verdict.final, default=None)

    def _difference(self, sets: _Sets, rows: SiteRows) -> tuple[int, bool]:
        """The people whom only one set has, and whether the new one lacks any."""
        new, before = rows.numbered(sets.new), rows.earlier.get(sets.old_study.name)
        old = before.numbered(sets.old) if before else np.arange(0)
        if sets.of_undecided:
            differing = np.intersect1d(new, old, assume_unique=True)
            lacks = sets.new.number == UNDECIDED and len(differing) > 0
        else:
            differing = np.setxor1d(new, old, assume_unique=True)
            lacks = len(differing) > len(new) - len(old)
        people = rows.people_among(differing, self.analysis)
        if before:
            people = min(people, before.people_among(differing, sets.old.analysis))
            if self._rows_before(sets):
                people -= len(before.numbered(RowSet(sets.old.analysis, 0)))
        return people, lacks

    def _rows_before(self, sets: _Sets) -> int:
        """Where sites were dropped, their rows are the old total less what the others had."""
        if sets.of_undecided or not sets.old_study.dropped:
            return 0
        return dict(sets.old_study.account.opened.rows).get(sets.old.analysis, 0)

    def _site_difference(self, sets: _Sets, rows: SiteRows) -> tuple[int, bool]:
        """1 if the two sets differ here, and whether only one of them has any row here."""
        new, before = rows.numbered(sets.new), rows.earlier.get(sets.old_study.name)
        old = before.numbered(sets.old) if before else np.arange(0)
        differs = int(len(np.setxor1d(new, old, assume_unique=True)) > 0)
        if before and self._sites_before(sets):
            differs -= len(before.numbered(RowSet(sets.old.analysis, 0))) > 0
        return differs, (len(new) > 0) != (len(old) > 0)

    def _sites_before(self, sets: _Sets) -> int:
        """Where sites were dropped, those with rows are the old count less the others'."""
        old_study = sets.old_study
        counted = dict(old_study.account.opened.sites).get(sets.old.analysis, 0)
        return counted if old_study.dropped else 0

    def _exposing_sites(self, sites: Ints, whole: Bools) -> _Sets | None:
        """Two sets that differ at one or two sites only, and there by some site's every row."""
        found = [
            (sets, count + (self._sites_before(sets) or len(sets.old_study.dropped)), flag)
            for sets, count, flag in zip(self._by_site, sites, whole, strict=True)
        ]
        repeated = {sets.new for sets, count, _ in found if sets.repeats and not count}
        for sets, count, flag in found:
            few = 0 < count < LEAST_SITES and sets.new not in repeated
            if few and (flag or sets.old_study.dropped):
                return sets
        return None

    def _apart(self, versions: _Versions, rows: SiteRows) -> int:
        used: Ints = rows.numbered(RowSet(self.analysis, 0))
        new = rows.values_of(versions.new)[used]
        old = rows.earlier[versions.old_study.name].values_of(versions.old)[used]
        people = rows.people_among(used[(new < old) | (new > old)], self.analysis)
        return min(people, self.study.plan.rules.min_cell)

    @cached_property
    def _sets(self) -> list[_Sets]:
        return self._sharing if self.study.plan.rules.min_cell > 1 else []

    @cached_property
    def _by_site(self) -> list[_Sets]:
        """A roster counts a site that has no usable row, and subtraction does not."""
        if self.study.plan.rules.allow_site_results:
            return []
        levels = self.study.models[self.analysis].level_sets
        return [
            sets
            for sets in self._sharing
            if not (sets.of_undecided or sets.new.number in levels)
            and sets.old.number not in sets.old_study.study.models[sets.old.analysis].level_sets
        ]

    @cached_property
    def _sharing(self) -> list[_Sets]:
        return [
            sets
            for old_study in self.study.compared
            for old in old_study.account.opened.counted
            for sets in self._sets_with(old_study, old)
        ]

    def _sets_with(self, old_study: EarlierStudy, old: int) -> Iterator[_Sets]:
        study, before, new = self.study, old_study.study, self.analysis
        ours, theirs = _sources(study, new), _sources(before, old)
        subsets = study.cohort_counts.subsets, before.cohort_counts.subsets
        subset, old_subset = subsets[0].get(new), subsets[1].get(old)
        # Everyone, less the men, less the women, is the one person whose sex is missing.
        splits = subset != old_subset and len({*subsets[0].values(), *subsets[1].values()}) > 1
        for (i, columns), (j, old_columns) in product(enumerate(ours), enumerate(theirs)):
            if columns & old_columns:
                yield _Sets(old_study, RowSet(new, i), RowSet(old, j), columns <= old_columns)
                if splits and subset:
                    yield _Sets(old_study, RowSet(new, UNDECIDED), RowSet(old, j))
                if splits and old_subset:
                    yield _Sets(old_study, RowSet(new, i), RowSet(old, UNDECIDED))
        if subset != old_subset and ours and theirs and ours[0] & theirs[0]:
            for level in before.models[old].level_sets if subset else ():
                yield _Sets(old_study, RowSet(new, 0), RowSet(old, level))
            for level in study.models[new].level_sets if old_subset else ():
                yield _Sets(old_study, RowSet(new, level), RowSet(old, 0))

    @cached_property
    def _versions(self) -> list[_Versions]:
        """Under another roster, subtraction needs both versions in this plan, where it is found."""
        found = []
        for old_study in self.study.compared if self.study.plan.rules.min_cell > 1 else ():
            before, counted = old_study.study, old_study.account.opened.counted
            if not (old_study.dropped or old_study.added):
                pairs = _versions_of(self.study, self.analysis, before, counted)
                found += [_Versions(old_study, new, old) for new, old in pairs]
        return found

    def _close_rows(self, sets: _Sets, lacks: bool) -> str:
        """`lacks` is whether the new set lacks some of the old one's rows."""
        before, least = sets.old_study.study, self.study.plan.rules.min_cell
        old, new = before.models[sets.old.analysis], self.study.models[self.analysis]
        if lacks:
            known = {*old.columns, *self.study.cohort_counts.cohort.derived}
            name = _example(name for name in new.columns if name not in known)
            way_on = (
                "if a new column has a few missing cells, state a fill value under [derive], as "
                f"in {name}_filled = 'ifelse(is.na({name}), 0, {name})'"
            )
        else:
            name = _example(name for name in old.columns if name not in new.columns)
            way_on = (
                "if the old analysis left out a few rows with a missing cell, leave them out "
                f"here too, as in subset = '!is.na({name})'"
            )
        return (
            f"Its rows differ from those of {old.name!r} in {sets.old_study} by fewer than "
            f"min_cell = {least} people. Those totals are already open, so subtraction would show "
            f"them. Amend the study again, to use the same rows: {way_on}. Or lower min_cell under "
            "[rules], which every steward must approve."
        )

    def _close_versions(self, versions: _Versions) -> str:
        return (
            f"Its {versions.new.typed!r} parts from {versions.old.typed!r} in {versions.old_study} "
            f"for fewer than min_cell = {self.study.plan.rules.min_cell} people. Those totals are "
            "already open, so subtraction would show them. Use it as it was, or lower min_cell "
            "under [rules], which every steward must approve."
        )

    def _few_sites(self, sets: _Sets) -> str:
        old = sets.old_study.study.models[sets.old.analysis]
        return (
            f"Its rows differ from those of {old.name!r} in {sets.old_study} at fewer than "
            f"{LEAST_SITES} sites, one of which has usable rows in only one of the two. So "
            "subtraction would show those sites' own sums. Use columns that every site records, "
            "change more sites, or set allow_site_results = true under [rules]."
        )


def _example(names: Iterable[str]) -> str:
    return next((name for name in names if name.isidentifier()), "x")


def _sources(study: Study, analysis: int) -> list[set[str]]:
    """For each of its sets of rows, the sites' own columns behind those that it sums."""
    cohort = study.cohort_counts.cohort
    return [set(cohort.sources(own)) for own in study.models[analysis].summed_columns]


def _summed(study: Study, analyses: list[int]) -> list[str]:
    return sorted({n for i in analyses for own in study.models[i].summed_columns for n in own})


def _versions_of(
    study: Study, analysis: int, before: Study, counted: list[int]
) -> Iterator[tuple[Node, Node]]:
    """Columns and terms of one kind that are made from the same column, in different ways."""
    columns = list(map(column, _summed(study, [analysis])))
    old_columns = list(map(column, _summed(before, counted)))
    terms = summed_terms(study.plan.analysis[analysis])
    old_terms = [term for index in counted for term in summed_terms(before.plan.analysis[index])]
    ours, theirs = study.cohort_counts.cohort, before.cohort_counts.cohort
    pairs = [
        (new, old)
        for new, old in (product(columns, old_columns) if ours.derived or theirs.derived else ())
        if not set(ours.sources([new.value])).isdisjoint(theirs.sources([old.value]))
    ]
    alike = by_sources(old_terms, theirs)
    for sources, own in by_sources(terms, ours).items():
        pairs += [p for p in product(own, alike[sources]) if {n.kind for n in p} != {"column"}]
    for new, old in pairs:
        kinds = type_of(new, study.plan.columns), type_of(old, before.plan.columns)
        if are_of_one_kind(*kinds) and _recipe(study, new) != _recipe(before, old):
            yield new, old


def _recipe(study: Study, node: Node) -> list[object]:
    """All that makes it of the sites' cells. A plain column's missing codes only choose rows."""
    cohort, names = study.cohort_counts.cohort, columns_of([node])
    steps = [step.typed for name in names for step in cohort.steps_to(name)]
    steps += [node.typed] * (node.kind != "column")
    codes = [study.plan.columns.get(n, UNDECLARED).missing for n in cohort.sources(names)]
    return [*steps, *codes] if steps else []

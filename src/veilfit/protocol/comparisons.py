"""An amendment's analyses against those whose totals are already open.

Sites add up the differences under their masks, as they do within a study. An old analysis can
leave no row out any more, so where the two differ by a few people the new one is refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Ints
from veilfit.plan.expressions import DATE, type_of
from veilfit.plan.syntax import column
from veilfit.privacy.merging import is_small
from veilfit.privacy.overlap import UNDECIDED, RowSet
from veilfit.privacy.rosters import LEAST_SITES
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.study import EarlierStudy, Study
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Flags

OPENS = (
    "by how many people an analysis's rows, or two versions of a column, differ from those of an "
    "earlier study, and whether any earlier row is now left out"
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
    new: str
    old: str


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
        return 2 * len(self._sets) + len(self._versions) + len(self._grown)

    def at_site(self, rows: SiteRows) -> Slots:
        differences = [self._difference(sets, rows) for sets in self._sets]
        counts = [people for people, _ in differences]
        counts += [self._apart(versions, rows) for versions in self._versions]
        has_rows = len(rows[self.analysis]) > 0
        counts += [has_rows and old.name not in rows.earlier for old in self._grown]
        lacking = Flags().pack([lacks for _, lacks in differences])
        return np.concatenate([fixed.encode_integers(counts), lacking])

    def judge(self, total: Slots) -> Verdict | None:
        ends = np.cumsum([len(self._sets), len(self._versions), len(self._grown)])
        people, apart, added, lacking = np.split(fixed.decode_integers(total), ends)
        least = self.study.plan.rules.min_cell
        for old_study, sites in zip(self._grown, added, strict=True):
            if 0 < sites + len(old_study.dropped) < LEAST_SITES:
                return Verdict(self._few_sites(old_study))
        for versions, count in zip(self._versions, apart, strict=True):
            if is_small(count, least):
                return Verdict(self._close_versions(versions))
        people = people + np.array(list(map(self._rows_before, self._sets)), np.int64)
        found = list(zip(self._sets, people, lacking != 0, strict=True))
        # A set that is summed just as before shows nothing new.
        repeated = {sets.new for sets, count, _ in found if sets.repeats and not count}
        verdicts = [
            Verdict(self._close_rows(sets), bool(lacks))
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

    def _apart(self, versions: _Versions, rows: SiteRows) -> int:
        used: Ints = rows.numbered(RowSet(self.analysis, 0))
        new = rows.values_of(versions.new)[used]
        old = rows.earlier[versions.old_study.name].values_of(versions.old)[used]
        people = rows.people_among(used[(new < old) | (new > old)], self.analysis)
        return min(people, self.study.plan.rules.min_cell)

    @cached_property
    def _sets(self) -> list[_Sets]:
        if self.study.plan.rules.min_cell == 1:
            return []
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
            if old_study.dropped or old_study.added or not _derives(self.study, before):
                continue
            names = product(_summed(self.study, [self.analysis]), _summed(before, counted))
            found += [
                _Versions(old_study, new, old)
                for new, old in names
                if _are_versions(self.study, new, before, old)
            ]
        return found

    @cached_property
    def _grown(self) -> list[EarlierStudy]:
        """Three added sites are one, if two of them have no usable row."""
        if self.study.plan.rules.allow_site_results:
            return []
        ours = set[str]().union(*_sources(self.study, self.analysis))
        return [
            old
            for old in self.study.compared
            if len(old.added) >= LEAST_SITES
            and old.account.opened.counted
            and ours & old.study.exact_columns
        ]

    def _close_rows(self, sets: _Sets) -> str:
        before, least = sets.old_study.study, self.study.plan.rules.min_cell
        old = before.models[sets.old.analysis]
        known = {*old.columns, *self.study.cohort_counts.cohort.derived}
        added = [name for name in self.study.models[self.analysis].columns if name not in known]
        name = next((name for name in added if name.isidentifier()), "x")
        return (
            f"Its rows differ from those of {old.name!r} in {sets.old_study} by fewer than "
            f"min_cell = {least} people. Those totals are already open, so subtraction would show "
            "them. Amend the study again, to use the same rows: if a new column has a few missing "
            f"cells, state a fill value under [derive], as in {name}_filled = "
            f"'ifelse(is.na({name}), 0, {name})'. Or lower min_cell under [rules], which every "
            "steward must approve."
        )

    def _close_versions(self, versions: _Versions) -> str:
        return (
            f"Its column {versions.new!r} parts from {versions.old!r} in {versions.old_study} for "
            f"fewer than min_cell = {self.study.plan.rules.min_cell} people. Those totals are "
            "already open, so subtraction would show them. Use the column as it was, or lower "
            "min_cell under [rules], which every steward must approve."
        )

    def _few_sites(self, old_study: EarlierStudy) -> str:
        return (
            f"Fewer than {LEAST_SITES} of the sites that were added since {old_study} have a "
            "usable row, so subtraction would show their own sums. Add more sites, or set "
            "allow_site_results = true under [rules]."
        )


def _sources(study: Study, analysis: int) -> list[set[str]]:
    """For each of its sets of rows, the sites' own columns behind those that it sums."""
    cohort = study.cohort_counts.cohort
    return [set(cohort.sources(own)) for own in study.models[analysis].summed_columns]


def _summed(study: Study, analyses: list[int]) -> list[str]:
    return sorted({n for i in analyses for own in study.models[i].summed_columns for n in own})


def _derives(*studies: Study) -> bool:
    return any(study.plan.derive for study in studies)


def _are_versions(study: Study, new: str, before: Study, old: str) -> bool:
    """Whether two columns of one kind are made from the same column, in different ways."""
    ours, theirs = study.cohort_counts.cohort, before.cohort_counts.cohort
    if set(ours.sources([new])).isdisjoint(theirs.sources([old])):
        return False
    if [s.typed for s in ours.steps_to(new)] == [s.typed for s in theirs.steps_to(old)]:
        return False
    first = type_of(column(new), study.plan.columns)
    second = type_of(column(old), before.plan.columns)
    return len(first.levels) == len(second.levels) and (first == DATE) == (second == DATE)

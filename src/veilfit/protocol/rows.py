"""A site's rows as each analysis uses them, less those that the gate leaves out for common rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data import cells
from veilfit.data.cohort import SiteCohort, values
from veilfit.data.hashing import EXACT_BELOW
from veilfit.data.large import Streamed
from veilfit.data.plausible import require_plausible
from veilfit.data.subset import by_position, changed, without_rows
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.syntax import Node
from veilfit.privacy.overlap import UNDECIDED, Differences, Pair, RowSet
from veilfit.privacy.twins import Twins
from veilfit.protocol.cohort_counts import SiteCounts
from veilfit.protocol.study import Study
from veilfit.sums.chunks import Prepared

# A column by which an amendment and its earlier studies know a row, whatever each leaves out.
_ROW_KEY = "(row key)"


class SiteRows:
    """Making one checks the table against every analysis. It is indexed by analysis."""

    def __init__(self, study: Study, table: Table, amended: bool = False) -> None:
        """`amended` is for the rows of an earlier study, as an amendment is compared with them."""
        self._study = study
        table = _with_row_keys(table) if study.compared else table
        plan, counts = study.plan, study.cohort_counts
        cohort = SiteCohort(plan, table, (name for model in study.models for name in model.columns))
        compares = sum(model.gated for model in study.models) > 1 or any(counts.twins)
        compares |= any(model.compares_own_rows or model.nested_sets for model in study.models)
        compares |= amended or bool(study.compared)
        self._prepared = []
        for keys, model in zip(plan.analysis, study.models, strict=True):
            own = cohort.rows_of(keys)
            self._prepared.append(Prepared(model, own, compares))
            require_plausible(own, plan, model.name, model.columns)
        self.cohort = SiteCounts(counts, cohort)
        # Positions are those in the table of eligible rows.
        if compares:
            self._table, self._everyone = cohort.eligible, cohort.everyone
        # By analysis: the positions in the table of the rows that it could use, but leaves out.
        self._dropped: dict[int, Ints] = defaultdict(lambda: np.arange(0))
        self._passes = 0
        # By fingerprint, for the earlier studies in which this site was asked for counts.
        self.earlier: dict[str, SiteRows] = {}
        for old in study.answered_by(table.site):
            self.earlier[old.name] = SiteRows(old.study, table, amended=True)
            self.earlier[old.name].make_common(old.account.opened.pairs)

    def __getitem__(self, analysis: int) -> Prepared:
        return self._prepared[analysis]

    def __iter__(self) -> Iterator[Prepared]:
        return iter(self._prepared)

    def dropped(self, analysis: int) -> int:
        return len(self._dropped[analysis])

    def people_dropped(self, analysis: int) -> int:
        dropped, cluster = self._dropped[analysis], self._study.cohort_counts.cluster
        return self._people(dropped, cluster) if len(dropped) else 0

    def people_apart(self, analysis: int) -> list[int]:
        """For each of the analysis's twins, the people in whom they differ, up to min_cell."""
        plan, found = self._study.plan, []
        cluster = plan.analysis[analysis].person_column
        for twins in self._study.cohort_counts.twins[analysis]:
            used = self._used_rows(analysis)[0]
            apart = by_position(self._table, partial(_apart, twins, plan.columns))
            found.append(min(self._people(used[apart[used]], cluster), plan.rules.min_cell))
        return found

    def numbered(self, row_set: RowSet) -> Ints:
        """Its rows, by numbers that are the same in an amendment and its earlier studies."""
        if row_set.number == UNDECIDED:
            return np.asarray(self._eligible_numbers[np.isnan(self._subsets[row_set.analysis])])
        return self._eligible_numbers[self._used_rows(row_set.analysis)[row_set.number]]

    def people_among(self, numbers: Ints, analysis: int) -> int:
        if not (len(numbers) and (name := self._study.plan.analysis[analysis].person_column)):
            return len(numbers)
        declared = self._study.plan.columns.get(name, UNDECLARED)
        people = self._by_number(cells.identifiers(self._everyone.gathering([]), name, declared))
        return len(np.unique(people[numbers], equal_nan=False))

    def values_of(self, node: Node) -> Floats:
        """A column or a term, by those numbers."""
        read = partial(values, node, self._study.plan.columns)
        return self._by_number(by_position(self._everyone.gathering([]), read))

    def _by_number(self, of_everyone: Floats) -> Floats:
        return of_everyone[np.argsort(self._all_keys, kind="stable")]

    @cached_property
    def _all_keys(self) -> Ints:
        return by_position(self._everyone, _row_keys)

    @cached_property
    def _eligible_numbers(self) -> Ints:
        """A row's number is the rank of its key. Equal rows of a database share a key."""
        keys = by_position(self._table, _row_keys)
        order = np.argsort(keys, kind="stable")
        repeat = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
        numbers = np.empty(len(keys), np.int64)
        numbers[order] = np.searchsorted(np.sort(self._all_keys), keys[order]) + repeat
        return numbers

    def _people(self, rows: Ints, cluster: str | None) -> int:
        return len(np.unique(self._clusters[cluster][rows], equal_nan=False) if cluster else rows)

    def differ_by_subset(self, pairs: list[Pair]) -> list[bool]:
        """For each pair, whether a subset leaves out some row in which its sets differ."""
        differences = self._differences(pairs)
        return [
            any(np.isin(differences.rows(pair), self._outside(own.analysis)).any() for own in pair)
            for pair in pairs
        ]

    def _outside(self, analysis: int) -> Ints:
        """The rows that the analysis's subset leaves out."""
        subset = self._subsets.get(analysis)
        return np.arange(0) if subset is None else np.flatnonzero(subset != 1)

    @cached_property
    def _subsets(self) -> dict[int, Floats]:
        """By analysis, its subset's value in each row."""
        cohort, index = self._study.cohort_counts.cohort, self._study.index
        return {
            index[name]: by_position(self._table, partial(values, node, self._study.plan.columns))
            for name, node in cohort.subsets.items()
        }

    def people_between(self, pairs: Mapping[int, list[Pair]]) -> dict[int, list[int]]:
        """For each pair, the people whose rows only one of its two sets has."""
        differences = self._differences([pair for own in pairs.values() for pair in own])

        def people(pair: Pair) -> int:
            named = {self._study.plan.analysis[i].person_column for i, _ in pair}
            return differences.people(pair, [self._clusters[name] for name in named if name])

        return {analysis: list(map(people, own)) for analysis, own in pairs.items()}

    def make_common(self, passes: Sequence[list[Pair]]) -> None:
        """In each pass, both analyses of each pair leave out the rows in which they differ."""
        for pairs in passes[self._passes :]:
            differences, differing = self._differences(pairs), defaultdict(list)
            for pair in pairs:
                for analysis, _ in pair:
                    differing[analysis].append(differences.rows(pair))
            for analysis in self._study.sources_first:
                # An analysis has no row that its source leaves out.
                for source in self._study.models[analysis].sources.values():
                    differing[analysis] += differing[self._study.index[source.name]]
                if rows := differing[analysis]:
                    self._drop(analysis, np.concatenate(rows))
            self._passes += 1

    def _drop(self, analysis: int, rows: Ints) -> None:
        if len(rows := np.intersect1d(rows, self._used_rows(analysis)[0])):
            self._dropped[analysis] = np.union1d(self._dropped[analysis], rows)
            table = without_rows(self._table, self._absent(analysis))
            self._prepared[analysis] = Prepared(self._study.models[analysis], table, True)

    def _absent(self, analysis: int) -> Ints:
        return np.union1d(self._dropped[analysis], self._outside(analysis))

    def _used_rows(self, analysis: int) -> list[Ints]:
        kept = np.delete(np.arange(self._table.row_count), self._absent(analysis))
        return [kept[rows] for rows in self[analysis].used_rows()]

    def _differences(self, pairs: list[Pair]) -> Differences:
        sets = {
            RowSet(analysis, index): rows
            for analysis in {row_set.analysis for pair in pairs for row_set in pair}
            for index, rows in enumerate(self._used_rows(analysis))
        }
        for own in {pair[1] for pair in pairs if pair[1].number == UNDECIDED}:
            sets[own] = np.flatnonzero(np.isnan(self._subsets[own.analysis]))
        return Differences(sets, self._table.row_count)

    @cached_property
    def _clusters(self) -> dict[str, Floats]:
        plan = self._study.plan
        names = {keys.person_column for keys in plan.analysis if keys.epsilon is None}
        return {
            name: cells.identifiers(self._table, name, plan.columns.get(name, UNDECLARED))
            for name in filter(None, names)
        }


def _with_row_keys(table: Table) -> Table:
    def keyed(chunk: Table) -> Table:
        keys = table.sort_keys(chunk) if isinstance(table, Streamed) else np.arange(chunk.row_count)
        frame = chunk.frame.copy(deep=False)
        frame[_ROW_KEY] = (keys % EXACT_BELOW).astype(np.int64)
        return chunk.with_frame(frame)

    return changed(table, keyed)


def _row_keys(chunk: Table) -> Ints:
    return chunk.frame[_ROW_KEY].to_numpy(np.int64)


def _apart(twins: Twins, dictionary: Dictionary, table: Table) -> Bools:
    # A cell that cannot be read is in a row that its analysis does not use.
    table = table.gathering([])
    if twins.condition:
        return np.asarray(values(twins.condition, dictionary, table) == 1)
    first, second = (values(node, dictionary, table) for node in twins[:2])
    return np.asarray((first < second) | (first > second))

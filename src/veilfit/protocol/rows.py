"""A site's rows as each analysis uses them, less those that the gate leaves out for common rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.data import cells
from veilfit.data.plausible import require_plausible
from veilfit.data.subset import without_rows
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED
from veilfit.privacy.overlap import Differences, Pair, RowSet
from veilfit.protocol.study import Study
from veilfit.sums.chunks import Prepared


class SiteRows:
    """Making one checks the table against every analysis. It is indexed by analysis."""

    def __init__(self, study: Study, table: Table) -> None:
        self._study = study
        compares = sum(model.gated for model in study.models) > 1
        self._prepared = [Prepared(model, table, compares) for model in study.models]
        for model in study.models:
            require_plausible(table, study.plan, model.name, model.columns)
        if compares:
            self._table = table
        # By analysis: the positions in the table of the rows that it could use, but leaves out.
        self._dropped: dict[int, Ints] = defaultdict(lambda: np.arange(0))
        self._passes = 0

    def __getitem__(self, analysis: int) -> Prepared:
        return self._prepared[analysis]

    def __iter__(self) -> Iterator[Prepared]:
        return iter(self._prepared)

    def dropped(self, analysis: int) -> int:
        return len(self._dropped[analysis])

    def people_between(self, pairs: Mapping[int, list[Pair]]) -> dict[int, list[int]]:
        """For each pair, the people whose rows only one of its two sets has."""
        differences = self._differences([pair for own in pairs.values() for pair in own])

        def people(pair: Pair) -> int:
            named = {getattr(self._study.plan.analysis[i], "cluster", None) for i, _ in pair}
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
            table = without_rows(self._table, self._dropped[analysis])
            self._prepared[analysis] = Prepared(self._study.models[analysis], table, True)

    def _used_rows(self, analysis: int) -> list[Ints]:
        kept = np.delete(np.arange(self._table.row_count), self._dropped[analysis])
        return [kept[rows] for rows in self[analysis].used_rows()]

    def _differences(self, pairs: list[Pair]) -> Differences:
        sets = {
            RowSet(analysis, index): rows
            for analysis in {row_set.analysis for pair in pairs for row_set in pair}
            for index, rows in enumerate(self._used_rows(analysis))
        }
        return Differences(sets, self._table.row_count)

    @cached_property
    def _clusters(self) -> dict[str, Floats]:
        plan = self._study.plan
        names = {getattr(keys, "cluster", None) for keys in plan.analysis if keys.epsilon is None}
        return {
            name: cells.identifiers(self._table, name, plan.columns.get(name, UNDECLARED))
            for name in filter(None, names)
        }

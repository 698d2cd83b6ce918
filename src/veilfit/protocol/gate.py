"""The gate: masked totals that every party adds, and applies the rules to, by itself.

It counts the sites with a usable row. If there are enough, it makes the rows of analyses common
where they nearly are. Only then does it count the people in each cell.
"""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, product

import numpy as np

from veilfit.common.errors import AnalysisRefused
from veilfit.data.harmonisation import Gap
from veilfit.privacy.merging import is_small
from veilfit.privacy.overlap import (
    UNDECIDED,
    OneSided,
    Pair,
    RowSet,
    SubsetAndLevel,
    compared_pairs,
    own_pairs,
    undecided_pairs,
)
from veilfit.privacy.rules import GateCounts, require_usable_rows
from veilfit.protocol import segments
from veilfit.protocol.cohort_counts import CohortTotals
from veilfit.protocol.comparisons import Comparisons, Verdict
from veilfit.protocol.earlier import Opened
from veilfit.protocol.messages import Tally
from veilfit.protocol.rows import SiteRows
from veilfit.protocol.study import Study
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sealing.scheme import MasksAlone
from veilfit.sums import Flags

# Leaving rows out changes other differences, so they are counted again, up to this often.
MOST_PASSES = 20
# In place of an analysis's index: the part of a round that is about the whole study.
COHORT = -1


class Step(enum.Enum):
    """A round of the gate, as what it opens."""

    SITES = "how many sites have a usable row (every party sees this)"
    DIFFERENCES = (
        "by how many people the rows of two analyses that share a column differ (every party sees "
        "this)"
    )
    COUNTS = "the counts of rows, events and levels that the rules need (every party sees these)"


def most_rounds(study: Study) -> dict[Step, int]:
    """How often each step may be taken."""
    passes = {Step.DIFFERENCES: MOST_PASSES} if Gate.replay(study).compares else {}
    return {Step.SITES: 1, **passes, Step.COUNTS: 1}


@dataclass(frozen=True)
class Gate:
    study: Study
    # The analyses that the next round counts for. The gate is over when there are none.
    waiting: list[int]
    cohort: CohortTotals
    # With earlier studies, by analysis.
    comparisons: dict[int, Comparisons]
    step: Step = Step.SITES
    # Each round's totals, by analysis: all that a party stores.
    totals: list[dict[int, bytes]] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    sites: dict[int, int] = field(default_factory=dict)
    # For each pass so far, the sets of rows that differed by a few people.
    passes: list[list[Pair]] = field(default_factory=list)
    passed: dict[int, GateCounts | None] = field(default_factory=dict)
    refused: dict[int, AnalysisRefused] = field(default_factory=dict)
    # The analyses that left rows out for those.
    reduced: frozenset[int] = frozenset()

    @classmethod
    def replay(cls, study: Study, totals: Sequence[dict[int, bytes]] = ()) -> "Gate":
        gated = [index for index, model in enumerate(study.models) if model.gated]
        exempt = {index: None for index, model in enumerate(study.models) if not model.gated}
        comparisons = {index: Comparisons(study, index) for index in gated}
        cohort = CohortTotals(study.cohort_counts)
        gate = cls(study, gated, cohort, comparisons, passed=dict(exempt))
        for opened in totals:
            gate = gate._judge(opened)
        return gate

    @cached_property
    def pairs(self) -> dict[int, list[Pair]]:
        """With min_cell = 1 no difference is too small, so none is opened."""
        compared = self.study.plan.rules.min_cell > 1
        models, counts = self.study.models, self.study.cohort_counts
        columns = {
            i: [set(counts.cohort.sources(own)) for own in models[i].summed_columns * compared]
            if counts.cohort.derived
            else models[i].summed_columns * compared
            for i in self.waiting
        }
        found = compared_pairs(columns)
        for i in (i for i in self.waiting if models[i].compares_own_rows):
            found[i] += own_pairs(i, columns[i])
        for i in self.waiting if compared else ():
            found[i] += [OneSided(RowSet(i, a), RowSet(i, b)) for a, b in models[i].nested_sets]
        found = {i: pairs + undecided_pairs(pairs, counts.subsets) for i, pairs in found.items()}
        for i, j in product(self.waiting, counts.subsets) if compared else ():
            other_rows = j in found and counts.subsets[j] != counts.subsets.get(i)
            if other_rows and models[i].level_sets and columns[i][0] & columns[j][0]:
                levels = (RowSet(i, number) for number in models[i].level_sets)
                found[j] += [SubsetAndLevel(RowSet(j, 0), level) for level in levels]
        return found

    @property
    def compares(self) -> bool:
        return any(self.pairs[i] or len(self.comparisons[i]) for i in self.waiting)

    @cached_property
    def opened(self) -> Opened:
        """With what its next round asks, if it has one."""
        counted = self.waiting if self.step is Step.COUNTS else []
        if Step.COUNTS in self.steps:
            counted = [index for index in self.totals[-1] if index != COHORT]
        passed = {index: counts for index, counts in self.passed.items() if counts}
        return Opened.of(counted, passed, self.passes if counted else [])

    def _across_subsets(self, analysis: int) -> list[Pair]:
        """Its pairs whose two analyses have different subsets."""
        subsets = self.study.cohort_counts.subsets
        return [
            (a, b)
            for a, b in self.pairs[analysis]
            if b.number != UNDECIDED and subsets.get(a.analysis) != subsets.get(b.analysis)
        ]

    @property
    def parts(self) -> list[int]:
        """What the next round has a vector for."""
        about_cohort = self.step is not Step.DIFFERENCES and self.study.cohort_counts.opens
        return self.waiting + [COHORT] * bool(self.waiting and about_cohort)

    def gave_way_to(self, analysis: int) -> list[int]:
        """The analyses for whose sake this one left rows out: itself, if for its subgroups."""
        pairs = [{a.analysis, b.analysis} for close in self.passes for a, b in close]
        sources = {self.study.index[own.name] for own in self.study.models[analysis].builds_on}
        own = {analysis, *sources}
        others = {other for pair in pairs if own & pair for other in pair - {analysis}}
        if any(not isinstance(pair, OneSided) for pair in self._close_within(analysis)):
            others.add(analysis)
        return sorted(others) if analysis in self.reduced else []

    def had_rare_gaps(self, analysis: int) -> bool:
        """Whether it left out rows whose missing values too few people share."""
        return any(isinstance(pair, OneSided) for pair in self._close_within(analysis))

    def _close_within(self, analysis: int) -> list[Pair]:
        pairs = (pair for close in self.passes for pair in close)
        return [pair for pair in pairs if pair[0].analysis == pair[1].analysis == analysis]

    def counts(self, rows: SiteRows) -> tuple[list[Slots], list[str]]:
        """A site's vector for each of `parts`, and what to tell its steward."""
        if self.step is Step.COUNTS:
            return self._last_counts(rows)
        if self.step is Step.SITES:
            vectors = [[len(rows[i]) > 0] for i in self.waiting] + [rows.cohort.first()]
            return list(map(fixed.encode_integers, vectors[: len(self.parts)])), []
        people, found = rows.people_between(self.pairs), []
        for index in self.waiting:
            by_subset = Flags().pack(rows.differ_by_subset(self._across_subsets(index)))
            counts = fixed.encode_integers([len(rows[index]) > 0, *people[index]])
            with_earlier = self.comparisons[index].at_site(rows)
            found.append(np.concatenate([counts, by_subset, with_earlier]))
        return found, []

    def _last_counts(self, rows: SiteRows) -> tuple[list[Slots], list[str]]:
        vectors = []
        for index in self.waiting:
            head = fixed.encode_integers([rows.dropped(index), *rows.people_apart(index)])
            vectors.append(np.concatenate([head, rows[index].gate_counts()]))
        gaps = list(rows.cohort.gaps(self.cohort.figures))
        whole = [int(gap >= least) for least in (Gap.FAR, Gap.GROSS) for gap, _ in gaps]
        if self.study.cohort_counts.has_flow:
            whole += map(rows.people_dropped, self.waiting)
        vectors.append(fixed.encode_integers(whole))
        return vectors[: len(self.parts)], [note for _, note in gaps if note]

    def advance(self, tallies: Sequence[Tally]) -> "Gate":
        """Raises ValueError unless the tallies add up."""
        lengths = segments.agreed_lengths(tallies, len(self.parts))
        total, _ = MasksAlone(b"").add([tally.sealed for tally in tallies], sum(lengths))
        opened = [t for t in segments.split(fixed.from_bytes(total), lengths) if t is not None]
        if len(opened) < len(lengths):
            raise ValueError("the masks do not cancel")
        return self._judge(dict(zip(self.parts, opened, strict=True)))

    def _judge(self, opened: dict[int, bytes]) -> "Gate":
        totals = {analysis: fixed.from_bytes(total) for analysis, total in sorted(opened.items())}
        gate = self._with_cohort(totals.pop(COHORT)) if COHORT in totals else self
        judge = gate._judge_counts if self.step is Step.COUNTS else gate._judge_rows
        return replace(judge(totals), totals=[*self.totals, opened], steps=[*self.steps, self.step])

    def _with_cohort(self, total: Slots) -> "Gate":
        counts = fixed.decode_integers(total)
        if self.step is Step.SITES:
            return replace(self, cohort=self.cohort.with_first(counts))
        names = [self.study.models[index].name for index in self.waiting]
        return replace(self, cohort=self.cohort.with_last(counts, names))

    def _judge_rows(self, totals: dict[int, Slots]) -> "Gate":
        rules, sites, refused = self.study.plan.rules, dict(self.sites), dict(self.refused)
        close: list[Pair] = []
        verdicts: dict[int, Verdict] = {}
        for analysis, total in totals.items():
            if self.step is Step.DIFFERENCES and (extra := len(self.comparisons[analysis])):
                if verdict := self.comparisons[analysis].judge(total[-extra:]):
                    verdicts[analysis] = verdict
                total = total[:-extra]
            counts = fixed.decode_counts(total)
            sites[analysis] = int(counts[0])
            if self.step is Step.DIFFERENCES:
                people, flags = np.split(counts[1:], [len(self.pairs[analysis])])
                few = list(compress(self.pairs[analysis], is_small(people, rules.min_cell)))
                by_subset = set(compress(self._across_subsets(analysis), flags))
                refused |= dict(self._subset_refusal(pair) for pair in few if pair in by_subset)
                if levels := [pair for pair in few if isinstance(pair, SubsetAndLevel)]:
                    refused[analysis] = self._level_refusal(levels[0])
                close += few
            try:
                self._require_rows(analysis, sites[analysis])
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        if len(self.passes) + 1 == MOST_PASSES:
            for pair in close:
                refused[pair[0].analysis] = AnalysisRefused(
                    f"Its rows differ from those of {self.study.models[pair[1].analysis].name!r} "
                    f"by fewer than min_cell = {rules.min_cell} people, and leaving those out only "
                    "makes other such differences. Use fewer columns that miss a few values."
                )
        refused = {i: AnalysisRefused(v.reason) for i, v in verdicts.items() if v.final} | refused
        close = [pair for pair in close if not any(own.analysis in refused for own in pair)]
        if not close:
            refused = {i: AnalysisRefused(v.reason) for i, v in verdicts.items()} | refused
        waiting = [analysis for analysis in totals if analysis not in refused]
        passes = [*self.passes, close] if close else self.passes
        gate = replace(self, waiting=waiting, sites=sites, refused=refused, passes=passes)
        compares = close or (self.step is Step.SITES and gate.compares)
        return replace(gate, step=Step.DIFFERENCES if compares else Step.COUNTS)

    def _require_rows(self, analysis: int, sites: int) -> None:
        if reason := self.cohort.nobody_left:
            raise AnalysisRefused(reason)
        if not sites and (subset := self.study.cohort_counts.subsets.get(analysis)):
            raise AnalysisRefused(
                f"No site has a row that meets subset = {subset!r} and has a value in every column "
                "of this analysis. Check the subset, and its column's unit and codes."
            )
        require_usable_rows(sites, self.study.plan.rules)

    def _subset_refusal(self, pair: Pair) -> tuple[int, AnalysisRefused]:
        """It falls on the one with a subset, or on the later if both have one."""
        subsets, least = self.study.cohort_counts.subsets, self.study.plan.rules.min_cell
        own, other = sorted((side.analysis for side in pair), key=lambda i: i not in subsets)
        return own, AnalysisRefused(
            f"With subset = {subsets[own]!r}, its rows differ from those of "
            f"{self.study.models[other].name!r} by fewer than min_cell = {least} people, whom "
            "subtraction would show. Give both the same subset, or make it a criterion under "
            "[[eligibility]]."
        )

    def _level_refusal(self, pair: SubsetAndLevel) -> AnalysisRefused:
        return AnalysisRefused(
            f"With subset = {self.study.cohort_counts.subsets[pair.subset.analysis]!r}, its rows "
            f"differ from a subgroup of {self.study.models[pair.level.analysis].name!r} by fewer "
            f"than min_cell = {self.study.plan.rules.min_cell} people, whom subtraction would "
            "show. Write the subset by that subgroup's column, and use the same columns in both."
        )

    def _judge_counts(self, totals: dict[int, Slots]) -> "Gate":
        passed, refused, reduced = dict(self.passed), dict(self.refused), set()
        for analysis, total in totals.items():
            model, twins = self.study.models[analysis], self.study.cohort_counts.twins[analysis]
            dropped, *apart = fixed.decode_counts(total[: 1 + len(twins)]).tolist()
            if dropped:
                reduced.add(analysis)
            try:
                if reason := self.cohort.wrong_unit(model.name):
                    raise AnalysisRefused(reason)
                counts = model.pass_gate(self.sites[analysis], total[1 + len(twins) :])
                for own in compress(twins, is_small(np.array(apart), model.rules.min_cell)):
                    raise AnalysisRefused(own.refusal(model.rules.min_cell))
                passed[analysis] = replace(counts, left_out=counts.left_out + dropped)
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
        for analysis in [index for index in totals if index in passed]:
            model, index = self.study.models[analysis], self.study.index
            try:
                model.check_sources(
                    {k: passed.get(index[s.name]) for k, s in model.sources.items()}
                )
            except AnalysisRefused as refusal:
                refused[analysis] = refusal
                del passed[analysis]
        return replace(self, waiting=[], passed=passed, refused=refused, reduced=frozenset(reduced))

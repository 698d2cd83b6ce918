"""What the gate adds up for the study as a whole: the flow, and whether sites' units agree."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import listing
from veilfit.data import cells, harmonisation
from veilfit.data.cohort import SiteCohort
from veilfit.data.counting import count_people
from veilfit.data.harmonisation import Compared, Gap, Typical
from veilfit.data.subset import by_position
from veilfit.data.table import Table
from veilfit.plan.cohort import Cohort
from veilfit.plan.columns import UNDECLARED, level_label
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys, GroupedKeys
from veilfit.plan.schema import Plan
from veilfit.privacy.flow import Flow, merged_flow, shown_arms
from veilfit.privacy.twins import by_sources, summed_terms, term_twins, twins_of
from veilfit.sums import Model

FLOW = (
    "how many are left after each eligibility criterion, in each arm, and out of an analysis for "
    "common rows"
)
UNITS = (
    "for each column, the sum over sites of its rough typical size and mean square, or of a rough "
    "share; then how many sites are far from the others"
)
# Among this many, some differ by chance, and one export gives them all one unit.
_MOST_PREDICTORS = 200


class CohortCounts:
    """It follows from the plan alone, and covers only what exact analyses use."""

    def __init__(self, plan: Plan, models: Sequence[Model[Any]]) -> None:
        self.plan, self.cohort = plan, Cohort(plan)
        self._exact = [(k, m) for k, m in zip(plan.analysis, models, strict=True) if m.gated]
        clusters = (keys.person_column for keys, _ in self._exact)
        self.cluster: str | None = next(filter(None, clusters), None)
        self.has_flow = bool(self._exact and plan.eligibility)
        self.arm = next(self._arms(), None) if self.has_flow else None
        listed = plan.columns[self.arm].categories if self.arm else []
        self.arm_levels = list(map(level_label, listed))
        self.flow_length = (len(self.cohort.criteria) + 1 + len(listed)) * self.has_flow
        self.compared = list(self._compared())
        # By analysis.
        self.subsets = {
            index: self.cohort.subsets[model.name].typed
            for index, model in enumerate(models)
            if model.name in self.cohort.subsets
        }
        compares = self.cohort.derived and plan.rules.min_cell > 1
        summed = [
            set[str]().union(*model.summed_columns) if compares and model.gated else set()
            for model in models
        ]
        anywhere = set[str]().union(*summed)
        self.twins = [list(twins_of(own, anywhere, self.cohort, plan.columns)) for own in summed]
        terms = {m.name: summed_terms(k) for k, m in self._exact if plan.rules.min_cell > 1}
        if any(term.kind != "column" for term in chain(*terms.values())):
            alike = by_sources(chain(*terms.values()), self.cohort)
            for twins, model in zip(self.twins, models, strict=True):
                twins += term_twins(terms.get(model.name, ()), alike, self.cohort, plan.columns)

    @property
    def opens(self) -> list[str]:
        return [FLOW] * self.has_flow + [UNITS] * bool(self.compared)

    @property
    def words(self) -> str:
        return "; and ".join(self.opens) + " (every party sees these)"

    def _arms(self) -> Iterator[str]:
        """An exposure, or else what a table or curves are grouped by."""
        names = [getattr(keys, "exposure", None) for keys, _ in self._exact]
        for keys, _ in self._exact:
            if isinstance(keys, GroupedKeys) and len(keys.grouping) == 1 and not keys.subset:
                names += keys.category_columns
        return (n for n in names if n and self.plan.columns.get(n, UNDECLARED).categories)

    def _compared(self) -> Iterator[Compared]:
        names, times, spared = [], [], set[str]()
        for keys, model in self._exact:
            names += self.cohort.sources(self.cohort.columns_behind(keys, model.columns))
            if isinstance(keys, FormulaKeys):
                # Weights, identifiers and numbers of trials differ between sites by design.
                formula = keys.expanded
                spared.update(keys.role_columns.values(), columns_of([formula.trials]))
                spared.update(many if len(many := keys.predictors or []) > _MOST_PREDICTORS else ())
                if formula.response and formula.response.calls("Surv"):
                    times += self.cohort.sources(columns_of(formula.response.children[:-1]))
                times += self.cohort.sources(columns_of(formula.offsets))
        behind = [self.cohort.sources(columns_of([node])) for node in self.cohort.criteria]
        for name in dict.fromkeys(names):
            if name in spared or (column := self.plan.columns.get(name, UNDECLARED)).type:
                continue
            if len(column.categories) in (0, 2):
                criteria = next((i for i, own in enumerate(behind) if name in own), len(behind))
                yield Compared(name, bool(column.categories), name in times, criteria)

    def users_of(self, name: str) -> list[str]:
        """The analyses that a column's unit can change."""
        behind = self.cohort.columns_behind
        return [keys.name for keys, model in self._exact if name in behind(keys, model.columns)]


class SiteCounts:
    """One site's part."""

    def __init__(self, counts: CohortCounts, rows: SiteCohort) -> None:
        self._counts, self._rows, self._dictionary = counts, rows, counts.plan.columns

    def first(self) -> list[int]:
        """The flow, and then each compared column's figures."""
        pairs = zip(self._counts.compared, self._typical, strict=True)
        figures = [
            slot for column, own in pairs for slot in harmonisation.contribution(column, own)
        ]
        return (self._flow() if self._counts.has_flow else []) + figures

    def gaps(self, totals: Ints) -> Iterator[tuple[Gap, str | None]]:
        """For each compared column, with what to tell the steward."""
        for column, own, total in zip(self._counts.compared, self._typical, totals, strict=True):
            gap, others = harmonisation.gap(column, own, total)
            yield gap, harmonisation.steward_note(column, own, gap, others) if gap and own else None

    def _flow(self) -> list[int]:
        counts, everyone = self._counts, self._rows.everyone
        met, person = by_position(everyone, self._rows.criteria_met), None
        if counts.cluster:
            person = people_of(self._identifiers(everyone))
        left = [
            int(count_people(np.where(met >= step, 0, -1), 1, person)[0])
            for step in range(len(counts.cohort.criteria) + 1)
        ]
        if not (arm := counts.arm):
            return left
        # What is wrong with a cell matters only in an eligible row, and has been reported.
        column = self._dictionary[arm]
        arms = by_position(everyone, lambda chunk: cells.codes(chunk.gathering([]), arm, column))
        arms = np.where(met == len(counts.cohort.criteria), arms, -1)
        return [*left, *count_people(arms, len(counts.arm_levels), person).tolist()]

    def _identifiers(self, table: Table) -> Floats:
        name = str(self._counts.cluster)
        return cells.identifiers(table.gathering([]), name, self._dictionary.get(name, UNDECLARED))

    @cached_property
    def _typical(self) -> list[Typical | None]:
        """None where the site takes no part, as for a column that its steward has confirmed."""
        compared, everyone = self._counts.compared, self._rows.everyone
        values: list[list[Floats]] = [[] for _ in compared]
        people = np.zeros(len(compared), np.int64)
        for chunk in everyone.chunks() if compared else ():
            sample = harmonisation.sampled(chunk).gathering([])
            met = self._rows.criteria_met(sample)
            person = self._identifiers(sample) if self._counts.cluster else None
            for index, column in enumerate(compared):
                own = harmonisation.read(sample, column, self._dictionary)
                used = ~np.isnan(own) & (met >= column.criteria)
                values[index].append(own[used])
                people[index] += used.sum() if person is None else len(np.unique(person[used]))
        least = self._counts.plan.rules.min_cell
        return [
            None
            if everyone.confirmed(column.name)
            else harmonisation.typical(column, np.concatenate(own), int(count), least)
            for column, own, count in zip(compared, values, people, strict=True)
        ]


def people_of(identifiers: Floats) -> Ints:
    """Each row's person, from 0. A row that names nobody is a person."""
    return np.unique(identifiers, return_inverse=True, equal_nan=False)[1]


@dataclass(frozen=True)
class CohortTotals:
    """What has been opened so far."""

    counts: CohortCounts
    flow_counts: Ints = field(default_factory=lambda: np.arange(0))
    figures: Ints = field(default_factory=lambda: np.zeros((0, harmonisation.SLOTS), np.int64))
    # By column, how many sites are far off, and how many of those grossly.
    far: Mapping[str, int] = field(default_factory=dict)
    gross: Mapping[str, int] = field(default_factory=dict)
    # By analysis, the people who were left out for common rows.
    dropped: Mapping[str, int] = field(default_factory=dict)

    def with_first(self, total: Ints) -> "CohortTotals":
        flow, figures = np.split(total, [self.counts.flow_length])
        return replace(self, flow_counts=flow, figures=figures.reshape(-1, harmonisation.SLOTS))

    def with_last(self, total: Ints, analyses: Sequence[str]) -> "CohortTotals":
        names = [column.name for column in self.counts.compared]
        far, gross, dropped = (
            part.tolist() for part in np.split(total, [len(names), 2 * len(names)])
        )
        return replace(
            self,
            far=dict(zip(names, far, strict=True)),
            gross=dict(zip(names, gross, strict=True)),
            dropped=dict(zip(analyses, dropped, strict=False)),
        )

    @property
    def nobody_left(self) -> str | None:
        criteria = self.counts.plan.eligibility or []
        for before, after, criterion in zip(
            self.flow_counts, self.flow_counts[1:], criteria, strict=False
        ):
            if before and not after:
                return (
                    f"Nobody is left after the eligibility criterion {criterion.label!r} (keep = "
                    f"{criterion.keep!r}). A row whose condition is missing is excluded too. Check "
                    "the criterion, and its column's unit and codes."
                )
        return None

    def _said_of(self, analysis: str, counts: Mapping[str, int]) -> list[str]:
        return [
            f"{name!r} at {sites} site{'s' * (sites > 1)}"
            for name, sites in counts.items()
            if sites and analysis in self.counts.users_of(name)
        ]

    def wrong_unit(self, analysis: str) -> str | None:
        if not (columns := self._said_of(analysis, self.gross)):
            return None
        return (
            f"A column is as far from the other sites' as a wrong unit would make it: "
            f"{listing(columns)}. Each such site's steward has been told. They export it in the "
            "right unit, or set confirmed = true for it in their map file. Then make a new study "
            "with `veilfit study amend`."
        )

    def warnings(self, analysis: str) -> list[str]:
        columns = self._said_of(analysis, self.far)
        said = "Each such site's steward has been asked to check its unit and coding."
        return [f"A column is far from the other sites': {listing(columns)}. {said}"] * bool(
            columns
        )

    def flow(self) -> Flow:
        counts, least = self.counts, self.counts.plan.rules.min_cell
        labels = [criterion.label for criterion in counts.plan.eligibility or ()]
        left, arms = np.split(self.flow_counts, [len(labels) + 1])
        flow = merged_flow(labels, left, least)
        flow.cluster, flow.arm = counts.cluster, counts.arm
        by_level = dict(zip(counts.arm_levels, arms.tolist(), strict=True))
        flow.arms = shown_arms(by_level, int(left[-1]), least) or None
        dropped = {
            name: None if count < least else count for name, count in self.dropped.items() if count
        }
        flow.common_rows = dropped or None
        return flow

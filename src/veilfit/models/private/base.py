"""What makes a model private: a budget that the plan fixes, split over a fixed number of rounds."""

from abc import abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import AnalysisRefused, PlanError
from veilfit.models.base import FormulaModel, Model, Query, Rows
from veilfit.plan.analyses import Analysis, FormulaAnalysis
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy.accounting import Spend, spend_of
from veilfit.privacy.bounds import clip_table, without_codes
from veilfit.privacy.mechanism import People, Release
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design, build_design
from veilfit.tables.table import Table

_WEAK_EPSILON = 10


class Stage(NamedTuple):
    """How often one kind of query is answered, and the weight of all those rounds in the budget."""

    rounds: int
    weight: float


class PrivateModel(Model[Rows]):
    """Subclasses give `stages`, and answer each query through its `release`."""

    spend: Spend

    def __init__(self, analysis: Analysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.spend = spend_of(analysis)
        self.cluster: str | None = getattr(analysis, "cluster", None)

    @property
    def cautions(self) -> list[str]:
        unit, units = "one row", "rows"
        if self.cluster is not None:
            unit, units = f"all rows with one value of {self.cluster!r}", "such values"
        found = [
            *super().cautions,
            f"Epsilon covers {unit} at one site. Someone with k {units}, here or at other sites, "
            "has only k-fold group privacy.",
        ]
        if self.spend.colluding == 0:
            found.append(
                "With colluding = 0, epsilon does not hold against any other site, or a lead that "
                "is also a site: each sees the result and knows its own noise."
            )
        if (epsilon := self.spend.share_of or self.spend.epsilon) > _WEAK_EPSILON:
            found.append(
                f"Epsilon {epsilon:g} promises a person next to nothing, and no rule on counts "
                "applies. Treat the analysis as an exact one."
            )
        return found

    @property
    @abstractmethod
    def stages(self) -> dict[type[Query], Stage]:
        """From the plan alone."""

    @property
    def allowance(self) -> dict[type[Query], int]:
        return {kind: stage.rounds for kind, stage in self.stages.items()}

    def cost(self, query: Query) -> float:
        """It depends on the kind of query alone, so no lead can ask for less noise."""
        stages = self.stages
        rounds, weight = stages[type(query)]
        # Rounding must not let the rounds add up to more than the whole.
        whole = self.spend.rho * (1 - 1e-11)
        return whole * weight / sum(stage.weight for stage in stages.values()) / rounds

    def release(self, query: Query, bound: float, roster: int, part: float = 1.0) -> Release:
        """An answer that joins several releases gives each a `part`; the parts add up to 1."""
        return Release(bound, part * self.cost(query), roster, self.spend.colluding)

    def check_roster(self, sites: int) -> None:
        super().check_roster(sites)
        if self.spend.colluding >= sites:
            raise PlanError(
                f"colluding = {self.spend.colluding} leaves none of the {sites} sites to add the "
                f"noise. Set it to {sites - 1} or less."
            )


class PrivateFormulaModel(PrivateModel[Rows], FormulaModel[Rows]):
    """`build_design` clips each column to its bounds."""

    def __init__(self, analysis: FormulaAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        # Clipping it would merge people.
        if self.cluster in self.layout.formula.columns:
            raise PlanError(
                f"{self.cluster!r} identifies people, so with epsilon it cannot also stand in the "
                "formula. Take it out."
            )
        if "start" in self.layout.responses and self.cluster is None:
            raise PlanError(
                "With Surv(start, stop, event) a person has several rows, and epsilon must cover "
                'them all. Add cluster = "the column that identifies a person".'
            )

    def build_design(self, table: Table) -> Design:
        layout = self.layout
        clipped, remarks = clip_table(table, layout.formula.columns, layout.dictionary)
        plain = Layout(layout.formula, without_codes(layout.dictionary), layout.roles)
        design = build_design(plain, clipped)
        parts = {part.name: getattr(design, part.name) for part in fields(design)}
        return _ClippedDesign(**parts, clipped=remarks)

    def remarks(self, rows: Rows) -> list[str]:
        design = self.design(rows)
        return [*super().remarks(rows), *getattr(design, "clipped", [])]


@dataclass(frozen=True, eq=False, kw_only=True)
class _ClippedDesign(Design):
    clipped: list[str]


def people_of(design: Design) -> People:
    return People(len(design), design.roles.get("cluster"))


def ask(query: Query, release: Release) -> Generator[Query, Slots | None, Floats]:
    """The lead's side of one round."""
    return release.open(_required((yield query)))


def _required(total: Slots | None) -> Slots:
    if total is None:
        raise AnalysisRefused(
            "A site could not answer, which no rows can cause under epsilon. Its steward has the "
            "cause; check that all sites run the same veilfit."
        )
    return total


def ask_parts(
    query: Query, releases: dict[str, Release], lengths: dict[str, int]
) -> Generator[Query, Slots | None, dict[str, Floats]]:
    """The same for an answer that joins several releases, by name."""
    total = _required((yield query))
    opened = {}
    for name, release in releases.items():
        part, total = np.split(total, [lengths[name]])
        opened[name] = release.open(part)
    return opened

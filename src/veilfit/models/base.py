"""What a model is: a site half and a lead half, built from the same analysis of the plan."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, ClassVar, Generic, TypeVar

import msgspec
import numpy as np

from veilfit import codec
from veilfit.arrays import Ints
from veilfit.plan.analyses import Analysis, FormulaAnalysis
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy import rules
from veilfit.privacy.accounting import Spend
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots
from veilfit.tables.counting import CountedCells
from veilfit.tables.design import Design, build_design
from veilfit.tables.matrix import require_room
from veilfit.tables.table import Table

T = TypeVar("T")
Rows = TypeVar("Rows", bound=Sized)

Array = np.ndarray[Any, Any]
# What a site keeps for one analysis between rounds. It is stored, so it holds flat arrays only.
Memory = dict[str, Array]
# An analysis's entry in the result, as plain data.
Entry = dict[str, Any]


class Query(msgspec.Struct, tag=True, frozen=True, forbid_unknown_fields=True):
    # What the total holds, in words for stewards and reports.
    opens: ClassVar[str]


# The lead half yields queries and receives totals; None is a total that some site failed.
Lead = Generator[Query, Slots | None, T]


class OutsidePlan(Exception):
    """The approved plan does not allow this query."""


@dataclass
class Desk:
    """What `Model.answer` may write to, besides its vector. None of it leaves the site."""

    memory: Memory
    # This site's number, from 1, and how many the roster has.
    site: int
    roster: int
    # A hash of all the set-up keys: the same at every site, and public.
    seed: bytes
    notes: list[str] = field(default_factory=list)
    # Figures about this site's own rows, for its steward, by what they are.
    findings: dict[str, float] = field(default_factory=dict)


class Model(ABC, Generic[Rows]):
    """`Rows` is what one site holds for the analysis; its length is the usable rows."""

    # Set by a differentially private analysis.
    spend: Spend | None = None

    def __init__(self, analysis: Analysis, plan: Plan) -> None:
        self.name = analysis.name
        self.kind = analysis.model
        self.rules = plan.rules

    @property
    def gated(self) -> bool:
        """An analysis that may open nothing exact skips the gate."""
        return self.spend is None

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Every column that the analysis reads."""

    @property
    def cautions(self) -> list[str]:
        """What a steward should know before approving, beyond what the queries open."""
        return []

    def check_roster(self, sites: int) -> None:
        """Raises PlanError if the analysis cannot run with this many sites."""

    def cost(self, query: Query) -> float:
        """The part of `spend.rho` that answering the query uses."""
        return 0.0

    @property
    @abstractmethod
    def allowance(self) -> dict[type[Query], int]:
        """How often a site answers each kind of query, after the gate."""

    def read_query(self, data: bytes) -> Query:
        kinds: Any = reduce(operator.or_, self.allowance)
        try:
            query: Query = codec.decode(data, kinds)
        except codec.Malformed:
            raise OutsidePlan from None
        return query

    @abstractmethod
    def prepare(self, table: Table) -> Rows:
        """Site, before anything is sent: check the table and take what the analysis needs."""

    @abstractmethod
    def gate_counts(self, rows: Rows) -> Slots:
        """Site: the counts that the rules need."""

    @abstractmethod
    def pass_gate(self, sites: int, total: Slots) -> Counts:
        """Every party: apply the rules to the pooled counts, or raise AnalysisRefused."""

    @abstractmethod
    def admit(self, query: Query, asked: Memory) -> int:
        """Site: the length of the answer, or OutsidePlan. `asked` is its record of past queries.

        It gets no rows, so neither a refusal nor a length can depend on them.
        """

    @abstractmethod
    def answer(self, rows: Rows, query: Query, desk: Desk) -> Slots:
        """Site: its vector. If this raises, the site sends noise and tells its steward why."""

    @abstractmethod
    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        """Lead: run the analysis. `counts` are the gate's, and `roster` is the number of sites."""

    def why_empty(self, rows: Rows) -> list[str]:
        """For the steward: the columns that leave this site without a usable row."""
        return []

    def remarks(self, rows: Rows) -> list[str]:
        """For the steward, before anything is sent: what was done to the rows, such as clipping."""
        return []

    @property
    def summed_columns(self) -> list[set[str]]:
        """For each set of rows that the analysis sums over, the columns that it sums."""
        return []

    def used_rows(self, rows: Rows) -> list[Ints]:
        """Where each of those sets stands in the table. The first holds all the others."""
        return []

    def require_memory(self, sites: Sequence[Rows]) -> None:
        """Raises DataError if one process cannot hold what the analysis makes of these rows."""


class FormulaModel(Model[Rows]):
    """A model on the complete rows of a formula."""

    def __init__(self, analysis: FormulaAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.layout = Layout(analysis.expanded, plan.columns, analysis.role_columns)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.layout.formula.columns, *self.layout.roles.values()]))

    @property
    def counted_terms(self) -> int:
        """What max_terms_per_row applies to."""
        return len(self.layout.names)

    @abstractmethod
    def design(self, rows: Rows) -> Design: ...

    @cached_property
    def counted_cells(self) -> CountedCells:
        return CountedCells(self.layout)

    @property
    def needs_whole_matrix(self) -> bool:
        return True

    def build_design(self, table: Table) -> Design:
        return build_design(self.layout, table, self.counted_cells)

    def require_memory(self, sites: Sequence[Rows]) -> None:
        if self.needs_whole_matrix:
            require_room(self.name, self.layout, [self.design(rows).matrix for rows in sites])

    def gate_counts(self, rows: Rows) -> Slots:
        return rules.site_counts(self.design(rows), self.rules.min_cell)

    def pass_gate(self, sites: int, total: Slots) -> Counts:
        return rules.apply_rules(self.counted_cells, self.rules, self.counted_terms, sites, total)

    def why_empty(self, rows: Rows) -> list[str]:
        return self.design(rows).emptied_by

    @property
    def summed_columns(self) -> list[set[str]]:
        return [set(self.columns) - {self.layout.roles.get("cluster")}]

    def used_rows(self, rows: Rows) -> list[Ints]:
        return [self.design(rows).rows]


def require(allowed: object) -> None:
    if not allowed:
        raise OutsidePlan


def require_reals(array: Array, length: int) -> None:
    require(array.dtype.kind == "f" and len(array) == length and np.isfinite(array).all())


def require_indices(array: Array, below: int) -> None:
    """Rising, so that none repeats."""
    require(array.dtype.kind == "i" and ((array >= 0) & (array < below)).all())
    require((np.diff(array) > 0).all())

"""What the protocol is handed for each analysis: how a site reads its rows, and the two halves."""

from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from veilfit.common.arrays import Ints
from veilfit.data.counting import CountedCells
from veilfit.data.design import Design, build_design
from veilfit.data.matrix import require_room
from veilfit.data.table import Table
from veilfit.plan.keys import AnalysisKeys, FormulaKeys
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.privacy import rules
from veilfit.privacy.accounting import Spend
from veilfit.privacy.rules import GateCounts
from veilfit.sealing.fixed import Slots
from veilfit.sums.asking import Lead
from veilfit.sums.sum import SiteContext, Sizes, Sum, length, sizes_of


class HasDesign(Sized, Protocol):
    @property
    def design(self) -> Design: ...


@dataclass(frozen=True, eq=False)
class DesignOnly:
    design: Design

    def __len__(self) -> int:
        return len(self.design)


Rows = TypeVar("Rows", bound=Sized)
DesignRows = TypeVar("DesignRows", bound=HasDesign)
M = TypeVar("M", bound="Model[Any]")


@dataclass(frozen=True)
class Inputs:
    """All that a lead half knows before its first total, besides the plan."""

    roster: int
    # An analysis with epsilon passes no gate.
    gate: GateCounts | None = None
    # Its sources' results, by the key that names each. Their final figures may decide no query.
    sources: Mapping[str, Any] = field(default_factory=dict)

    @property
    def counts(self) -> GateCounts:
        assert self.gate is not None
        return self.gate


class Model(Generic[Rows]):
    """It follows from the plan alone. `Rows` is a site's usable rows, as it holds them."""

    # Set by a differentially private analysis.
    spend: Spend | None = None
    # Whether every sum is a plain one over rows, so that a large table can be read in chunks.
    additive = False
    # Whether its own sets of rows must be common too, as those of two analyses must.
    compares_own_rows = False
    # Whether any machine derives the same queries, as installed code may not.
    replayable = True
    # Whether a site works out figures for its steward alone. Some rehearsals keep none.
    informs_steward = True
    # The columns of the matrix that it makes of a row.
    width = 1
    # After the gate, for the approval page.
    usual_rounds = 1
    # The analyses that must end before this one starts, by the key that names each. They are set
    # once the model is built. No total of a source may be the lead's alone.
    sources: Mapping[str, "Model[Any]"] = {}
    # In the roster's order. `set_roster` gives them before any round.
    site_names: Sequence[str] = ()

    allowance: dict[type[Sum[Any]], int]
    lead: Callable[[Inputs], Lead[Any]]

    def __init__(self, keys: AnalysisKeys, plan: Plan) -> None:
        self.name, self.kind, self.rules = keys.name, keys.model, plan.rules
        # The dimensions in the shapes of its sums that the plan fixes.
        self.sizes: Sizes = {}

    def with_halves(
        self: M, sums: Sequence[type[Sum[Any]]], lead: Callable[[M, Inputs], Lead[Any]]
    ) -> M:
        """The sums that sites may be asked, and the function that asks them."""
        self.allowance = {kind: most for kind in sums if (most := kind.allowed(self))}
        self.lead = partial(lead, self)
        return self

    def sizes_of(self, query: Sum[Any]) -> Sizes:
        return sizes_of(query, self)

    def length(self, query: Sum[Any]) -> int:
        return length(query.total, sizes_of(query, self))

    @property
    def gated(self) -> bool:
        """An analysis that may open nothing exact skips the gate."""
        return self.spend is None

    @property
    def checked(self) -> bool:
        """Whether sites derive its queries themselves. With epsilon, no query can do harm."""
        return self.rules.sites_check and self.replayable and self.spend is None

    @property
    def columns(self) -> list[str]:
        """Every column that the analysis reads."""
        return []

    @property
    def builds_on(self) -> list["Model[Any]"]:
        """Its sources and theirs, each after its own."""
        found = (own for source in self.sources.values() for own in (*source.builds_on, source))
        return list(dict.fromkeys(found))

    @property
    def source_columns(self) -> list[str]:
        return [column for source in self.sources.values() for column in source.columns]

    @property
    def summed_columns(self) -> list[set[str]]:
        """For each set of rows that the analysis sums over, the columns that it sums."""
        return []

    @property
    def nested_sets(self) -> list[tuple[int, int]]:
        """Pairs of those sets. The first's rows that the second lacks may not be a few people's."""
        return []

    @property
    def level_sets(self) -> Sequence[int]:
        """Those of its sets that are a subgroup, which another's subset may not all but equal."""
        return []

    @property
    def cautions(self) -> list[str]:
        """What a steward should know before approving, beyond what the sums open."""
        return []

    @property
    def names_sites(self) -> bool:
        """Whether it opens a named site's own figures."""
        return any(kind.names_sites for kind in self.allowance)

    def set_roster(self, names: Sequence[str]) -> None:
        self.site_names = list(names)
        self.sizes = self.sizes | {"roster": len(names)}

    def check_roster(self, sites: int) -> None:
        """Raises PlanError if the analysis cannot run with this many sites."""

    def cost(self, query: Sum[Any]) -> float:
        """The part of `spend.rho` that answering uses."""
        return 0.0

    def prepare(self, table: Table) -> Rows:
        """Site, before anything is sent: check the table and take what the analysis needs."""
        raise NotImplementedError

    def rows_for(self, query: Sum[Any], rows: Rows, site: SiteContext) -> Any:
        """Site: the rows that a query sums over, with whatever its sources add to them."""
        return rows

    def gate_counts(self, rows: Rows) -> Slots:
        """Site: the counts that the rules need."""
        raise NotImplementedError

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        """Every party: apply the rules to the pooled counts, or raise AnalysisRefused."""
        raise NotImplementedError

    def check_sources(self, counts: Mapping[str, GateCounts | None]) -> None:
        """Every party: raises AnalysisRefused if a source's counts, by key, rule this one out."""

    def used_rows(self, rows: Rows) -> list[Ints]:
        """Where each set of `summed_columns` stands in the table. The first holds the others."""
        return []

    def why_empty(self, rows: Rows) -> list[str]:
        """For the steward: the columns that leave this site without a usable row."""
        return []

    def remarks(self, rows: Rows) -> list[str]:
        """For the steward, before anything is sent: what was done to the rows, such as clipping."""
        return []

    def require_memory(self, sites: Sequence[Rows]) -> None:
        """Raises DataError if one process cannot hold what the analysis makes of these rows."""


class FormulaModel(Model[DesignRows]):
    """A model on the complete rows of a formula."""

    def __init__(self, keys: FormulaKeys, plan: Plan, layout: Layout | None = None) -> None:
        super().__init__(keys, plan)
        self.layout = layout or Layout(keys.expanded, plan.columns, keys.role_columns)
        self.width = len(self.layout.names)
        # What max_terms_per_row applies to.
        self.counted_terms = self.width

    @property
    def columns(self) -> list[str]:
        own = [*self.layout.formula.columns, *self.layout.roles.values()]
        return list(dict.fromkeys([*own, *self.source_columns]))

    @property
    def summed_columns(self) -> list[set[str]]:
        return [set(self.columns) - {self.layout.roles.get("cluster")}]

    @cached_property
    def counted_cells(self) -> CountedCells:
        return CountedCells(self.layout)

    def build_design(self, table: Table) -> Design:
        return build_design(self.layout, table, self.counted_cells)

    def gate_counts(self, rows: DesignRows) -> Slots:
        return rules.site_counts(rows.design, self.rules.min_cell)

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        return rules.apply_rules(self.counted_cells, self.rules, self.counted_terms, sites, total)

    def used_rows(self, rows: DesignRows) -> list[Ints]:
        return [rows.design.rows]

    def why_empty(self, rows: DesignRows) -> list[str]:
        return rows.design.emptied_by

    def remarks(self, rows: DesignRows) -> list[str]:
        return list(rows.design.remarks)

    def require_memory(self, sites: Sequence[DesignRows]) -> None:
        if not self.additive:
            require_room(self.name, self.layout, [rows.design.matrix for rows in sites])


class Catalogue(NamedTuple):
    """The analyses that a study may run. The protocol itself knows none."""

    parse: Callable[[Mapping[str, Any]], Plan]
    # A rehearsal may build its own models, around functions that no plan could hold.
    build: Callable[[Plan], list[Model[Any]]]

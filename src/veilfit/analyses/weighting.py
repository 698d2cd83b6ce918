"""What every analysis with `weighted_by` shares: its rows, and where their weights come from.

A person's weight and the score's coefficients together give their covariates. So no weighted total
may cover a few people, nor a few of either arm: the exposed of an ATT all have the known weight 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.subset import without_rows
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.plan.columns import UNDECLARED, level_key
from veilfit.plan.formula import columns_of
from veilfit.plan.grid import Grid
from veilfit.plan.keys import AnalysisKeys, FormulaKeys
from veilfit.plan.layout import Layout
from veilfit.plan.schema import Plan
from veilfit.plan.syntax import Node, parse_expression
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, Model, SiteContext, Sum

# In the order of the exposure's values, 0 and 1.
ARMS = ("unexposed", "exposed")
_OPPOSITES = [{("==",), ("!=",)}, {("<",), (">=",)}, {(">",), ("<=",)}, {("<",), (">",)}]


class Weights(NamedTuple):
    """Of each row."""

    weight: Floats
    arm: Ints


class Source(Protocol):
    """A propensity analysis, as those that it weights see it."""

    name: str
    exposure: str

    def prepare(self, table: Table) -> Any: ...
    def why_empty(self, rows: Any) -> list[str]: ...
    def weights(self, rows: Any, asked: Memory) -> Weights: ...


@dataclass(eq=False)
class ScoredRows:
    # The source's rows, and the analysis's own. Positions in the second are places in the first.
    scored: Any
    own: Any
    # By arm, the people whose event lies past a grid's end, if they are guarded.
    late_events: Ints
    # The last that `rows_for` gave, and the coefficients that they are for.
    weighted: tuple[list[bytes], Any] | None = None

    def __len__(self) -> int:
        return len(self.own)


class Weighted(Model[Any]):
    """Stands before a model among a class's bases, and keeps it to the rows that have a score."""

    # Set if it sums the weights of the events on this grid, and another analysis those of all.
    guards_events_past: tuple[Grid, Layout] | None = None

    @property
    def propensity(self) -> Source:
        return cast(Source, self.sources["weighted_by"])

    def with_weights(self, rows: Any, weights: Weights) -> Any:
        """The model's own rows, as its sums take them."""
        raise NotImplementedError

    def prepare(self, table: Table) -> ScoredRows:
        scored = self.propensity.prepare(table)
        if scored.design.left_out:
            table = without_rows(table, np.delete(np.arange(table.row_count), scored.design.rows))
        own, late = super().prepare(table), np.zeros(0, np.int64)
        if self.guards_events_past:
            (grid, layout), places = self.guards_events_past, super().used_rows(own)[0]
            time, event = (
                read_variable(layout.responses[role], table.gathering([]), layout.dictionary)[
                    places
                ]
                for role in ("time", "event")
            )
            arm = scored.design.responses["y"][places].astype(np.int64)
            is_late = (event > 0) & (grid.rounded_up(time) > grid.steps)
            late = np.bincount(arm[is_late], minlength=len(ARMS)).clip(max=self.rules.min_cell)
        return ScoredRows(scored, own, late)

    def rows_for(self, query: Sum[Any], rows: ScoredRows, site: SiteContext) -> Any:
        asked = site.sources[self.propensity.name].asked
        key = [values.tobytes() for values in asked.values()]
        if rows.weighted is None or rows.weighted[0] != key:
            places = super().used_rows(rows.own)[0]
            weight, arm = self.propensity.weights(rows.scored, asked)
            rows.weighted = key, self.with_weights(rows.own, Weights(weight[places], arm[places]))
        return rows.weighted[1]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*super().columns, *self.source_columns]))

    @property
    def summed_columns(self) -> list[set[str]]:
        first, *others = super().summed_columns
        return columns_by_arm([first | set(self.source_columns), *others], self.propensity.exposure)

    def used_rows(self, rows: ScoredRows) -> list[Ints]:
        return rows_by_arm(super().used_rows(rows.own), rows.scored.design)

    def gate_counts(self, rows: ScoredRows) -> Slots:
        first = fixed.encode_integers([rows.scored.design.left_out, *rows.late_events])
        return np.concatenate([first, super().gate_counts(rows.own)])

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        first, rest = np.split(total, [1 + len(ARMS) * bool(self.guards_events_past)])
        counts, (unscored, *late) = super().pass_gate(sites, rest), fixed.decode_counts(first)
        if is_small(np.array(late), self.rules.min_cell).any():
            raise AnalysisRefused(
                f"Fewer than min_cell = {self.rules.min_cell} people of one arm have their event "
                "after the grid's end, and another weighted analysis of that event would give "
                "their weights by subtraction. Give the grid a later end, or a much earlier one."
            )
        return replace(counts, left_out=counts.left_out + int(unscored))

    def why_empty(self, rows: ScoredRows) -> list[str]:
        return self.propensity.why_empty(rows.scored) or super().why_empty(rows.own)

    def remarks(self, rows: ScoredRows) -> list[str]:
        return super().remarks(rows.own)

    def require_memory(self, sites: Sequence[ScoredRows]) -> None:
        super().require_memory([rows.own for rows in sites])

    @property
    def cautions(self) -> list[str]:
        return [
            *super().cautions,
            f"It starts when {self.propensity.name!r} has ended, and its sums are weighted by that "
            "score. No weight leaves by itself: a person's weight would give their covariates.",
        ]


def columns_by_arm(sets: list[set[str]], exposure: str) -> list[set[str]]:
    """Common rows hold within each arm too. These names make only the same arms be compared."""
    marked = [[f"{name}, if {arm} to {exposure}" for name in own] for arm in ARMS for own in sets]
    return [*sets, *map(set, marked)]


def rows_by_arm(sets: list[Ints], scored: Any) -> list[Ints]:
    """From places in the score's design to positions in the table, for `columns_by_arm`."""
    exposed = scored.responses["y"]
    in_arms = [places[exposed[places] == arm] for arm in range(len(ARMS)) for places in sets]
    return [scored.rows[places] for places in (*sets, *in_arms)]


def source_keys(keys: Any, plan: Plan) -> Any:
    return next(other for other in plan.analysis if other.name == keys.weighted_by)


def is_exposure(nodes: Sequence[Node], keys: AnalysisKeys, plan: Plan) -> bool:
    """Whether these split the rows just as the exposure does that the weights are for."""
    exposure = source_keys(keys, plan).expanded.response
    if not exposure or (columns := columns_of(nodes)) != columns_of([exposure]):
        return False
    declared = plan.columns.get(columns[0], UNDECLARED).categories if len(columns) == 1 else ()
    plain = exposure.kind == "column" or len(declared) == len(ARMS)
    return plain or all(node.typed == exposure.typed for node in nodes)


def shares_event(keys: Any, plan: Plan) -> bool:
    """Whether another analysis sums the weights of all who have its event, at whatever time."""
    event = set(columns_of(keys.expanded.response.children[-1:]))
    others: Any = (other for other in plan.analysis if getattr(other, "weighted_by", None))
    return plan.rules.min_cell > 1 and any(
        other.model not in ("km", "cox", "finegray") and event & set(other.expanded.columns)
        for other in others
    )


def require_common_steps(keys: Any, plan: Plan) -> bool:
    """Two sets of merged steps could differ by one person, so those of one time must nest.

    Gives whether an analysis on these steps has a shared baseline.
    """

    def weighs(analysis: Any) -> object:
        if not (getattr(analysis, "weighted_by", None) and getattr(analysis, "grid", None)):
            return None
        left, exposure = analysis.expanded.response, source_keys(analysis, plan).expanded.response
        return left and columns_of([*left.children[-2:-1], exposure])

    def steps(analysis: Any) -> object:
        formula = analysis.expanded
        groups = formula.variables
        by_arm = not formula.strata and (not groups or is_exposure(groups, analysis, plan))
        return formula.response.typed, analysis.grid, by_arm or (analysis.model, analysis.formula)

    if plan.rules.min_cell == 1:
        return False
    alike: list[Any] = [other for other in plan.analysis if weighs(other) == weighs(keys)]
    alike = [other for other in alike if not _are_disjoint(other.subset, keys.subset)]
    for other in alike:
        if other.subset != keys.subset:
            raise PlanError(
                f"It and {other.name!r} both sum weights over merged steps of the same time, for "
                "subsets that may share people, so their difference could be one person's weight. "
                'Keep one, or use subsets that cannot overlap, as sex == "F" and sex == "M".'
            )
        curves = other.model == keys.model == "km"
        if steps(other) != steps(keys) or (curves and other.formula != keys.formula):
            raise PlanError(
                f"It and {other.name!r} both sum weights over merged steps of the same time, and "
                "their difference could be one person's weight. Give both the same Surv(), grid "
                'and groups, keep one, or for a Cox model use baseline = "site".'
            )
    return any(other.model == "cox" for other in alike)


def _are_disjoint(first: str | None, second: str | None) -> bool:
    """Whether two subsets plainly are: x == 1 and x == 2, or x < 50 and x >= 50."""
    if first is None or second is None:
        return False
    a, b = parse_expression(first), parse_expression(second)
    if not (len(a.children) == len(b.children) == 2 and a.children[0].typed == b.children[0].typed):
        return False
    (_, one), (_, other) = a.children, b.children
    if one.typed == other.typed:
        return {a.operators, b.operators} in _OPPOSITES
    are_values = one.kind == other.kind in ("number", "text")
    differ = are_values and level_key(one.value) != level_key(other.value)
    return differ and a.operators == b.operators == ("==",)


def require_one_row_each(keys: FormulaKeys, late_entry: bool, what: str) -> None:
    if late_entry or keys.cluster:
        raise PlanError(
            f"With weighted_by, {what} one row for each person, from time zero: neither cluster "
            "nor Surv(start, stop, event). A Cox model with each site's own baseline takes both."
        )

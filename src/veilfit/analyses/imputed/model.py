"""An analysis that is run in every imputation, side by side in the same rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from veilfit.analyses.impute.model import Imputation, MissingCounts
from veilfit.analyses.impute.rows import stored_values
from veilfit.analyses.imputed import requirements
from veilfit.analyses.imputed.pooling import pooled_result
from veilfit.analyses.imputed.rows import IncompleteRows, completed, stand_in
from veilfit.analyses.imputed.sums import CountAgain, in_imputation
from veilfit.analyses.table1.sums import Table1
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import AnalysisRefused, PlanError, listing
from veilfit.data.table import Table
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.plan.schema import Plan
from veilfit.privacy.rules import GateCounts
from veilfit.sealing import fixed
from veilfit.sealing.fixed import Slots
from veilfit.sums import Inputs, Lead, Model, SiteContext, Sum, attempt, together
from veilfit.sums.asking import translated


@dataclass(frozen=True)
class FirstCounts(GateCounts):
    # The length of the analysis's own counts.
    slots: int = 0


class Imputed(Model[IncompleteRows]):
    """`each` is the analysis of one completed table."""

    def __init__(self, keys: FormulaKeys, plan: Plan, each: Model[Any]) -> None:
        super().__init__(keys, plan)
        self.keys, self.each, self.source = keys, each, _imputation_of(each.sources)
        self.sources = dict(each.sources, imputed_by=self.source)
        each.sources = {key: own.each for key, own in self.sources.items() if type(own) is Imputed}
        requirements.require_plan(keys, source := self.source)

        self.imputations, self.width = source.keys.imputations, each.width
        self.usual_rounds, self.compares_own_rows = each.usual_rounds + 1, each.compares_own_rows
        allowed: list[tuple[Any, int]] = [(CountAgain, 1), *each.allowance.items()]
        self.allowance = {in_imputation(kind): most * self.imputations for kind, most in allowed}
        self.lead = partial(lead, self)

        # A weight or a cluster is never imputed.
        read = [name for name in each.columns if name not in keys.role_columns.values()]
        inside = [node for name in read for node in source.cohort.steps_to(name)]
        read = list(dict.fromkeys([*read, *columns_of(inside)]))
        self.filled = [name for name in source.names if name in read]
        self.derived = {
            name: node
            for name, node in source.cohort.derived.items()
            if name in read and name not in source.names and requirements.made_from(name, source)
        }
        self.objections = requirements.objections(keys, plan, each.columns, source)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.each.columns, *self.source.columns]))

    @property
    def summed_columns(self) -> list[set[str]]:
        """Its own sets, and then its rows that have each column, which it does not sum apart."""
        return [*self.each.summed_columns, *(set[str]() for _ in self.filled)]

    @property
    def nested_sets(self) -> list[tuple[int, int]]:
        """Two imputations' totals differ in the rows that miss a column."""
        count = len(self.each.summed_columns)
        return [(0, count + place) for place in range(len(self.filled))]

    @property
    def cautions(self) -> list[str]:
        return [
            *self.each.cautions,
            f"It starts when {self.source.name!r} has ended, and runs once in each of its "
            f"{self.imputations} imputations. Their totals differ only through the imputed rows.",
        ]

    def set_roster(self, names: Sequence[str]) -> None:
        super().set_roster(names)
        self.each.set_roster(names)

    def check_roster(self, sites: int) -> None:
        self.each.check_roster(sites)

    def prepare(self, table: Table) -> IncompleteRows:
        table = table.with_frame(table.frame)
        read, keys, imputed = self.source.read(table)
        candidates = np.flatnonzero(imputed)

        def part(rows: Ints) -> tuple[Table, dict[str, Floats]]:
            values = {name: read[self.source.names.index(name), rows] for name in self.filled}
            return table.with_frame(table.frame.take(rows)), values

        own, values = part(candidates)

        def fill(name: str, rows: Ints) -> float:
            return stand_in(name, values[name], self.source)

        first = self.each.prepare(completed(own, values, fill, self.derived, self.source))
        sets = [candidates[places] for places in self.each.used_rows(first)]
        rows = sets[0]
        return IncompleteRows(*part(rows), keys[rows], sets, table.row_count - len(rows), first)

    def completed_rows(self, rows: IncompleteRows, number: int, site: SiteContext) -> Any:
        """As `each` takes them."""
        source, drawn = self.source, site.sources[self.source.name].kept

        def fill(name: str, missing: Ints) -> Floats:
            return stored_values(drawn, source.names.index(name), number, rows.keys[missing])

        def make() -> Any:
            own = self.each.prepare(completed(rows.table, rows.values, fill, self.derived, source))
            if len(own) != len(rows):
                raise ValueError("an imputed value leaves a term or a derived column without one")
            return own

        return rows.in_imputation(number, max(self.width, len(self.filled)), make)

    def used_rows(self, rows: IncompleteRows) -> list[Ints]:
        return [*rows.sets, *(rows.sets[0][~np.isnan(own)] for own in rows.values.values())]

    def why_empty(self, rows: IncompleteRows) -> list[str]:
        return self.each.why_empty(rows.stand_in)

    def remarks(self, rows: IncompleteRows) -> list[str]:
        return self.each.remarks(rows.stand_in)

    def require_memory(self, sites: Sequence[IncompleteRows]) -> None:
        self.each.require_memory([rows.stand_in for rows in sites])

    def gate_counts(self, rows: IncompleteRows) -> Slots:
        """The head's last two give the length of its own counts, which all sites share."""
        own = self.each.gate_counts(rows.stand_in)
        head = fixed.encode_integers([len(rows), rows.left_out, len(own), 1])
        return np.concatenate([head, own]) if self._keeps_counts else head

    @property
    def _keeps_counts(self) -> bool:
        """A Table 1 admits queries by its gate's counts, which no imputed value changes."""
        return isinstance(self.each, Table1)

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        rows, left_out, slots, roster = fixed.decode_counts(total[:4]).tolist()
        if self._keeps_counts:
            self.each.pass_gate(sites, total[4:])
        return FirstCounts(sites, rows, left_out, slots=slots // roster)

    def check_sources(self, counts: Mapping[str, GateCounts | None]) -> None:
        if isinstance(gate := counts["imputed_by"], MissingCounts):
            for name in filter(self.objections.get, gate.incomplete):
                raise AnalysisRefused(self.objections[name])


def is_imputed(sources: Mapping[str, Model[Any]]) -> bool:
    """Weights from an imputed score make their analysis imputed too."""
    return any(isinstance(source, Imputation | Imputed) for source in sources.values())


def _imputation_of(sources: Mapping[str, Model[Any]]) -> Imputation:
    found = {own.source if isinstance(own, Imputed) else own for own in sources.values()}
    if len(found) > 1:
        score, imputation = (sources[key].name for key in ("weighted_by", "imputed_by"))
        raise PlanError(
            f"Its weights must come from the same imputations as its values. Give {score!r} "
            f'imputed_by = "{imputation}" too.'
        )
    (imputation_model,) = found
    assert isinstance(imputation_model, Imputation)
    return imputation_model


def lead(model: Imputed, inputs: Inputs) -> Lead[Any]:
    each = [
        translated(_in_one(model, inputs), partial(_asked_of, number))
        for number in range(model.imputations)
    ]
    result = pooled_result((yield from together(each)), model.each)
    terms = [*columns_of(model.keys.expanded.variables), *model.keys.further_columns]
    if model.keys.outcome and (lacking := requirements.not_in_model(terms, model.source)):
        result.warnings.append(
            f"The imputation models of {model.source.name!r} lack {listing(lacking)}, and so take "
            "the imputed columns to be unrelated to it. Rows that miss it are left out. Add it to "
            "that formula."
        )
    if model.keys.expanded.random:
        result.warnings.append(
            "The imputation models ignore the groups, so the random effects of imputed columns, "
            "and the errors of their coefficients, tend to be too small."
        )
    return result


def _asked_of(number: int, query: Sum[Any]) -> Sum[Any]:
    asked: Sum[Any] = in_imputation(type(query))(number, query)
    return asked


def _in_one(model: Imputed, inputs: Inputs) -> Lead[Any]:
    first = inputs.counts
    assert isinstance(first, FirstCounts)
    if (total := (yield from attempt(CountAgain(first.slots)))) is None:
        raise AnalysisRefused(
            "A site could not complete its rows with the imputed values, and its steward has been "
            "told why. Give the imputed columns bounds within which every term has a value."
        )
    counts = replace(model.each.pass_gate(first.sites, total), left_out=first.left_out)
    return (yield from model.each.lead(replace(inputs, gate=counts)))

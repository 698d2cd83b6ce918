"""What a plan fixes about a regression that is validated, or whose score gives risk groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from veilfit.analyses.regression import folds
from veilfit.analyses.regression.keys import FOLDS, RegressionKeys
from veilfit.analyses.regression.model import Likelihood, Regression
from veilfit.analyses.regression.refitting.cells import TermCells
from veilfit.analyses.regression.sample import Sample
from veilfit.analyses.validation.grouping import Grouping
from veilfit.common.arrays import Ints
from veilfit.common.errors import PlanError
from veilfit.data.counting import count_people
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import GateCounts, TooFewSites, require_site_results
from veilfit.sealing.fixed import Slots
from veilfit.sums import SiteContext, Sum

_SITE_CAUTION = (
    "The model is fitted again without each site, so your site's own sums are opened by "
    "subtraction. Sites that are below the rules are only left out together."
)
_FOLD_CAUTION = (
    "The model is fitted again without each fold, so each fold's own sums are opened by "
    "subtraction. Folds are joined until none holds a few people of a class or a level."
)


class Classes(NamedTuple):
    """Of some rows. With clusters, a person can have rows with the event and rows without."""

    rows: int
    events: int
    people: int
    with_event: int
    without_event: int


def count_classes(design: Design, unit: Ints, units: int) -> Ints:
    """Each field of `Classes`, for each unit."""
    event = design.responses["event"] > 0
    with_event, without = np.where(event, unit, -1), np.where(event, -1, unit)
    rows = [count_people(own, units, None) for own in (unit, with_event)]
    people = [count_people(own, units, design.person) for own in (unit, with_event, without)]
    return np.array(rows + people)


class ValidatedRegression(Regression):
    """A unit is a fold or a site: the least that a refit leaves out."""

    def __init__(self, keys: RegressionKeys, plan: Plan, likelihood: Likelihood) -> None:
        super().__init__(keys, plan, likelihood)
        self._require_keys(keys)
        self.additive, self.by_site = False, keys.validate == "sites"
        self.term_cells = TermCells(self.counted_cells)
        self.sizes |= {"units": keys.folds or FOLDS, "cells": self.term_cells.size}
        if self.by_site:
            self.sizes["site counts"] = len(Classes._fields) + self.counted_cells.size
        self.usual_rounds += 4 + (self.usual_rounds + 4) * bool(keys.validate)
        # A Cox model's sums do not tell the censored apart.
        self.counts_both_classes = keys.model != "cox"
        others = (own for own in plan.analysis if own.name != keys.name)
        self.beside_site_results = any(
            vars(own).get("by_site") or vars(own).get("validate") == "sites" for own in others
        )
        layout = self.layout
        has_baseline = keys.model == "parametric" or getattr(keys, "baseline", None) == "shared"
        # Whether predicted risks are compared with the risk groups' curves.
        self.calibrates = bool(keys.validate) and has_baseline and "start" not in layout.responses
        grouped = keys.risk_groups or self.calibrates
        self.grouping = Grouping(keys, plan, layout) if grouped else None

    def _require_keys(self, keys: RegressionKeys) -> None:
        if self.layout.trials:
            raise PlanError("validate needs a row for each outcome, and cannot go with cbind().")
        if keys.validate == "sites":
            require_site_results(self.rules, 'validate = "sites"')
        if keys.validate == "folds" and self.folds == 3:
            raise PlanError("To choose l1 without each fold, folds must be 4 or more.")

    @property
    def units(self) -> int:
        return self.sizes["units"]

    @property
    def most_evaluations(self) -> int:
        return super().most_evaluations + self.calibrates

    def set_roster(self, names: Sequence[str]) -> None:
        super().set_roster(names)
        if self.by_site:
            self.sizes["units"] = len(names)

    def check_roster(self, sites: int) -> None:
        if self.by_site and sites <= self.rules.min_sites:
            raise PlanError(self._one_site_more(f"there are {sites}"))

    def pass_gate(self, sites: int, total: Slots) -> GateCounts:
        if self.by_site and sites <= self.rules.min_sites:
            raise TooFewSites(self._one_site_more(f"{sites} have a usable row"))
        return super().pass_gate(sites, total)

    def _one_site_more(self, found: str) -> str:
        return (
            f'validate = "sites" needs {self.rules.min_sites + 1} sites, so that min_sites are '
            f'left for each fit, and {found}. Add a site, or use validate = "folds".'
        )

    @property
    def cautions(self) -> list[str]:
        if not self.keys.validate:
            return super().cautions
        return [*super().cautions, _SITE_CAUTION if self.by_site else _FOLD_CAUTION]

    def prepare(self, table: Table) -> Sample:
        rows = super().prepare(table)
        if self.keys.validate == "folds":
            rows.cells = self.term_cells.of_rows(table, rows.design)
        return rows

    def rows_for(self, query: Sum[Any], rows: Sample, site: SiteContext) -> Sample:
        """With the people of any gathered cells in the first fold."""
        if not len(gathered := site.memory.get("gathered cells", np.arange(0))):
            return rows

        def regrouped() -> Sample:
            moved, changed = rows.cells.people_in(gathered), rows.but()
            folds.impose(np.where(moved, 0, self.units_of(rows, site)), changed, self.units)
            return changed

        return rows.latest("gathered", gathered.tobytes(), regrouped)

    def units_of(self, rows: Sample, site: SiteContext) -> Ints:
        if self.by_site:
            return np.full(len(rows), site.number - 1)
        return folds.dealt(rows, self.units, site)

    def is_scarce(self, counts: Any) -> Any:
        """Whether sums over these rows would show a few people. Counts are as in `Classes`."""
        people = counts[2:5] if self.counts_both_classes else counts[2:4]
        return is_small(np.asarray(people), self.rules.min_cell).any(axis=0)

    def site_counts(self, rows: Sample) -> Ints:
        """The fields of `Classes`, and then the people in each of the gate's cells."""
        assert rows.design.cell_counts is not None
        classes = count_classes(rows.design, np.zeros(len(rows), np.int64), 1)[:, 0]
        people, measured = rows.design.cell_counts
        return np.append(classes, np.where(measured, people.clip(max=self.rules.min_cell), people))

    def may_be_left_out(self, counts: Ints) -> bool:
        """Whether sites with these `site_counts` together pass the rules."""
        classes, cells = np.split(counts, [len(Classes._fields)])
        enough = self.counted_terms <= self.rules.max_terms_per_row * classes[0]
        few = self.is_scarce(classes) or is_small(cells, self.rules.min_cell).any()
        return bool(classes[0] and enough and not few)

    def may_be_named(self, rows: Sample) -> bool:
        return self.may_be_left_out(self.site_counts(rows))

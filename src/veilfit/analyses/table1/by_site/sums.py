"""What leaves a site under its own name for Table 1: which cells it can show, and then those."""

from typing import Annotated, NamedTuple, TypeVar

import numpy as np

from veilfit.analyses.table1.by_site.covering import Cell
from veilfit.analyses.table1.figures import Summary, level_figures, number_figures
from veilfit.analyses.table1.lead import summarise_levels, summarise_numbers
from veilfit.analyses.table1.model import MAX_CELLS, MAX_GROUPS, Cohort, Table1Keys
from veilfit.analyses.table1.result import ALL
from veilfit.analyses.table1.sums import Table1
from veilfit.common.arrays import Floats, Ints
from veilfit.common.errors import PlanError
from veilfit.plan.schema import Plan
from veilfit.privacy.merging import is_small
from veilfit.privacy.rules import require_site_results
from veilfit.sums import Counts, Indices, NamedSum, PerSite, Reals, SiteContext
from veilfit.sums.named import on_own_rows

T = TypeVar("T")
NUMBER_FIGURES = "n", "missing", "mean", "sd", "median", "q1", "q3"
# The overall column, in the summary of a table without groups.
_EVERYONE = 1


class SiteTable1(Table1):
    def __init__(self, keys: Table1Keys, plan: Plan) -> None:
        require_site_results(plan.rules, "by_site")
        super().__init__(keys, plan)
        if self.by:
            raise PlanError(
                "With by_site the table's columns are the sites, so write ~ age + sex. Put the "
                f"table by {self.by.name} in an analysis of its own."
            )
        if sum(isinstance(other, Table1Keys) and other.by_site for other in plan.analysis) > 1:
            raise PlanError(
                "One table by site could give back what another withholds. Make them one."
            )
        own_rules = plan.rules.model_copy(update={"min_sites": 1})
        self.alone = Table1(keys, plan.model_copy(update={"rules": own_rules}))
        # Levels, the missing count, and last a number's mean.
        cells = max(2, *(len(variable.levels) for variable in self.variables)) + 2
        self.sizes |= {"variables": len(self.variables), "cells": cells}
        self.sizes["places"] = len(self.variables) * cells
        self.sizes["figures"] = max(cells, len(NUMBER_FIGURES) + 2)
        self.usual_rounds += 2

    def check_roster(self, sites: int) -> None:
        if ALL in self.site_names:
            raise PlanError(f"The overall column is named {ALL!r}, and so is a site. Rename it.")
        levels = sum(len(variable.levels) or 1 for variable in self.variables)
        if sites > MAX_GROUPS or sites * levels > MAX_CELLS:
            raise PlanError(
                f"A table of {levels:,} numbers and levels at {sites:,} sites is too large. The "
                f"limits are {MAX_GROUPS} sites, and {MAX_CELLS:,} of these times sites."
            )


class _OfOwnTable(NamedSum[T], frozen=True):
    # The numbers that have a mean in the pooled table. The others are always 0 or 1.
    measured: Annotated[Ints, Indices("measured", below="variables")]

    def summaries(self, model: SiteTable1, rows: Cohort, site: SiteContext) -> list[Summary]:
        """The site's own table, with what the rules withhold from it."""
        alone = model.alone
        alone.pass_gate(1, alone.gate_counts(rows))
        found = on_own_rows(alone, summarise_numbers(alone, self.measured.tolist()), rows, site)
        found |= on_own_rows(alone, summarise_levels(alone), rows, site)
        for index in model.numbers:
            if index not in self.measured and not (own := found[index]).levels:
                # No row has a value here, so there are no 0s and no 1s.
                own.levels = "0", "1"
                own.counts, own.hidden = own.counts[[0, 0, 1]], own.hidden[[0, 0, 1]]
        return [found[index] for index in sorted(found)]


class Outline(_OfOwnTable["Outline.Part"], frozen=True):
    opens = (
        "by name, each site's rows to within a factor of four, and which cells of its own column "
        "of Table 1 are empty or withheld"
    )

    class Part(NamedTuple):
        size_class: Annotated[int, Counts()]
        cells: Annotated[Ints, Counts("variables", "cells")]

    total = PerSite(Part)

    def own_part(self, model: SiteTable1, rows: Cohort, site: SiteContext) -> Part | None:
        if is_small(len(rows), model.rules.min_cell):
            return None
        cells = np.zeros((model.sizes["variables"], model.sizes["cells"]), np.int64)
        for own, summary in zip(
            cells, self.summaries(model, rows, site) if rows else (), strict=False
        ):
            counts, hidden = summary.counts[:, _EVERYONE], summary.hidden[:, _EVERYONE]
            own[: len(counts)] = np.where(hidden, Cell.WITHHELD, (counts > 0) * Cell.SHOWN)
            if not summary.levels and (counts[0] or hidden[0]):
                own[-1] = Cell.SHOWN if _EVERYONE in summary.moments else Cell.WITHHELD
        return self.Part((len(rows).bit_length() + 1) // 2, cells)


class OwnColumn(_OfOwnTable["OwnColumn.Part"], frozen=True):
    opens = (
        "by name, each site's own column of Table 1: its rows, counts, means, SDs and quartiles, "
        "less those that are withheld"
    )
    # By site: whether to withhold its whole column, and which cells to withhold besides its own.
    whole: Annotated[Ints, Counts("roster")]
    covering: Annotated[Ints, Counts("roster", "places")]

    class Part(NamedTuple):
        rows: Annotated[int, Counts()]
        given: Annotated[Ints, Counts("variables", "figures")]
        figures: Annotated[Floats, Reals("variables", "figures")]

    total = PerSite(Part)

    def own_part(self, model: SiteTable1, rows: Cohort, site: SiteContext) -> Part | None:
        if is_small(len(rows), model.rules.min_cell) or self.whole[site.number - 1]:
            return None
        figures = np.zeros((model.sizes["variables"], model.sizes["figures"]))
        covering = self.covering[site.number - 1].reshape(len(figures), -1) > 0
        for index, summary in enumerate(self.summaries(model, rows, site) if rows else ()):
            summary.hidden[covering[index, : len(summary.hidden)]] = True
            if covering[index, -1]:
                summary.moments.clear()
            own = np.array(_figures(summary), np.float64)
            figures[index, : len(own)] = own
        return self.Part(len(rows), 1 - np.isnan(figures), np.nan_to_num(figures))


def _figures(summary: Summary) -> list[float | None]:
    if summary.levels:
        cell = level_figures(summary, {ALL: _EVERYONE}).groups[ALL]
        return [cell.missing, *cell.counts.values()]
    number = number_figures(summary, {ALL: _EVERYONE})
    figures = [getattr(number.groups[ALL], key) for key in NUMBER_FIGURES]
    return [*figures, number.resolution, number.rounding or 0.0]

"""The first rounds of a private regression: how many people, and roughly where each column lies.

Bounds are often far wider than the values. Means and mean deviations find the scale, since noise
hides a small spread much less than it hides its square.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from veilfit.analyses.private_regression.families import family_of
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.data.design import Design
from veilfit.data.table import Table
from veilfit.numerics import exact
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.schema import Plan
from veilfit.privacy.bounds import term_ranges
from veilfit.privacy.mechanism import People
from veilfit.sums import Reals, SiteContext, Sum
from veilfit.sums.noisy import Noised, NoisySum, PrivateFormulaModel

MAX_TERMS = 200
# The survey tells apart clusters of up to this many rows.
_MOST_ROWS = 1024


@dataclass(frozen=True, eq=False)
class SurveyedRows:
    design: Design
    people: People
    # The terms, then the family's own columns, each mapped from its range to [-1, 1].
    mapped: Floats

    def __len__(self) -> int:
        return len(self.design)


def row_radius(size: int, strength: float) -> float:
    """How long a white row may be before it is weighted down. `strength` is rho * rows / terms.

    It grows as the noise matters less, so that the fit tends to the exact one.
    """
    growth = math.sqrt(math.sqrt(strength / 2))
    return math.sqrt(0.75 * size * max(1.5, growth, growth * growth / 4))


class SurveyedModel(PrivateFormulaModel[SurveyedRows]):
    # Noisy ADMM needs no survey if the plan gives its scale.
    surveys = True

    def __init__(self, analysis: RegressionKeys, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.analysis = analysis
        self.terms = len(self.layout.names)
        self.names = [INTERCEPT] * self.layout.intercept + self.layout.names
        if not 1 <= len(self.names) <= MAX_TERMS:
            raise PlanError(
                f"With epsilon a regression has 1 to {MAX_TERMS} terms, not {len(self.names):,}. "
                "Each term adds noise to all the others."
            )
        if analysis.l2 and not self.terms:
            raise PlanError("With epsilon, l2 needs a term beside the intercept. Remove l2.")
        self.family = family_of(analysis, self.layout)
        ranges = [*zip(*term_ranges(self.layout), strict=True), *self.family.ranges]
        if self.cluster is not None:
            ranges.append((0, exact.log(float(_MOST_ROWS))))
        self.low, self.high = np.array(ranges, np.float64).T
        self.middle = (self.low + self.high) / 2
        self.half = np.where(self.high > self.low, (self.high - self.low) / 2, 1)
        self.sizes = {"columns": len(ranges), "terms": self.terms}
        self.two_valued = np.zeros(len(ranges), np.bool_)
        self.two_valued[: self.terms] = list(map(self._is_two_valued, range(self.terms)))

    def _is_two_valued(self, column: int) -> bool:
        parts = [self.layout.variables[position] for position, _ in self.layout.parts[column]]
        declared = self.layout.dictionary
        return all(
            part.levels or (part.name in declared and len(declared[part.name].categories) == 2)
            for part in parts
        )

    def prepare(self, table: Table) -> SurveyedRows:
        design = self.build_design(table)
        people = People(len(design), design.roles.get("cluster"))
        columns = [design.x, *self.family.columns(design, table)]
        if self.cluster is not None:
            columns.append(np.log(np.bincount(people.of_row))[people.of_row])
        mapped = (np.column_stack(columns) - self.middle) / self.half
        return SurveyedRows(design, people, np.asfortranarray(mapped.clip(-1, 1)))


class SurveySum(NoisySum, frozen=True):
    """Each person gives the mean, over their rows, of `of_rows`."""

    @classmethod
    def allowed(cls, model: SurveyedModel) -> int:
        return int(model.surveys)

    def of_rows(self, mapped: Floats) -> Floats:
        raise NotImplementedError

    def parts(self, model: SurveyedModel) -> dict[str, Noised]:
        length = self.of_rows(np.zeros((0, len(model.middle)))).shape[1]
        # No mean is clipped. Deviations are seldom over half the most that they could be.
        return {
            "sums": Noised(length, math.sqrt(length) / (1 if isinstance(self, NoisyMeans) else 2))
        }

    def vectors(
        self, model: SurveyedModel, rows: SurveyedRows, site: SiteContext
    ) -> dict[str, Iterable[Floats]]:
        terms = (
            self.of_rows(rows.mapped) / np.bincount(rows.people.of_row)[rows.people.of_row, None]
        )
        return {"sums": rows.people.blocks(terms.__getitem__, terms.shape[1])}


class NoisyMeans(SurveySum, frozen=True):
    opens, weight = "noisy counts and means of the columns", 2.5

    def of_rows(self, mapped: Floats) -> Floats:
        return np.column_stack([mapped, np.ones(len(mapped))])


class NoisySpreads(SurveySum, frozen=True):
    opens, weight = "noisy mean deviations of the columns", 1.5
    centre: Annotated[Floats, Reals("columns")]

    def of_rows(self, mapped: Floats) -> Floats:
        return np.abs(mapped - self.centre)


class NoisyVariances(SurveySum, frozen=True):
    opens, weight = "noisy variances of the columns", 4.0
    centre: Annotated[Floats, Reals("terms")]
    reach: Annotated[Floats, Reals("terms")]

    @classmethod
    def allowed(cls, model: SurveyedModel) -> int:
        return int(model.surveys and bool(model.analysis.l2))

    def of_rows(self, mapped: Floats) -> Floats:
        deviations = (mapped[:, : len(self.centre)] - self.centre) / self.reach
        return np.hstack([deviations, deviations * deviations])


SURVEY: list[type[Sum[Any]]] = [NoisyMeans, NoisySpreads, NoisyVariances]

"""The first rounds of a private regression: how many people, and roughly where each column lies.

Bounds are often far wider than the values. Means and mean deviations find the scale, since noise
hides a small spread much less than it hides its square.
"""

import math
from dataclasses import dataclass

import numpy as np

from veilfit.arrays import Bools, Floats
from veilfit.errors import PlanError
from veilfit.models.base import Array, Desk, Entry, Lead, Memory, Query, require_reals
from veilfit.models.private.base import PrivateFormulaModel, Stage, ask, people_of
from veilfit.models.private.families import Start, family_of
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.layout import INTERCEPT
from veilfit.plan.schema import Plan
from veilfit.privacy.bounds import term_ranges
from veilfit.privacy.mechanism import People, Release
from veilfit.sums.fixed import Slots
from veilfit.tables.design import Design
from veilfit.tables.table import Table

MAX_TERMS = 200
# The survey tells apart clusters of up to this many rows.
_MOST_ROWS = 1024


class Means(Query, frozen=True):
    opens = "noisy counts and means of the columns"


class Spreads(Query, frozen=True):
    opens = "noisy mean deviations of the columns"
    centre: Array


class Variances(Query, frozen=True):
    opens = "noisy variances of the columns"
    centre: Array
    reach: Array


@dataclass(frozen=True, eq=False)
class Cohort:
    design: Design
    people: People
    # The terms, then the family's own columns, each mapped from its range to [-1, 1].
    mapped: Floats

    def __len__(self) -> int:
        return len(self.design)


@dataclass(frozen=True)
class Survey:
    """Noisy, and on the columns' own scale: the terms, then the family's own columns."""

    people: float
    rows_each: float
    centre: Floats
    spread: Floats
    # The standard deviation of the noise in each centre.
    doubt: Floats
    # The columns that are declared to hold two values, or seem to.
    two_valued: Bools

    @property
    def rows(self) -> float:
        return self.people * self.rows_each


def row_radius(size: int, strength: float) -> float:
    """How long a white row may be before it is weighted down. `strength` is rho * rows / terms.

    It grows as the noise matters less, so that the fit tends to the exact one.
    """
    growth = (strength / 2) ** 0.25
    return math.sqrt(0.75 * size * max(1.5, growth, growth**2 / 4))


class SurveyedModel(PrivateFormulaModel[Cohort]):
    def __init__(self, analysis: RegressionAnalysis, plan: Plan) -> None:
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
            ranges.append((0, math.log(_MOST_ROWS)))
        self.low, self.high = np.array(ranges, np.float64).T
        self.middle = (self.low + self.high) / 2
        self.half = np.where(self.high > self.low, (self.high - self.low) / 2, 1)
        self.two_valued = np.zeros(len(ranges), np.bool_)
        self.two_valued[: self.terms] = list(map(self._is_two_valued, range(self.terms)))

    def _is_two_valued(self, column: int) -> bool:
        parts = [self.layout.variables[position] for position, _ in self.layout.parts[column]]
        declared = self.layout.dictionary
        return all(
            part.levels or (part.name in declared and len(declared[part.name].categories) == 2)
            for part in parts
        )

    def survey_stages(self, variances: bool) -> dict[type[Query], Stage]:
        stages: dict[type[Query], Stage] = {Means: Stage(1, 2.5), Spreads: Stage(1, 1.5)}
        return stages | {Variances: Stage(1, 4)} if variances else stages

    def design(self, rows: Cohort) -> Design:
        return rows.design

    def prepare(self, table: Table) -> Cohort:
        design = self.build_design(table)
        people = people_of(design)
        columns = [design.x, *self.family.columns(design, table)]
        if self.cluster is not None:
            columns.append(np.log(np.bincount(people.of_row))[people.of_row])
        mapped = (np.column_stack(columns) - self.middle) / self.half
        return Cohort(design, people, np.asfortranarray(mapped.clip(-1, 1)))

    def admit(self, query: Query, asked: Memory) -> int:
        if isinstance(query, Spreads):
            require_reals(query.centre, len(self.middle))
        if isinstance(query, Variances):
            require_reals(query.centre, self.terms)
            require_reals(query.reach, self.terms)
        return self._length(query)

    def _length(self, query: Query) -> int:
        if isinstance(query, Variances):
            return 2 * self.terms
        return len(self.middle) + isinstance(query, Means)

    def _survey_release(self, query: Query, roster: int) -> Release:
        # No mean is clipped. Deviations are seldom over half the most that they could be.
        bound = math.sqrt(self._length(query)) / (1 if isinstance(query, Means) else 2)
        return self.release(query, bound, roster)

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if isinstance(query, Spreads):
            terms = np.abs(rows.mapped - query.centre)
        elif isinstance(query, Variances):
            deviations = (rows.mapped[:, : self.terms] - query.centre) / query.reach
            terms = np.hstack([deviations, deviations**2])
        else:
            terms = np.column_stack([rows.mapped, np.ones(len(rows))])
        terms /= np.bincount(rows.people.of_row)[rows.people.of_row, None]
        blocks = rows.people.blocks(terms.__getitem__, terms.shape[1])
        return self._survey_release(query, desk.roster).answer(blocks, terms.shape[1])

    def survey(self, roster: int) -> Lead[Survey]:
        release = self._survey_release(Means(), roster)
        sums = yield from ask(Means(), release)
        people = max(float(sums[-1]), release.sd, 1)
        centre, doubt = (sums[:-1] / people).clip(-1, 1), release.sd / people
        release = self._survey_release(Spreads(centre), roster)
        deviation = (yield from ask(Spreads(centre), release)) / people
        # Too wide a spread is mended sooner than too narrow a one.
        spread = np.minimum(1.25 * deviation.clip(0) + 2 * release.sd / people, 1)
        # An indicator is often declared by its bounds. No other column deviates as much as one.
        at_the_ends = deviation > 0.8 * (1 - centre**2) - 3 * release.sd / people
        indicator = (
            (self.high - self.low == 1) & at_the_ends & (np.arange(len(centre)) < self.terms)
        )
        two_valued = self.two_valued | indicator
        spread = np.where(two_valued, np.sqrt(np.minimum(1 - centre**2 + doubt, 1)), spread)
        centre = self.middle + centre * self.half
        rows_each = 1.0 if self.cluster is None else math.exp(centre[-1])
        return Survey(people, rows_each, centre, spread * self.half, doubt * self.half, two_valued)

    def start(self, survey: Survey) -> Start:
        own = (figures[self.terms :] for figures in (survey.centre, survey.spread, survey.doubt))
        return self.family.start(*own)

    def standard_deviations(self, survey: Survey, roster: int) -> Lead[Floats]:
        """The terms', which a standardised penalty needs more exactly than the survey has them."""
        terms = slice(self.terms)
        half, spread = self.half[terms], survey.spread[terms]
        growth = (self.spend.rho * survey.people) ** 0.125
        reach = np.minimum(spread * max(3, 1.5 * growth), 4 * half)
        query = Variances((survey.centre - self.middle)[terms] / half, reach / half)
        sums = yield from ask(query, self._survey_release(query, roster))
        mean, square = sums.reshape(2, -1) / survey.people
        sd = np.sqrt(np.maximum(square - mean**2, 0)) * reach
        return np.asarray(sd.clip(spread / 3, half))

    def to_own_scale(self, leading: int, origin: Floats, scale: Floats) -> Floats:
        """The matrix that gives the reported coefficients.

        It takes those of `leading` columns, the constant first, and then of (x - origin) / scale.
        """
        matrix = np.diag(np.concatenate([np.ones(leading), 1 / scale]))
        if not self.layout.intercept:
            return matrix[leading:]
        matrix[0, 1:] = -origin / scale
        return matrix

    def ridge(self, to_own: Floats, survey: Survey | None, sd: Floats | None) -> Floats:
        """The plan's penalty as a matrix, on the coefficients that `to_own` takes."""
        penalized = to_own.copy()
        first = int(self.layout.intercept)
        if self.analysis.standardize and survey is not None and sd is not None:
            penalized[:first] += survey.centre[: self.terms] @ to_own[first:]
            penalized[first:] *= sd[:, None]
        if not getattr(self.analysis, "penalize_intercept", False):
            penalized = penalized[first:]
        return np.asarray(self.analysis.l2 * penalized.T @ penalized)

    def write_up(
        self, beta: Floats, survey: Survey | None, sd: Floats | None, roster: int
    ) -> Entry:
        terms = {name: {"estimate": b} for name, b in zip(self.names, beta.tolist(), strict=True)}
        entry: Entry = {"formula": self.analysis.formula, "coefficients": terms}
        if survey is not None:
            entry["n"] = round(survey.rows)
        if self.analysis.l2:
            entry |= {"l1": 0.0, "l2": self.analysis.l2, "nonzero": self.terms}
        if survey is not None and sd is not None:
            slopes = beta[int(self.layout.intercept) :]
            at_centre = beta[0] + survey.centre[: self.terms] @ slopes
            standardized = [at_centre] * self.layout.intercept + list(slopes * sd)
            for term, value in zip(terms.values(), standardized, strict=True):
                term["standardized"] = float(value)
        return entry | {"privacy": self.spend.entry(roster)}

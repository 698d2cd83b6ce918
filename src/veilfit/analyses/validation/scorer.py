"""How a query says which score each row gets."""

from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from veilfit.analyses import bins
from veilfit.common.arrays import Floats, Ints
from veilfit.data.design import Design
from veilfit.numerics.symmetric import row_blocks
from veilfit.sums import Counts, Indices, Reals, SiteContext
from veilfit.sums.model import HasDesign

# The log-odds that stands for a predicted risk of exactly 1.
CERTAIN = 750.0
# Rounding must not separate the scores of rows with equal terms.
_DECIMALS = 10


class Scored(NamedTuple):
    """The rows that have a score."""

    # Their places in the design, and which of the scorer's fits scored each.
    rows: Ints
    fit: Ints
    scores: Floats
    # The binary outcome, or the event.
    y: Floats
    person: Ints | None

    def where(self, kept: Any) -> "Scored":
        person = None if self.person is None else self.person[kept]
        return Scored(self.rows[kept], self.fit[kept], self.scores[kept], self.y[kept], person)

    def counted(self, edges: Floats) -> Ints:
        """The rows in each bin, and then the people."""
        people = bins.middle_scores(self.scores, self.person)
        return np.array([bins.count_in_bins(some, edges) for some in (self.scores, people)])

    def counted_by_class(self, edges: Floats) -> Ints:
        """The same two, each for the rows without the event and then for those with it."""
        return np.stack([self.where(self.y == c).counted(edges) for c in (0, 1)], axis=1)

    def by_person(self, values: Floats) -> Floats:
        """Each row of `values`, added up within clusters."""
        if self.person is None:
            return values
        return np.array([np.bincount(self.person, row) for row in values], np.float64)


class Scorer(msgspec.Struct, frozen=True):
    """Several fits. Each scores a row as offset + origin + slopes * (terms - centre).

    A unit is a fold or a site, and the model says which unit a row is in. Its rows are scored by
    the fit that `fit_of_unit` gives, or by none if that is one past the last. A list of one stands
    for every unit.
    """

    terms: Annotated[Ints, Indices("p", below="columns")]
    centre: Annotated[Floats, Reals("p")]
    slopes: Annotated[Floats, Reals("fits", "p")]
    origins: Annotated[Floats, Reals("fits")]
    fit_of_unit: Annotated[Ints, Counts("scored units")]

    @classmethod
    def of_offset(cls) -> "Scorer":
        """For a score that the sites compute from the plan."""
        return cls(np.arange(0), np.zeros(0), np.zeros((1, 0)), np.zeros(1), np.arange(1))

    def fits(self, model: Any, rows: HasDesign, site: SiteContext) -> Ints:
        if len(self.fit_of_unit) == 1:
            return np.full(len(rows), self.fit_of_unit[0])
        return np.asarray(self.fit_of_unit[model.units_of(rows, site)])

    def scores(self, design: Design, fit: Ints) -> Floats:
        """Of every row, by the fit that is given for it."""
        scores = design.offset + self.origins[fit]
        for block in row_blocks(len(design), design.matrix.shape[1]) if len(self.terms) else ():
            x = design.matrix.block(block)[:, self.terms] - self.centre
            scores[block] += (x * self.slopes[fit[block]]).sum(axis=1)
        return np.asarray(scores.round(_DECIMALS))

    def apply(self, model: Any, rows: HasDesign, site: SiteContext) -> Scored:
        design, fit = rows.design, self.fits(model, rows, site)
        has_fit = fit < len(self.origins)
        y = design.responses["y" if "y" in design.responses else "event"]
        scores = self.scores(design, fit * has_fit)
        return Scored(np.arange(len(rows)), fit, scores, y, design.person).where(has_fit)

"""A formula's random effects, and the parameters of their covariance.

As in lme4 the covariance is L L', and the parameters are the entries of the lower triangle L.
Here they are free of bounds, so a variance of zero is an ordinary optimum.
"""

from typing import NamedTuple

import numpy as np

from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.numerics import exact
from veilfit.plan.columns import UNDECLARED
from veilfit.plan.layout import INTERCEPT, Layout
from veilfit.plan.random_terms import SITE, RandomTerm

MOST_EFFECTS = 6


class Effect(NamedTuple):
    group: str
    name: str
    # Effects are correlated if they have the same block.
    block: int
    # Of the random term that has it, and its column there. None for an intercept.
    layout: Layout
    column: int | None


class Structure:
    """The effects of the innermost groups come first, and then any of the site around them."""

    def __init__(self, fixed: Layout) -> None:
        terms = sorted(fixed.formula.random, key=lambda pair: pair[0].group == SITE)
        self.groups = list(dict.fromkeys(term.group for term, _ in terms))
        self.effects: list[Effect] = []
        for term, formula in terms:
            _require_within_sites(term, fixed)
            self._add(term, Layout(formula, fixed.dictionary, {}))
        if len(columns := [group for group in self.groups if group != SITE]) > 1:
            raise PlanError(
                f"The groups {columns[0]} and {columns[1]} may be crossed, and veilfit fits only "
                "one kind of group within a site. Keep one, and make the other a fixed term."
            )
        self.column = columns[0] if columns else None
        self.inner = sum(effect.group == self.groups[0] for effect in self.effects)
        blocks = np.array([effect.block for effect in self.effects])
        # Where each parameter stands in L.
        self.rows, self.columns = np.nonzero(np.tril(blocks == blocks[:, None]))
        self.blocks = [np.flatnonzero(blocks == block) for block in np.unique(blocks)]

    def _add(self, term: RandomTerm, layout: Layout) -> None:
        columns = [None] * layout.intercept + list(range(len(layout.names)))
        if not columns or layout.strata or layout.offsets:
            raise PlanError(f"Before the bar of {term.typed}, write 1, columns or both.")
        first = len(self.effects)
        for column in columns:
            name = INTERCEPT if column is None else layout.names[column]
            others = [effect.name for effect in self.effects if effect.group == term.group]
            if name in others:
                raise PlanError(
                    f"Two terms give {term.group} a random {name}. For a slope without an "
                    f"intercept, write (0 + x | {term.group})."
                )
            if len(others) == MOST_EFFECTS:
                raise PlanError(f"{term.group} may have {MOST_EFFECTS} random effects. Use fewer.")
            block = first if term.correlated else len(self.effects)
            self.effects.append(Effect(term.group, name, block, layout, column))

    @property
    def size(self) -> int:
        return len(self.rows)

    @property
    def start(self) -> Floats:
        return np.asarray(self.rows == self.columns, np.float64)

    def of(self, group: str) -> list[int]:
        return [place for place, effect in enumerate(self.effects) if effect.group == group]

    def factor(self, theta: Floats) -> Floats:
        """L. It is complex if theta is."""
        factor = np.zeros((len(self.effects),) * 2, theta.dtype)
        factor[self.rows, self.columns] = theta
        return factor

    def covariance(self, theta: Floats) -> Floats:
        return exact.product(self.factor(theta), self.factor(theta).T)

    @property
    def directions(self) -> Floats:
        """For each parameter, the symmetric matrix that has ones at its place."""
        lower = np.array(list(map(self.factor, np.eye(self.size))))
        return np.asarray(np.maximum(lower, lower.transpose(0, 2, 1)))

    def jacobian(self, theta: Floats) -> Floats:
        """The covariance's entries (rows) by the parameters (columns)."""
        halves = [exact.product(self.factor(u), self.factor(theta).T) for u in np.eye(self.size)]
        return np.array([(half + half.T)[self.rows, self.columns] for half in halves]).T

    def may_centre(self, place: int) -> bool:
        """Centring a slope that is correlated with an intercept leaves the model as it is."""
        return self.effects[self.effects[place].block].column is None

    def own_scale(self, frame: Floats) -> Floats:
        """The map from effects on centred and scaled columns to those on the columns as given."""
        centre, scale = frame
        mapping = np.diag(1 / scale)
        for place in np.flatnonzero(centre).tolist():
            mapping[self.effects[place].block, place] = -centre[place] / scale[place]
        return mapping


def _require_within_sites(term: RandomTerm, fixed: Layout) -> None:
    """Levels are the same at every site, so they are likely to be crossed with the sites."""
    declared = fixed.dictionary.get(term.group, UNDECLARED).categories
    if declared and term.group != SITE and not term.nested:
        raise PlanError(
            f"{term.group} has levels that all sites share, so {term.typed} may be crossed with "
            "the sites, which veilfit cannot fit. Make it a fixed term or, if each site's groups "
            f"are its own, write site:{term.group} after the bar."
        )

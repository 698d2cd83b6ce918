"""What leaves a site once the score is fitted: counts first, and then the sums that they allow."""

from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy import special

from veilfit.analyses.propensity.model import MOST_LOG_ODDS, MOST_WEIGHT, SCORE_BINS, Propensity
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import AtParameters
from veilfit.analyses.weighting import ARMS, Weights
from veilfit.common.arrays import Floats, Ints
from veilfit.data.counting import count_people
from veilfit.sums import Counts, Flags, Indices, Memory, Reals, SiteContext, require
from veilfit.sums.fields import Positives


class CountScores(AtParameters["CountScores.Total"], frozen=True):
    """Its coefficients are those that every weight then comes from."""

    opens = (
        f"at the fit: the people in {SCORE_BINS} bins of the score, without their exposure; "
        "whether few of an arm have some level; each arm's summed weights and squared weights; "
        "how many weights are cut to max_weight; and whether any score is 0 or 1"
    )

    class Total(NamedTuple):
        bins: Annotated[Ints, Counts("bins")]
        # Each site adds at most min_cell.
        cells: Annotated[Ints, Counts("cells")]
        weight: Annotated[Floats, Reals("arms")]
        squared_weight: Annotated[Floats, Reals("arms")]
        capped: Annotated[int, Counts()]
        certain: Annotated[bool, Flags()]

    total = Total

    def admit(self, model: Any, asked: Memory) -> None:
        super().admit(model, asked)
        require(self.fold is None)
        model.remember(self.basis, self.theta, asked)

    def at_site(self, model: Propensity, rows: Sample, site: SiteContext) -> Total:
        design, log_odds = rows.design, model.log_odds(rows, self.basis, self.theta)
        uncapped = model.uncapped_weights(rows, log_odds)
        weight, arm = model.capped(uncapped)
        assert design.cell_counts is not None
        _, cells = model.counted_cells.split(design.cell_counts)
        return self.Total(
            count_people(_bins(log_odds), SCORE_BINS, design.person),
            np.minimum(cells.people, model.rules.min_cell),
            _by_arm(arm) @ weight,
            _by_arm(arm) @ weight**2,
            count_people(np.where(uncapped.weight > weight, 0, -1), 1, design.person)[0],
            bool((np.abs(log_odds) > MOST_LOG_ODDS).any() or (weight >= MOST_WEIGHT).any()),
        )


class Balance(AtParameters["Balance.Total"], frozen=True):
    """Its columns are centred and scaled, and its bins are runs of the score's."""

    opens = (
        "in each arm: the sum, sum of squares and weighted sum of each term in which no level has "
        "few of that arm, and the people in bins of the score, however few of one arm"
    )
    columns: Annotated[Ints, Indices("balanced", below="columns")]
    centre: Annotated[Floats, Reals("balanced")]
    scale: Annotated[Floats, Positives("balanced")]
    last_bins: Annotated[Ints, Indices("runs", below="bins")]

    class Total(NamedTuple):
        sums: Annotated[Floats, Reals("arms", "balanced")]
        squares: Annotated[Floats, Reals("arms", "balanced")]
        weighted: Annotated[Floats, Reals("arms", "balanced")]
        people: Annotated[Ints, Counts("arms", "runs")]

    total = Total

    def admit(self, model: Any, asked: Memory) -> None:
        require(np.array_equal(asked.get("theta", np.nan), self.theta))
        require(SCORE_BINS - 1 in self.last_bins)

    def at_site(self, model: Propensity, rows: Sample, site: SiteContext) -> Total:
        log_odds, runs = model.log_odds(rows, self.basis, self.theta), len(self.last_bins)
        weights: Weights = model.capped(model.uncapped_weights(rows, log_odds))
        found = np.zeros((3, len(ARMS), len(self.columns)))
        for block in rows.blocks(Basis(self.columns + model.intercept, self.centre, self.scale)):
            x, arms = block.x.dense(), _by_arm(weights.arm[block.rows])
            found += arms @ x, arms @ x**2, (arms * weights.weight[block.rows]) @ x
        cell = weights.arm * runs + np.searchsorted(self.last_bins, _bins(log_odds))
        people = count_people(cell, len(ARMS) * runs, rows.design.person)
        return self.Total(found[0], found[1], found[2], people)


def _bins(log_odds: Floats) -> Ints:
    return np.asarray(special.expit(log_odds) * SCORE_BINS, np.int64).clip(max=SCORE_BINS - 1)


def _by_arm(arm: Ints) -> Floats:
    """A row of indicators for each arm."""
    return np.equal.outer(np.arange(len(ARMS)), arm).astype(np.float64)

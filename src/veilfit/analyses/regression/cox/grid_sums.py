"""What leaves a site when all share one baseline hazard, on a grid.

Risk sets then cross sites, so the partial likelihood is no sum. But given the baseline's steps it
is a Poisson likelihood, which is. So a query carries the lead's estimate of the steps, the answer
adds each step's summed risks, and from those the lead corrects for its estimate's error.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from veilfit.analyses.regression.cox import concordance
from veilfit.analyses.regression.cox.grid_loss import GridGroups, GridLoss
from veilfit.analyses.regression.cox.merged_grid import (
    EVENT_END,
    MOST_COUNTS,
    StepCounts,
    count_steps,
    on_merged_grid,
)
from veilfit.analyses.regression.cox.sums import (
    Concordance,
    TimedScore,
    derivatives,
    residual_products,
    sorted_matrix,
    timed_sums,
)
from veilfit.analyses.regression.model import Regression
from veilfit.analyses.regression.options import Loss, Proposal
from veilfit.analyses.regression.sample import Basis, Sample
from veilfit.analyses.regression.sums import Score, ScoreProducts
from veilfit.analyses.steps import FollowUp, follow_up
from veilfit.common import codec
from veilfit.common.arrays import Floats, Ints
from veilfit.sums import Counts, Memory, Reals, SiteContext, Sizes, Sum, require

Hazards = Annotated[Floats, Reals("risk sums")]


def groups_of(model: Regression) -> GridGroups:
    return GridGroups.of(model.likelihood.keys, model.layout)


def _in_steps(model: Regression, rows: Sample, marks: Any) -> FollowUp:
    times = follow_up(rows.design, model.likelihood.keys.grid)
    return on_merged_grid(times, rows.design.strata, marks.reshape(groups_of(model).strata, -1))


def grid_loss(model: Regression, rows: Sample, basis: Basis) -> GridLoss:
    """The basis's fixed numbers are the marks of the merged grid."""

    def build() -> GridLoss:
        design, times, groups = rows.design, _in_steps(model, rows, basis.fixed), groups_of(model)
        kept = np.flatnonzero(times.at_risk)
        loss = GridLoss(
            groups,
            times.stop[kept],
            times.start[kept],
            times.events[kept],
            design.strata[kept],
            design.offset[kept] + basis.origin,
            rows.weights(basis)[kept],
            opened=(basis.fixed == EVENT_END).reshape(groups.strata, -1)[:, ::-1].ravel(),
        )
        loss.order = kept[loss.order]
        return loss

    return rows.latest("grid loss", (basis.origin, basis.weight, basis.fixed.tobytes()), build)


def _admit_grid(model: Regression, basis: Basis, fold: int | None, asked: Memory) -> None:
    """One merged grid serves the whole analysis, and no fold."""
    require(fold is None and len(basis.fixed) == groups_of(model).groups)
    require(np.array_equal(asked.setdefault("grid", basis.fixed), basis.fixed))


def _sizes(model: Regression) -> Sizes:
    groups = groups_of(model)
    kinds = 6 if model.keys.weighted_by else 4 if groups.efron else 2
    sizes = {"groups": groups.groups, "risk sums": groups.slots, "kinds": kinds}
    return sizes | {"means": groups.groups + groups.slots}


class CountSteps(Sum[StepCounts], frozen=True):
    opens = (
        "for each step of the grid, how many people have an event, and how many leave or enter "
        "(with weighted_by, in each arm)"
    )
    total = StepCounts
    marks: Annotated[Ints, Counts("groups")]

    @classmethod
    def allowed(cls, model: Regression) -> int:
        return MOST_COUNTS if model.keys.cluster or "start" in model.layout.responses else 1

    def sizes(self, model: Regression) -> Sizes:
        return _sizes(model)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> StepCounts:
        groups, times = groups_of(model), _in_steps(model, rows, self.marks)
        return count_steps(rows.design, times, (groups.strata, groups.steps), groups.efron)


class RiskSetTotals(Sum["RiskSetTotals.Total"], frozen=True):
    opens = "for each merged step with events, those events and the rows at risk"
    basis: Basis

    class Total(NamedTuple):
        events: Annotated[Ints, Counts("groups")]
        event_weight: Annotated[Floats, Reals("groups")]
        risk: Annotated[Floats, Reals("risk sums")]

    total = Total

    def sizes(self, model: Regression) -> Sizes:
        return _sizes(model)

    def admit(self, model: Regression, asked: Memory) -> None:
        _admit_grid(model, self.basis, None, asked)

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Total:
        loss = grid_loss(model, rows, self.basis)
        events = loss.sets.joined(loss.events.astype(np.float64)).astype(np.int64)
        risk = loss.at(np.zeros(len(loss.order))).risk_sums()
        return self.Total(events, loss.sets.joined(loss.observed), risk)


class OnGrid:
    """For a sum at the lead's parameters, whose basis holds the merged grid."""

    __slots__ = ()

    def sizes(self, model: Regression) -> Sizes:
        return super().sizes(model) | _sizes(model)  # type: ignore[misc, no-any-return]

    def admit(self: Any, model: Regression, asked: Memory) -> None:
        super().admit(model, asked)  # type: ignore[misc]
        _admit_grid(model, self.basis, self.fold, asked)


class StepSums(NamedTuple):
    given_hazards: Annotated[Score.Total, Score.Total]
    risk: Annotated[Floats, Reals("risk sums")]
    terms: Annotated[Floats, Reals("risk sums", "w")]


class GridScore(OnGrid, Score, frozen=True):
    opens = (
        "the log-likelihood with its gradient and Hessian and, for each merged step with events, "
        "the summed risks and each term's risk-weighted sum"
    )
    total = StepSums
    hazards: Hazards

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Any:
        at, x, found = derivatives(
            grid_loss(model, rows, self.basis).given(self.hazards), rows, self
        )
        return StepSums(found, at.risk_sums(), at.term_sums(x))


class StepProposal(NamedTuple):
    given_hazards: Annotated[Proposal.Total, Proposal.Total]
    risk: Annotated[Floats, Reals("risk sums")]


class GridProposal(OnGrid, Proposal, frozen=True):
    opens = f"{Proposal.opens}, and the summed risks in each merged step with events"
    total = StepProposal
    hazards: Hazards

    def local_loss(self, model: Regression, rows: Sample, site: SiteContext) -> tuple[Loss, Floats]:
        loss = grid_loss(model, rows, self.basis)
        return loss.given(self.hazards).at, sorted_matrix(rows, self.basis, loss.order)

    def problem_key(self) -> bytes:
        return codec.encode((self.basis, self.hazards))

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Any:
        loss = grid_loss(model, rows, self.basis)
        at = loss.at(sorted_matrix(rows, self.basis, loss.order) @ self.theta)
        return StepProposal(super().at_site(model, rows, site), at.risk_sums())


class GridConcordance(OnGrid, Concordance, frozen=True):
    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss = grid_loss(model, rows, self.basis)
        eta = rows.columns(self.basis).times(self.theta)[loss.order] + loss.offset
        return concordance.pair_counts(loss, eta, groups_of(model).stratum_starts)


class GridTimedScore(OnGrid, TimedScore, frozen=True):
    """The lead takes the means' part off the informations."""

    hazards: Hazards

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> TimedScore.Total:
        loss, groups = grid_loss(model, rows, self.basis), groups_of(model)
        x = sorted_matrix(rows, self.basis, loss.order)
        at = loss.given(self.hazards).at(x @ self.theta)
        clock = (groups.times - self.time_centre) / self.time_scale
        hazard, spared = np.split(self.hazards, [groups.groups])
        return self.Total(*timed_sums(at, x, hazard, spared, clock))


class GridScoreProducts(OnGrid, ScoreProducts, frozen=True):
    hazards: Hazards
    # For each term, the three parts of `Means.of_term`.
    means: Annotated[Floats, Reals("q", "means")]

    def at_site(self, model: Regression, rows: Sample, site: SiteContext) -> Floats:
        loss, groups = grid_loss(model, rows, self.basis), groups_of(model).groups
        x = sorted_matrix(rows, self.basis, loss.order)
        means = ((m[:groups], m[groups : 2 * groups], m[2 * groups :]) for m in self.means)
        return residual_products(rows, loss.given(self.hazards).at(x @ self.theta), x, means)

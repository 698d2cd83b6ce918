"""The lead's steps towards a fit: standardise, screen, and solve by Newton or ADMM."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from veilfit.arrays import Floats, Ints
from veilfit.errors import AnalysisRefused, listing
from veilfit.models import moments
from veilfit.models.base import Lead
from veilfit.models.regression.channel import Channel, over_sums, required
from veilfit.models.regression.queries import Basis, Concentration, Moments, Screen, Spread
from veilfit.models.regression.site import RegressionSite
from veilfit.privacy.concentration import is_concentrated
from veilfit.privacy.rules import Counts
from veilfit.solvers import admm, linear
from veilfit.solvers.newton import Finish, newton
from veilfit.solvers.problem import Penalty, Request, Solution, Trace
from veilfit.sums import fixed


@dataclass
class Pooled:
    """What the lead knows of the pooled rows before it fits. `mean` and `sd` are by term."""

    counts: Counts
    roster: int
    mean: Floats
    sd: Floats
    # The mean and SD of each of the model's summaries.
    summaries: dict[str, tuple[float, float]]

    def average(self, summary: str, default: float = 0.0) -> float:
        return self.summaries[summary][0] if summary in self.summaries else default

    def total(self, summary: str) -> float:
        return self.average(summary) * self.counts.rows


class Fitting(RegressionSite):
    # How near the optimum Newton must evaluate the loss, in an unpenalised fit.
    finish = Finish.EXACT
    penalizes_intercept = False

    @abstractmethod
    def frame(self, pooled: Pooled) -> tuple[float, float]:
        """An origin and a unit for the linear predictor. Refuses an outcome that has no fit."""

    @abstractmethod
    def curvature(self, pooled: Pooled) -> float:
        """About the pooled information of one standardised term, at a mean weight of 1."""

    def open_channel(self, basis: Basis) -> Lead[Channel]:
        yield from ()
        return Channel(basis)

    def guess(self, channel: Channel) -> Lead[tuple[Floats, list[int] | None]]:
        """Where an unpenalised fit starts, and its aliased terms if these are known by then."""
        yield from ()
        return np.zeros(len(channel.basis.terms)), None

    @property
    def own_scale(self) -> bool:
        """Columns of unlike size slow ADMM, so they stay scaled unless a setting depends on it."""
        keys = self.analysis
        return not keys.standardize and bool(keys.rho or keys.tolerance)

    def pool(self, counts: Counts, roster: int) -> Lead[Pooled]:
        total = required((yield Moments()))
        edges = moments.SLOTS_PER_COLUMN * (len(self.layout.names) + np.arange(len(self.summaries)))
        (mean, sd), *others = (
            moments.pooled_moments(t, counts.rows) for t in np.split(total, edges)
        )
        named = zip(self.summaries, others, strict=True)
        summaries = {name: (means.item(), sds.item()) for name, (means, sds) in named}
        zero = np.zeros(int(self.intercept))
        return Pooled(counts, roster, np.append(zero, mean), np.append(zero + 1, sd), summaries)

    def require_spread(self, pooled: Pooled) -> Lead[None]:
        """Refuses a term whose coefficient would be the outcome of a few people."""
        counts, terms = pooled.counts, np.array(self.measured_terms, np.int64) + self.intercept
        terms, root = terms[pooled.sd[terms] > 0], np.sqrt(counts.rows)
        others = np.zeros((2, len(self.measured_summaries)))
        for index, name in enumerate(self.measured_summaries):
            mean, sd = pooled.summaries[name]
            # A weight counts by its size, and not by how it differs from the others.
            others[:, index] = (0, np.hypot(mean, sd)) if name == "weight" else (mean, sd or 1)
        others[1] *= root
        basis = Basis(terms, pooled.mean[terms], pooled.sd[terms] * root)
        total = required((yield Concentration(basis, counts.people, others.ravel())))
        few = is_concentrated(fixed.decode_counts(total), counts.people, self.rules.min_cell)
        names = [*(self.names[t] for t in terms), *(f"the {n}" for n in self.measured_summaries)]
        if few.any():
            raise AnalysisRefused(
                f"Fewer than min_cell = {self.rules.min_cell} people all but determine "
                f"{listing([names[index] for index in np.flatnonzero(few)])}, so the fit would "
                "show their outcome. Check for a mistyped value or a missing code, take a "
                "logarithm, or leave the term out."
            )

    def standardize(self, pooled: Pooled) -> Lead[tuple[Basis, Ints]]:
        """The basis of all terms, and the terms that vary."""
        origin, unit = self.frame(pooled)
        weight = pooled.average("weight", 1.0)
        if self.own_scale or self.analysis.rho:
            unit = weight = 1.0
        # Centring changes what the intercept means, so it needs one that is free to follow.
        centred = self.layout.survival or (
            self.intercept and (self.analysis.standardize or not self.penalizes_intercept)
        )

        def by_moments() -> tuple[Basis, Ints]:
            centre = pooled.mean * centred
            size = np.hypot(pooled.sd, pooled.mean - centre)
            scale = np.where(size > 0, size, 1)
            return Basis(np.arange(len(size)), centre, scale, origin, unit, weight), size.nonzero()[
                0
            ]

        if self.allowance[Spread]:
            basis, _ = by_moments()
            sums = fixed.decode(required((yield Spread(basis)))).reshape(2, -1)
            first, second = sums * weight / pooled.total("weight")
            varies = (pooled.sd > 0) & (basis.terms >= self.intercept)
            pooled.mean[varies] = (basis.centre + basis.scale * first)[varies]
            pooled.sd[varies] = (basis.scale * np.sqrt(np.maximum(second - first**2, 0)))[varies]
        return by_moments()

    def screen(self, basis: Basis, varying: Ints) -> Lead[Ints]:
        """The strongest terms by the score test at the null model, and the intercept."""
        if self.intercept:
            null = yield from self.solve_null(Channel(basis), self.null_evaluations)
            basis = structs.replace(basis, origin=basis.origin + basis.unit * null.beta.item())
        score, information = fixed.decode(required((yield Screen(basis)))).reshape(2, -1)
        # Information that is only rounding error would make a large ratio of no score.
        informative = varying[information[varying] > 1e-11 * information.max()]
        strength = np.zeros(len(score))
        strength[informative] = np.abs(score[informative]) / np.sqrt(information[informative])
        strength[: self.intercept] = np.inf
        # Rounded, so that terms which tie exactly are taken by position.
        return np.sort(np.argsort(-strength.round(10), kind="stable")[: self.most_terms])

    def penalty(self, basis: Basis, pooled: Pooled, l1: float, l2: float) -> Penalty:
        """A plan's penalty, in the basis's units."""
        factor = (pooled.sd[basis.terms] if self.analysis.standardize else 1) / basis.scale
        factor[basis.terms < self.intercept] = self.penalizes_intercept
        return Penalty(l1 * factor / basis.unit / basis.weight, l2 * factor**2 / basis.weight)

    def solve_null(self, channel: Channel, evaluations: int) -> Lead[Solution]:
        basis = channel.basis.subset(np.arange(int(self.intercept)))
        zero = np.zeros(len(basis.terms))
        solver = newton(Penalty(zero, zero), zero, evaluations, Finish.NEAR)
        return (yield from over_sums(solver, replace(channel, basis=basis).evaluate))

    def solve(
        self,
        channel: Channel,
        pooled: Pooled,
        l1: float = 0,
        l2: float = 0,
        start: Floats | None = None,
        finish: Finish | None = None,
    ) -> Lead[Solution]:
        if self.by_admm:
            return (yield from self.solve_by_admm(channel, pooled, l1, l2))
        aliased = None
        if start is None and not self.analysis.penalized:
            start, aliased = yield from self.guess(channel)
        solver = newton(
            self.penalty(channel.basis, pooled, l1, l2),
            np.zeros(len(channel.basis.terms)) if start is None else start,
            self.max_iterations + 1,
            finish or self.finish,
            aliased,
        )
        return (yield from over_sums(solver, channel.evaluate))

    def solve_by_admm(
        self, channel: Channel, pooled: Pooled, l1: float, l2: float
    ) -> Lead[Solution]:
        basis, keys = channel.basis, self.analysis
        everything = np.arange(len(basis.terms))
        aliased = []
        if self.opens_hessian:
            zero = Request(np.zeros(len(everything)), everything)
            at_zero = required((yield from channel.evaluate(zero)))
            aliased = linear.aliased(at_zero.hessian)
        free = np.delete(everything, aliased)
        inner = basis.subset(free)
        if self.own_scale:
            inner = structs.replace(inner, scale=np.ones(len(free)))
        curvature = self.curvature(pooled) * pooled.average("weight", 1.0) / basis.weight
        settings = admm.Settings(
            rho=keys.rho or curvature / pooled.roster,
            adapt=keys.rho is None,
            tolerance=keys.tolerance or admm.TOLERANCE,
            max_iterations=self.max_iterations,
            least_rho=curvature / pooled.roster / 1000,
        )
        solver = admm.admm(self.penalty(inner, pooled, l1, l2), pooled.roster, settings, Trace())
        solution = yield from over_sums(solver, replace(channel, basis=inner).propose)

        def standardized(z: Floats) -> Floats:
            beta = np.zeros(len(everything))
            beta[free] = z * (basis.scale[free] / inner.scale)
            return beta

        solution.trace.z = list(map(standardized, solution.trace.z))
        solution.beta, solution.aliased = standardized(solution.beta), aliased
        if self.opens_hessian:
            at_end = required((yield from channel.evaluate(Request(solution.beta, everything))))
            solution.hessian = at_end.hessian
            # ADMM may stop only because the loss has all but ceased to curve.
            inner_part = np.ix_(free, free)
            after, before = (linear.inverse(at.hessian[inner_part]) for at in (at_end, at_zero))
            flattening, step = after - 100 * before, after @ at_end.gradient[free]
            if ((flattening.diagonal() > 0) & (np.abs(step) > 1e-3)).any():
                solution.flattening, solution.converged = flattening, False
        return solution

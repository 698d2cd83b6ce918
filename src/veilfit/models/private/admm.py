"""Ridge logistic regression by noisy consensus ADMM.

A site keeps its exact message m and sends it with noise. Given the lead's z, the next is

    m - z + argmin_x  f(x) + rho/2 |x - (2z - m)|^2.

The kept message carries a person's influence forward, so after k rounds it is at most
sqrt(k) C / rho, where C bounds the gradient of one person's loss. docs/privacy.md has the proof.
"""

import math

import numpy as np

from veilfit.arrays import Floats
from veilfit.errors import PlanError
from veilfit.models.base import Array, Desk, Entry, Lead, Memory, Query, require, require_reals
from veilfit.models.private import tuning
from veilfit.models.private.base import Stage, ask
from veilfit.models.private.scores import times
from veilfit.models.private.survey import Cohort, SurveyedModel, row_radius
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots

MAX_ITERATIONS = 200
DEFAULT_ROWS = 3000
# All of these are in units of C. They keep rounding errors far below the slack.
_LEAST_RHO, _MOST_RHO, _MOST_Z, _MOST_ENTRY = 1e-6, 1e5, 1e3, 10
# The local step leaves a gradient of at most _RESIDUAL, at each of two neighbours.
_RESIDUAL, _SLACK = 1e-5, 1.001
_LOCAL_STEPS = 10_000


class Propose(Query, frozen=True):
    opens = "a noisy sum of the sites' ADMM proposals"
    iteration: int
    z: Array
    origin: Array
    scale: Array


class NoisyAdmm(SurveyedModel):
    def __init__(self, analysis: RegressionAnalysis, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.size, self.leading = len(self.names), int(self.layout.intercept)
        self.own_scale = not analysis.standardize and analysis.rho is not None
        low, high = self.low[: self.terms], self.high[: self.terms]
        mean, spread = np.zeros(self.terms), np.ones(self.terms)
        self.expected_rows = analysis.expected_rows or DEFAULT_ROWS
        strength = self.spend.rho * self.expected_rows / self.size
        self.norm = min(row_radius(self.size, strength), 3 * math.sqrt(self.size))
        if self.own_scale:
            mean, spread = (
                (low + high) / 2,
                (high - low) / np.where(self.two_valued, 2, 6)[: self.terms],
            )
            self.norm = math.sqrt(self.leading + np.maximum(low**2, high**2).sum()) or 1
        least, most = (limit * self.norm**2 for limit in (_LEAST_RHO, _MOST_RHO))
        if analysis.rho is not None and not least <= analysis.rho <= most:
            raise PlanError(
                f"With epsilon and these bounds, rho must lie between {least:.2g} and {most:.2g}. "
                "Leave it out to have it chosen."
            )
        if (analysis.max_iterations or 0) > MAX_ITERATIONS:
            raise PlanError(
                "With epsilon every iteration is run and adds noise, so max_iterations may be "
                f"{MAX_ITERATIONS} at most. Leave it out to have it chosen."
            )
        surrogate = tuning.Surrogate(self.expected_rows, self.leading, mean, spread)
        self.schedule = surrogate.choose(
            self.norm, self.spend.rho, analysis.rho, analysis.max_iterations
        )

    def rho(self, roster: int) -> float:
        chosen = self.analysis.rho or self.schedule.rho * tuning.SITES / roster
        return min(max(chosen, _LEAST_RHO * self.norm**2), _MOST_RHO * self.norm**2)

    @property
    def stages(self) -> dict[type[Query], Stage]:
        survey = {} if self.own_scale else self.survey_stages(variances=bool(self.analysis.l2))
        return survey | {Propose: Stage(self.schedule.iterations, 92)}

    def cost(self, query: Query) -> float:
        """It grows with the squared sensitivity, so that all iterations get the same noise."""
        if not isinstance(query, Propose):
            return super().cost(query)
        return super().cost(query) * 2 * query.iteration / (self.schedule.iterations + 1)

    def _release(self, query: Propose, roster: int) -> Release:
        bound = _SLACK * math.sqrt(query.iteration) * self.norm / self.rho(roster)
        return self.release(query, bound, roster).with_room_for_rounding(self.size)

    def admit(self, query: Query, asked: Memory) -> int:
        if not isinstance(query, Propose):
            return super().admit(query, asked)
        require(query.iteration == asked.get("iteration", [0])[0] + 1 <= self.schedule.iterations)
        require_reals(query.z, self.size)
        require_reals(query.origin, self.terms)
        require_reals(query.scale, self.terms)
        require((np.abs(query.z) <= _MOST_Z / self.norm).all() and query.scale.all())
        asked["iteration"] = np.array([query.iteration])
        return self.size

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if not isinstance(query, Propose):
            return super().answer(rows, query, desk)
        u = np.ones((len(rows), self.size), order="F")
        u[:, self.leading :] = (rows.design.x - query.origin) / query.scale
        u = (u / self.norm).clip(-_MOST_ENTRY, _MOST_ENTRY)
        person = rows.people.of_row
        weight = np.minimum(1, 1 / np.bincount(person, np.linalg.norm(u, axis=1))[person])
        message = desk.memory.get("message", np.zeros(self.size))
        anchor, rho = (2 * query.z - message) * self.norm, self.rho(desk.roster) / self.norm**2
        x = local_step(u, rows.design.responses["y"], weight, rows.design.offset, rho, anchor)
        desk.memory["message"] = message = message - query.z + x / self.norm
        return self._release(query, desk.roster).answer_bounded(message)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        survey, sd = None, None
        origin, scale = np.zeros(self.terms), np.ones(self.terms)
        if not self.own_scale:
            survey = yield from self.survey(roster)
            origin, scale = survey.centre[: self.terms], survey.spread[: self.terms]
            if self.analysis.l2:
                scale = sd = yield from self.standard_deviations(survey, roster)
            if not self.leading:
                origin, scale = 0 * origin, np.hypot(origin, scale)
        to_own = self.to_own_scale(self.leading, origin, scale)
        pull = roster * self.rho(roster) * np.eye(self.size) + self.ridge(to_own, survey, sd)
        path = [np.zeros(self.size)]
        for iteration in range(1, self.schedule.iterations + 1):
            query = Propose(iteration, path[-1], origin, scale)
            total = yield from ask(query, self._release(query, roster))
            z = np.linalg.solve(pull, self.rho(roster) * total)
            path.append(z.clip(-_MOST_Z / self.norm, _MOST_Z / self.norm))
        beta = to_own @ np.mean(path[-self.schedule.averaged :], axis=0)
        entry = self.write_up(beta, survey, sd, roster)
        if not self.analysis.l2:
            for term in entry["coefficients"].values():
                term |= dict.fromkeys(("se", "lower", "upper", "p"))
        return entry | {
            "method": "noisy consensus ADMM",
            "solver": "admm",
            "rho": self.rho(roster),
            "iterations": self.schedule.iterations,
            "warnings": self._warnings(entry.get("n"), self._release(query, roster).sd / roster),
        }

    def _warnings(self, rows: int | None, noise: float) -> list[str]:
        said = []
        if noise * self.norm > 2:
            said.append(
                "The estimates may be far off: there are too few rows for this epsilon and these "
                "ADMM settings. The default solver needs fewer."
            )
        if not self.analysis.l2:
            said.append("Noisy ADMM gives no intervals. The default solver does, with less noise.")
        chosen = self.analysis.rho is None or self.analysis.max_iterations is None
        if chosen and rows is not None and not 1 / 3 < rows / self.expected_rows < 3:
            said.append(
                f"The ADMM settings were chosen for {self.expected_rows:,} rows, and there are "
                f"about {rows:,}, so the fit may be far off. Set expected_rows."
            )
        return said


def local_step(
    u: Floats, y: Floats, weight: Floats, offset: Floats, rho: float, anchor: Floats
) -> Floats:
    """Minimises the weighted logistic loss + rho/2 |x - anchor|^2, by Newton's method."""

    def slope_at(x: Floats) -> tuple[Floats, Floats]:
        chance = (1 + np.tanh((times(u, x[:, None])[:, 0] + offset) / 2)) / 2
        return (weight * (chance - y)) @ u + rho * (x - anchor), chance

    x = anchor
    slope, chance = slope_at(x)
    for _ in range(_LOCAL_STEPS):
        if np.linalg.norm(slope) <= _RESIDUAL:
            return x
        curvature = u.T * (weight * chance * (1 - chance)) @ u + rho * np.eye(len(x))
        step = np.linalg.solve(curvature, -slope)
        moved = slope_at(x + step)
        # Short of the line's minimum, a convex loss has fallen. Slopes show that where values
        # would cancel.
        while moved[0] @ step > 0 and np.linalg.norm(moved[0]) > np.linalg.norm(slope) / 4:
            step = step / 2
            moved = slope_at(x + step)
        x, (slope, chance) = x + step, moved
    raise ArithmeticError("the local step of ADMM did not converge")

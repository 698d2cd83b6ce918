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
from veilfit.models.private.proximal import BOX, local_step
from veilfit.models.private.survey import Cohort, SurveyedModel, row_radius
from veilfit.plan.analyses.regression import RegressionAnalysis
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.privacy.rules import Counts
from veilfit.sums.fixed import Slots

MAX_ITERATIONS = 200
DEFAULT_ROWS = 3000
# In units of C. Below the least rho, noise swamps a message and the local step is slow.
_LEAST_RHO, _MOST_RHO, _MOST_ENTRY = 0.01, 1e5, 10
# Covers the local step's distance from the exact one, over all iterations.
_SLACK = 1.001
# How far the lead may scale a rho that was chosen for the expected rows.
_LEAST_FACTOR, _MOST_FACTOR = 0.03, 1e4
# The most noise in the linear predictor of a person whose row has length C.
_MOST_NOISE = 2


class Propose(Query, frozen=True):
    opens = "a noisy sum of the sites' ADMM proposals"
    iteration: int
    z: Array
    origin: Array
    scale: Array
    # Fits a chosen rho to the rows that the survey found. The same in every iteration.
    rho_factor: float = 1.0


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

    def rho(self, roster: int, factor: float) -> float:
        chosen = self.analysis.rho or factor * self.schedule.rho * tuning.SITES / roster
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
        bound = _SLACK * math.sqrt(query.iteration) * self.norm / self.rho(roster, query.rho_factor)
        return self.release(query, bound, roster).with_room_for_rounding(self.size)

    def admit(self, query: Query, asked: Memory) -> int:
        if not isinstance(query, Propose):
            return super().admit(query, asked)
        require(query.iteration == asked.get("iteration", [0])[0] + 1 <= self.schedule.iterations)
        require_reals(query.z, self.size)
        require_reals(query.origin, self.terms)
        require_reals(query.scale, self.terms)
        require((np.abs(query.z) <= BOX / self.norm).all() and query.scale.all())
        require(_LEAST_FACTOR <= query.rho_factor <= _MOST_FACTOR)
        require(query.rho_factor == asked.get("rho_factor", [query.rho_factor])[0])
        asked["iteration"] = np.array([query.iteration])
        asked["rho_factor"] = np.array([query.rho_factor])
        return self.size

    def answer(self, rows: Cohort, query: Query, desk: Desk) -> Slots:
        if not isinstance(query, Propose):
            return super().answer(rows, query, desk)
        u = np.ones((len(rows), self.size), order="F")
        u[:, self.leading :] = (rows.design.x - query.origin) / query.scale
        u = (u / self.norm).clip(-_MOST_ENTRY, _MOST_ENTRY)
        # Each person's gradient is then at most 1, and their curvature at most 1/4.
        lengths = np.linalg.norm(u, axis=1)
        sizes = rows.people.sums(np.maximum(lengths, lengths**2))
        weight = 1 / np.maximum(sizes, 1)[rows.people.of_row]
        message = desk.memory.get("message", np.zeros(self.size))
        anchor = (2 * query.z - message) * self.norm
        rho = self.rho(desk.roster, query.rho_factor) / self.norm**2
        x = local_step(u, rows.design.responses["y"], weight, rows.design.offset, rho, anchor)
        desk.memory["message"] = message = message - query.z + x / self.norm
        return self._release(query, desk.roster).answer_bounded(message)

    def lead(self, counts: Counts | None, roster: int) -> Lead[Entry]:
        survey, sd, factor = None, None, 1.0
        origin, scale = np.zeros(self.terms), np.ones(self.terms)
        if not self.own_scale:
            survey = yield from self.survey(roster)
            origin, scale = survey.centre[: self.terms], survey.spread[: self.terms]
            if self.analysis.l2:
                scale = sd = yield from self.standard_deviations(survey, roster)
            if not self.leading:
                origin, scale = 0 * origin, np.hypot(origin, scale)
            information = survey.rows * self.start(survey).variance
            factor = min(max(4 * information / self.expected_rows, _LEAST_FACTOR), _MOST_FACTOR)
        to_own, rho = self.to_own_scale(self.leading, origin, scale), self.rho(roster, factor)
        pull = roster * rho * np.eye(self.size) + self.ridge(to_own, survey, sd)
        path = [np.zeros(self.size)]
        for iteration in range(1, self.schedule.iterations + 1):
            query = Propose(iteration, path[-1], origin, scale, float(factor))
            total = yield from ask(query, self._release(query, roster))
            z = np.linalg.solve(pull, rho * total)
            path.append(z.clip(-BOX / self.norm, BOX / self.norm))
        beta = to_own @ np.mean(path[-self.schedule.averaged :], axis=0)
        entry = self.write_up(beta, survey, sd, roster)
        terms, warnings = entry["coefficients"], []
        if not self.analysis.l2:
            for term in terms.values():
                term |= dict.fromkeys(("se", "lower", "upper", "p"))
            warnings = ["Noisy ADMM gives no intervals. The default solver does, with less noise."]
        noise = self._release(query, roster).sd / roster
        if cause := _why_unreliable(np.array(path) * self.norm, noise * self.norm):
            terms |= {name: dict.fromkeys(term) for name, term in terms.items()}
            warnings = [f"The estimates are withheld: {cause}"]
        return entry | {
            "method": "noisy consensus ADMM",
            "solver": "admm",
            "rho": rho,
            "iterations": self.schedule.iterations,
            "warnings": warnings,
        }


def _why_unreliable(path: Floats, noise: float) -> str | None:
    """The iterates from the start on, and the noise in each, are in units of C."""
    if noise > _MOST_NOISE:
        return (
            "there are too few rows for this epsilon and these ADMM settings. The default solver "
            "needs fewer."
        )
    # If the second half still went a quarter of the way, over a tenth of it is left to go.
    moved = np.linalg.norm(path[-1] - path[(len(path) - 1) // 2])
    if moved > np.linalg.norm(path[-1]) / 4 + 4 * noise * math.sqrt(path.shape[1]) + 0.05:
        return (
            "ADMM had not come to rest when its iterations ran out. Raise max_iterations, leave "
            "out rho, or use the default solver."
        )
    return None

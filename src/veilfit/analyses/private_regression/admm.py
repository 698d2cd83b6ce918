"""Ridge logistic regression by noisy consensus ADMM.

A site keeps its exact message m and sends it with noise. Given the lead's z, the next is

    m - z + argmin_x  f(x) + rho/2 |x - (2z - m)|^2.

The kept message carries a person's influence forward, so after k rounds it is at most
sqrt(k) C / rho, where C bounds the gradient of one person's loss. docs/privacy.md has the proof.
"""

import math
from dataclasses import replace
from typing import Annotated, Any

import numpy as np

from veilfit.analyses.private_regression import tuning
from veilfit.analyses.private_regression.proximal import BOX, local_step
from veilfit.analyses.private_regression.survey import SurveyedModel, SurveyedRows, row_radius
from veilfit.analyses.regression.keys import RegressionKeys
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError
from veilfit.numerics import exact
from veilfit.plan.schema import Plan
from veilfit.privacy.mechanism import Release
from veilfit.sealing.fixed import Slots
from veilfit.sums import Memory, Reals, SiteContext, Sum, require
from veilfit.sums.noisy import Noised, NoisySum

MAX_ITERATIONS = 200
DEFAULT_ROWS = 3000
# In units of C. Below the least rho, noise swamps a message and the local step is slow.
_LEAST_RHO, _MOST_RHO, _MOST_ENTRY = 0.01, 1e5, 10
# Covers the local step's distance from the exact one, over all iterations.
_SLACK = 1.001
# How far the lead may scale a rho that was chosen for the expected rows.
LEAST_FACTOR, MOST_FACTOR = 0.03, 1e4


class NoisyAdmm(SurveyedModel):
    def __init__(self, analysis: RegressionKeys, plan: Plan) -> None:
        super().__init__(analysis, plan)
        self.size, self.leading = len(self.names), int(self.layout.intercept)
        self.own_scale = not analysis.standardize and analysis.rho is not None
        self.surveys, self.sizes["size"] = not self.own_scale, self.size
        low, high = self.low[: self.terms], self.high[: self.terms]
        mean, spread = np.zeros(self.terms), np.ones(self.terms)
        self.expected_rows = analysis.expected_rows or DEFAULT_ROWS
        strength = self.spend.rho * self.expected_rows / self.size
        self.norm = min(row_radius(self.size, strength), 3 * math.sqrt(self.size))
        if self.own_scale:
            mean = (low + high) / 2
            spread = (high - low) / np.where(self.two_valued, 2, 6)[: self.terms]
            self.norm = (
                math.sqrt(self.leading + exact.total(np.maximum(low * low, high * high))) or 1
            )
        least, most = (limit * self.norm * self.norm for limit in (_LEAST_RHO, _MOST_RHO))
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
        return min(
            max(chosen, _LEAST_RHO * self.norm * self.norm), _MOST_RHO * self.norm * self.norm
        )

    def cost(self, query: Sum[Any]) -> float:
        """It grows with the squared sensitivity, so that all iterations get the same noise."""
        if not isinstance(query, NoisyProposal):
            return super().cost(query)
        return super().cost(query) * 2 * query.iteration / (self.schedule.iterations + 1)


class NoisyProposal(NoisySum, frozen=True):
    opens, weight = "a noisy sum of the sites' ADMM proposals", 92.0
    iteration: int
    z: Annotated[Floats, Reals("size")]
    origin: Annotated[Floats, Reals("terms")]
    scale: Annotated[Floats, Reals("terms")]
    # Fits a chosen rho to the rows that the survey found. The same in every iteration.
    rho_factor: float = 1.0

    @classmethod
    def allowed(cls, model: NoisyAdmm) -> int:
        return model.schedule.iterations

    def parts(self, model: NoisyAdmm) -> dict[str, Noised]:
        return {"message": Noised(model.size)}

    def releases(self, model: Any, roster: int) -> dict[str, Release]:
        bound = _SLACK * math.sqrt(self.iteration) * model.norm / model.rho(roster, self.rho_factor)
        release = replace(super().releases(model, roster)["message"], bound=bound)
        return {"message": release.with_room_for_rounding(model.size)}

    def admit(self, model: NoisyAdmm, asked: Memory) -> None:
        require(self.iteration == asked.get("iteration", [0])[0] + 1 <= model.schedule.iterations)
        require((np.abs(self.z) <= BOX / model.norm).all() and self.scale.all())
        require(LEAST_FACTOR <= self.rho_factor <= MOST_FACTOR)
        require(self.rho_factor == asked.get("rho_factor", [self.rho_factor])[0])
        asked["iteration"] = np.array([self.iteration])
        asked["rho_factor"] = np.array([self.rho_factor])

    def at_site(self, model: NoisyAdmm, rows: SurveyedRows, site: SiteContext) -> Slots:
        u = np.ones((len(rows), model.size), order="F")
        u[:, model.leading :] = (rows.design.x - self.origin) / self.scale
        u = (u / model.norm).clip(-_MOST_ENTRY, _MOST_ENTRY)
        # Each person's gradient is then at most 1, and their curvature at most 1/4.
        lengths = np.linalg.norm(u, axis=1)
        sizes = rows.people.sums(np.maximum(lengths, lengths**2))
        weight = 1 / np.maximum(sizes, 1)[rows.people.of_row]
        message = site.memory.get("message", np.zeros(model.size))
        anchor = (2 * self.z - message) * model.norm
        rho = model.rho(site.roster, self.rho_factor) / model.norm**2
        x = local_step(u, rows.design.responses["y"], weight, rows.design.offset, rho, anchor)
        site.memory["message"] = message = message - self.z + x / model.norm
        return self.releases(model, site.roster)["message"].answer_bounded(message)

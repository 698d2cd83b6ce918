"""A plug-in that offers `problem(x, y, **options)`, in place of `site` and `lead`."""

from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from veilfit.analyses.custom.consensus.lead import OTHER_ROUNDS, Settings, find_consensus
from veilfit.analyses.custom.installed import Custom
from veilfit.analyses.custom.keys import CustomKeys
from veilfit.analyses.custom.view import CustomResult
from veilfit.common.errors import AnalysisRefused, PlanError, VeilfitError, described
from veilfit.numerics import admm
from veilfit.plan.schema import Plan
from veilfit.sums import Inputs, Lead, SiteContext
from veilfit.sums.model import DesignOnly

_USUAL_ROUNDS = 60


class OfferedProblem(Custom):
    def __init__(self, keys: CustomKeys, plan: Plan) -> None:
        super().__init__(keys, plan)
        iterations = max(1, keys.most_rounds - OTHER_ROUNDS)
        tolerance = keys.tolerance or admm.TOLERANCE
        self.settings = Settings(keys.l1 or 0, keys.l2 or 0, keys.rho, tolerance, iterations)
        self.most_calls, self.usual_rounds = iterations + 1, min(keys.most_rounds, _USUAL_ROUNDS)
        # Compiling takes longer than solving.
        self._problems: WeakKeyDictionary[DesignOnly, Any] = WeakKeyDictionary()

    @cached_property
    def code(self) -> Any:
        return self.plugin.load("problem")

    def load_plugin(self) -> Any:
        """The lead has no rows, but made-up ones show whether the problem is convex."""
        from veilfit.analyses.custom.consensus.problem import LocalProblem

        code, rows = self.code, 20 + 2 * len(self.terms)
        x, y = np.random.default_rng(0).random((rows, len(self.terms))), np.arange(rows) % 2.0
        x[:, : self.layout.intercept] = 1
        if self.layout.survival:
            y = np.column_stack([np.zeros(rows), 1 + x[:, 0], y][-len(self.layout.responses) :])
        try:
            built = code.problem(x, y if self.layout.responses else None, **self.plugin.options)
        except Exception:
            # It may rightly refuse rows like these.
            return code
        try:
            LocalProblem(built, {})
        except VeilfitError as error:
            raise PlanError(f"In the plug-in {self.plugin.name!r}, {error}.") from None
        return code

    def problem(self, rows: DesignOnly, site: SiteContext) -> Any:
        from veilfit.analyses.custom.consensus.problem import LocalProblem

        if len(rows) and rows not in self._problems:
            try:
                built = self.code.problem(*self.arrays(rows), **self.plugin.options)
            except Exception as error:
                raise RuntimeError(f"the plug-in's problem() raised {described(error)}") from error
            self._problems[rows] = LocalProblem(built, {})
        return self._problems.get(rows)


def lead(model: OfferedProblem, inputs: Inputs) -> Lead[CustomResult]:
    found = yield from find_consensus(model.settings, inputs.roster)
    if found.doubt:
        raise AnalysisRefused(f"{found.doubt} The plan's key is rounds.")
    value = {"x": found.x.tolist(), "fun": found.fun, "nit": found.solution.iterations}
    if found.x.shape == (len(model.terms),):
        value = {"coefficients": dict(zip(model.terms, found.x.tolist(), strict=True))} | value
    return model.write_up(value | {"success": True}, inputs.counts)

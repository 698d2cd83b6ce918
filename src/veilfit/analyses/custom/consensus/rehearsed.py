"""`study.consensus`: the problems come from a Python function."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from veilfit.analyses.custom.consensus import sums
from veilfit.analyses.custom.consensus.lead import Settings, find_consensus
from veilfit.analyses.custom.consensus.problem import LocalProblem
from veilfit.analyses.custom.functions import Functions, Job
from veilfit.data.table import Table
from veilfit.plan.schema import Plan
from veilfit.sums import Lead, SiteContext


class Problems(Job[Any]):
    def __init__(
        self, tables: Sequence[Table], build: Any, settings: Settings, solving: Mapping[str, Any]
    ) -> None:
        super().__init__(tables)
        self.settings = settings
        self.problems = self.at_each_site(lambda rows: LocalProblem(build(rows), solving))
        self.require_alike(
            [own.shape for own in self.problems],
            "The shared variable has the shape",
            "Give it one shape, whatever the rows.",
        )
        self.require_alike(
            ["minimised" if own.sign > 0 else "maximised" for own in self.problems],
            "The objective is",
            "Do the same at every site.",
        )

    def model(self, plan: Plan) -> Functions[Any]:
        return _Rehearsed(plan, self)


class _Rehearsed(Functions[Any]):
    asks = sums.SUMS

    def __init__(self, plan: Plan, job: Problems) -> None:
        self.settings, self._problems = job.settings, job.problems
        super().__init__(plan, job)

    def problem(self, rows: Any, site: SiteContext) -> Any:
        return self._problems[site.number - 1]

    def run_job(self) -> Lead[Any]:
        found = yield from find_consensus(self.settings, len(self._problems))
        self.code.warnings += [found.doubt] if found.doubt else []
        solution, trace = found.solution, found.solution.trace
        result: OptimizeResult[Any] = OptimizeResult()
        result.update(
            x=found.x,
            fun=np.nan if found.fun is None else found.fun,
            success=solution.converged,
            nit=solution.iterations,
            iterates=np.reshape(trace.z, (-1, *found.x.shape)),
            primal=np.array(trace.primal),
            dual=np.array(trace.dual),
        )
        return result

"""`study.consensus`: ADMM whose local steps are the user's cvxpy problems."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult

from veilfit.analyses.custom.functions import Job, OpenTotal
from veilfit.common.arrays import Floats
from veilfit.common.errors import PlanError, VeilfitError
from veilfit.data.table import Table
from veilfit.numerics import admm
from veilfit.numerics.admm_site import SiteIterate
from veilfit.numerics.problem import Penalty
from veilfit.sums import Lead
from veilfit.sums.asking import at_once, without_rounds

try:
    import cvxpy
except ImportError:
    raise VeilfitError(
        'study.consensus needs cvxpy. Install it with: pip install "veilfit[cvxpy]"'
    ) from None

cp: Any = cvxpy


class _Proposals(NamedTuple):
    residual: float
    loss: float
    proposals: Floats


class _Local:
    """A site's problem plus rho/2 |x - centre|^2, compiled once with both as parameters."""

    def __init__(self, built: Any, solving: Mapping[str, Any]) -> None:
        problem, self.x = _problem_and_variable(built)
        self.solving = solving
        self.sign = -1 if isinstance(problem.objective, cp.Maximize) else 1
        self.objective = problem.objective.expr
        self.rho, self.pull = cp.Parameter(nonneg=True), cp.Parameter(self.x.size)
        # Multiplied out, since a product of two parameters would compile anew in every round.
        flat = cp.vec(self.x, order="C")
        proximal = self.rho / 2 * cp.sum_squares(flat) - self.pull @ flat
        self.problem = cp.Problem(
            cp.Minimize(self.sign * self.objective + proximal), problem.constraints
        )
        self.last: SiteIterate | None = None
        self.inaccurate = False

    def advance(self, z: Floats, rho: float) -> Floats:
        last = self.last or SiteIterate(z, np.zeros(len(z)), rho)
        self.last, residual, proposal = last.advance(z, rho, self._minimize)
        value = self.sign * np.asarray(self.objective.value).item()
        return np.concatenate([[residual, value], proposal])

    def _minimize(self, centre: Floats, rho: float, start: Floats) -> Floats:
        self.rho.value, self.pull.value = rho, rho * centre
        self.problem.solve(**self.solving)
        if self.problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise VeilfitError(
                f"cvxpy finds the problem {self.problem.status}. Check its constraints and bounds"
            )
        self.inaccurate = self.problem.status != cp.OPTIMAL
        return np.asarray(self.x.value, np.float64).ravel()


def _problem_and_variable(built: Any) -> tuple[Any, Any]:
    match built:
        case cp.Problem() if len(built.variables()) == 1:
            problem, x = built, built.variables()[0]
        case (cp.Problem() as problem, cp.Variable() as x):
            if not any(x is used for used in problem.variables()):
                raise VeilfitError("the variable that build returns is not in its problem")
        case _:
            raise VeilfitError(
                "build must return a cvxpy Problem of one variable, or a pair of a Problem and "
                "the Variable that the sites share"
            )
    if problem.is_mixed_integer():
        raise VeilfitError("the problem has integer variables, so it is not convex")
    if not problem.is_dcp():
        part = "constraints are" if problem.objective.is_dcp() else "objective is"
        raise VeilfitError(
            f"the problem's {part} not convex by cvxpy's rules (DCP), and ADMM needs that"
        )
    if x.is_complex():
        raise VeilfitError("the shared variable must be real")
    return problem, x


class Consensus(Job[Any]):
    def __init__(
        self,
        tables: Sequence[Table],
        build: Any,
        penalties: Mapping[str, Any],
        settings: admm.Settings,
        solving: Mapping[str, Any],
    ) -> None:
        super().__init__(tables)
        self.settings = settings
        self.locals: list[_Local] = self.at_each_site(lambda rows: _Local(build(rows), solving))
        self.shape = self.locals[0].x.shape
        self.require_alike(
            [local.x.shape for local in self.locals],
            "The shared variable has the shape",
            "Give it one shape, whatever the rows.",
        )
        self.require_alike(
            ["minimised" if local.sign > 0 else "maximised" for local in self.locals],
            "The objective is",
            "Do the same at every site.",
        )
        self.penalty = Penalty(*(self._weights(key, penalties[key]) for key in ("l1", "l2")))

    def _weights(self, key: str, given: Any) -> Floats:
        try:
            weights = np.broadcast_to(np.asarray(given, np.float64), self.shape).ravel()
            if ((weights >= 0) & (weights < np.inf)).all():
                return weights
        except (TypeError, ValueError):
            pass
        raise PlanError(f"{key} must be a number of 0 or more, or such of the shape {self.shape}.")

    def site(self, site: int, query: Floats) -> Floats:
        return self.locals[site].advance(query[1:], float(query[0]))

    def lead(self, total: OpenTotal) -> Any:
        def propose(z: Floats, rho: float) -> Lead[_Proposals]:
            opened = total([rho, *z], 2 + len(z))
            return at_once(_Proposals(float(opened[0]), float(opened[1]), opened[2:]))

        solution = without_rounds(admm.admm(propose, self.penalty, len(self.names), self.settings))
        trace = solution.trace
        if not solution.converged:
            self.warnings.append(
                f"ADMM has not converged within max_iterations = {solution.iterations}: the sites "
                f"still differ by {trace.primal[-1]:.2g}. Raise it, or check that some point "
                "meets all sites' constraints and that the pooled problem is bounded."
            )
        if any(local.inaccurate for local in self.locals):
            self.warnings.append(
                "cvxpy calls a site's last solution inaccurate. Try another solver."
            )
        result: OptimizeResult[Any] = OptimizeResult()
        result.update(
            x=solution.theta.reshape(self.shape),
            fun=self.locals[0].sign * (solution.loss + self.penalty.value(solution.theta)),
            success=solution.converged,
            nit=solution.iterations,
            iterates=np.reshape(trace.z, (-1, *self.shape)),
            primal=np.array(trace.primal),
            dual=np.array(trace.dual),
        )
        return result

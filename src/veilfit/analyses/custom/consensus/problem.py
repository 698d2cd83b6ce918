"""One site's cvxpy problem: its checks, its local step, and its value at the consensus."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import sparse

from veilfit.common.arrays import Floats
from veilfit.common.errors import VeilfitError

try:
    import cvxpy
except ImportError:
    raise VeilfitError("A cvxpy problem needs cvxpy. Install it with: pip install cvxpy") from None

cp: Any = cvxpy
# cvxpy would choose OSQP for many problems, and that stops short on unscaled data. At its own
# tolerances, Clarabel calls a problem infeasible once its numbers reach the millions.
_SOLVING = {"solver": "CLARABEL", "tol_infeas_abs": 1e-30, "tol_infeas_rel": 1e-30}
_SOLVED = cp.OPTIMAL, cp.OPTIMAL_INACCURATE


class LocalProblem:
    """`built` is a Problem of one variable, or a Problem and the Variable that the sites share."""

    def __init__(self, built: Any, solving: Mapping[str, Any]) -> None:
        self._problem, self._x = _problem_and_variable(built)
        self._solving = solving if "solver" in solving else {**_SOLVING, **solving}
        self._flat = cp.vec(self._x, order="C")
        self.shape: tuple[int, ...] = self._x.shape
        self.size: int = self._x.size
        # The objective is minimised once it is multiplied by this.
        self.sign = -1 if isinstance(self._problem.objective, cp.Maximize) else 1
        self._objective = self.sign * self._problem.objective.expr
        self._root_rho, self._target = cp.Parameter(nonneg=True), cp.Parameter(self.size)
        self._step: Any = None

    def coefficients(self) -> Any:
        """The numbers that multiply each entry of the variable, wherever the problem bends.

        For a regression that is X'. It tells ADMM the entries' units and their correlation.
        """
        for variable in self._problem.variables():
            variable.value = variable.project(np.zeros(variable.shape))
        inner = [part for rule in self._problem.constraints for part in rule.args]
        parts = [*self._bent_parts(self._objective, False)]
        parts += [own for part in inner for own in self._bent_parts(part, True)]
        slopes = [sparse.csr_array(_matrix(part.grad[self._x])) for part in parts]
        if not slopes:
            return sparse.csr_array((self.size, 0))
        # cvxpy flattens by columns, and the sums go by rows.
        order = np.arange(self.size).reshape(self.shape, order="F").ravel()
        return sparse.csr_array(sparse.hstack(slopes))[order]

    def _bent_parts(self, expression: Any, bent: bool) -> Iterator[Any]:
        """The largest affine parts that hold the variable, and lie in a constraint or a curve."""
        if not any(own is self._x for own in expression.variables()):
            return
        if expression.is_affine():
            yield from [expression] * bent
            return
        curved = not (expression.is_atom_convex() and expression.is_atom_concave())
        for argument in expression.args:
            yield from self._bent_parts(argument, bent or curved)

    def step(self, root: Floats, centre: Floats, rho: float) -> tuple[Floats, float]:
        """The x that minimises the objective + rho/2 |root x - centre|^2, and the objective there.

        A flat `root` is a diagonal. It is the same in every call, so cvxpy compiles once.
        """
        if self._step is None:
            whitened = root @ self._flat if root.ndim == 2 else cp.multiply(root, self._flat)
            pull = cp.sum_squares(self._root_rho * whitened - self._target) / 2
            self._step = cp.Problem(cp.Minimize(self._objective + pull), self._problem.constraints)
        self._root_rho.value, self._target.value = np.sqrt(rho), np.sqrt(rho) * centre
        self._step.solve(**self._solving)
        if self._step.status not in _SOLVED:
            advice = "Check its constraints and bounds"
            if "infeasible" not in self._step.status:
                advice = "Its solver gave up, so bring its numbers nearer to 1"
            raise VeilfitError(f"cvxpy finds the problem {self._step.status}. {advice}")
        return np.asarray(self._x.value, np.float64).ravel(), self._value()

    def value_at(self, x: Floats) -> float:
        """With the best of any other variables. NaN if `x` lies outside the objective's domain.

        Constraints on `x` alone are left aside, since a consensus meets them only nearly.
        """
        self._x.value = self._x.project(x.reshape(self.shape))
        if len(self._problem.variables()) > 1:
            rules = self._problem.constraints
            others = [rule for rule in rules if any(v is not self._x for v in rule.variables())]
            fixed = cp.Problem(cp.Minimize(self._objective), [*others, self._x == self._x.value])
            fixed.solve(**self._solving)
            if fixed.status not in _SOLVED:
                return np.nan
        return self._value()

    def _value(self) -> float:
        return float(np.asarray(self._objective.value).item())


def _matrix(slopes: Any) -> Any:
    """cvxpy gives a scalar's slope by a scalar as a number."""
    return slopes if sparse.issparse(slopes) else np.atleast_2d(slopes)


def _problem_and_variable(built: Any) -> tuple[Any, Any]:
    match built:
        case cp.Problem() if len(built.variables()) == 1:
            problem, x = built, built.variables()[0]
        case (cp.Problem() as problem, cp.Variable() as x):
            if not any(x is used for used in problem.variables()):
                raise VeilfitError("the variable that it returns is not in its problem")
        case _:
            raise VeilfitError(
                "the function must return a cvxpy Problem of one variable, or a pair of a Problem "
                "and the Variable that the sites share"
            )
    if problem.is_mixed_integer():
        raise VeilfitError("the problem has integer variables, so it is not convex")
    if not problem.is_dcp():
        part = "constraints are" if problem.objective.is_dcp() else "objective is"
        raise VeilfitError(
            f"the problem's {part} not convex by cvxpy's rules (DCP), and ADMM needs that"
        )
    if x.is_complex() or x.ndim > 2:
        raise VeilfitError("the shared variable must be a real number, vector or matrix")
    return problem, x

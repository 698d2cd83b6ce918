"""The words that losses, penalties and solvers share."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from veilfit.arrays import Floats, Ints

Asked = TypeVar("Asked")
Told = TypeVar("Told")
Result = TypeVar("Result")


class LossAt(Protocol):
    """A loss at given linear predictors. `x` has the rows in the loss's `order`."""

    @property
    def value(self) -> float: ...

    @property
    def slope(self) -> Floats:
        """The derivative by each row's linear predictor."""

    def hessian(self, x: Floats) -> Floats: ...

    def hessian_diagonal(self, x: Floats) -> Floats: ...


class Loss(Protocol):
    """A negative log-likelihood, as a function of the rows' linear predictors."""

    @property
    def order(self) -> Ints:
        """The rows that the loss reads, in the order that it wants them."""

    def at(self, eta: Floats) -> LossAt: ...


class Request(NamedTuple):
    """The loss and whole gradient at `beta`, and the Hessian among the `working` terms."""

    beta: Floats
    working: Ints


class Derivatives(NamedTuple):
    value: float
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True)
class Penalty:
    """sum(l1 * |beta|) + sum(l2 * beta^2) / 2, with a weight of each kind for each term."""

    l1: Floats
    l2: Floats

    def value(self, beta: Floats) -> float:
        return float(self.l1 @ np.abs(beta) + self.l2 @ beta**2 / 2)

    def prox(self, point: Floats, weight: float) -> Floats:
        """The minimiser of the penalty plus weight / 2 * |beta - point|^2."""
        return soft_threshold(point * weight, self.l1) / (weight + self.l2)


@dataclass
class Trace:
    """One entry for each iteration of ADMM."""

    z: list[Floats] = field(default_factory=list)
    primal: list[float] = field(default_factory=list)
    dual: list[float] = field(default_factory=list)
    rho: list[float] = field(default_factory=list)


@dataclass
class Solution:
    beta: Floats
    value: float
    iterations: int
    converged: bool
    # The loss's Hessian at the solution, if the solver saw all of it.
    hessian: Floats | None = None
    aliased: list[int] = field(default_factory=list)
    # Set if the loss keeps falling without end. Among the terms that are not aliased, it is the
    # growth of the inverse Hessian: c'beta has no finite estimate where c' flattening c > 0.
    flattening: Floats | None = None
    trace: Trace = field(default_factory=Trace)

    @property
    def at_optimum(self) -> bool:
        """Whether `value` is the least loss, if only in the limit."""
        return self.converged or self.flattening is not None


class NoStart(ArithmeticError):
    """The loss could not be evaluated where the solver had no step to halve."""


def soft_threshold(value: Floats, threshold: Floats) -> Floats:
    return value - np.clip(value, -threshold, threshold)


def derivatives(loss: Loss, x: Floats, request: Request) -> Derivatives:
    point = loss.at(x @ request.beta)
    working = x if len(request.working) == x.shape[1] else x[:, request.working]
    return Derivatives(point.value, point.slope @ x, point.hessian(working))


def drive(solver: Generator[Asked, Told, Result], answer: Callable[[Asked], Told]) -> Result:
    """Run a solver to its end where answers are at hand."""
    try:
        asked = next(solver)
        while True:
            asked = solver.send(answer(asked))
    except StopIteration as stop:
        result: Result = stop.value
        return result

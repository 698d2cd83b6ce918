"""The words that losses, penalties and solvers share."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from veilfit.common.arrays import Floats, Ints
from veilfit.numerics import exact


class Derivatives(Protocol):
    @property
    def loss(self) -> float: ...
    @property
    def gradient(self) -> Floats: ...
    @property
    def hessian(self) -> Floats: ...


# Gives the loss and whole gradient at a point, and the Hessian among some of its entries; or None
# if they cannot be computed. A solver passes on whatever it yields, such as sums to be opened.
Evaluate = Callable[[Floats, Ints], Generator[Any, Any, Derivatives | None]]


class Curvature(NamedTuple):
    """A loss's Hessian among the `working` entries."""

    working: Ints
    hessian: Floats


@dataclass(frozen=True)
class Penalty:
    """sum(l1 * |theta|) + sum(l2 * theta^2) / 2, with a weight of each kind for each entry."""

    l1: Floats
    l2: Floats

    @classmethod
    def none(cls, size: int) -> "Penalty":
        return cls(np.zeros(size), np.zeros(size))

    def value(self, theta: Floats) -> float:
        return exact.dot(self.l1 + self.l2 * np.abs(theta) / 2, np.abs(theta))

    def prox(self, point: Floats, weight: float | Floats) -> Floats:
        """The minimiser of the penalty plus weight / 2 * |theta - point|^2."""
        pulled = point * weight
        return (pulled - np.clip(pulled, -self.l1, self.l1)) / (weight + self.l2)


@dataclass
class Trace:
    """One entry for each iteration of ADMM."""

    z: list[Floats] = field(default_factory=list)
    primal: list[float] = field(default_factory=list)
    dual: list[float] = field(default_factory=list)
    rho: list[float] = field(default_factory=list)


@dataclass
class Solution:
    theta: Floats
    loss: float
    iterations: int
    converged: bool
    # Near the solution, if the solver saw one.
    curvature: Curvature | None = None
    aliased: list[int] = field(default_factory=list)
    # Set if the loss keeps falling without end. Among the entries that are not aliased, it is the
    # growth of the inverse Hessian: c'theta has no finite estimate where c' flattening c > 0.
    flattening: Floats | None = None
    trace: Trace = field(default_factory=Trace)

    @property
    def at_optimum(self) -> bool:
        """Whether `loss` is the least, if only in the limit."""
        return self.converged or self.flattening is not None


class NoStart(ArithmeticError):
    """The loss could not be evaluated where the solver had no step to halve."""

"""From an expression back to the columns that move it.

If `years = days / 365.25` should end at 10, then `days` should end at 3652.5.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from veilfit.data.evaluate import Cells
from veilfit.plan.formula import columns_of
from veilfit.plan.syntax import ROUNDING, Node

Inverse = Callable[[float], float]

YEAR = 365.25
_KEEP_THE_SCALE = ("I", "C", "factor", "abs", "as.numeric", "as.Date", *ROUNDING)
_INVERSES: dict[str, Inverse] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log2": np.exp2,
    "log10": lambda value: float(np.power(10.0, value)),
    "sqrt": np.square,
    "exp": np.log,
    "year": lambda year: (year + 0.5 - 1970) * YEAR,
    "-": np.negative,
}


class Quantity(NamedTuple):
    """A site's column or, with `since`, the gap from that other column to it."""

    column: str
    since: str | None = None


# Each quantity with the steps that turn the expression's value into its own, outermost first.
Traced = dict[Quantity, tuple[Inverse, ...]]


def undone(steps: Sequence[Inverse], values: Sequence[float]) -> list[float]:
    """The quantity's values at which the expression has these, where they are finite."""
    found = list(values)
    with np.errstate(all="ignore"):
        for step in steps:
            found = [float(step(value)) for value in found]
    return list(filter(math.isfinite, found))


def constant(node: Node) -> float:
    """The value of an expression without columns. A date's is its day's number."""
    return float(Cells(np.empty((1, 0)), {}, {}, {}).values(node)[0])


class Tracer:
    def __init__(self, derived: Mapping[str, Node]) -> None:
        self._derived: dict[str, Traced] = {}
        for name, node in derived.items():
            self._derived[name] = self.trace(node)

    def trace(self, node: Node) -> Traced:
        """Empty for a condition, and for arithmetic that cannot be undone."""
        if node.kind == "column":
            return self._derived.get(node.value, {Quantity(node.value): ()})
        if node.kind == "chain":
            if set(node.operators) <= {"+", "-"}:
                return self._sum(node)
            return self._product(node) if set(node.operators) <= {"*", "/"} else {}
        if node.calls("pmin", "pmax", "ifelse"):
            choices = node.children[1:] if node.calls("ifelse") else node.children
            return {key: steps for own in choices for key, steps in self.trace(own).items()}
        if not node.children:
            return {}
        if node.kind == "group" or node.value == "+" or node.calls(*_KEEP_THE_SCALE):
            return self.trace(node.children[0])
        inverse = _INVERSES.get(node.value)
        return _after(inverse, self.trace(node.children[0])) if inverse else {}

    def gaps(self, later: Node, earlier: Node) -> Traced:
        """Of `later` less `earlier`, between columns on one scale."""
        return {
            Quantity(end, start): ()
            for end in self._unscaled(later)
            for start in self._unscaled(earlier)
            if end != start
        }

    def _unscaled(self, node: Node) -> Iterator[str]:
        return (key.column for key, steps in self.trace(node).items() if not (steps or key.since))

    def _sum(self, node: Node) -> Traced:
        signs = [1, *(1 if operator == "+" else -1 for operator in node.operators)]
        parts = list(zip(signs, node.children, strict=True))
        fixed = sum(sign * constant(part) for sign, part in parts if not columns_of([part]))
        added = [part for sign, part in parts if sign > 0 and columns_of([part])]
        taken = [part for sign, part in parts if sign < 0 and columns_of([part])]
        if len(added) == len(taken) == 1:
            return _after(lambda value: value - fixed, self.gaps(added[0], taken[0]))
        if added and taken:
            return {}
        # Each part takes an equal share.
        count = len(added) - len(taken)
        traced = {key: steps for part in added + taken for key, steps in self.trace(part).items()}
        return _after(lambda value: (value - fixed) / count, traced)

    def _product(self, node: Node) -> Traced:
        parts = list(zip(("*", *node.operators), node.children, strict=True))
        varying = [(operator, part) for operator, part in parts if columns_of([part])]
        factors = [(operator, constant(part)) for operator, part in parts if not columns_of([part])]
        if len(varying) != 1 or varying[0][0] == "/" or not all(value for _, value in factors):
            return {}
        scale = math.prod(value if operator == "/" else 1 / value for operator, value in factors)
        return _after(lambda value: value * scale, self.trace(varying[0][1]))


def _after(first: Inverse, traced: Traced) -> Traced:
    return {key: (first, *steps) for key, steps in traced.items()}

"""Computes a formula's variables by walking their allow-listed syntax trees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data.cells import MISSING
from veilfit.plan.columns import Dictionary, level_key
from veilfit.plan.formula import columns_of
from veilfit.plan.syntax import Node
from veilfit.plan.variables import Variable, level_test

_FUNCTIONS: dict[str, Callable[[Floats], Any]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "I": np.positive,
    "": np.positive,
    "+": np.positive,
    "-": np.negative,
    "!": np.logical_not,
}
_OPERATORS: dict[str, Callable[[Floats, Floats], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
}
# As in R, one operand with this truth value settles the result, even if the other is missing.
_SETTLES = {"&": 0.0, "|": 1.0}


@dataclass(frozen=True)
class Cells:
    """Rows' cells. `numbers` has the column of a name at `position[name]`."""

    numbers: Floats
    position: Mapping[str, int]
    codes: Mapping[str, Ints]
    dictionary: Dictionary

    def values(self, node: Node) -> Floats:
        """An expression's value in each row. Truth is 1 or 0, and NaN is missing or undefined."""
        if test := level_test(node, self.dictionary):
            codes = self.codes[test[0]]
            holds = (codes == test[1]) == (node.operators == ("==",))
            return np.where(codes == MISSING, np.nan, holds)
        if node.kind == "number":
            return np.full(len(self.numbers), float(node.value))
        if node.kind == "column":
            if node.value in self.position:
                return self.numbers[:, self.position[node.value]]
            codes = self.codes[node.value]
            return np.where(codes == MISSING, np.nan, self._category_numbers(node.value)[codes])
        result = self.values(node.children[0])
        if node.kind != "chain":
            return _apply(_FUNCTIONS[node.value], result)
        for operator, operand in zip(node.operators, node.children[1:], strict=True):
            sides = result, self.values(operand)
            result = _apply(_OPERATORS[operator], *sides)
            for side in sides if operator in _SETTLES else ():
                result[np.sign(np.abs(side)) == _SETTLES[operator]] = _SETTLES[operator]
        return result

    def missing(self, node: Node, values: Floats) -> Bools:
        """Where the expression's `values` are NaN for lack of a cell, and not by its arithmetic."""
        lacking = np.zeros(len(values), bool)
        for name in columns_of([node]):
            if name in self.position:
                lacking |= np.isnan(self.numbers[:, self.position[name]])
            else:
                lacking |= self.codes[name] == MISSING
        return lacking & np.isnan(values)

    def take(self, rows: Ints) -> "Cells":
        codes = {name: column[rows] for name, column in self.codes.items()}
        return Cells(self.numbers.T.take(rows, axis=1).T, self.position, codes, self.dictionary)

    def levels(self, variable: Variable) -> Ints:
        """Each row's index among a factor's levels."""
        if variable.name in self.codes:
            return self.codes[variable.name]
        known = self._category_numbers(variable.name)
        order = np.argsort(known)
        return order[np.searchsorted(known, self.values(variable.node), sorter=order)]

    def _category_numbers(self, name: str) -> Floats:
        return np.array([level_key(level) for level in self.dictionary[name].categories], float)


def spline_piece(x: Floats, knots: tuple[float, ...], piece: int) -> Floats:
    """Harrell's restricted cubic basis: x itself, then cubics that are linear in both tails."""
    if piece == 0:
        return x
    first, before_last, last = knots[0], knots[-2], knots[-1]
    knot = knots[piece - 1]

    def cube(at: float) -> Floats:
        beyond = np.maximum(x - at, 0)
        return np.asarray(beyond * beyond * beyond)

    tails = cube(before_last) * (last - knot) - cube(last) * (before_last - knot)
    span = last - first
    return np.asarray((cube(knot) - tails / (last - before_last)) / (span * span))


def _apply(function: Callable[..., Any], *operands: Floats) -> Floats:
    with np.errstate(all="ignore"):
        result = np.asarray(function(*operands), np.float64)
    # A comparison would otherwise turn an undefined value into false.
    for operand in operands:
        result[np.isnan(operand)] = np.nan
    return result

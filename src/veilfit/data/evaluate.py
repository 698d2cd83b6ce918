"""Computes expressions by walking their allow-listed syntax trees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy import special

from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.data import cells
from veilfit.data.cells import MISSING
from veilfit.data.table import Table
from veilfit.plan import expressions
from veilfit.plan.columns import UNDECLARED, Dictionary, Level, LevelFinder, level_key
from veilfit.plan.expressions import level_test, type_of
from veilfit.plan.formula import columns_of
from veilfit.plan.syntax import Node
from veilfit.plan.variables import Variable


def _year(days: Floats) -> Ints:
    dates = np.floor(np.nan_to_num(days)).astype("M8[D]")
    return 1970 + dates.astype("M8[Y]").astype(np.int64)


_FUNCTIONS: dict[str, Callable[[Floats], Any]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "abs": np.abs,
    "floor": np.floor,
    "ceiling": np.ceil,
    "as.integer": np.trunc,
    "plogis": special.expit,
    "year": _year,
    "as.numeric": np.positive,
    "as.Date": np.positive,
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
# By function, and by whether missing values are passed over.
_EXTREMES: dict[tuple[str, bool], Callable[[Floats, Floats], Any]] = {
    ("pmin", False): np.minimum,
    ("pmin", True): np.fmin,
    ("pmax", False): np.maximum,
    ("pmax", True): np.fmax,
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

    @classmethod
    def read(cls, table: Table, names: Sequence[str], dictionary: Dictionary) -> "Cells":
        levelled = [name for name in names if dictionary.get(name, UNDECLARED).levels]
        codes = {name: cells.codes(table, name, dictionary[name]) for name in levelled}
        numeric = [name for name in names if name not in codes]
        position = {name: index for index, name in enumerate(numeric)}
        return cls(cells.numbers(table, numeric, dictionary), position, codes, dictionary)

    def values(self, node: Node) -> Floats:
        """An expression's value in each row. NaN is missing or undefined.

        Truth is 1 or 0, a date is its day's number, and a text is its index among its levels.
        """
        match node.kind:
            case "number":
                return np.full(len(self.numbers), float(node.value))
            case "text":
                return np.full(len(self.numbers), expressions.written_date(node))
            case "column":
                return self._column(node)
            case "chain":
                return self._chain(node)
        return self._call(node)

    def _column(self, node: Node) -> Floats:
        if node.value in self.position:
            return self.numbers[:, self.position[node.value]]
        codes = self.codes[node.value]
        is_text = type_of(node, self.dictionary).kind == "text"
        known = codes if is_text else self._category_numbers(node.value)[codes]
        return np.where(codes == MISSING, np.nan, known)

    def _chain(self, node: Node) -> Floats:
        if node.operators == ("%in%",):
            # As in R, a missing value is in no list.
            holds = (self._chain(test) == 1 for test in expressions.equalities(node))
            return np.asarray(reduce(np.logical_or, holds), np.float64)
        if test := level_test(node, self.dictionary):
            codes = self.codes[test[0]]
            is_level = (codes == test[1]) == (node.operators == ("==",))
            return np.where(codes == MISSING, np.nan, is_level)
        if node.operators[0] in ("==", "!="):
            types = [type_of(side, self.dictionary) for side in node.children]
            if all(found.kind == "text" for found in types):
                levels = [*types[0].levels, *types[1].levels]
                texts = (self.texts(side, levels) for side in node.children)
                return _apply(_OPERATORS[node.operators[0]], *texts)
        result = self.values(node.children[0])
        for operator, operand in zip(node.operators, node.children[1:], strict=True):
            sides = result, self.values(operand)
            result = _apply(_OPERATORS[operator], *sides)
            for side in sides if operator in _SETTLES else ():
                result[np.sign(np.abs(side)) == _SETTLES[operator]] = _SETTLES[operator]
        return result

    def _call(self, node: Node) -> Floats:
        if node.calls("ifelse"):
            levels, test = type_of(node, self.dictionary).levels, self.values(node.children[0])
            yes, no = (
                self.texts(n, levels) if levels else self.values(n) for n in node.children[1:]
            )
            return np.where(np.isnan(test), np.nan, np.where(test, yes, no))
        if node.calls("pmin", "pmax"):
            choose = _EXTREMES[node.value, node.switch("na.rm")]
            return np.asarray(reduce(choose, map(self.values, node.children)))
        inner = self.values(node.children[0])
        if node.calls("is.na"):
            return np.isnan(inner).astype(np.float64)
        if node.calls("cut"):
            return _band(node, inner)
        if node.calls("round"):
            return _rounded(inner, expressions.digits(node))
        return _apply(_FUNCTIONS[node.value], inner)

    def texts(self, node: Node, levels: Sequence[Level]) -> Floats:
        """A text expression's value in each row, as its index among these levels."""
        own = type_of(node, self.dictionary).levels
        finder = LevelFinder(list(dict.fromkeys(levels)))
        places = np.array([*map(finder.find, own), None], np.float64)
        if len(own) == 1 and not columns_of([node]):
            return np.full(len(self.numbers), places[0])
        return places[np.nan_to_num(self.values(node), nan=-1).astype(np.int64)]

    def missing(self, node: Node, values: Floats) -> Bools:
        """Where the expression's `values` are NaN for lack of a cell, and not by its arithmetic."""
        lacking = np.full(len(values), expressions.may_give_missing(node))
        for name in columns_of([node]):
            if name in self.position:
                lacking |= np.isnan(self.numbers[:, self.position[name]])
            else:
                lacking |= self.codes[name] == MISSING
        return np.asarray(lacking & np.isnan(values))

    def take(self, rows: Ints) -> "Cells":
        codes = {name: column[rows] for name, column in self.codes.items()}
        return Cells(self.numbers.T.take(rows, axis=1).T, self.position, codes, self.dictionary)

    def levels(self, variable: Variable) -> Ints:
        """Each row's index among a factor's levels."""
        if variable.name in self.codes:
            return self.codes[variable.name]
        if variable.node.kind != "column":
            return self.values(variable.node).astype(np.int64)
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


def _band(cut: Node, x: Floats) -> Floats:
    breaks, labels = expressions.bands(cut)
    right = cut.switch("right", default=True)
    band = np.searchsorted(breaks, x, side="left" if right else "right") - 1
    if cut.switch("include.lowest"):
        band[x == breaks[0]], band[x == breaks[-1]] = 0, len(breaks) - 2
    return np.where((band >= 0) & (band < len(breaks) - 1), band + (not labels), np.nan)


def _rounded(x: Floats, digits: int) -> Floats:
    """As in R, to the nearer neighbour as floats measure it, so 0.15 goes down; a tie is even."""
    with np.errstate(all="ignore"):
        scale = 10.0**digits
        steps = np.floor(x * scale)
        down, up = steps / scale, np.ceil(x * scale) / scale
        goes_down = (x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0))
        return np.where(np.abs(steps) < 1e15, np.where(goes_down, down, up), x)


def _apply(function: Callable[..., Any], *operands: Floats) -> Floats:
    with np.errstate(all="ignore"):
        result = np.asarray(function(*operands), np.float64)
    # A comparison would otherwise turn an undefined value into false.
    for operand in operands:
        result[np.isnan(operand)] = np.nan
    return result

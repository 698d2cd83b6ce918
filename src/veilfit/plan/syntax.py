"""R's formula syntax as a tree. Only the listed functions parse, and no text is ever run."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from veilfit.common.errors import PlanError, nearest

MAX_LENGTH = 1_000_000
MAX_NESTING = 50

MATHS = ("log", "log1p", "log2", "log10", "sqrt", "exp", "abs")
ROUNDING = ("round", "floor", "ceiling", "as.integer")
# Inside these, NA and Inf are values. Elsewhere in a formula they may name a column.
_TAKE_CONSTANTS = ("ifelse", "cut", "pmin", "pmax")
EXPRESSION_FUNCTIONS = (
    *MATHS, *ROUNDING, *_TAKE_CONSTANTS, "is.na", "plogis", "as.numeric", "as.Date", "year", "I"
)  # fmt: skip
FUNCTIONS = ("Surv", "cbind", "C", "factor", "strata", "offset", "rcs", "c", *EXPRESSION_FUNCTIONS)
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")

# R's precedence, loosest first. `!` and the signs bind at _NOT and _SIGN.
_BINDING = {"|": 1, "||": 1, "&": 2, **dict.fromkeys(COMPARISONS, 4), "+": 5, "-": 5}
_BINDING |= {"*": 6, "/": 6, "%in%": 7, ":": 8, "^": 10}
_NOT, _SIGN = 3, 9
_CONSTANTS = {"Inf": "inf", **dict.fromkeys(["NA", "NA_real_", "NA_character_"], "nan")}

# The arguments that may be given by name, in R's order.
_NAMED = {
    "Surv": ("time", "time2", "event", "type"),
    "rcs": ("x", "parms"),
    "ifelse": ("test", "yes", "no"),
    "cut": ("x", "breaks", "labels"),
    "round": ("x", "digits"),
}
# Those that are TRUE or FALSE, and must be given by name.
_SWITCHES = {"cut": ("right", "include.lowest"), "pmin": ("na.rm",), "pmax": ("na.rm",)}
_SURV_TYPES = {2: "right", 3: "counting"}
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)(?![\w.])
    | (?P<name>(?:[^\W\d]|\.)[\w.]*)
    | `(?P<quoted>[^`]+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<sign>[=!<>]=|\*\*|\|\||%in%|[-+*/^:~(),<>!&|])
    | (?P<other>\S)
    )""",
    re.VERBOSE,
)


class Node(NamedTuple):
    """`kind` is column, dot, number, text, call, prefix, group or chain.

    A chain is operands of one precedence, with `operators` between them. Keeping it flat lets
    a formula add thousands of terms without nesting. NA is the number nan.
    """

    kind: str
    value: str
    typed: str
    children: tuple["Node", ...] = ()
    operators: tuple[str, ...] = ()
    # Of a call, such as na.rm = TRUE.
    switches: tuple[tuple[str, bool], ...] = ()

    def switch(self, name: str, default: bool = False) -> bool:
        return dict(self.switches).get(name, default)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def calls(self, *functions: str) -> bool:
        return self.kind == "call" and self.value in functions


def column(name: str) -> Node:
    return Node("column", name, name)


def parse(formula: str) -> tuple[Node | None, Node]:
    """The two sides of a formula. The left may be empty."""
    if len(formula) > MAX_LENGTH:
        raise PlanError(f"The formula is over {MAX_LENGTH:,} characters. Use . for many columns.")
    parser = _Parser(formula.rstrip())
    left = None if parser.peek() == "~" else parser.expression()
    parser.expect("~")
    right = parser.expression()
    parser.expect("")
    return left, right


@lru_cache(maxsize=4096)
def parse_expression(text: str) -> Node:
    parser = _Parser(text.rstrip(), "expression")
    node = parser.expression()
    parser.expect("")
    return node


class _Parser:
    def __init__(self, formula: str, what: str = "formula") -> None:
        self.formula, self.what = formula, what
        self.has_constants = what != "formula"
        self.tokens = list(_TOKEN.finditer(formula))
        self.position = 0
        self.depth = 0

    def peek(self, ahead: int = 0) -> str:
        if self.position + ahead >= len(self.tokens):
            return ""
        token = self.tokens[self.position + ahead][0].strip()
        return "^" if token == "**" else token

    def accept(self, sign: str) -> bool:
        found = self.peek() == sign
        self.position += found
        return found

    def expect(self, sign: str) -> None:
        if not self.accept(sign):
            raise self.unexpected(repr(sign) if sign else "an operator such as +")

    def unexpected(self, wanted: str) -> PlanError:
        if not self.peek():
            return PlanError(f"The {self.what} ends where {wanted} should follow.")
        hints = {"=": "Compare with ==.", "&": "Write & once."}
        hint = hints.get(self.peek(), "Put unusual names in `backticks`.")
        rest = self.formula[self.tokens[self.position].start() :].strip()
        return PlanError(f"The {self.what} needs {wanted} at {rest[:40]!r}. {hint}")

    def typed(self, start: int) -> str:
        span = slice(self.tokens[start].start(), self.tokens[self.position - 1].end())
        return self.formula[span].strip()

    def expression(self, loosest: int = 1) -> Node:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise PlanError(f"The {self.what} nests more than {MAX_NESTING} deep. Simplify it.")
        start = self.position
        node = self.operand()
        while (binding := _BINDING.get(self.peek(), 0)) >= loosest:
            operands, operators = [node], []
            while _BINDING.get(self.peek()) == binding:
                operators.append(self.peek())
                self.position += 1
                # A power groups to the right, and its exponent may carry a sign.
                operands.append(self.expression(_SIGN if operators[-1] == "^" else binding + 1))
            if operators[0] in (*COMPARISONS, "%in%") and len(operators) > 1:
                raise PlanError(f"Join the comparisons in {self.typed(start)} with &.")
            node = Node("chain", "", self.typed(start), tuple(operands), tuple(operators))
        self.depth -= 1
        return node

    def operand(self) -> Node:
        start, word = self.position, self.peek()
        kind = self.tokens[start].lastgroup if word else "other"
        if kind == "other" or (kind == "sign" and word not in ("(", "-", "+", "!")):
            raise self.unexpected("a column or a number")
        self.position += 1
        if word == "(":
            inner = self.expression()
            self.expect(")")
            return Node("group", "", self.typed(start), (inner,))
        if kind == "sign":
            inner = self.expression(_NOT if word == "!" else _SIGN)
            return Node("prefix", word, self.typed(start), (inner,))
        if kind == "number":
            return Node("number", word, word)
        if kind == "text":
            return Node("text", word[1:-1], word)
        if kind == "quoted":
            return column(word[1:-1])
        if self.accept("("):
            return self.call(word, start)
        if word in ("TRUE", "FALSE"):
            return Node("number", str(int(word == "TRUE")), word)
        if word in _CONSTANTS and self.has_constants:
            return Node("number", _CONSTANTS[word], word)
        return Node("dot", word, word) if word == "." else column(word)

    def call(self, function: str, start: int) -> Node:
        if function == "cluster":
            raise PlanError(
                "cluster() is no term here. Take it out of the formula, and give the analysis the "
                f'key cluster = "{self.peek().strip("`")}".'
            )
        allowed = FUNCTIONS if self.what == "formula" else (*EXPRESSION_FUNCTIONS, "c")
        if function not in allowed:
            raise PlanError(
                f"The {self.what} calls {function}(), and may call only {', '.join(allowed)}. "
                f"A plan is data: nothing in it is run.{nearest(function, allowed)}"
            )
        had_constants = self.has_constants
        self.has_constants |= function in _TAKE_CONSTANTS
        arguments, named = self.arguments(function)
        self.has_constants = had_constants
        given = [name for name in _SWITCHES.get(function, ()) if name in named]
        switches = tuple((name, _truth(name, named.pop(name))) for name in given)
        node = Node("call", function, self.typed(start), tuple(arguments), (), switches)
        return _by_position(node, named) if named else node

    def arguments(self, function: str) -> tuple[list[Node], dict[str, Node]]:
        arguments, named = [], {}
        while True:
            if self.peek(1) == "=":
                name = self.argument_name(function)
                if name in named:
                    raise PlanError(f"{function}() has the argument {name} twice. Remove one.")
                named[name] = self.expression()
            else:
                arguments.append(self.expression())
            if not self.accept(","):
                self.expect(")")
                return arguments, named

    def argument_name(self, function: str) -> str:
        name, known = self.peek(), _NAMED.get(function, ()) + _SWITCHES.get(function, ())
        if name not in known:
            advice = f"Its arguments are {', '.join(known)}." if known else "To compare, write ==."
            if function in ("C", "factor"):
                advice = "Give the column's levels and labels under [columns]."
            raise PlanError(f"{function}() has no argument named {name[:40]!r}. {advice}")
        self.position += 2
        return name


def _truth(name: str, node: Node) -> bool:
    if node.typed not in ("TRUE", "FALSE", "T", "F"):
        raise PlanError(f"{name} is TRUE or FALSE, not {node.typed}.")
    return node.typed.startswith("T")


def _by_position(call: Node, named: dict[str, Node]) -> Node:
    """As in R, names are matched first, and the other arguments fill the places that are left."""
    others = list(call.children)
    for name in _NAMED[call.value]:
        if name not in named and others:
            named[name] = others.pop(0)
    kind = named.pop("type", None)
    arguments = [named[name] for name in _NAMED[call.value] if name in named] + others
    if kind and kind.value != _SURV_TYPES.get(len(arguments)):
        raise PlanError(
            f"{call.typed} asks for a type of censoring that veilfit does not fit. Write "
            "Surv(time, event) or Surv(start, stop, event)."
        )
    return call._replace(children=tuple(arguments))

"""Finds arithmetic whose last bits may differ between machines, in the lines that really ran.

`sum(...)` and `array.sum()` are judged as they run, and pass if they add integers. The rest is
judged by its syntax. A comment in or just above a statement, or above a function, excuses it:

    # Final figure: it reaches no query.
    # Integers: why they are.
"""

import ast
import builtins
import re
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

_EXCUSE = re.compile(r"# (Final figures?|Integers)\b")
_METHODS = {"dot", "mean", "prod", "std", "trace", "var"}
_EXACT_UFUNC = re.compile(
    r"add|subtract|multiply|(floor_)?divide|negative|sqrt|square|f?abs(olute)?|sign|copysign"
    r"|f?max(imum)?|f?min(imum)?|ceil|floor|rint|trunc|ldexp|frexp|divmod|remainder|nextafter"
    r"|spacing|is\w+|(logical|bitwise)_\w+|\w+_shift|invert|(not_)?equal|(less|greater)(_equal)?"
)
_INEXACT_NUMPY = re.compile(
    r"(linalg|random|fft|polynomial)\..*|\w+\.reduce(at)?|v?dot|inner|tensordot|einsum|trace|kron"
    r"|(nan)?(sum|prod|mean|std|var|quantile|percentile)|average|cov|corrcoef|convolve|correlate"
    r"|interp|trapezoid|poly\w*|roots|vander|logspace|geomspace|sinc|i0"
)
_EXACT_MATH = re.compile(
    r"sqrt|isqrt|fsum|prod|fabs|copysign|ceil|floor|trunc|ldexp|frexp|nextafter|comb|factorial"
    r"|gcd|lcm|is\w+|inf|nan|pi|e"
)
# These only arrange numbers.
_EXACT_SCIPY = {"scipy.linalg.toeplitz", "scipy.linalg.block_diag"}


@contextmanager
def recording(lines, folder):
    """For each line under `folder` that runs, adds (path, number, added floats) to `lines`."""
    folder, add = str(folder), builtins.sum

    def on_call(frame, *_):
        return on_line if frame.f_code.co_filename.startswith(folder) else None

    def on_line(frame, event, _):
        if event == "line":
            lines.add((frame.f_code.co_filename, frame.f_lineno, False))
        return on_line

    def note_sum(frame, values):
        if np.asarray(values).dtype.kind == "f" and on_call(frame):
            lines.add((frame.f_code.co_filename, frame.f_lineno, True))

    def on_builtin(frame, event, function):
        if event == "c_call" and function.__name__ == "sum" and function is not add:
            note_sum(frame, function.__self__)

    def watched_sum(*arguments, **keys):
        total = add(*arguments, **keys)
        if isinstance(total, float | np.ndarray):
            note_sum(sys._getframe(1), total)
        return total

    tracer, profiler = sys.gettrace(), sys.getprofile()
    with mock.patch.object(builtins, "sum", watched_sum):
        sys.settrace(on_call)
        sys.setprofile(on_builtin)
        try:
            yield
        finally:
            sys.settrace(tracer)
            sys.setprofile(profiler)


def offences(lines):
    """As "path:line: what"."""
    found = set()
    for path, number, added_floats in lines:
        source = _source(path)
        if number not in source.excused:
            kinds = ["a sum of floats"] if added_floats else source.inexact.get(number, [])
            found |= {f"{path}:{number}: {kind}" for kind in kinds}
    return sorted(found)


class _Source(NamedTuple):
    # By line number.
    inexact: dict[int, list[str]]
    excused: set[int]


@cache
def _source(path):
    text = Path(path).read_text(encoding="utf-8")
    tree, source = ast.parse(text), _Source({}, set())
    imported = _imported(tree)
    for node in ast.walk(tree):
        if kind := _inexact(node, imported):
            source.inexact.setdefault(node.lineno, []).append(kind)
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    for number, line in enumerate(text.splitlines(), 1):
        if _EXCUSE.search(line):
            target = number + line.lstrip().startswith("#")
            spans = (range(node.lineno, node.end_lineno + 1) for node in statements)
            source.excused.update(min((span for span in spans if target in span), key=len))
    return source


def _imported(tree):
    """The full name for which each imported name stands."""
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names |= {alias.asname or alias.name: package + alias.name for alias in node.names}
    return names


def _full_name(node, imported):
    if isinstance(node, ast.Name):
        return imported.get(node.id)
    if isinstance(node, ast.Attribute) and (base := _full_name(node.value, imported)):
        return f"{base}.{node.attr}"
    return None


def _inexact(node, imported):
    match node:
        case ast.BinOp(op=ast.MatMult()) | ast.AugAssign(op=ast.MatMult()):
            return "@"
        case ast.BinOp(left=ast.Constant(int()), op=ast.Pow(), right=ast.Constant(int())):
            return None
        case ast.BinOp(op=ast.Pow()) | ast.AugAssign(op=ast.Pow()) | ast.Call(ast.Name("pow")):
            return "**"
        case ast.Call(ast.Attribute(owner, method)) if method in _METHODS:
            return None if _full_name(owner, imported) else f".{method}()"
    name = _full_name(node, imported)
    return name if name and _is_inexact(name) else None


def _is_inexact(name):
    package, _, rest = name.partition(".")
    if package == "numpy":
        if isinstance(getattr(np, rest, None), np.ufunc):
            return not _EXACT_UFUNC.fullmatch(getattr(np, rest).__name__)
        return _INEXACT_NUMPY.fullmatch(rest)
    if package == "math":
        return rest and not _EXACT_MATH.fullmatch(rest)
    if package == "scipy":
        return "." in rest and name not in _EXACT_SCIPY
    return package in ("random", "statistics", "torch")

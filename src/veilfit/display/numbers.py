"""Numbers as journals print them."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

WITHHELD = "withheld"
_MOST_DECIMALS = 6
_LARGE = 1e6


def count(value: float | None) -> str:
    # Adding zero turns -0.0 into 0.0.
    return WITHHELD if value is None else f"{round(value, 0) + 0:,.0f}"


def counted(size: int, noun: str) -> str:
    return f"{size:,} {noun}{'s' * (size != 1)}"


def fixed(value: float, decimals: int) -> str:
    return f"{value:,.{decimals}f}".removeprefix("-" if round(value, decimals) == 0 else "")


def decimals_for(size: float, digits: int) -> int:
    """The decimals that show so many significant digits of a number of this size."""
    if not size or not math.isfinite(size):
        return 0
    return max(0, digits - 1 - math.floor(math.log10(abs(size))))


def number(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    if abs(value) >= _LARGE or decimals_for(value, digits) > _MOST_DECIMALS:
        return f"{value:.{digits - 1}e}"
    return fixed(value, decimals_for(value, digits))


def plain(value: float) -> str:
    """A time or a setting, as it was typed."""
    return f"{value:,.10g}"


def epsilon(value: float) -> str:
    """Rounded up, so that no guarantee reads better than it is."""
    return f"{float(Context(3, ROUND_CEILING).create_decimal(f'{value:.9g}')):g}"


def percent(value: float) -> str:
    if 0 < value < 0.05:
        return "<0.1%"
    return ">99.9%" if 99.95 <= value < 100 else f"{value:.1f}%"


def p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "<0.001" if p < 0.001 else ">0.999" if p > 0.999 else f"{p:.3f}"


def p_clause(p: float | None) -> str:
    shown = p_value(p) or "not available"
    return f"p {shown[0]} {shown[1:]}" if shown[0] in "<>" else f"p = {shown}"


def exp(value: float | None) -> float | None:
    return None if value is None else math.exp(value) if value < 709 else math.inf


def interval(estimate: float, lower: float | None, upper: float | None) -> str:
    if lower is None or upper is None:
        return number(estimate)
    values, size = (estimate, lower, upper), max(abs(lower), abs(upper))
    decimals = max(decimals_for(size, 3), decimals_for(upper - lower, 2))
    if size < _LARGE and (decimals <= _MOST_DECIMALS or size >= 0.01):
        return _bracketed([fixed(value, decimals) for value in values])
    digits = max(2, decimals_for((upper - lower) / size, 2))
    return _bracketed([f"{value:.{digits}e}" for value in values])


def ratio(log_estimate: float, lower: float | None = None, upper: float | None = None) -> str:
    """Two decimals, or as many more as it takes to tell the limits apart and from zero."""
    bounded = lower is not None and upper is not None
    values = [exp(value) or 0 for value in (log_estimate, lower, upper)[: 3 if bounded else 1]]
    spread = (values[2] - values[1]) / 3 if bounded else values[0] - 1
    decimals = min(max(2, decimals_for(spread, 1)), _MOST_DECIMALS)
    if values[0] < 0.1:
        decimals = max(decimals, decimals_for(values[0], 2))
    shown = [number(v, 2) if 0 < v < 10**-decimals else _one(v, decimals) for v in values]
    return _bracketed(shown)


def _one(value: float, decimals: int) -> str:
    if math.isinf(value):
        return "Inf"
    scientific = abs(value) >= _LARGE or (decimals > _MOST_DECIMALS and abs(value) < 0.01)
    return f"{value:.2e}" if scientific else fixed(value, decimals)


def _bracketed(shown: Sequence[str]) -> str:
    return shown[0] if len(shown) == 1 else f"{shown[0]} ({shown[1]} to {shown[2]})"


def any_value(value: object, digits: int) -> str:
    return "" if value is None else f"{value:.{digits}g}" if type(value) is float else str(value)

"""An analysis as tables of text, for whatever shows them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Entry = Mapping[str, Any]

_MODELS = {"cox": ("Cox regression", "Hazard ratio")}


@dataclass(frozen=True)
class TextTable:
    """The first column names the rows; the others hold numbers."""

    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def describe(entry: Entry) -> str:
    """One line on what was fitted, and to how much."""
    parts = [_MODELS[entry["model"]][0]]
    if "stratified_by" in entry:
        parts.append(f"stratified by {' and '.join(entry['stratified_by'])}")
    if "ties" in entry:
        parts.append(f"{entry['ties'].title()} ties")
    parts += [f"{key} = {entry[key]:g}" for key in ("l1", "l2") if entry.get(key)]
    sizes = [("n", "rows"), ("events", "events"), ("left_out", "rows left out")]
    counted = ", ".join(f"{entry[key]:,} {noun}" for key, noun in sizes if entry.get(key))
    return f"{', '.join(parts)}: {counted}."


def tables(entry: Entry) -> list[TextTable]:
    return [_penalized(entry) if "nonzero" in entry else _tested(entry)]


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.4g}"


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def ratio(log_ratio: float) -> str:
    return f"{math.exp(log_ratio):#.4g}".rstrip(".") if abs(log_ratio) < 700 else "out of range"


def _tested(entry: Entry) -> TextTable:
    rows = []
    for name, term in entry["coefficients"].items():
        if term["estimate"] is None:
            rows.append([name, "aliased", "", "", ""])
            continue
        interval = f"{ratio(term['estimate'])} ({ratio(term['lower'])} to {ratio(term['upper'])})"
        cells = [number(term["estimate"]), number(term["se"]), interval, p_value(term["p"])]
        rows.append([name, *cells])
    header = ["Term", "Estimate", "SE", f"{_MODELS[entry['model']][1]} (95% CI)", "p"]
    return TextTable(header, rows, [_ending(entry)])


def _penalized(entry: Entry) -> TextTable:
    terms = entry["coefficients"]
    rows = [
        [name, number(term["estimate"]), number(term["standardized"]), ratio(term["estimate"])]
        for name, term in terms.items()
        if term["estimate"]
    ]
    screened = f", screened from {entry['screened_from']:,}," if "screened_from" in entry else ""
    kept = f"{entry['nonzero']:,} of {len(terms):,} terms{screened} are not zero."
    header = ["Term", "Estimate", "Standardised", _MODELS[entry["model"]][1]]
    return TextTable(header, rows, [kept, _ending(entry)])


def _ending(entry: Entry) -> str:
    state = "Converged in" if entry["converged"] else "NOT CONVERGED after"
    return f"{state} {entry['iterations']:,} iterations; log-likelihood {entry['loglik']:.3f}."

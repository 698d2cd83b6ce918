"""The formula's terms as the result describes them, and each factor's reference level."""

import math
from collections import Counter

import numpy as np

from veilfit.analyses.regression.result import TermColumns
from veilfit.common.arrays import Floats, Ints
from veilfit.plan.layout import Layout


def owners(layout: Layout, columns: Ints) -> Ints:
    """The term of the formula that each of a basis's columns belongs to; -1 for the intercept."""
    return np.array([-1] * layout.intercept + layout.term_of, np.int64)[columns]


def moved_references(layout: Layout, rows: int, sums: Floats) -> dict[int, int]:
    """By variable, the level that stands in for a first level without rows: as in R, the next.

    `sums` are those of the design's columns over the pooled rows.
    """
    rows_at: dict[int, dict[int, float]] = {}
    for ((variable, level), *others), count in zip(layout.parts, sums, strict=True):
        if not others and layout.variables[variable].kind == "factor":
            rows_at.setdefault(variable, {})[level] = count
    return {
        variable: min(level for level, count in counts.items() if count > 0.5)
        for variable, counts in rows_at.items()
        if 0 not in counts and math.fsum(counts.values()) > rows - 0.5
    }


def reference_columns(layout: Layout, references: dict[int, int]) -> Ints:
    """The design's columns that the new reference levels would not have had."""
    columns = list(zip(layout.term_of, layout.parts, strict=True)) if references else []
    # A term that has a column for the first level has one for every level.
    full = {(term, variable) for term, parts in columns for variable, level in parts if not level}
    return np.flatnonzero(
        [
            any(references.get(v) == level and (term, v) not in full for v, level in parts)
            for term, parts in columns
        ]
    )


def describe(layout: Layout, columns: Ints, references: dict[int, int]) -> list[TermColumns]:
    names: dict[int, list[str]] = {}
    for column in columns.tolist():
        names.setdefault(layout.term_of[column], []).append(layout.names[column])
    widths, described = Counter(layout.term_of), []
    for term, own in names.items():
        first, *others = positions = layout.formula.terms[term]
        factor = layout.variables[first]
        compared = factor.kind == "factor" and not others and widths[term] < len(factor.levels)
        variables = [layout.variables[position].name for position in positions]
        reference = factor.levels[references.get(first, 0)] if compared else None
        described.append(TermColumns(layout.term_name(term), variables, own, reference))
    return described

"""The linear predictor of new rows, from a result and its plan. It opens nothing."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from veilfit.analyses.regression.result import RegressionResult
from veilfit.common.arrays import Bools, Floats, Ints
from veilfit.common.errors import PlanError, VeilfitError, listing
from veilfit.data.design import build_design
from veilfit.data.table import Table
from veilfit.data.variable import read_variable
from veilfit.display.view import View
from veilfit.plan import syntax
from veilfit.plan.columns import Column
from veilfit.plan.formula import expand_stored
from veilfit.plan.layout import INTERCEPT, Layout


class Predictor(NamedTuple):
    # NaN where the fit has none.
    eta: Floats
    strata: Ints
    layout: Layout


def linear_predictor(
    view: View[Any], result: RegressionResult, frame: pd.DataFrame, with_strata: bool = False
) -> Predictor:
    if result.privacy and any(term.estimate is None for term in result.coefficients.values()):
        raise VeilfitError(f"This fit predicts nothing. {' '.join(result.warnings)}")
    if view.keys.get("intercepts") == "site":
        raise VeilfitError(
            "This fit predicts nothing, since each site kept its intercept. Use contrast() to "
            'compare rows, or fit it without intercepts = "site".'
        )
    layout = prediction_layout(view, with_strata)
    layout = layout.restricted(needed_columns(result, layout))
    table = Table("new rows", frame)
    design = build_design(layout, table)
    # As in R, an aliased term counts as zero.
    beta = {name: term.estimate or 0.0 for name, term in result.coefficients.items()}
    eta, strata = np.full(len(frame), np.nan), np.zeros(len(frame), np.int64)
    known = design.x @ [beta.get(name, 0.0) for name in layout.names] + design.offset
    eta[design.rows] = np.where(_inestimable(result, layout, design.x), np.nan, known)
    eta[_has_unseen_levels(result, layout, table)] = np.nan
    eta += beta.get(INTERCEPT, 0.0)
    strata[design.rows] = design.strata
    return Predictor(eta, strata, layout)


def checked_times(times: Any) -> Floats:
    wanted = np.atleast_1d(np.asarray(times, object))
    if wanted.ndim > 1 or not all(isinstance(t, Real) and math.isfinite(t) for t in wanted):
        raise PlanError("times should be a list of finite numbers.")
    return wanted.astype(np.float64)


def prediction_layout(view: View[Any], with_strata: bool) -> Layout:
    formula = expand_stored(view.keys)
    # A baseline or thresholds take the intercept's place, and factors are coded as with one.
    absorbed = hasattr(view.result, "thresholds") or bool(
        formula.response and formula.response.calls("Surv")
    )
    strata = formula.strata if with_strata else []
    right = replace(formula, response=None, trials=None, strata=strata, removed=[])
    dictionary = {name: Column(**keys) for name, keys in view.plan.get("columns", {}).items()}
    # A number column may take new values, though the study saw only two.
    for name in set(dictionary) - set(right.factor_columns):
        dictionary[name] = dictionary[name].model_copy(update={"values": None})
    return Layout(right, dictionary, {}, absorbs_intercept=absorbed)


def outcome_classes(view: View[Any]) -> list[Any]:
    """The declared levels of an outcome that is a category, or else 0 and 1."""
    left = syntax.parse(view.keys["formula"])[0]
    assert left is not None
    if as_factor := left.calls("C", "factor"):
        left = left.children[0]
    keys = view.plan.get("columns", {}).get(left.value, {}) if left.kind == "column" else {}
    has_levels = as_factor or "levels" in keys or hasattr(view.result, "levels")
    return list(Column(**keys).categories) if keys and has_levels else [0, 1]


def needed_columns(result: RegressionResult, layout: Layout) -> list[int]:
    """Those of the design with a coefficient other than zero."""
    terms, known = result.coefficients, {INTERCEPT, *layout.names}
    if strangers := [name for name in terms if name not in known]:
        raise PlanError(
            f"The result has a coefficient for {listing(strangers)}, which its formula and "
            "dictionary do not give. Predict from the result as it was written."
        )
    moved = {term.name for term in result.terms or () if term.reference is not None}
    needed = []
    for column, name in enumerate(layout.names):
        if name in terms:
            needed += [column] * (terms[name].estimate != 0)
        elif not result.screened_from:
            # Only a level that took the reference's place has no coefficient.
            if not any(layout.variables[i].name in moved for i, _ in layout.parts[column]):
                raise PlanError(
                    f"The result has no coefficient for {name}, which its formula gives. Predict "
                    "from the result as it was written."
                )
            needed.append(column)
    return needed


def _inestimable(result: RegressionResult, layout: Layout, x: Floats) -> Bools:
    """Rows that need a term of which the study saw one value only, or has no estimate."""
    fixed = (result.constant or {}) | dict.fromkeys(result.separated or (), 0.0)
    rows = np.zeros(len(x), bool)
    for column, name in enumerate(layout.names):
        has_level = any(layout.variables[i].levels for i, _ in layout.parts[column])
        empty = name in result.coefficients and result.coefficients[name].estimate is None
        # Version 0.1.0 did not list the levels that nobody had.
        if empty and has_level and result.unseen is None:
            rows |= x[:, column] != 0
        elif name in fixed:
            rows |= ~np.isclose(x[:, column], fixed[name], rtol=1e-9, atol=0)
    intercept = result.coefficients.get(INTERCEPT)
    return rows | bool(intercept and intercept.estimate is None)


def _has_unseen_levels(result: RegressionResult, layout: Layout, table: Table) -> Bools:
    variables = {variable.name: variable for variable in layout.variables}
    unseen = list(result.unseen or ())
    for term in result.terms or ():
        if term.reference is not None and term.name in variables:
            levels = variables[term.name].levels
            unseen += [{term.name: level} for level in levels[: levels.index(term.reference)]]
    rows = np.zeros(table.row_count, bool)
    for cell in (cell for cell in unseen if cell.keys() <= variables.keys()):
        matches = [
            read_variable(variables[name], table, layout.dictionary)
            == variables[name].levels.index(level)
            for name, level in cell.items()
        ]
        rows |= np.all(matches, axis=0)
    return rows

"""Predictions for new rows, from a regression's entry in the result and its plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from veilfit.arrays import Bools, Floats, Ints
from veilfit.errors import PlanError, listing
from veilfit.models.descriptive.reading import read_variable
from veilfit.models.regression.glm_loss import FAMILIES
from veilfit.plan.columns import Column
from veilfit.plan.formula import expand
from veilfit.plan.layout import INTERCEPT, Layout
from veilfit.tables.design import build_design
from veilfit.tables.table import Table


def predict(
    entry: Mapping[str, Any],
    analysis: Mapping[str, Any],
    plan: Mapping[str, Any],
    frame: pd.DataFrame,
    type: str | None = None,
    times: Sequence[float] | None = None,
) -> "pd.Series | pd.DataFrame":
    """A value for each row of `frame`, or NaN where the fit has none.

    `type` is "response" (a GLM's default) or "link"; for Cox, "link" (the default), "risk", or
    "survival", which needs a shared baseline and gives a column for each of `times`.
    """
    cox = entry["model"] == "cox"
    types = ("link", "risk", "survival") if cox else ("response", "link")
    if type is None:
        type = types[0]
    elif type == "lp":
        type = "link"
    if type not in types:
        raise PlanError(f"This model predicts the types {listing(types)}, not {type!r}.")
    if times is not None and type != "survival":
        raise PlanError('times goes with type="survival".')
    layout = _layout(analysis, plan, cox, with_strata=type == "survival")
    layout = layout.restricted(_needed_columns(entry, layout))
    table = Table("new rows", frame)
    design = build_design(layout, table)
    # As in R, an aliased term counts as zero.
    beta = {name: term["estimate"] or 0.0 for name, term in entry["coefficients"].items()}
    eta = np.full(len(frame), np.nan)
    known = design.x @ [beta.get(name, 0.0) for name in layout.names] + design.offset
    eta[design.rows] = np.where(_inestimable(entry, layout, design.x), np.nan, known)
    eta[_has_unseen_levels(entry, layout, table)] = np.nan
    eta += np.nan if INTERCEPT in entry.get("separated", ()) else beta.get(INTERCEPT, 0.0)
    if type == "survival":
        strata = np.zeros(len(frame), np.int64)
        strata[design.rows] = design.strata
        step = analysis.get("grid", {}).get("step", 0)
        return _survival(entry, layout, beta, eta, strata, times, step).set_axis(frame.index)
    if type != "link":
        eta = np.exp(eta) if cox else FAMILIES[entry["model"]].mean(eta)
    return pd.Series(eta, frame.index, name=type)


def _needed_columns(entry: Mapping[str, Any], layout: Layout) -> list[int]:
    """Those of the design with a coefficient other than zero."""
    terms, known = entry["coefficients"], {INTERCEPT, *layout.names}
    if strangers := [name for name in terms if name not in known]:
        raise PlanError(
            f"The result has a coefficient for {listing(strangers)}, which its formula and "
            "dictionary do not give. Predict from the result as it was written."
        )
    moved = {term["name"] for term in entry.get("terms", ()) if term["reference"] is not None}
    needed = []
    for column, name in enumerate(layout.names):
        if name in terms:
            needed += [column] * (terms[name]["estimate"] != 0)
        elif "screened_from" not in entry:
            # Only a level that took the reference's place has no coefficient.
            if not any(layout.variables[i].name in moved for i, _ in layout.parts[column]):
                raise PlanError(
                    f"The result has no coefficient for {name}, which its formula gives. Predict "
                    "from the result as it was written."
                )
            needed.append(column)
    return needed


def _inestimable(entry: Mapping[str, Any], layout: Layout, x: Floats) -> Bools:
    """Rows that need a term of which the study saw one value only, or has no finite estimate."""
    fixed = entry.get("constant", {}) | dict.fromkeys(entry.get("separated", ()), 0.0)
    rows = np.zeros(len(x), bool)
    for column, name in enumerate(layout.names):
        has_level = any(layout.variables[i].levels for i, _ in layout.parts[column])
        # A result that lists no unseen levels shows one by its empty estimate.
        if "unseen" not in entry and has_level and name in entry["coefficients"]:
            rows |= (x[:, column] != 0) & (entry["coefficients"][name]["estimate"] is None)
        elif name in fixed:
            rows |= ~np.isclose(x[:, column], fixed[name], rtol=1e-9, atol=0)
    return rows


def _has_unseen_levels(entry: Mapping[str, Any], layout: Layout, table: Table) -> Bools:
    variables = {variable.name: variable for variable in layout.variables}
    unseen = list(entry.get("unseen", ()))
    for term in entry.get("terms", ()):
        if term["reference"] is not None and term["name"] in variables:
            levels = variables[term["name"]].levels
            unseen += [{term["name"]: level} for level in levels[: levels.index(term["reference"])]]
    rows = np.zeros(table.row_count, bool)
    for cell in (cell for cell in unseen if cell.keys() <= variables.keys()):
        rows |= np.logical_and.reduce(
            [
                read_variable(variables[name], table, layout.dictionary)
                == variables[name].levels.index(level)
                for name, level in cell.items()
            ]
        )
    return rows


def _layout(
    analysis: Mapping[str, Any], plan: Mapping[str, Any], cox: bool, with_strata: bool
) -> Layout:
    predictors = analysis.get("predictors")
    formula = expand(analysis["formula"], None if predictors is None else tuple(predictors))
    strata = formula.strata if with_strata else []
    right = replace(
        formula,
        response=None,
        trials=None,
        strata=strata,
        removed=[],
        intercept=formula.intercept or cox,
    )
    dictionary = {name: Column(**keys) for name, keys in plan.get("columns", {}).items()}
    # A number column may take new values, though the study saw only two.
    for name in set(dictionary) - set(right.factor_columns):
        dictionary[name] = dictionary[name].model_copy(update={"values": None})
    return Layout(right, dictionary, {})


def _survival(
    entry: Mapping[str, Any],
    layout: Layout,
    beta: Mapping[str, float],
    eta: Floats,
    strata: Ints,
    times: Sequence[float] | None,
    step: float,
) -> pd.DataFrame:
    if "baselines" in entry:
        curves = [entry["baselines"][name] for name in layout.stratum_names]
    elif "at" in entry.get("baseline", {}):
        curves = [entry["baseline"]]
    elif entry.get("separated"):
        raise PlanError(
            f"Without an estimate of {listing(entry['separated'])} there is no survival."
        )
    else:
        raise PlanError(
            'This fit has no baseline to predict from. Fit it with baseline = "shared".'
        )
    listed = sorted({time for curve in curves for time in curve["time"]})
    wanted = np.atleast_1d(np.asarray(listed if times is None else times, object))
    if wanted.ndim > 1 or not all(isinstance(t, Real) and math.isfinite(t) for t in wanted):
        raise PlanError("times should be a list of finite numbers.")
    wanted = wanted.astype(np.float64)
    survival = np.full((len(eta), len(wanted)), np.nan)
    for stratum, curve in enumerate(curves):
        if curve["time"]:
            steps = np.searchsorted(curve["time"], wanted + 1e-9 * np.abs(wanted), side="right")
            baseline = np.append(1, curve["survival"])[steps]
            # The study saw nothing past the last follow-up, and no time inside a merged step.
            baseline[wanted > curve["time"][-1] * (1 + 1e-9)] = np.nan
            if curve.get("merged"):
                falls = np.diff([1, *curve["survival"], 0])[steps] < 0
                since = wanted - np.append(0, curve["time"])[steps]
                baseline[falls & (since >= step * (1 - 1e-9))] = np.nan
            centre = curve["offset"] + sum(beta[name] * x for name, x in curve["at"].items())
            survival[strata == stratum] = baseline ** np.exp(eta[strata == stratum, None] - centre)
    survival[np.isnan(eta)] = np.nan
    return pd.DataFrame(survival, columns=pd.Index(wanted, name="time"))

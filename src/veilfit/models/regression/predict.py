"""Predictions for new rows, from a regression's entry in the result and its plan."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from veilfit.arrays import Floats, Ints
from veilfit.errors import PlanError, listing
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
    """A value for each row of `frame`, or NaN where it misses a cell that the model uses.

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
    design = build_design(layout, Table("new rows", frame))
    # As in R, an aliased term counts as zero.
    beta = {name: term["estimate"] or 0.0 for name, term in entry["coefficients"].items()}
    eta = np.full(len(frame), np.nan)
    eta[design.rows] = design.x @ [beta.get(name, 0.0) for name in layout.names] + design.offset
    eta += beta.get(INTERCEPT, 0.0) if layout.intercept else 0
    if type == "survival":
        strata = np.zeros(len(frame), np.int64)
        strata[design.rows] = design.strata
        return _survival(entry, layout, beta, eta, strata, times).set_axis(frame.index)
    if type != "link":
        eta = np.exp(eta) if cox else FAMILIES[entry["model"]].mean(eta)
    return pd.Series(eta, frame.index, name=type)


def _layout(
    analysis: Mapping[str, Any], plan: Mapping[str, Any], cox: bool, with_strata: bool
) -> Layout:
    predictors = analysis.get("predictors")
    formula = expand(analysis["formula"], None if predictors is None else tuple(predictors))
    strata = formula.strata if with_strata else []
    right = replace(
        formula, response=None, strata=strata, removed=[], intercept=formula.intercept or cox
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
) -> pd.DataFrame:
    if "baselines" in entry:
        curves = [entry["baselines"][name] for name in layout.stratum_names]
    elif "at" in entry.get("baseline", {}):
        curves = [entry["baseline"]]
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
            # The study saw nothing past the end of its grid.
            baseline[wanted > curve["time"][-1] * (1 + 1e-9)] = np.nan
            centre = curve["offset"] + sum(beta[name] * x for name, x in curve["at"].items())
            survival[strata == stratum] = baseline ** np.exp(eta[strata == stratum, None] - centre)
    survival[np.isnan(eta)] = np.nan
    return pd.DataFrame(survival, columns=pd.Index(wanted, name="time"))

"""The error that noise will add to a plan's results, from runs on a surrogate cohort."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from veilfit.analyses import build_models, parse_plan
from veilfit.analyses.boost import forecast as boost
from veilfit.analyses.boost.keys import BoostKeys
from veilfit.analyses.boost.model import Boost
from veilfit.analyses.surrogate import surrogate
from veilfit.common.errors import PlanError
from veilfit.data.table import Table
from veilfit.plan.budget import MOST_EPSILON
from veilfit.plan.keys import FormulaKeys, blamed_on
from veilfit.plan.schema import Plan
from veilfit.privacy.accounting import spend_of
from veilfit.privacy.rules import require_sites
from veilfit.sums import Model
from veilfit.sums.noisy import PrivateModel
from veilfit.sums.rounds import run_in_clear

MODELS = ("linear", "logistic", "poisson", "cox", "km", "table1", "boost")
# Past this, each simulated row stands for several.
_MOST_ROWS = 3000
_SITES = 3


@dataclass(frozen=True)
class ExpectedCohort:
    rows: int
    sites: int
    # The share of rows with an event; for Poisson regression, the mean count.
    event_rate: float


def forecast(
    plan: Plan, analysis: FormulaKeys, guess: ExpectedCohort, epsilons: Sequence[float], runs: int
) -> dict[str, Any]:
    """For each figure and epsilon, the median distance from the result without noise."""
    require_sites(guess.sites, plan.rules, "are expected")
    rows = min(guess.rows, _MOST_ROWS)
    if isinstance(analysis, BoostKeys):
        rows = boost.simulated_rows(guess.rows, guess.event_rate)
        # An earlier model knows nothing of made-up rows.
        analysis = analysis.model_copy(update={"start_from": None})
    models = [_model(plan, analysis, guess, rows, epsilon) for epsilon in (*epsilons, MOST_EPSILON)]
    with blamed_on(analysis):
        if analysis.model != "poisson" and guess.event_rate >= 1:
            raise PlanError("--event-rate is a share of the rows here, so it must be below 1.")
        if trees := [model for model in models if isinstance(model, Boost)]:
            # Each of their runs takes far longer.
            return boost.forecast(trees, epsilons, rows, guess.event_rate, math.ceil(runs / 3))
        frame = surrogate(models[0], analysis, plan.columns, rows, guess.event_rate)
    sites = [models[0].prepare(Table("surrogate", frame[i::_SITES])) for i in range(_SITES)]
    exact = run_in_clear(models.pop(), sites)
    figures: dict[str, dict[str, Any]] = {name: {"error": []} for name, _ in _errors(exact, exact)}
    withheld = []
    for model in models:
        entries = [run_in_clear(model, sites) for _ in range(runs)]
        errors = [dict(_errors(entry, exact)) for entry in entries]
        for name, figure in figures.items():
            median = float(np.median([found.get(name, math.inf) for found in errors]))
            figure["error"].append(median if math.isfinite(median) else None)
        withheld.append(sum("withheld" in " ".join(e.get("warnings", ())) for e in entries) / runs)
    for name, term in exact.get("coefficients", {}).items():
        if term.get("se"):
            figures[name]["sampling_se"] = term["se"] * math.sqrt(rows / guess.rows)
    return {"model": analysis.model, "epsilon": epsilons, "figures": figures, "withheld": withheld}


def _model(
    plan: Plan, analysis: FormulaKeys, guess: ExpectedCohort, rows: int, epsilon: float
) -> Model[Any]:
    """The analysis on `rows` simulated rows, with as much noise for each as the guess implies."""
    each = guess.rows / rows
    document = plan.document()
    keys = analysis.model_dump(exclude_none=True) | {"expected_rows": rows}
    if analysis.fraction is None:
        keys["epsilon"] = epsilon
    else:
        # `epsilon` is the whole plan's, and the analysis gets its share of that.
        with blamed_on(analysis):
            share = spend_of(analysis.model_copy(update={"epsilon": epsilon}))
        document["epsilon"] = min(share.epsilon, MOST_EPSILON)
    keys |= {key: keys[key] / each for key in ("l2", "rho") if key in keys}
    (model,) = build_models(parse_plan(document | {"analysis": [keys]}))
    with blamed_on(analysis):
        model.check_roster(guess.sites)
    assert isinstance(model, PrivateModel)
    # A model sizes its limits by rho * rows, and its noise should shrink by rho * rows^2.
    factor, cost = each * (1 - model.spend.colluding / guess.sites), model.cost_of
    model.spend = replace(model.spend, rho=model.spend.rho * each, colluding=0)
    model.cost_of = lambda asked: min(cost(asked) * factor, 1e9)  # type: ignore[method-assign]
    return model


def _errors(entry: dict[str, Any], exact: dict[str, Any]) -> Iterator[tuple[str, float]]:
    """Infinite for a figure that is withheld."""
    for name, term in entry.get("coefficients", {}).items():
        yield name, _largest([(term["estimate"], exact["coefficients"][name]["estimate"])])
    for name, curve in entry.get("curves", {}).items():
        pairs = zip(curve["survival"], exact["curves"][name]["survival"], strict=False)
        yield f"survival, {name}", _largest(list(pairs))
    for name, variable in entry.get("variables", {}).items():
        groups = [(g, exact["variables"][name]["groups"][k]) for k, g in variable["groups"].items()]
        if variable["kind"] == "number":
            for figure in ("mean", "sd", "median"):
                yield f"{name}, {figure}", _largest([(a[figure], b[figure]) for a, b in groups])
        else:
            percents = [(a["percent"][k], b["percent"][k]) for a, b in groups for k in a["percent"]]
            yield f"{name}, percent", _largest(percents)


def _largest(pairs: list[tuple[Any, Any]]) -> float:
    gaps = [math.inf if a is None else abs(a - b) for a, b in pairs if b is not None]
    return float(max(gaps, default=math.inf))

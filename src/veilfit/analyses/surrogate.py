"""A cohort made from public facts alone: a plan's bounds and levels, and a guessed event rate."""

from typing import Any

import numpy as np
import pandas as pd

from veilfit.common.errors import PlanError
from veilfit.data.table import Table
from veilfit.plan.columns import UNDECLARED, Dictionary
from veilfit.plan.formula import columns_of
from veilfit.plan.keys import FormulaKeys
from veilfit.sums import FormulaModel, Model


def surrogate(
    model: Model[Any], analysis: FormulaKeys, columns: Dictionary, rows: int, event_rate: float
) -> pd.DataFrame:
    """Independent columns: levels equally common, and numbers bell-shaped with bounds at 3 SD."""
    rng, pool = np.random.default_rng(0), max(rows, 1000)
    frame = pd.DataFrame({n: _column(n, analysis, columns, pool, rng) for n in model.columns})
    response = analysis.expanded.response
    if (
        response is not None
        and response.calls("Surv")
        and (grid := getattr(analysis, "grid", None))
    ):
        *start, time, _ = response.children
        frame[columns_of([time])] = rng.uniform(0, grid.end, (pool, len(columns_of([time]))))
        frame[columns_of(start)] = 0.0
    elif response is not None and analysis.model == "poisson" and response.kind == "column":
        listed = columns.get(response.value, UNDECLARED).categories
        frame[response.value] = frame[response.value] if listed else rng.poisson(event_rate, pool)
    chances = np.ones(pool)
    if isinstance(model, FormulaModel) and analysis.model in ("logistic", "cox", "km"):
        design = model.prepare(Table("surrogate", frame)).design
        event = design.responses["y" if analysis.model == "logistic" else "event"] == 1
        if event.all() or not event.any():
            raise PlanError("No event can be simulated. Declare its column's values in [columns].")
        chances[design.rows] = np.where(event, event_rate, 1 - event_rate)
        chances[design.rows] /= np.where(event, event.sum(), (~event).sum())
    frame = frame.sample(rows, replace=True, weights=chances, random_state=rng, ignore_index=True)
    return frame if analysis.cluster is None else frame.assign(**{analysis.cluster: range(rows)})


def _column(
    name: str, analysis: FormulaKeys, columns: Dictionary, rows: int, rng: np.random.Generator
) -> Any:
    column, formula = columns.get(name, UNDECLARED), analysis.expanded
    if column.categories:
        return rng.choice(np.array(column.categories, object), rows)
    # A bare response of a logistic or survival model is 0 or 1, whatever its bounds.
    response = formula.response
    event = response.children[-1] if response and response.calls("Surv") else response
    if event and event.value == name and analysis.model in ("logistic", "cox", "km"):
        return rng.integers(2, size=rows)
    # A column that is compared with a number must be able to equal it, or lie on either side.
    literals = [
        float(part.value)
        for node in (*filter(None, [event]), *formula.variables)
        for part in node.walk()
        if part.kind == "number" and name in columns_of([node])
    ]
    if column.bounds and not (event and name in columns_of([event]) and "==" in event.typed):
        low, high = column.bounds
        return low + (high - low) * rng.beta(4, 4, rows)
    return rng.choice(literals or [1.0], rows) + rng.integers(-1, 2, rows)

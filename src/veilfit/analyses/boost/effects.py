"""Each column's importance and the shape of its effect. They follow from the trees and the noisy
histograms, on made-up rows whose columns are independent, and so open nothing."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from veilfit.analyses.boost.result import Shape
from veilfit.analyses.boost.survey import Marginal
from veilfit.analyses.boost.trees import Rows, Tree
from veilfit.common.arrays import Array, Floats
from veilfit.plan.variables import Variable

_ROWS = 1000
# A number's effect is given at these quantiles.
_SHARES = np.linspace(0.01, 0.99, 50)


# Final figures.
def column_effects(
    variables: Mapping[str, Variable], marginals: Mapping[str, Marginal], trees: Sequence[Tree]
) -> tuple[dict[str, float], dict[str, Shape]]:
    """Importance is the mean squared change in the score when a column is drawn anew."""
    shuffle = np.random.RandomState(0).permutation
    typical = {name: _typical(variables[name], own) for name, own in marginals.items()}
    rows = Rows(variables, {name: shuffle(own) for name, own in typical.items()})
    anew = Rows(variables, {name: shuffle(own) for name, own in typical.items()})
    grids = {name: _grid(variables[name], own) for name, own in marginals.items()}
    changes = {name: np.zeros(_ROWS) for name in variables}
    effects = {name: np.zeros(len(own)) for name, own in grids.items()}
    for tree in trees:
        values, leaves = np.array(tree.values), rows.leaves(tree.splits)
        for name in {split.column for split in tree.splits}:
            own = {1 << bit: s for bit, s in enumerate(tree.splits) if s.column == name}
            others, grid = leaves & ~sum(own), Rows(variables, {name: grids[name]})
            redrawn, on_grid = (
                np.sum([bit * some.answers(s).astype(np.int64) for bit, s in own.items()], axis=0)
                for some in (anew, grid)
            )
            changes[name] += values[others | redrawn] - values[leaves]
            shares = np.bincount(others, minlength=len(values)) / _ROWS
            effects[name] += values[on_grid[:, None] | np.arange(len(values))] @ shares
            effects[name] -= values[leaves].mean()
    sizes = {name: float(own @ own) for name, own in changes.items()}
    order, whole = sorted(sizes, key=lambda name: -sizes[name]), math.fsum(sizes.values()) or 1
    shapes = {n: _shape(variables[n], marginals[n], grids[n], effects[n]) for n in order}
    return {name: sizes[name] / whole for name in order}, shapes


def _typical(variable: Variable, marginal: Marginal) -> Array:
    seen = marginal.likely_people.sum()
    missing = round(_ROWS * marginal.missing / (seen + marginal.missing)) if seen else _ROWS
    missing *= variable.kind != "factor"
    values = _quantiles(marginal, (np.arange(_ROWS - missing) + 0.5) / max(_ROWS - missing, 1))
    values = np.append(values, np.full(missing, np.nan))
    return values.astype(np.int32) if variable.kind == "factor" else values


def _grid(variable: Variable, marginal: Marginal) -> Array:
    """The last is a missing value."""
    if variable.kind == "factor":
        return np.arange(len(variable.levels) + 1)
    values = marginal.edges[1:] if marginal.discrete else np.unique(_quantiles(marginal, _SHARES))
    return np.append(values, np.nan)


def _quantiles(marginal: Marginal, shares: Floats) -> Floats:
    if not marginal.likely_people.any():
        return np.zeros(0)
    values, lows, highs = marginal.at(shares, marginal.likely_people)
    if marginal.discrete:
        return values
    # A narrow bin most likely holds one round number.
    bins = set(zip(lows[values == highs], highs[values == highs], strict=True))
    roundest = {high: _roundest(low, high) for low, high in bins}
    return np.array([roundest.get(value, value) for value in values])


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and at most `high`."""
    rounded = (round(float(low + high) / 2, digits) for digits in range(-16, 16))
    return next((own + 0.0 for own in rounded if low < own <= high), high)


def _shape(variable: Variable, marginal: Marginal, grid: Array, effects: Floats) -> Shape:
    is_factor = variable.kind == "factor"
    seen = marginal.people[-1] > 2.5 * marginal.noise if is_factor else marginal.missing > 0
    values: list[float | str] = list(variable.levels or grid[:-1].tolist())
    shape = Shape(values, effects[:-1].tolist(), missing=float(effects[-1]) if seen else None)
    if variable.levels:
        shape.share = (marginal.likely_people / marginal.likely_people.sum())[
            : len(values)
        ].tolist()
    return shape

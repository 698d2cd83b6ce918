"""What noise costs boosted trees, on made-up rows whose outcome follows a few of the columns."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import rankdata

from veilfit.analyses.boost.model import Boost, Part, Parts
from veilfit.analyses.boost.survey import Marginal
from veilfit.analyses.boost.trees import Rows, Tree
from veilfit.analyses.trained.scores import exact_auc
from veilfit.common.arrays import Array, Floats
from veilfit.sums.rounds import run_in_clear

_SITES, _TESTED = 3, 20_000
# The SD of the made-up score: in log-odds, or in SDs of what it leaves unexplained.
_SIGNAL = 1.3
# A table is too small if noise takes more than this share of what the trees would find.
_MOST_LOST = 0.2


def simulated_rows(rows: int, event_rate: float) -> int:
    """Enough to hold some hundreds of the rarer class."""
    return min(rows, int(np.clip(400 / max(min(event_rate, 1 - event_rate), 1e-9), 6000, 60_000)))


def forecast(
    models: Sequence[Boost], epsilons: Sequence[float], rows: int, event_rate: float, runs: int
) -> dict[str, Any]:
    """There is a model for each epsilon, and a last one without noise."""
    first, rng = models[0], np.random.default_rng(0)
    x = Rows(first.variables, {n: _column(first, n, rows + _TESTED, rng) for n in first.variables})
    score = _score(x, rng)
    y = _outcome(first, score, event_rate, rng)
    share = 0.2 if isinstance(first.keys.holdout, str) else first.keys.holdout
    training, held_out = np.split(np.arange(rows), [round((1 - share) * rows)])

    def part(own: Array) -> Part:
        return Part(x.take(own), y[own], None)

    sites = [Parts((part(training[i::_SITES]), part(held_out[i::_SITES]))) for i in range(_SITES)]
    tested = part(np.arange(rows, rows + _TESTED))

    def found_by(model: Boost) -> float | None:
        """The AUC less one half, or the R-squared. None if the model is withheld."""
        entry = run_in_clear(model, sites)
        if entry["withheld"]:
            return None
        scores = entry["intercept"] + tested.x.scores(msgspec.convert(entry["trees"], list[Tree]))
        if model.logistic:
            return (exact_auc(scores, tested.y) or 0.5) - 0.5
        return float(1 - np.mean((scores - tested.y) ** 2) / tested.y.var())

    best, lost, withheld, too_small = found_by(models[-1]) or 0.0, [], [], []
    for model, epsilon in zip(models, epsilons, strict=False):
        found = [found_by(model) for _ in range(runs)]
        usual = float(np.median([own or 0.0 for own in found]))
        withheld.append(found.count(None) / runs)
        lost.append(max(best - usual, 0) if withheld[-1] <= 0.5 else None)
        too_small += [epsilon] * (usual <= (1 - _MOST_LOST) * best)
    measure, whole = ("AUC", 0.5 + best) if first.logistic else ("R-squared", best)
    figures = {f"{measure} ({whole:.2f} without noise)": {"error": lost}}
    entry = {"model": "boost", "epsilon": epsilons, "figures": figures, "withheld": withheld}
    return entry | {"too_small_at": too_small, "instead": first.family}


def _column(model: Boost, name: str, rows: int, rng: np.random.Generator) -> Array:
    variable = model.variables[name]
    if variable.kind == "factor":
        return rng.integers(len(variable.levels), size=rows)
    known = Marginal.unseen(variable, model.layout.dictionary)
    if known.discrete:
        return rng.choice(known.edges[1:], rows)
    if known.bounded:
        return np.asarray(known.edges[0] + np.ptp(known.edges) * rng.beta(4, 4, rows))
    return np.asarray(10 * rng.lognormal(0, 0.7, rows))


def _score(x: Rows, rng: np.random.Generator) -> Floats:
    """A slope, a step, a bend and an interaction, of up to six columns."""
    columns = list(x.columns.values())
    chosen = np.resize(rng.permutation(len(columns))[:6], 6)
    a, b, c, d, e, f = (2 * rankdata(columns[place]) / x.count - 1 for place in chosen)
    score = a + (b > 0.4) + np.abs(c) + 1.5 * (d > 0) * (e > 0) + f / 2
    return np.asarray(_SIGNAL * (score - score.mean()) / (score.std() or 1))


def _outcome(model: Boost, score: Floats, event_rate: float, rng: np.random.Generator) -> Floats:
    if model.logistic:
        intercept = brentq(lambda at: expit(at + score).mean() - event_rate, -50, 50)
        return np.asarray(rng.random(len(score)) < expit(intercept + score), np.float64)
    (low, high), y = model.bounds, score + rng.normal(size=len(score))
    return np.asarray(((low + high) / 2 + (high - low) / 6 * y / y.std()).clip(low, high))

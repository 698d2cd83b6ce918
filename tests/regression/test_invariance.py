"""What a result must not depend on, and the vectorised concordance against its definition."""

import numpy as np
import pytest
from scipy.stats import kendalltau
from trial import fit, trial

from veilfit.analyses.regression.cox.concordance import pair_counts
from veilfit.analyses.regression.cox.loss import CoxLoss
from veilfit.numerics import symmetric as linear

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHARED = {"baseline": "shared", "grid": {"step": 2, "end": 20}}
MODELS = [("linear", {}), ("logistic", {}), ("poisson", {}), ("cox", SHARED), ("cox", {})]
KEYS = [{"weights": "w", "robust": True}, pytest.param({"l1": "cv"}, marks=pytest.mark.slow)]


def unit_free(entry):
    if "cv" in entry:
        return [*entry["cv"]["error"], *entry["path"]["x"], entry["l1"]]
    tests = [
        *filter(None, entry["tests"].values()),
        *entry.get("proportional_hazards", {}).values(),
    ]
    return [entry["loglik"], *(test["p"] for test in [*entry["coefficients"].values(), *tests])]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize(("model", "baseline"), MODELS)
def test_order_units_and_sites_change_nothing(model, baseline, keys):
    rows, rng = trial(1), np.random.default_rng(1)
    moved = rows.sample(frac=1, random_state=rng).eval("x = x * 1e-9\nz = z * 1e9\nsite = 2 - site")
    # A Cox model's folds keep each site's own baseline, even where the fit shares one.
    if model != "cox" or (baseline and "l1" not in keys):
        moved["site"] = rng.integers(5, size=len(rows))
    first, second = (unit_free(fit(model, r, **baseline, **keys)) for r in (rows, moved))
    assert second == pytest.approx(first, rel=1e-7)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_units_of_the_outcome_and_the_weights_change_nothing(unit):
    rows = trial()
    first, second = (
        fit("linear", r, weights="w", robust=False)
        for r in (rows, rows.assign(y=rows.y * unit, w=rows.w / unit))
    )
    assert unit_free(second)[1:] == pytest.approx(unit_free(first)[1:], rel=1e-7)
    assert second["coefficients"]["x"]["se"] / unit == pytest.approx(
        first["coefficients"]["x"]["se"]
    )


@pytest.mark.parametrize(("model", "baseline"), MODELS[1:])
def test_the_size_of_row_blocks_changes_nothing(model, baseline, monkeypatch):
    rows = trial().assign(start=lambda rows: rows.time // 3)
    formula = "Surv(start, time, event) ~ x + z + strata(b)" if model == "cox" else None
    whole = unit_free(fit(model, rows, formula, robust=True, **baseline))
    monkeypatch.setattr(linear, "_BLOCK", 1)
    monkeypatch.setattr(linear, "_LEAST_ROWS", 7)
    assert unit_free(fit(model, rows, formula, robust=True, **baseline)) == pytest.approx(whole)


@pytest.mark.parametrize("seed", range(20))
def test_concordance_equals_a_count_of_all_pairs(seed):
    rng = np.random.default_rng(seed)
    time, eta, strata = rng.integers([[1], [0], [0]], [[9], [6], [3]], (3, 70))
    start, event, w = time - rng.integers(1, 9, 70), rng.random(70) < 0.6, rng.random(70)
    loss = CoxLoss(1.0 * time, event, strata, np.zeros(70), True, w, 1.0 * start)
    t = time[:, None]
    outlives = (time > t) | ((time == t) & ~event)
    pairs = np.outer(w * event, w) * (outlives & (start < t) & (strata == strata[:, None]))
    concordant = (pairs * (1 + np.sign(eta[:, None] - eta)) / 2).sum()
    found = pair_counts(loss, 1.0 * eta[loss.order], loss.stratum_starts)
    assert found == pytest.approx([concordant, pairs.sum()])


def test_concordance_of_many_rows_equals_kendalls_tau():
    rng, rows = np.random.default_rng(0), 70_001
    time = rng.permutation(rows) + 1.0
    eta = rng.normal(size=rows) - time / rows
    loss = CoxLoss(time, np.ones(rows, bool), np.zeros(rows, int), np.zeros(rows), True)
    concordant, pairs = pair_counts(loss, eta[loss.order], loss.stratum_starts)
    assert 2 * concordant / pairs - 1 == pytest.approx(-kendalltau(time, eta)[0], rel=1e-12)

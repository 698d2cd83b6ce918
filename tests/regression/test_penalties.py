"""Penalties and cross-validation, against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ElasticNet
from statsmodels.duration.hazard_regression import PHReg
from trial import FORMULAS, TERMS, fit, trial

from veilfit.analyses.regression import folds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MEANS = {"linear": lambda eta: eta, "logistic": lambda eta: 1 / (1 + np.exp(-eta))}
OUTCOMES = {"linear": "y", "logistic": "event", "poisson": "count"}
ADMM = pytest.param({"solver": "admm", "tolerance": 1e-8}, marks=pytest.mark.slow, id="admm")


def estimates(entry):
    return np.array([term["estimate"] for term in entry["coefficients"].values()])


@pytest.mark.parametrize("solver", [{}, ADMM])
@pytest.mark.parametrize("model", OUTCOMES)
@pytest.mark.parametrize(("standardize", "intercept"), [(True, False), (False, True)])
def test_a_weighted_elastic_net_is_optimal(model, standardize, intercept, solver):
    rows = trial()
    keys = {"standardize": standardize, "penalize_intercept": intercept, "weights": "w", **solver}
    entry = fit(model, rows, l1=12, l2=3, **keys)
    beta, x = estimates(entry), np.column_stack([np.ones(len(rows)), rows[TERMS]])
    score = (rows.w * (rows[OUTCOMES[model]] - MEANS.get(model, np.exp)(x @ beta))) @ x
    sd = np.sqrt(np.cov(x.T, aweights=rows.w, bias=True).diagonal()[1:])
    scale = np.append(intercept, sd if standardize else np.ones(3))
    pull = score - 3 * beta * scale**2
    assert pull[beta != 0] == pytest.approx((12 * np.sign(beta) * scale)[beta != 0], abs=1e-5)
    assert (abs(pull) <= 12 * scale + 1e-5).all() and entry["nonzero"] >= 1
    assert all("p" not in term for term in entry["coefficients"].values())


@pytest.fixture
def dealt(monkeypatch):
    """Each row's fold, site after site."""
    seen, deal = [], folds.deal
    monkeypatch.setattr(folds, "deal", lambda *given: seen.append(deal(*given)) or seen[-1])
    return seen


@pytest.mark.parametrize("solver", [{}, ADMM])
def test_the_error_curve_equals_scikit_learns(dealt, solver):
    rows = trial()
    entry = fit("linear", rows, l1="cv", l2=5, folds=3, **solver)
    fold, cv, y = np.concatenate(dealt), entry["cv"], rows.y.to_numpy()
    x = (rows[TERMS] / rows[TERMS].std(ddof=0)).to_numpy()

    def peer(l1, kept):
        net = ElasticNet((l1 + 5) / len(x), l1_ratio=l1 / (l1 + 5), tol=1e-12)
        return net.fit(x[kept], y[kept])

    for step in (0, 7, 24):
        l1 = cv["l1"][step]
        squares = [(y - peer(l1, fold != k).predict(x))[fold == k] ** 2 for k in range(3)]
        error = np.concatenate(squares).mean()
        spread = sum(len(s) * (s.mean() - error) ** 2 for s in squares) / len(x)
        assert (cv["error"][step], cv["se"][step]) == pytest.approx((error, (spread / 2) ** 0.5))
        path = [entry["path"].get(term, [0] * 25)[step] for term in TERMS]
        assert path == pytest.approx(peer(l1, fold >= 0).coef_, abs=1e-6)
    assert entry["l1"] == cv["chosen"] == cv["l1"][np.argmin(cv["error"])] <= cv["within_one_se"]
    assert cv["nonzero"][0] == 0 < cv["nonzero"][1]
    assert estimates(entry) == pytest.approx(estimates(fit("linear", rows, l1=entry["l1"], l2=5)))
    assert solver or entry["rounds"] <= 25


@pytest.mark.slow
@pytest.mark.parametrize("shared", [False, True])
def test_coxs_error_is_the_partial_likelihood_that_a_fold_adds(dealt, shared):
    rows = trial()
    grid = {"baseline": "shared", "grid": {"step": 1, "end": 30}} if shared else {}
    entry = fit("cox", rows, l1="cv", folds=3, **grid)
    fold, x = np.concatenate(dealt), (rows[TERMS] / rows[TERMS].std(ddof=0)).to_numpy()
    strata = rows.site.to_numpy()
    columns = rows.time.to_numpy(), x, rows.event.to_numpy()

    def peer(kept):
        return PHReg(*(c[kept] for c in columns), strata=strata[kept], ties="efron")

    l1, added = entry["cv"]["l1"][-1], 0
    for k in range(3):
        # So slight a penalty keeps the unpenalised signs.
        training = peer(fold != k)
        beta = training.fit().params
        pull = l1 * np.mean(fold != k) * np.sign(beta)
        for _ in range(3):
            beta = beta - np.linalg.solve(training.hessian(beta), training.score(beta) - pull)
        added += training.loglike(beta) - peer(fold >= 0).loglike(beta)
    assert entry["cv"]["error"][-1] == pytest.approx(2 * added / len(rows))


def test_a_cluster_stays_in_one_fold(dealt):
    rows = trial().assign(id=np.arange(120) // 4)
    fit("linear", rows, l1="cv", cluster="id", folds=5)
    fold = pd.Series(np.concatenate(dealt))
    assert fold.groupby(rows.id).nunique().max() == 1 < fold.nunique()


def test_rows_that_agree_on_every_term_spread_over_the_folds(dealt):
    fit("linear", trial(), formula="y ~ b", l1="cv", folds=4)
    assert np.ptp(np.bincount(np.concatenate(dealt), minlength=4)) <= 6


@pytest.mark.parametrize("model", OUTCOMES)
def test_screening_keeps_the_intercept_and_the_strongest_term(model):
    formula = FORMULAS[model].replace("x + z + b", "z + b + x + offset(w / 9)")
    entry = fit(model, trial(), formula=formula, screen=1)
    assert list(entry["coefficients"]) == ["Intercept", "x"]


@pytest.mark.slow
def test_1se_takes_the_largest_penalty_within_one_standard_error():
    rows = trial()
    least, entry = (fit("linear", rows, l1=rule, folds=4) for rule in ("cv", "1se"))
    cv, best = entry["cv"], np.argmin(entry["cv"]["error"])
    within = np.array(cv["l1"])[np.array(cv["error"]) <= cv["error"][best] + cv["se"][best]]
    assert entry["l1"] == cv["chosen"] == within.max() > least["l1"]
    assert cv["error"] == least["cv"]["error"]
    assert estimates(entry) == pytest.approx(estimates(fit("linear", rows, l1=entry["l1"])))


@pytest.mark.parametrize("solver", [{}, ADMM])
@pytest.mark.parametrize("model", ["logistic", "cox"])
def test_under_a_heavy_penalty_the_unpenalized_terms_have_their_own_fit(model, solver):
    rows, left = trial().assign(g=list("abc") * 40), FORMULAS[model].split("~")[0]
    entry = fit(model, rows, f"{left} ~ z + g + x", l1=1e4, l2=9, unpenalized=["z", "g"], **solver)
    alone = fit(model, rows, f"{left} ~ z + g")
    assert estimates(entry) == pytest.approx([*estimates(alone), 0], abs=1e-5)


def test_the_path_starts_from_the_unpenalized_terms_and_screening_keeps_them():
    entry = fit("linear", trial(), l1="cv", folds=3, screen=1, unpenalized=["z"])
    assert list(entry["coefficients"]) == ["Intercept", "x", "z"]
    assert entry["cv"]["nonzero"][:2] == [1, 2] and entry["path"]["x"][0] == 0


@pytest.mark.slow
def test_screening_within_folds_usually_keeps_nothing_of_shuffled_outcomes():
    """Screened once on all rows, the best 5 of 200 columns of noise would seem to predict."""
    rng, kept = np.random.default_rng(0), []
    rows = pd.DataFrame(rng.normal(size=(120, 200))).add_prefix("x")
    formula = "y ~ " + " + ".join(rows)
    rows = rows.assign(site=np.arange(120) % 3, y=rows.x0 + rng.normal(size=120))
    for y in [rows.y, *(rng.permutation(rows.y) for _ in range(5))]:
        kept.append(
            fit("linear", rows.assign(y=y), formula, l1="1se", screen=5, folds=3)["nonzero"]
        )
    assert kept[0] >= 1 and kept[1:].count(0) >= 4

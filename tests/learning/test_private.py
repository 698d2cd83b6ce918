"""Federated averaging with epsilon."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from audit import Leak, audit
from learning.cases import SPAMBASE, customers, estimates, pooled, rare_outcome, study_of, with_ones
from scipy.special import expit
from sklearn import metrics
from support import staged

import veilfit
from veilfit.analyses.fedavg import base
from veilfit.analyses.fedavg.private_site import ClippedGradient
from veilfit.analyses.fedavg.rows import Scaling, SplitRows
from veilfit.analyses.trained import scores
from veilfit.sums import SiteContext
from veilfit.sums.rounds import run_in_clear

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMNS = {"a": {"bounds": [-4, 4]}, "amount": {"bounds": [0, 2000]}, "test": {"values": [0, 1]}}
VARIANTS = {
    "logistic": {"formula": "y ~ a + b", "holdout": "test"},
    "linear, by fraction": {"formula": "amount ~ a + b", "holdout": 0.4},
    "clusters": {"formula": "y ~ a + b", "cluster": "id", "holdout": 0.4},
    "rare class": {"formula": "rare ~ a + b", "holdout": "test", "clip": 0.2},
    "rare class, clusters": {"formula": "rare ~ a + b", "cluster": "id", "holdout": 0},
    "some sites": {"formula": "y ~ a * b", "participation": 0.6, "holdout": 0},
}


def few_people():
    frames = customers((24, 30, 30))
    return {
        site: rows.assign(id=rows.index // 2, rare=1 * (rows.index % 12 == 0))
        for site, rows in frames.items()
    }


@pytest.mark.parametrize("people", [8, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_audit_finds_no_leak(variant, people, monkeypatch):
    # Training alone only informs the steward, and would take most of the audit's time.
    monkeypatch.setattr(base.FedAvg, "compare_with_own", lambda *_: None)
    # With more noise, the lead would often take a rare class for a common one.
    epsilon = 100 if variant.startswith("rare") else 1
    keys = {"epsilon": epsilon, "rounds": 3, "columns": COLUMNS, **VARIANTS[variant]}
    assert 0.05 < audit(few_people(), "fedavg", people, runs=4, **keys) <= 1


def test_the_audit_would_see_a_holdout_by_position(monkeypatch):
    def last_rows(holdout, layout, table, design, content):
        return np.arange(len(design)) >= len(design) - 5

    monkeypatch.setattr(base, "held_out_rows", last_rows)
    with pytest.raises(Leak):
        audit(few_people(), "fedavg", 20, formula="y ~ a", epsilon=1, rounds=3, columns=COLUMNS)


def test_the_audit_would_see_a_person_in_both_the_gain_and_the_histogram(monkeypatch):
    start = SplitRows.__init__

    def train_on_everyone(rows, *given):
        start(rows, *given)
        rows.parts = np.arange(len(rows)), rows.parts[1]

    monkeypatch.setattr(SplitRows, "__init__", train_on_everyone)
    keys = {"epsilon": 100, "rounds": 1, "clip": 1e6, "columns": COLUMNS, "holdout": "test"}
    with pytest.raises(Leak, match="Evaluation"):
        audit(few_people(), "fedavg", 40, formula="amount ~ a", **keys)


def fitted_in_clear(frames, formula, times, **keys):
    stage = staged(frames, "fedavg", formula, **keys)
    sites = [site.rows[0].rows for site in stage.sites]
    (model,) = stage.study.models
    return [run_in_clear(model, sites) for _ in range(times)]


@pytest.mark.parametrize(
    ("epsilon", "times", "clip", "slope_error", "mean_error"),
    [
        (1e6, 1, None, 0.03, 0.03),
        # Plain clipping at this length would put the mean at a small part of the truth.
        (1e6, 1, 0.1, 0.15, 0.15),
        pytest.param(3, 15, None, 0.2, 0.15, marks=pytest.mark.slow),
    ],
)
def test_a_rare_outcome_reaches_the_exact_fit(epsilon, times, clip, slope_error, mean_error):
    frames = rare_outcome(30_000, intercept=-6)
    x, y = with_ones(pooled(frames), "x"), pooled(frames).y
    keys = {"epsilon": epsilon, "clip": clip, "holdout": 0.2 * (times > 1)}
    entries = [e for e in fitted_in_clear(frames, "y ~ x", times, **keys) if not e["withheld"]]
    found = np.array([[term["estimate"] for term in e["coefficients"].values()] for e in entries])
    assert len(found) > times * 2 // 3
    assert np.median(found[:, 1]) == pytest.approx(sm.Logit(y, x).fit().params.iloc[1], slope_error)
    assert np.median(expit(found @ x.T).mean(axis=1)) == pytest.approx(y.mean(), mean_error)


def test_a_rare_flag_keeps_its_effect():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=30_000), "flag": 1 * (rng.random(30_000) < 0.015)})
    rows["y"] = 1 * (rng.random(30_000) < expit(rows.x + 2.5 * rows.flag - 4))
    (entry,) = fitted_in_clear({i: rows[i::3] for i in range(3)}, "y ~ x + flag", 1, epsilon=8)
    wanted = sm.Logit(rows.y, with_ones(rows, ["x", "flag"])).fit(disp=0).params
    found = [term["estimate"] for term in entry["coefficients"].values()]
    assert found == pytest.approx(list(wanted), abs=0.25)


def test_a_rare_class_s_loss_counts_in_full():
    frames = rare_outcome(9000, intercept=-6)
    frames = {site: rows.assign(test=rows.index % 2) for site, rows in frames.items()}
    (entry,) = fitted_in_clear(frames, "y ~ x", 1, epsilon=1e6, holdout="test")
    held, beta = pooled(frames).query("test == 1"), entry["coefficients"].values()
    p = expit(with_ones(held, "x") @ [term["estimate"] for term in beta])
    assert entry["loss"] == pytest.approx(metrics.log_loss(held.y, p), rel=0.02)


def test_a_round_is_a_step_along_the_mean_of_clipped_gradients():
    frames = customers()
    rows = pooled(frames)
    gradients = (0.5 - rows.y.to_numpy())[:, None] * with_ones(rows, "a")
    clipped = gradients * np.minimum(1, 0.6 / np.linalg.norm(gradients, axis=1))[:, None]
    keys = {"rounds": 1, "learning_rate": 2, "clip": 0.6, "standardize": False, "holdout": 0}
    fit = study_of(frames).fedavg("y ~ a", epsilon=1e6, **keys)
    np.testing.assert_allclose(estimates(fit), -2 * clipped.mean(axis=0), atol=1e-4)
    assert np.abs(gradients.mean(axis=0) - clipped.mean(axis=0)).max() > 0.01


def test_nothing_exact_is_opened_and_the_history_shows_the_spend():
    fit = study_of(customers()).fedavg("y ~ a + b", epsilon=2, rounds=5)
    assert all("noisy" in kind["what"] for kind in fit.opened)
    spent = [row["epsilon"] for row in fit.history]
    assert 0 < spent[0] < spent[1] < spent[2] < spent[3] < spent[4] == fit.privacy["epsilon"] == 2


def test_sampling_earns_no_credit_and_an_idle_site_sends_its_noise():
    def staged_at(participation):
        keys = {"epsilon": 1, "holdout": 0, "participation": participation}
        return staged(customers(), "fedavg", "y ~ a", **keys)

    stage, scaling = staged_at(0.3), Scaling(np.zeros(2), np.ones(2), True)
    query = ClippedGradient(
        base.Fitted(scaling, np.zeros(2)), np.zeros(0), 4.0, round=1, clip=1.0, uneven=False
    )
    (model,) = stage.study.models
    release = query.release(model, 3)
    assert release == query.release(staged_at(1).study.models[0], 3)
    sites = (SiteContext({}, number, 3, b"") for number in (1, 2))
    idle = next(site for site in sites if not model.is_selected(site, 1))
    sent = release.open(
        np.vstack([query.at_site(model, stage.sites[0].rows[0].rows, idle) for _ in range(300)])
    )
    assert abs(sent.mean()) < 0.22 * release.share
    assert sent.std() == pytest.approx(release.share, rel=0.16)


def test_scales_are_found_without_bounds_in_any_unit():
    frames = {
        site: rows.assign(a=rows.a * 1e-4, b=rows.b * 1e5)
        for site, rows in customers([3000] * 3).items()
    }
    keys = {"epsilon": 100, "holdout": "test", "family": "linear"}
    (entry,) = fitted_in_clear(frames, "amount ~ a + b", 1, **keys)
    found = [term["estimate"] for term in entry["coefficients"].values()]
    np.testing.assert_allclose(found, [1450, 100e4, -10e-5], rtol=0.05)
    assert entry["loss"] == pytest.approx(50**2, rel=0.2)


def test_the_stated_noise_of_an_auc_is_its_spread():
    rng = np.random.default_rng(0)
    counts = np.array([900.0, 500, 300, 100, 100, 200, 400, 600])
    areas = [scores.auc(counts + rng.normal(0, 20, 8)) for _ in range(2000)]
    assert scores.auc_noise(counts, 20) == pytest.approx(np.std(areas), rel=0.05)
    assert np.mean(areas) == pytest.approx(scores.auc(counts), abs=0.001)


@pytest.mark.slow
def test_the_median_auc_on_spambase_at_epsilon_one():
    mail = pd.read_csv(SPAMBASE)
    frames = {site: rows.drop(columns="org") for site, rows in mail.groupby("org")}
    held, areas = mail[mail.test == 1], []
    for entry in fitted_in_clear(frames, "spam ~ .", 15, holdout="test", epsilon=1):
        terms = {name: term["estimate"] for name, term in entry["coefficients"].items()}
        found = with_ones(held, list(terms)[1:]) @ [value or 0 for value in terms.values()]
        areas.append(metrics.roc_auc_score(held.spam, found))
    assert np.median(areas) >= 0.958


def test_one_class_has_no_auc_and_draws_no_refusal():
    frames = {site: rows.assign(y=0) for site, rows in customers().items()}
    fit = study_of(frames).fedavg("y ~ a", epsilon=1, rounds=2, family="logistic")
    assert "One class" in " ".join(fit.warnings)
    assert fit.auc is None and fit.roc is None


@pytest.mark.parametrize(
    ("formula", "keys", "words"),
    [
        ("y ~ a", {"local_epochs": 2}, "local_epochs = 2.*one full-batch gradient"),
        ("y ~ a", {"batch_size": 8}, "batch_size"),
        ("y ~ a", {"proximal": 0.1}, "proximal"),
        ("amount ~ a", {}, 'family = "linear"'),
        ("amount ~ a", {"family": "linear", "learning_rate": 1e40}, "diverged"),
    ],
)
def test_bad_plans_are_named(formula, keys, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        study_of(customers()).fedavg(formula, epsilon=1, **keys)

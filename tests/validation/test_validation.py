"""Validation against R, and against the same fits made by hand on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from support import DATA, cohort, from_r
from trial import trial

import veilfit
from veilfit.analyses.regression import folds
from veilfit.analyses.validation import pairs
from veilfit.analyses.validation.scorer import Scored

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
R = from_r("validation")
TERMS = "age + sex + log(kappa) + log(lambda)"
GIVEN = 'y ~ plogis(-9 + 0.1 * age + 0.4 * (sex == "M") + 0.3 * kappa)'


@pytest.fixture(scope="module")
def rows():
    rows = pd.read_csv(DATA / "flchain.csv")
    rows = rows[rows["sample.yr"].between(1997, 2001) & (rows.futime > 0)]
    household = np.arange(1, len(rows) + 1) // 3 + 10_000 * rows["sample.yr"]
    return rows.assign(y=((rows.death == 1) & (rows.futime <= 1826)) * 1, household=household)


@pytest.fixture(scope="module")
def study(rows):
    return veilfit.rehearse(rows, "sample.yr", scheme="masks", allow_site_results=True)


def with_error(estimate):
    return [estimate["estimate"], estimate["se"]]


def assert_matches(found, wanted, rel=1e-6):
    assert (found["n"], found["brier"]) == pytest.approx((wanted["n"], wanted["brier"]), rel)
    for key in ("intercept", "slope"):
        assert with_error(found["calibration"][key]) == pytest.approx(wanted[key], rel, 1e-6)
    if "auc_error" in found:
        assert abs(found["auc"]["estimate"] - wanted["auc"][0]) <= found["auc_error"] < 0.005
        assert found["auc"]["se"] == pytest.approx(wanted["auc"][1], rel=0.03)
    else:
        assert with_error(found["auc"]) == pytest.approx(wanted["auc"], rel)


@pytest.mark.parametrize(
    ("name", "keys"), [("logistic", {}), pytest.param("lasso", {"l1": 30}, marks=pytest.mark.slow)]
)
def test_each_site_tests_the_fit_of_the_others(study, name, keys):
    fit = study.logistic(f"y ~ {TERMS}", validate="sites", **keys)
    assert fit.checked and fit.validation["by_site"].keys() == R[name]["by_site"].keys()
    assert_matches(fit.validation, R[name]["pooled"], 1e-5)
    for site, wanted in R[name]["by_site"].items():
        assert_matches(fit.validation["by_site"][site], wanted, 1e-5)
    assert list(fit.validation["across_sites"].values())[2:] == pytest.approx(
        R[name]["across"], 1e-4
    )


def test_a_given_score_and_its_curves(study, rows):
    fit = study.validate(GIVEN)
    assert_matches(fit.to_dict(), R["given"])
    risk = expit(-9 + 0.1 * rows.age + 0.4 * (rows.sex == "M") + 0.3 * rows.kappa)
    points = pd.DataFrame(fit.operating_points)
    assert len(points) >= 8
    for point in points.itertuples():
        flagged, odds = rows.y[risk > point.threshold], point.threshold / (1 - point.threshold)
        true, false = flagged.sum(), len(flagged) - flagged.sum()
        assert point.recall == pytest.approx(true / rows.y.sum())
        assert point.false_positive_rate == pytest.approx(false / (rows.y == 0).sum())
        assert point.net_benefit == pytest.approx((true - false * odds) / len(rows))
    place, bins = np.searchsorted(points.threshold, risk), fit.calibration["bins"]
    assert bins["predicted"] == pytest.approx(risk.groupby(place).mean().tolist())
    assert bins["events"] == rows.y.groupby(place).sum().tolist()


@pytest.mark.slow
def test_clusters_get_a_sandwich_and_no_pooled_interval(study):
    fit = study.validate(GIVEN, cluster="household")
    assert fit.calibration["slope"]["se"] == pytest.approx(R["clustered_slope_se"])
    assert fit.auc["estimate"] == pytest.approx(R["given"]["auc"][0], abs=fit.auc_error)
    assert fit.auc["se"] is None and set(fit.calibration["bins"]["lower"]) == {None}


def test_concordance_at_left_out_sites(study):
    found = study.cox(f"Surv(futime, death) ~ {TERMS}", validate="sites").validation
    assert with_error(found["concordance"]) == pytest.approx(R["cox"]["pooled"])
    for site, wanted in R["cox"]["by_site"].items():
        assert with_error(found["by_site"][site]["concordance"]) == pytest.approx(wanted)


def test_concordance_of_start_stop_rows_in_clusters_and_strata():
    study = veilfit.rehearse(DATA / "cgd.csv", "center", scheme="masks")
    fit = study.validate("Surv(tstart, tstop, status) ~ age + strata(sex)", cluster="id")
    assert with_error(fit.concordance) == pytest.approx(R["start_stop"])


@pytest.mark.parametrize("seed", range(4))
def test_pairs_are_those_of_a_double_loop(seed):
    rng, n = np.random.default_rng(seed), 40 * seed
    start, length, strata, score, event = (rng.integers(most, size=n) for most in (4, 5, 2, 6, 2))
    stop = start + length + 1
    design = type("Rows", (), {"responses": {"time": stop, "start": start}, "strata": strata})
    outlasts = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    compared = (
        outlasts & (start < stop[:, None]) & (strata == strata[:, None]) & (event[:, None] > 0)
    )
    right = compared * (1 + np.sign(score[:, None] - score)) / 2
    c, m = (each.sum(axis=0) + each.sum(axis=1) for each in (right, compared))
    found = pairs.pair_sums(design, Scored(np.arange(n), np.zeros(n), score, event, None))
    assert found == pytest.approx([right.sum(), compared.sum(), c @ c, c @ m, m @ m])


@pytest.mark.slow
def test_calibration_of_absolute_risks_by_risk_group(study):
    keys = {"validate": "sites", "risk_groups": 3, "times": [2000]}
    fit = study.parametric(f"Surv(futime, death) ~ {TERMS}", **keys)
    at, sizes = fit.validation["calibration"]["at"], fit.risk_groups["curves"].values()
    assert [curve["n"] for curve in sizes] == pytest.approx([fit.n / 3] * 3, abs=2)
    assert at["predicted"] == pytest.approx(R["weibull"]["predicted"], abs=5e-4)
    assert at["observed"] == pytest.approx(R["weibull"]["observed"], abs=2e-3)


@pytest.mark.slow
def test_a_shared_baseline_is_calibrated_where_the_model_is_true():
    """Hazards are constant, so the true risk by time 0.5 is known for every row."""
    frames = cohort(rows=3000)
    for frame in frames.values():
        frame["event"] = 1
    keys = {"baseline": "shared", "grid": {"step": 0.05, "end": 2}, "times": [0.5]}
    study = veilfit.rehearse(frames, scheme="masks")
    fit = study.cox("Surv(time, event) ~ x + z", validate="folds", folds=3, **keys)
    rows = pd.concat(frames.values())
    risk = 1 - np.exp(-0.5 * np.exp(0.7 * rows.x + 0.4 * rows.z))
    wanted = risk.groupby(pd.qcut(risk, 4, labels=False).to_numpy()).mean().tolist()
    at = fit.validation["calibration"]["at"]
    assert at["predicted"] == pytest.approx(wanted, abs=0.02)
    assert at["observed"] == pytest.approx(wanted, abs=0.03)


def test_folds_are_scored_by_the_fits_without_them(monkeypatch):
    rows, dealt, deal = trial(rows=300), {}, folds.deal

    def noting(sample, *arguments):
        found = deal(sample, *arguments)
        dealt.update(zip(sample.design.x[:, 0], found, strict=True))
        return found

    monkeypatch.setattr(folds, "deal", noting)
    study = veilfit.rehearse(rows, "site", scheme="masks")
    fit = study.logistic("event ~ x + z + b", validate="folds", folds=5)
    x, fold, risk = rows[["x", "z", "b"]], rows.x.map(dealt), np.zeros(len(rows))
    for own in (fold == f for f in range(5)):
        peer = LogisticRegression(C=1e12, solver="newton-cholesky", tol=1e-12)
        risk[own] = peer.fit(x[~own], rows.event[~own]).predict_proba(x[own])[:, 1]
    found = fit.validation
    assert (found["folds"], found["n"]) == (5, 300)
    assert found["brier"] == pytest.approx(np.mean((rows.event - risk) ** 2))
    assert abs(found["auc"]["estimate"] - roc_auc_score(rows.event, risk)) <= found["auc_error"]
    assert fit.coefficients == study.logistic("event ~ x + z + b").coefficients


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"screen": 2, "l2": 5}, {"firth": True}, {"solver": "admm", "l1": 2}], ids=str
)
def test_a_refit_is_the_study_of_the_other_sites(keys):
    frames, formula = cohort(sites=4, rows=80), "event ~ x + z + w + time"
    study = veilfit.rehearse(frames, scheme="masks", allow_site_results=True)
    found = study.logistic(formula, validate="sites", **keys).validation["by_site"]["s2"]
    own = frames.pop("s2")
    risk = veilfit.rehearse(frames, scheme="masks").logistic(formula, **keys).predict(own)
    tolerance = 1e-3 if "solver" in keys else 1e-6
    assert found["brier"] == pytest.approx(np.mean((own.event - risk) ** 2), tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(("by", "l1"), [("folds", "cv"), ("sites", 2)])
def test_screening_and_the_choice_of_l1_find_nothing_in_noise(by, l1):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.normal(size=(240, 200))).add_prefix("g")
    rows = rows.assign(y=rng.integers(2, size=240), site=np.arange(240) % 4)
    study = veilfit.rehearse(rows, "site", scheme="masks", allow_site_results=True)
    fit = study.logistic("y ~ .", screen=10, l1=l1, folds=4 if l1 == "cv" else None, validate=by)
    assert fit.validation["auc"]["estimate"] < 0.59
    # Had the terms been chosen once, on all rows, they would seem to predict.
    chosen = " + ".join(fit.coefficients.keys() - {"Intercept"})
    assert study.logistic(f"y ~ {chosen}", validate=by).validation["auc"]["estimate"] > 0.65

"""What validation refuses and withholds, and that no total covers a few people."""

import numpy as np
import pandas as pd
import pytest
from support import cohort

import veilfit
from veilfit.analyses.regression.refitting.sums import Refit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BINARY, SURVIVAL = "event ~ x + z", "Surv(time, event) ~ x + z"
RULE = {"allow_site_results": True}


def rehearse(frames=None, **keys):
    return veilfit.rehearse(frames or cohort(sites=5, rows=60), scheme="masks", **keys)


@pytest.mark.parametrize(
    ("model", "formula", "keys", "said"),
    [
        ("logistic", BINARY, {"validate": "sites"}, "Set allow_site_results"),
        ("logistic", BINARY, {"validate": "sites", "min_sites": 5, **RULE}, "needs 6 sites"),
        ("logistic", BINARY, {"validate": "bootstrap"}, "'folds' or 'sites'"),
        ("logistic", BINARY, {"validate": "folds", "weights": "time"}, "cannot go with weights"),
        ("logistic", BINARY, {"validate": "folds", "intercepts": "site"}, "with intercepts"),
        ("logistic", BINARY, {"validate": "folds", "epsilon": 1}, "cannot go with epsilon"),
        ("logistic", BINARY, {"validate": "folds", "l1": "cv", "folds": 3}, "4 or more"),
        ("logistic", BINARY, {"risk_groups": 3}, "only cox, parametric"),
        ("poisson", BINARY, {"validate": "folds"}, "only logistic"),
        ("cox", SURVIVAL, {"times": [1]}, "needs risk_groups"),
        ("cox", SURVIVAL, {"risk_groups": 2, "times": [1.00001, 2]}, "rounder times"),
        ("cox", "Surv(I(time / 2), time, event) ~ x", {"risk_groups": 2}, "at time zero"),
        ("validate", "event ~ x", {}, "outside 0 to 1"),
        ("validate", "time ~ plogis(x)", {}, "not 0 or 1"),
        ("validate", "event ~ x + z", {}, "one score"),
        ("validate", "I(time > 0) ~ plogis(x)", {}, "Every usable row has the event"),
        ("validate", "I(time < 0) ~ plogis(x)", {}, "no event"),
        ("validate", "event ~ plogis(x)", {"epsilon": 1}, "epsilon cannot cover"),
    ],
)
def test_refusals_name_their_cause(model, formula, keys, said):
    with pytest.raises(veilfit.VeilfitError, match=said):
        getattr(rehearse(), model)(formula, **keys)


@pytest.mark.parametrize(("model", "formula"), [("logistic", BINARY), ("cox", SURVIVAL)])
def test_a_site_without_events_loses_only_what_needs_them(model, formula):
    frames = cohort(sites=5, rows=60)
    frames["s1"]["event"] = 0
    fit = getattr(rehearse(frames, **RULE), model)(formula, validate="sites")
    sites, key = fit.validation["by_site"], "auc" if model == "logistic" else "concordance"
    assert [name for name, own in sites.items() if own[key]["estimate"] is None] == ["s1"]
    assert sites["s1"]["n"] == 60 and fit.validation["n"] == 300 and "s1" in fit.warnings[-1]


@pytest.fixture
def left_out(monkeypatch):
    """Given the sites' frames, the rows that each refit has left out. They are known by `x`."""
    by_refit, training = {}, Refit._training

    def noting(query, model, rows, site):
        kept = training(query, model, rows, site)
        others = np.setdiff1d(rows.design.x[:, 0], kept.design.x[:, 0])
        by_refit.setdefault(tuple(query.left_out), set()).update(others)
        return kept

    def rows_of(frames):
        rows = pd.concat(frames.values())
        return [rows[rows.x.isin(own)] for own in by_refit.values()]

    monkeypatch.setattr(Refit, "_training", noting)
    return rows_of


def test_a_site_with_few_events_hides_behind_another(left_out):
    frames = cohort(sites=5, rows=60)
    frames["s1"]["event"] = np.arange(60) < 2
    frames["s3"] = frames["s3"][:40]
    fit = rehearse(frames, **RULE).logistic(BINARY, validate="sites")
    sites = fit.validation["by_site"]
    assert [name for name, own in sites.items() if own["n"] is None] == ["s1", "s3"]
    assert sites["s1"] == sites["s3"] and sites["s1"]["brier"] is None
    assert sorted(map(len, left_out(frames))) == [60, 60, 60, 100] and fit.validation["n"] == 280


def test_so_does_a_site_with_one_person_in_a_level(left_out):
    frames = cohort(sites=5, rows=60)
    for name, smokers in zip(frames, (20, 1, 0, 20, 20), strict=True):
        frames[name]["smoker"] = np.arange(60) < smokers
    # The smallest site has no smoker, and so would hide nobody.
    frames["s2"] = frames["s2"][:40]
    found = rehearse(frames, **RULE).logistic("event ~ x + smoker", validate="sites").validation
    assert [name for name, own in found["by_site"].items() if own["n"] is None] == ["s0", "s1"]
    assert sorted(map(len, left_out(frames))) == [40, 60, 60, 120]


def test_folds_with_few_events_are_joined(left_out):
    frames = cohort(rows=100)
    for frame in frames.values():
        frame["event"] = np.arange(100) < 10
    found = rehearse(frames).logistic(BINARY, validate="folds").validation
    events = [own.event.sum() for own in left_out(frames)]
    assert 3 <= found["folds"] == len(events) < 10 and min(events) >= 5 and sum(events) == 30
    for frame in frames.values():
        frame["event"] = np.arange(100) < 4
    with pytest.raises(veilfit.VeilfitError, match="needs 3 folds"):
        rehearse(frames).logistic(BINARY, validate="folds")


@pytest.mark.parametrize(("rare", "gathered"), [(3, True), (20, False)])
@pytest.mark.parametrize("coded", [["a", "b"], ["b", "a"], [0, 1], [2, 1]], ids=str)
def test_no_fold_holds_a_few_people_of_a_level(left_out, rare, gathered, coded):
    frames = cohort(rows=150)
    for frame in frames.values():
        frame["level"] = np.where(np.arange(150) < rare, *coded)
    fit = rehearse(frames).logistic("event ~ x + level", validate="folds")
    by_fold = [(fold.level == coded[0]).sum() for fold in left_out(frames)]
    assert sum(by_fold) == 3 * rare and not any(0 < count < 5 for count in by_fold)
    assert fit.validation["n"] == 450 and ("share one fold" in str(fit.warnings)) == gathered


@pytest.mark.parametrize(
    ("model", "formula", "cell"),
    [
        ("logistic", "event ~ x + a * b", "a == 0 and b == 1"),
        ("logistic", "event ~ x + I(1 - (1 - a) * b)", "a == 0 and b == 1"),
        ("parametric", "Surv(time, event) ~ x", "event == 0"),
    ],
)
def test_nor_a_few_of_any_other_set_that_the_sums_tell_apart(left_out, model, formula, cell):
    frames, place = cohort(rows=150), np.arange(150)
    for frame in frames.values():
        frame["a"], frame["b"] = 1 * (place >= 75), 1 * (place >= 63) * (place < 120)
        frame["event"] = place % 10 > 0 if model == "parametric" else place % 2
    getattr(rehearse(frames), model)(formula, validate="folds")
    counts = [len(fold.query(cell)) for fold in left_out(frames)]
    assert len(counts) >= 3 and sum(counts) > 30 and not any(0 < n < 5 for n in counts)


def test_beside_a_table_by_site_the_counts_that_would_subtract_are_withheld():
    frames = cohort(sites=6, rows=60)
    frames["s1"]["event"] = np.arange(60) < 2
    table = {"name": "table", "model": "table1", "formula": "~ event", "by_site": True}
    fit = {"name": "fit", "model": "logistic", "formula": BINARY, "validate": "sites"}
    plan = {"scheme": "masks", "rules": RULE, "analysis": [table, fit]}
    found = rehearse(frames).run(plan)["fit"]
    sites = found.validation["by_site"].values()
    assert {(own["n"], own["events"], own["calibration"]["bins"]) for own in sites} == {(None,) * 3}
    areas = [own["auc"]["estimate"] for own in sites if own["auc"]["estimate"]]
    assert len(areas) == 4 and f"{areas[0]:.3f}" in repr(found)
    frames["s1"] = frames["s1"][:1]
    assert "off the roster" in rehearse(frames).run(plan)["fit"].refused


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_bin_shows_a_few_people_of_a_class(seed):
    frames = cohort(sites=4, rows=60 + 80 * seed, seed=seed)
    for frame in frames.values():
        frame["event"] = frame.time < 0.2 * (1 + seed)
    found = rehearse(frames, **RULE).logistic(BINARY, validate="sites").validation
    for own in (found, *found["by_site"].values()):
        if bins := own["calibration"]["bins"]:
            counts = np.array([bins["events"], np.subtract(bins["n"], bins["events"])])
            assert not ((counts > 0) & (counts < 5)).any() and counts.sum() == own["n"]
    assert len(found["calibration"]["bins"]["n"]) > 1


def test_separation_without_one_site_withholds_the_calibration():
    frames = cohort(sites=4, rows=80)
    for name, frame in frames.items():
        frame["rare"] = (np.arange(80) < 20) & ((frame.event == 1) | (name == "s0"))
    fit = rehearse(frames, **RULE).logistic("event ~ x + rare", validate="sites")
    slopes = [own["calibration"]["slope"] for own in fit.validation["by_site"].values()]
    assert [slope["estimate"] is None for slope in slopes] == [True, False, False, False]
    assert fit.validation["calibration"]["slope"]["estimate"] is None
    assert "Without s0 a term separates" in fit.warnings[-1]


def test_a_refit_that_does_not_converge_withholds_every_figure():
    fit = rehearse().logistic(BINARY, validate="folds", folds=3, max_iterations=1)
    assert fit.validation["auc"]["estimate"] is fit.validation["brier"] is None
    assert "Withheld" in repr(fit)


def test_scores_of_zero_or_one_and_scores_that_do_not_vary():
    rows = pd.concat(cohort(rows=100), names=["site"]).reset_index("site")
    study = veilfit.rehearse(rows.assign(sure=(rows.x > 0) * 1.0, flat=0.3), "site", scheme="masks")
    sure, flat = study.validate("event ~ sure"), study.validate("event ~ flat")
    rates = (rows.x > 0).groupby(rows.event).mean()
    assert sure.auc["estimate"] == pytest.approx((rates[1] + 1 - rates[0]) / 2)
    assert sure.brier == pytest.approx((rows.event != (rows.x > 0)).mean())
    assert sure.calibration["slope"]["estimate"] is flat.calibration["slope"]["estimate"] is None
    assert flat.auc["estimate"] is None and flat.calibration["intercept"]["estimate"] > 1


def test_risk_groups_of_a_fit_are_equal_and_ordered():
    frames = cohort(rows=100)
    fit = rehearse(frames).cox(SURVIVAL, risk_groups=3)
    rows, curves = pd.concat(frames.values(), ignore_index=True), fit.risk_groups["curves"]
    score = fit.predict(rows) - fit.predict(rows).mean()
    groups = rows.groupby(np.searchsorted(fit.risk_groups["cuts"], score))
    assert [curve["n"] for curve in curves.values()] == groups.size().tolist() == [100] * 3
    end = fit.risk_groups["grid"]["end"]
    events = [own.event[own.time <= end].sum() for _, own in groups]
    assert [sum(curve["events"]) for curve in curves.values()] == events
    assert "flatters" in repr(fit) and not hasattr(fit, "validation")

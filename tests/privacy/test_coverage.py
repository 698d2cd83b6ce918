"""Where the model is wrong, a private interval holds the exact fit, or nothing is printed."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import veilfit
from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.table import Table
from veilfit.sums.rounds import run_in_clear

VISITS = {
    name: {"bounds": [0, top]} for name, top in [("mdvis", 100), ("physlm", 1), ("disea", 60)]
}


def fits(frame, kind, term, runs, epsilon=1, **keys):
    """One term's figures, in a row for each run."""
    (model,) = build_models(single_analysis_plan(kind, keys | {"epsilon": epsilon}))
    sites = [model.prepare(Table(str(site), frame[site::3])) for site in range(3)]
    found = [run_in_clear(model, sites)["coefficients"][term] for _ in range(runs)]
    return pd.DataFrame(found, dtype=float)


def covered(found, exact):
    return ((found.lower < exact) & (exact < found.upper)).sum()


def misses(found, exact):
    return found.se.count() - covered(found, exact)


def hazards(frame, runs, **keys):
    grid = {"grid": {"step": 1, "end": 1}, "baseline": "shared"}
    keys |= {"formula": "Surv(time, event) ~ g", "columns": {"g": {"values": [0, 1]}}}
    totals = frame.groupby("g").sum()
    exact = np.log(totals.event / totals.time).diff()[1]
    return fits(frame, "cox", "g", runs, **grid, **keys), exact


def cohort(rows, every, early_deaths):
    """At the rare level, this share dies at once. Everyone else has one low hazard."""
    rng = np.random.default_rng(0)
    g, time = 1 * (np.arange(rows) % every == 0), rng.exponential(5, rows)
    time[(g == 1) & (rng.random(rows) < early_deaths)] = 0.02
    return pd.DataFrame({"g": g, "time": time.clip(max=1), "event": 1 * (time < 1)})


@pytest.mark.slow
def test_a_hazard_ratio_that_fades_is_the_exact_models():
    found, exact = hazards(cohort(12_000, 20, 0.65), runs=20)
    assert covered(found, exact) >= 14 and abs(found.estimate.median() - exact) < 0.25


@pytest.mark.slow
def test_a_level_that_noise_hides_has_no_estimate():
    found, exact = hazards(cohort(8000, 130, 0), runs=40)
    assert misses(found, exact) <= 1
    assert found.estimate.isna().equals(found.se.isna())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["linear", "poisson"])
def test_a_heavy_tailed_response_is_fitted_by_its_mean(kind):
    frame = sm.datasets.randhie.load_pandas().data
    family = sm.families.Poisson() if kind == "poisson" else sm.families.Gaussian()
    exact = sm.GLM(frame.mdvis, sm.add_constant(frame[["physlm", "disea"]]), family).fit()
    found = fits(frame, kind, "physlm", 20, formula="mdvis ~ physlm + disea", columns=VISITS)
    assert covered(found, exact.params.physlm) >= 15


def test_a_few_people_who_decide_the_fit_are_not_clipped_away():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.normal(size=3000) + 3000 * (np.arange(3000) % 100 == 0)})
    keys = {"formula": "y ~ 1", "columns": {"y": {"bounds": [-10, 5000]}}}
    assert misses(fits(frame, "linear", "Intercept", 6, epsilon=5, **keys), frame.y.mean()) <= 2


def test_a_withheld_fit_is_reported_as_such_and_predicts_nothing():
    frame = cohort(60, 2, 0).assign(site=np.arange(60) % 3)
    study = veilfit.rehearse(frame, "site", scheme="masks")
    with pytest.warns(UserWarning, match="too few rows"):
        fit = study.logistic("event ~ g", columns={"g": {"values": [0, 1]}}, epsilon=0.1, l2=1)
    assert fit.summary().estimate.isna().all() and "Withheld" in str(fit)
    with pytest.raises(veilfit.VeilfitError, match="estimates are withheld"):
        fit.predict({"g": 1})

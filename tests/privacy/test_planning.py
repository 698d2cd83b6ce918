"""`veilfit forecast` and `veilfit demo noise`."""

import json

import numpy as np
import pandas as pd
import pytest
from support import DATA, veilfit

from veilfit.analyses.forecast import ExpectedCohort, forecast
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.demos import noise

PLAN = """
[columns]
age = { bounds = [18, 90] }
sex = { levels = ["f", "m"] }
visits = { bounds = [0, 50] }

[[analysis]]
name = "hazards"
model = "cox"
formula = "Surv(time, status == 2) ~ age + sex"
baseline = "shared"
grid = { step = 100, end = 500 }
epsilon = 1

[[analysis]]
name = "visits"
model = "poisson"
formula = "visits ~ log(age) + I(bmi > 30)"
epsilon = 1

[[analysis]]
name = "curves"
model = "km"
formula = "Surv(time, died) ~ sex"
grid = { step = 100, end = 500 }
epsilon = 1

[[analysis]]
name = "baseline"
model = "table1"
formula = "sex ~ age"
epsilon = 1
"""


@pytest.mark.slow
def test_the_forecast_falls_with_epsilon_for_every_model(tmp_path):
    (plan := tmp_path / "plan.toml").write_text(PLAN, encoding="utf-8")
    options = ["--epsilon", 0.5, "--epsilon", 500, "--runs", 7]
    done = veilfit("forecast", plan, "--rows", 9000, *options, "--json")
    analyses = json.loads(done.stdout)["analyses"]
    assert list(analyses) == ["hazards", "visits", "curves", "baseline"]
    for entry in analyses.values():
        noisy, quiet = np.sum([figure["error"] for figure in entry["figures"].values()], axis=0)
        assert noisy > quiet
    assert "epsilon 500" in veilfit("forecast", plan, "--rows", 50, *options[2:]).stdout
    unsized = veilfit("forecast", plan)
    assert unsized.returncode == 2 and "--rows" in unsized.stderr


@pytest.mark.slow
def test_the_forecast_for_a_count_is_that_of_the_noise():
    """A share's noise has SD sqrt(N / (N - c) / (2 rho part)) / n, times sqrt(1/2) near 50%."""
    keys = {"formula": "~ sex", "columns": {"sex": {"levels": ["f", "m"]}}, "epsilon": 1}
    plan = single_analysis_plan("table1", keys | {"colluding": 8})
    found = forecast(plan, plan.analysis[0], ExpectedCohort(30_000, 10, 0.3), [0.05], runs=400)
    rho = 1.2105e-4
    expected = 100 * 0.6745 * np.sqrt(10 / 2 / (2 * rho / 2) / 2) / 30_000
    assert found["figures"]["sex, percent"]["error"] == [pytest.approx(expected, rel=0.4)]


def test_the_demo_has_the_published_cohort_sweep_and_epsilons():
    x = np.vstack([x for x, _ in noise.simulate(*noise.COHORT)])
    assert x[:, 1] == pytest.approx(pd.read_csv(DATA / "simulated-logistic.csv").age)
    swept = [(tried["iterations"], tried["converged"]) for tried in noise.sweep()]
    assert swept == [(60, False), (60, True), (30, True), (27, True), (60, False)]
    assert list(noise.epsilons(1, 100, 27).values()) == pytest.approx([38.4, 1.34, 1.68], rel=3e-3)


def test_a_forecast_needs_no_data_and_names_each_term():
    keys = {"formula": "(status == 2) ~ age", "columns": {"age": {"bounds": [18, 90]}}}
    plan = single_analysis_plan("logistic", keys)
    found = forecast(plan, plan.analysis[0], ExpectedCohort(100_000, 3, 0.1), [1.0], runs=1)
    # Age has SD 12 on the surrogate, and the outcome has variance 0.09.
    se = 1 / (12 * np.sqrt(100_000 * 0.09))
    assert found["figures"]["age"]["sampling_se"] == pytest.approx(se, rel=0.15)
    assert found["figures"]["age"]["error"][0] < 2 * se


@pytest.mark.slow
def test_the_demo_runs_and_draws(tmp_path):
    done = veilfit("demo", "noise", "--out", tmp_path)
    assert "rho = 100 wins, at 27 iterations" in done.stdout
    demo = json.loads((tmp_path / "result.json").read_text(encoding="utf-8"))["demo"]
    assert demo["admm"][0]["error"] < 1e-4
    assert demo["default"][2]["error"] < 0.25 < demo["admm"][-1]["error"]
    assert (tmp_path / "error-by-epsilon.png").stat().st_size > 10_000

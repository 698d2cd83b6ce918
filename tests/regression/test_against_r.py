"""Whole entries, and predictions, against R's on the pooled rows."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort, from_r

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("regression")


@cache
def rows_of(name):
    """With the columns that regression.R adds."""
    if name == "long":
        return rows_of("cgd").query("tstop - tstart > 20")
    rows = pd.read_csv(DATA / f"{name}.csv")
    rows = rows.assign(site=rows["inst" if name == "lung" else "id"] % 3).dropna(subset="site")
    rows["band"] = np.array(["a", "b", "c"])[rows.age % 3]
    return rows.assign(whole=rows.age % 3 + 1, part=(rows.age % 7 + 1) / 5, some=rows.age % 4)


def assert_within(expected, found, tolerance, path="entry"):
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_within(value, found[key], tolerance, f"{path}.{key}")
    elif expected is None:
        assert found is None, path
    else:
        assert found == pytest.approx(expected, rel=tolerance, abs=1e-13), path


def assert_equals_r(case, rows, tolerance=1e-6, /, **keys):
    analysis = {"name": "fit", "model": case["model"], **case["keys"], **keys}
    plan = {"scheme": "masks", "rules": {"min_cell": 1}, "analysis": [analysis]}
    if "treat" in rows:
        plan["columns"] = {"treat": {"levels": ["placebo", "rIFN-g"]}}
    fit = veilfit.rehearse(rows, "site").run(plan)["fit"]
    entry = fit.to_dict()
    assert entry["converged"]
    assert_within(case["entry"], entry, tolerance)
    table = [list(term.values()) for term in entry["coefficients"].values()]
    assert_within(np.array(case["estimates"]), np.array(table), tolerance)
    for expected, found in zip(case["term_tests"], entry["term_tests"].values(), strict=True):
        assert_within(expected, found, tolerance)
    if "hazards" in case:
        tests = [list(test.values()) for test in entry["proportional_hazards"].values()]
        assert_within(np.array(case["hazards"]), np.array(tests), tolerance)
    if "weights" in analysis:
        rows = rows[rows[analysis["weights"]] > 0]
    if "predicted" in case:
        usable = rows.dropna(subset=[c for c in rows if c == analysis["formula"].split()[0]])
        found = fit.predict(usable).dropna().head(5).tolist()
        assert_within(case["predicted"], found, tolerance)
    if "survival" in case:
        found = fit.predict(rows, "survival", case["times"]).dropna().head(3).to_numpy()
        assert_within(np.array(case["survival"]), found, tolerance)
    return fit


def named(case):
    return " ".join([case["model"], *map(str, case["keys"].values())])


@pytest.mark.parametrize("case", CASES, ids=named)
def test_newton_equals_r_within_twelve_rounds(case):
    assert assert_equals_r(case, rows_of(case["data"])).rounds <= 12


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=named)
def test_admm_equals_r(case):
    assert_equals_r(case, rows_of(case["data"]), 1e-5, solver="admm", tolerance=1e-8)


@pytest.mark.parametrize("model", ["linear", "logistic", "poisson"])
@pytest.mark.parametrize("terms", ["near + far + tiny", "0 + near + tiny"])
def test_a_site_that_works_in_blocks_gives_the_same_fit(model, terms, monkeypatch):
    frames = {
        name: rows.assign(near=rows.x + 6, far=rows.z + 1e7, tiny=rows.w / 1e9)
        for name, rows in cohort().items()
    }
    fit = getattr(veilfit.rehearse(frames, scheme="masks"), model)
    ordinary = fit(f"event ~ {terms} + offset(w / 9)", weights="time").summary()
    monkeypatch.setattr("veilfit.numerics.symmetric._BLOCK", 1)
    monkeypatch.setattr("veilfit.numerics.symmetric._LEAST_ROWS", 7)
    large = fit(f"event ~ {terms} + offset(w / 9)", weights="time").summary()
    assert large.to_numpy() == pytest.approx(ordinary.to_numpy(), rel=1e-7, nan_ok=True)

"""Propensity weights and all that they weight, against tests/reference/weighting.R."""

from functools import cache

import numpy as np
import pytest
from pytest import approx
from support import from_r
from weighting.rotterdam import GRID, ROWS, SURVIVAL, entries, run

R = from_r("weighting")
SCORES = {name: {"estimand": name} for name in ("ATE", "ATT", "ATO")} | {
    "capped": {"max_weight": 20}
}
CURVES = "km", SURVIVAL + "hormon", {"grid": GRID, "times": [900, 1800, 3600]}
SHARED = "cox", SURVIVAL + "hormon", {"baseline": "shared", "grid": GRID}
ANALYSES = {
    "curves": CURVES,
    "strata": ("km", SURVIVAL + "size + strata(hormon)", {"grid": GRID}),
    "table": ("table1", "hormon ~ pgr + size", {}),
    "cox": ("cox", SURVIVAL + "hormon + age", {}),
    "shared": SHARED,
    "linear": ("linear", "log1p(er) ~ hormon + age", {}),
    "logistic": ("logistic", "death ~ hormon + size", {}),
    "poisson": ("poisson", "death ~ hormon + offset(log(dtime))", {}),
    "gamma": ("gamma", "rtime ~ hormon + age", {}),
}
each_score = pytest.mark.parametrize(
    "score", [pytest.param(name, marks=[pytest.mark.slow] * (name != "ATE")) for name in SCORES]
)


@cache
def unmerged(score):
    return entries(ANALYSES, SCORES[score], rules={"min_cell": 1})


def column(by_name, key):
    return [own[key] for own in by_name.values()]


@each_score
def test_the_score_and_its_balance(score):
    found = unmerged(score)["ps"]
    for key in ("estimate", "se"):
        assert column(found["coefficients"], key) == approx(R["score"][key])
    for key in ("before", "after"):
        assert column(found["balance"], key) == approx(R[score][key], abs=1e-9)
    assert list(found["effective_n"].values()) == approx(R[score]["effective_n"])
    assert found.get("capped") == (R["cut"] if score == "capped" else None)
    assert [sum(found["overlap"][arm]) for arm in ("unexposed", "exposed")] == [2643, 339]


@each_score
def test_regressions_have_robust_errors_and_no_likelihood(score):
    for name, expected in R[score]["fits"].items():
        found = unmerged(score)[name]
        for key in ("estimate", "se"):
            assert column(found["coefficients"], key) == approx(np.ravel(expected[key])), name
        assert found["se_type"] == "robust" and found["checked"]
        assert not {"loglik", "aic", "deviance"} & found.keys()
        assert found["tests"]["likelihood_ratio"] is None


@each_score
def test_curves_and_their_test(score):
    found = unmerged(score)
    for curve, expected in zip(found["curves"]["curves"].values(), R[score]["curves"], strict=True):
        for key in ("survival", "se", "lower", "upper"):
            assert curve["at"][key] == approx(expected[key])
        assert curve["rmst"]["estimate"] == approx(expected["rmst"])
        assert curve["rmst"]["se"] == approx(expected["rmst_se"], rel=1e-5)
    assert column(found["curves"]["curves"], "n") == [2643, 339]
    assert found["curves"]["logrank"]["chisq"] == approx(R[score]["logrank"])
    assert found["strata"]["logrank"]["chisq"] == approx(R[score]["stratified_logrank"])
    assert found["strata"]["logrank"]["df"] == 2


@each_score
def test_table_1(score):
    variables = unmerged(score)["table"]["variables"]
    for group, expected in R[score]["table1"].items():
        number, levels = (variables[name]["groups"][group] for name in ("pgr", "size"))
        assert [number["mean"], number["sd"]] == approx([expected["mean"], expected["sd"]])
        assert number["median"] is None
        for key in ("weighted", "percent"):
            assert list(levels[key].values()) == approx(expected[key])
    assert variables["size"]["groups"]["all"]["counts"] == ROWS["size"].value_counts().to_dict()


@each_score
def test_merged_curves_stay_close_to_those_of_each_own_weight(score):
    found = entries({"curves": CURVES}, SCORES[score])["curves"]
    assert found["merged"]
    for curve, expected in zip(found["curves"].values(), R[score]["curves"], strict=True):
        assert curve["at"]["survival"] == approx(expected["survival"], abs=0.002)
        assert curve["at"]["se"] == approx(expected["se"], abs=0.002)
        assert curve["rmst"]["estimate"] == approx(expected["rmst"], abs=0.1 * expected["rmst_se"])
    assert np.sqrt(found["logrank"]["chisq"]) == approx(np.sqrt(R[score]["logrank"]), abs=0.05)


@pytest.mark.slow
def test_a_merged_shared_baseline_is_the_fit_on_its_merged_steps():
    found = entries({"fit": SHARED})["fit"]
    ends = np.array(found["baseline"]["time"])
    assert found["merged"] and ends[-1] == 3600
    moved = ROWS.assign(dtime=np.append(ends, 9999)[np.searchsorted(ends, ROWS.dtime)])
    plain = entries({"fit": SHARED}, rows=moved, rules={"min_cell": 1})["fit"]
    assert found["coefficients"]["hormon"] == approx(plain["coefficients"]["hormon"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "formula", "keys"),
    [
        ("negbin", "nodes ~ hormon + age", {"exposure": "hormon"}),
        ("logistic", "death ~ hormon + age", {"exposure": "hormon", "intercepts": "site"}),
        ("ordinal", "cause ~ hormon", {}),
        ("multinomial", "size ~ hormon", {}),
        ("parametric", SURVIVAL + "hormon", {}),
        ("finegray", "Surv(rtime, cause) ~ hormon", {"cause": 1}),
        ("cox", "Surv(I(dtime / 3), dtime, death) ~ hormon", {"cluster": "family"}),
    ],
)
def test_other_models_equal_those_with_a_column_of_the_weights(model, formula, keys):
    """Under a lasso, whose scores the site derives from the same coefficients as `predict`."""
    rows = ROWS.assign(cause=np.where(ROWS.recur, 1, 2 * ROWS.death), family=ROWS.index // 2)
    fits = run({"fit": (model, formula, keys)}, {"l1": 15.0}, rows)
    score = fits["ps"].predict(rows)
    assert fits["ps"].nonzero < 6
    rows["w"] = np.where(rows.hormon, 1 / score, 1 / (1 - score))
    given = entries(
        {"fit": (model, formula, keys | {"weighted_by": None, "weights": "w"})}, None, rows
    )
    for part in ("coefficients", "effects"):
        for name, expected in given["fit"].get(part, {}).items():
            found = fits["fit"].to_dict()[part][name]
            assert found.get("difference", found) == approx(expected.get("difference", expected))

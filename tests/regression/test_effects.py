"""`exposure`, with and without an intercept for each site."""

from functools import partial

import numpy as np
import pytest
from regression.trial_rows import figures, fitted, lung, slow_but
from support import from_r, staged

from veilfit.api.stage import Stage
from veilfit.common.errors import AnalysisRefused, PlanError, VeilfitError
from veilfit.data.large import Streamed
from veilfit.data.table import Table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CASES = from_r("effects")["effects"]
QUICK = "crossed", "logistic by site", "robust by site"


@pytest.mark.parametrize("name", slow_but(CASES, *QUICK))
def test_the_fit_and_its_effects_equal_r(name):
    want = CASES[name]
    fit = fitted(**want["keys"])
    terms = fit.summary().drop(index="Intercept", errors="ignore")
    assert terms.estimate.tolist() == pytest.approx(want["estimates"], rel=1e-6)
    assert terms.se.tolist() == pytest.approx(want["errors"], rel=1e-6)
    for key in want.keys() & {"df_residual", "aic", "deviance", "null_deviance"}:
        assert getattr(fit, key) == pytest.approx(want[key], rel=1e-7), key
    for got, effect in zip(fit.effects.values(), want["effects"], strict=True):
        for key in ("mean", "reference_mean"):
            assert got[key] == pytest.approx(effect[key], rel=1e-6)
        for key in ("difference", "log_ratio"):
            assert figures(got[key]) == pytest.approx(figures(effect[key]), rel=1e-6), key


def test_without_covariates_the_effects_are_those_of_the_two_by_two_table():
    fit = fitted("logistic", "dead ~ female", exposure="female")
    risk, size = (lung().groupby("female").dead.agg(how) for how in ("mean", "size"))
    se = np.sqrt((risk * (1 - risk) / size).sum())
    assert figures(fit.effects["female"]["difference"]) == pytest.approx([risk[1] - risk[0], se])
    assert f"{100 * risk[1]:.1f}%" in str(fit)


@pytest.mark.parametrize(
    ("formula", "keys", "says"),
    [
        ("dead ~ female + age", {"l2": 1.0}, "a penalty"),
        ("I(dead * (1 - female)) ~ female + age", {}, "no finite estimate"),
        ("dead ~ I(sex == 2) + female", {}, "no estimate"),
        ("dead ~ female + I(sex == 2)", {}, "no estimate"),
        ("dead ~ female * I(sex == 1 & age > 62)", {}, "no estimate"),
    ],
)
def test_an_effect_that_cannot_be_right_is_withheld(formula, keys, says):
    fit = fitted("logistic", formula, exposure="female", **keys)
    effect = fit.effects["female"]
    assert effect["mean"] is effect["difference"]["estimate"] is effect["log_ratio"]["se"] is None
    assert says in fit.warnings[-1] and "withheld" in fit.warnings[-1]


@pytest.mark.parametrize("right", ["age", "log(age)", "I(age > 60) + age"])
def test_an_exposure_without_arms_has_no_effects(right):
    fit = fitted("linear", f"time ~ {right}", exposure="age")
    assert fit.effects is None and "levels or two values" in fit.warnings[0]


def test_an_arm_without_rows_is_passed_over():
    levels = {"arm": {"levels": ["none", "a", "b", "other", "c"]}}
    fit = fitted("logistic", CASES["crossed"]["keys"]["formula"], exposure="arm", columns=levels)
    assert list(fit.effects) == ["arm[b]", "arm[c]"]
    for got, want in zip(fit.effects.values(), CASES["crossed"]["effects"], strict=True):
        assert figures(got["difference"]) == pytest.approx(figures(want["difference"]))


@pytest.mark.parametrize(
    ("keys", "says"),
    [
        ({"exposure": "femal"}, "Did you mean 'female'"),
        ({"exposure": "dead"}, "no column among the formula's terms"),
        ({"exposure": "female", "epsilon": 1}, "epsilon cannot go with exposure"),
        ({"intercepts": "site", "epsilon": 1}, "epsilon cannot go with intercepts"),
        ({"intercepts": "site", "firth": True}, "cannot go with firth"),
        ({"intercepts": "site", "l1": "cv"}, "cannot go with l1"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(keys, says):
    with pytest.raises(PlanError, match=says):
        fitted("logistic", "dead ~ female", **keys)


def test_no_sites_intercept_is_reported_or_predicted_from():
    fit = fitted("poisson", "count ~ female + I(site > 0)", intercepts="site")
    assert list(fit.coefficients) == ["female", "I(site > 0)"]
    assert fit.coefficients["I(site > 0)"]["estimate"] is None
    assert "with the sites" in fit.warnings[0]
    with pytest.raises(VeilfitError, match="kept its intercept"):
        fit.predict({"female": 1, "site": 0})


def test_a_term_in_which_one_person_differs_from_their_site_is_refused():
    rows = lung().assign(urban=lambda rows: (rows.site == 1).astype(int))
    rows.loc[rows.index[rows.site == 0][0], "urban"] = 1
    with pytest.raises(AnalysisRefused, match="differ in urban from the rest of their site"):
        fitted("linear", "time ~ urban + age", rows, intercepts="site")


def test_terms_that_one_person_tells_apart_are_refused_with_site_intercepts():
    rows = lung().assign(twin=lambda rows: rows.female)
    rows.loc[rows.index[0], "twin"] = 1 - rows.twin.iloc[0]
    with pytest.raises(AnalysisRefused, match="tell female from twin"):
        fitted("linear", "time ~ female + twin", rows, intercepts="site")


@pytest.mark.slow
def test_a_small_ridge_with_site_intercepts_is_near_the_plain_fit():
    want = CASES["logistic by site"]
    fit = fitted("logistic", want["keys"]["formula"], intercepts="site", l1=1e-7, l2=1e-7)
    assert fit.summary().estimate.tolist() == pytest.approx(want["estimates"], rel=1e-5)


@pytest.mark.slow
def test_a_table_in_chunks_gives_the_same_effects():
    frames = {f"s{site}": lung().iloc[site::3] for site in range(3)}
    held = staged(frames, "logistic", "dead ~ arm * age", exposure="arm", scheme="masks")
    tables = [
        Streamed(Table(site, rows), partial(iter, [rows.iloc[:20], rows.iloc[20:]]), ordered=True)
        for site, rows in frames.items()
    ]
    got, want = (
        stage.run()["analyses"]["fit"]["effects"]["arm[b]"]["difference"]
        for stage in (Stage(held.study.plan, tables), held)
    )
    assert got == pytest.approx(want) and want["se"] > 0
    assert not any("frame" in vars(table) for table in tables)

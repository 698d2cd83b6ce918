"""`fit.covariance` and `fit.contrast`, against R's figures for the same model coded another way."""

import numpy as np
import pandas as pd
import pytest
from support import DATA, from_r
from trial import trial

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LUNG = pd.read_csv(DATA / "lung.csv").dropna(subset="inst").eval("site = inst % 3")
FIGURES = ["estimate", "se", "lower", "upper", "p"]


@pytest.mark.parametrize("case", from_r("contrasts"), ids=lambda case: case["model"])
def test_the_covariance_and_the_slope_among_women_equal_r(case):
    study = veilfit.rehearse(LUNG, "site", scheme="masks")
    fit = getattr(study, case["model"])(**case["keys"])
    assert list(fit.covariance) == list(fit.covariance.index) == list(fit.coefficients)
    assert fit.covariance.to_numpy() == pytest.approx(np.array(case["covariance"]), rel=1e-6)
    found = fit.contrast({"age": 1, "age:sex[2]": 1})
    assert found[FIGURES].tolist() == pytest.approx(case["women"], rel=1e-6)


@pytest.fixture(scope="module")
def study():
    return veilfit.rehearse(trial().eval("twice = 2 * x"), "site", scheme="masks")


@pytest.fixture(scope="module")
def fit(study):
    return study.logistic("event ~ x + twice + b")


def test_a_contrast_of_one_coefficient_is_its_row_of_the_summary(fit):
    for weights in {"b": 1}, {"b": 1, "twice": 0}, pd.Series({"b": 1}):
        assert fit.contrast(weights).to_dict() == pytest.approx(fit.summary().loc["b"].to_dict())
    assert fit.contrast({"b": -10}).odds_ratio == pytest.approx(fit.summary().odds_ratio.b ** -10)


def test_an_aliased_term_has_an_empty_row_and_column(study, fit):
    assert fit.covariance["twice"].isna().all() and fit.covariance.loc["twice"].isna().all()
    rest = fit.covariance.drop(index="twice", columns="twice")
    assert rest.to_numpy() == pytest.approx(study.logistic("event ~ x + b").covariance.to_numpy())


@pytest.mark.parametrize(
    ("weights", "said"),
    [
        ({"intercept": 1}, "Did you mean 'Intercept'"),
        ({3: 1}, "no coefficient 3"),
        ({"x": "1"}, "a number for each"),
        ({"x": np.nan}, "a number for each"),
        ({"x": np.inf}, "a number for each"),
        ([0, 1, 0, 0], "a number for each"),
        ({}, "not zero"),
        ({"x": 0}, "not zero"),
        ({"x": 1, "twice": 1}, "estimated coefficients"),
    ],
)
def test_a_bad_contrast_names_its_cause(fit, weights, said):
    with pytest.raises(veilfit.VeilfitError, match=said):
        fit.contrast(weights)


@pytest.mark.parametrize("keys", [{"l2": 1}, {"screen": 1}])
def test_a_fit_without_intervals_has_no_covariance(study, keys):
    fit = study.linear("y ~ x + z", **keys)
    for call in lambda: fit.covariance, lambda: fit.contrast({"x": 1}):
        with pytest.raises(veilfit.VeilfitError, match="no covariance"):
            call()

import math

import pandas as pd
import pytest
from support import DATA, from_r

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore:Analysis")

R = from_r("restricted_mean")
LUNG = pd.read_csv(DATA / "lung.csv")
BY_SEX = "Surv(time, status == 2) ~ sex"


def km(rows, formula=BY_SEX, step=30, end=900, **keys):
    study = veilfit.rehearse([rows.iloc[site::3] for site in range(3)], scheme="masks")
    return study.km(formula, grid={"step": step, "end": end}, **keys)


def means(fit, key="estimate"):
    return [curve["rmst"][key] for curve in fit.curves.values()]


def test_means_and_their_difference_equal_r():
    fit = km(LUNG, min_cell=1)
    assert means(fit) == pytest.approx(R["estimate"], rel=1e-12)
    assert means(fit, "se") == pytest.approx(R["se"], rel=1e-12)
    difference = fit.rmst_differences["sex[2]"]
    assert difference["reference"] == "sex[1]"
    assert difference["estimate"] == pytest.approx(R["estimate"][1] - R["estimate"][0])
    assert difference["se"] == pytest.approx(math.hypot(*R["se"]))
    assert "130 (57 to 204)" in str(fit)


def test_a_merged_curve_has_the_mean_of_every_step_to_three_decimals():
    fit = km(LUNG)
    assert fit.merged and means(fit) == [round(mean, 3) for mean in R["estimate"]]
    assert means(fit, "se") == [round(se, 3) for se in R["se"]]


def test_no_mean_reaches_past_the_follow_up():
    fit = km(LUNG, end=1200, min_cell=1)
    assert means(fit) == [None, None]
    assert "earlier end" in " ".join(str(fit).split())


def test_groups_are_compared_within_their_stratum():
    fit = km(LUNG, BY_SEX + " + strata(I(age > 65))", end=600, min_cell=1)
    references = {name: found["reference"] for name, found in fit.rmst_differences.items()}
    assert references == {name: name.replace("[2]", "[1]") for name in fit.curves if "[2]" in name}

import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort, from_r, staged

from veilfit.errors import DataError, PlanError
from veilfit.models.base import OutsidePlan
from veilfit.models.descriptive.table1_site import Narrow
from veilfit.rehearsal import single_analysis_plan
from veilfit.stage import Stage
from veilfit.tables.table import Table

R = from_r("descriptive")["table1"]
LUNG = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
OF_LUNG = "sex ~ age + wt.loss + log(meal.cal) + status + C(ph.ecog) + I(pat.karno < 70)"


def run(rows, formula, sites=3, **keys):
    frames = {f"s{site}": rows.iloc[site::sites] for site in range(sites)}
    return staged(frames, "table1", formula, scheme="masks", **keys).run()


def table1(*arguments, **keys):
    return run(*arguments, **keys)["analyses"]["fit"]


@pytest.mark.parametrize(
    ("name", "formula"), [("lung", OF_LUNG), ("flchain", "C(sample.yr) ~ kappa + creatinine + sex")]
)
def test_every_figure_equals_r(name, formula):
    rows = LUNG if name == "lung" else pd.read_csv(DATA / "flchain.csv")
    fit = table1(rows, formula, min_cell=1)
    assert list(fit["variables"]) == list(R[name]) and not fit["warnings"]
    for variable, want in zip(fit["variables"].values(), R[name].values(), strict=True):
        assert variable["smd"] == pytest.approx(want["smd"], rel=1e-9)
        for group, expected in want["groups"].items():
            got = variable["groups"][group]
            if variable["kind"] == "number":
                assert got == pytest.approx(expected, rel=1e-8)
                continue
            present = sum(expected.values())
            assert got["counts"] == expected
            assert got["missing"] == fit["groups"][group] - present
            assert got["percent"] == pytest.approx(
                {k: 100 * n / present for k, n in expected.items()}
            )


@pytest.mark.parametrize("rows", [5, 6, 7, 8, 501])
def test_quartiles_of_awkward_columns_are_within_their_resolution(rows):
    rng = np.random.default_rng(rows)
    normal = rng.normal(size=rows)
    exact = {
        "whole": rng.integers(-50, 5000, rows),
        "cents": np.exp(3 * normal).round(2),
        "constant": np.full(rows, 7),
    }
    frame = pd.DataFrame(exact).assign(
        skewed=np.exp(6 * normal),
        outlier=np.append(normal[1:], 1e14),
        tiny=normal * 1e-12,
        far=1e9 + normal,
        mostly_zero=np.where(np.arange(rows) % 2 == 0, 0, np.exp(normal)),
    )
    result = run(frame, "~ .")
    assert result["rounds"] <= 8
    for name, variable in result["analyses"]["fit"]["variables"].items():
        got = [variable["groups"]["all"][key] for key in ("q1", "median", "q3")]
        want = np.quantile(frame[name], [0.25, 0.5, 0.75])
        assert got == pytest.approx(want, rel=1e-15, abs=variable["resolution"]), name
        assert got == pytest.approx(want, rel=1e-6, abs=0), name
        assert name not in exact or variable["resolution"] == 0


def test_whole_numbers_take_few_rounds_and_levels_take_one():
    assert run(LUNG, "sex ~ age + ph.karno + wt.loss")["rounds"] <= 5
    assert run(LUNG, "sex ~ status")["rounds"] == 3


def test_row_order_sites_and_unit_change_nothing():
    fit = table1(LUNG, OF_LUNG)
    changed = LUNG.sample(frac=1, random_state=1).assign(age=lambda rows: rows.age * np.pi * 1e-7)
    for name, variable in table1(changed, OF_LUNG, sites=5)["variables"].items():
        want = fit["variables"][name]
        assert variable["smd"] == pytest.approx(want["smd"])
        for group, figures in variable["groups"].items():
            for key, value in figures.items():
                unit = np.pi * 1e-7 if name == "age" and key not in ("n", "missing") else 1
                expected = want["groups"][group][key]
                assert value == pytest.approx(expected if unit == 1 else expected * unit)


def test_zeros_and_ones_are_levels_even_if_undeclared():
    rows = pd.DataFrame({"x": [1] * 2 + [0] * 28, "y": [1] * 10 + [0] * 20})
    plan = single_analysis_plan("table1", {"formula": "~ x + y", "scheme": "masks"})
    tables = [Table(f"s{site}", rows.iloc[site::3]) for site in range(3)]
    variables = Stage(plan, tables).run()["analyses"]["fit"]["variables"]
    assert variables["x"]["groups"]["all"]["counts"] == {"0": None, "1": None}
    assert variables["y"]["groups"]["all"]["counts"] == {"0": 20, "1": 10}


def test_a_small_level_is_withheld_and_the_gate_does_not_count_it():
    fit = table1(LUNG, "sex ~ C(ph.ecog)")
    ecog = fit["variables"]["ph.ecog"]
    assert ecog["groups"]["all"]["counts"] == {"0": 63, "1": 113, "2": None, "3": None}
    assert ecog["groups"]["2"]["counts"] == {"0": 27, "1": 42, "2": 21, "3": 0}
    assert ecog["smd"] is None and "ph.ecog are withheld" in fit["warnings"][0]
    assert fit["opened"][1]["slots"] <= 3


def test_a_columns_mean_does_not_give_back_its_small_level():
    variables = table1(LUNG, "sex ~ ph.ecog + C(ph.ecog) + age")["variables"]
    assert all(set(group.values()) == {None} for group in variables["ph.ecog"]["groups"].values())
    assert variables["C(ph.ecog)"]["groups"]["all"]["counts"]["0"] == 63
    assert variables["age"]["smd"] > 0


def test_a_small_group_is_withheld_with_another():
    fit = table1(LUNG, "C(ph.ecog) ~ age + sex")
    assert fit["groups"] == {"all": 226, "0": 63, "1": 113, "2": None, "3": None}
    age = fit["variables"]["age"]
    assert set(age["groups"]["2"].values()) == set(age["groups"]["3"].values()) == {None}
    assert age["smd"] is None and age["groups"]["all"]["n"] == 226


def test_a_number_that_few_in_a_group_have_is_withheld_there_and_overall():
    rows = LUNG.assign(age=LUNG.age.where((LUNG.sex == 1) | (LUNG.age > 76)), blank=np.nan)
    variables = table1(rows, "sex ~ age + blank")["variables"]
    groups = variables["age"]["groups"]
    assert set(groups["2"].values()) == set(groups["all"].values()) == {None}
    assert groups["1"]["n"] == 137
    assert variables["blank"]["groups"]["all"]["missing"] == 227


def test_a_variable_that_one_site_holds_is_refused():
    rows = LUNG.assign(age=LUNG.age.where(np.arange(len(LUNG)) % 3 == 0))
    assert "fewer have any value of age" in table1(rows, "~ age + sex")["refused"]


@pytest.mark.parametrize(
    ("formula", "says"),
    [
        ("~ x * z", "no interaction"),
        ("~ 1", "group ~"),
        ("Surv(time, event) ~ x", "group ~"),
        ("~ rcs(x, 1, 2, 3)", "no spline"),
        ("C(x) ~ z", "100 groups"),
    ],
)
def test_a_plan_that_gives_no_table_is_refused(formula, says):
    with pytest.raises(PlanError, match=says):
        staged(cohort(), "table1", formula)


def test_a_term_that_is_not_finite_is_not_taken_as_missing():
    with pytest.raises(DataError, match=r"log\(wt.loss\) is"):
        table1(LUNG, "~ log(wt.loss)")


@pytest.mark.parametrize(
    ("variable", "group", "low"),
    [([0] * 7, [0] * 7, 0), ([1], [0], 0), ([0], [2], 0), ([-1], [0], 0), ([0], [0], np.nan)],
)
def test_a_site_admits_only_the_brackets_that_quartiles_need(variable, group, low):
    (model,) = staged(cohort(), "table1", "~ x + event").study.models

    def narrow(variable, group, low):
        ends = np.ones(len(group))
        return Narrow(np.array(variable), np.array(group), low * ends, ends)

    assert model.admit(narrow([0] * 6, [1] * 6, 0), {}) == 6 * 63
    with pytest.raises(OutsidePlan):
        model.admit(narrow(variable, group, low), {})

"""Cells that can be read but are doubtful stop a site, and `veilfit check` names them."""

import pandas as pd
import pyreadstat
import pytest
from support import cohort, staged

import veilfit
from veilfit.analyses import parse_plan
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common.errors import DataError
from veilfit.data.read import read_site
from veilfit.parties.checking import check_draft

GRID = {"step": 1, "end": 4}


@pytest.fixture
def problems(export):
    def found(data, formula, model="cox", site_map=None, **keys):
        plan = single_analysis_plan(model, {"formula": formula, **keys})
        path = export.write(data) if isinstance(data, str) else data
        table = read_site(str(path), "here", plan, site_map and export.write(site_map, "map.toml"))
        return " ".join(check_draft(plan, table).problems)

    return found


@pytest.mark.parametrize("time", ["t", "t / 365", "s, t"])
def test_an_end_time_below_zero_needs_bounds(problems, time):
    rows, formula = "s,t,e,x\n-200,5,1,1\n-200,-99,0,2\n-200,-99,,3\n", f"Surv({time}, e) ~ x"
    assert "line 3: the end time t" in (found := problems(rows, formula))
    assert "line 4" not in found
    assert not problems(rows, formula, columns={"t": {"bounds": [-100, 100]}})
    assert not problems(rows, formula, columns={"t": {"missing": [-99]}})


def test_a_row_cannot_end_before_a_grid_begins(problems):
    keys = {"grid": GRID, "columns": {"t": {"bounds": [-9, 9]}}}
    assert "before the grid" in problems("s,t,e\n-9,-2,1\n", "Surv(s, t, e) ~ 1", "km", **keys)
    assert not problems("s,t,e\n-9,0,1\n-9,2,0\n", "Surv(s, t, e) ~ 1", "km", **keys)


def test_a_site_stops_before_it_answers():
    frames = cohort()
    frames["s1"].loc[3, "time"] = -99
    with pytest.raises(DataError, match="Site 's1', row 3: the end time time is -99"):
        staged(frames, scheme="masks")


def test_a_site_that_holds_a_0_and_no_2(problems):
    formula = "Surv(t, e == 2) ~ t0"
    assert "holds a 0 and no 2" in problems(rows := "t,e,t0\n1,0,1\n2,1,2\n", formula)
    assert "holds a 0 and no 2" in problems(rows, "I(e == 2) ~ t", "logistic")
    assert not problems(rows, formula, site_map="columns.e.confirmed = true")
    assert not problems(rows, formula, site_map="columns.e.codes = { 0 = 1, 1 = 2 }")
    assert not problems("t,e,t0\n1,1,1\n2,1,2\n", formula)
    assert not problems("t,e,t0\n1,0,1\n2,2,2\n", formula)


@pytest.mark.parametrize(("model", "formula"), [("linear", "y ~ x"), ("table1", "~ x")])
def test_a_value_outside_its_bounds(problems, model, formula):
    rows = "y,x\n1,0\n2,120\n3,121\n4,-1\n5,999\n"
    found = problems(rows, formula, model, columns={"x": {"bounds": [0, 120], "missing": [999]}})
    assert "line 4: column 'x' holds 121, outside the plan's bounds [0, 120]" in found
    assert found.endswith("Likewise line 5.")


def test_with_epsilon_bounds_are_there_to_clip(export):
    exact = {"name": "a", "model": "table1", "formula": "~ x"}
    analyses = [exact, exact | {"name": "b", "epsilon": 1}]
    plan = parse_plan({"columns": {"x": {"bounds": [0, 120]}}, "analysis": analyses})
    table = read_site(str(export.write("x\n121\n" + "50\n" * 99)), "here", plan)
    assert not check_draft(plan, table).problems


def test_new_rows_are_predicted_outside_the_bounds():
    study = veilfit.rehearse(cohort(), scheme="masks")
    fit = study.linear("time ~ x", columns={"x": {"bounds": [-9, 9]}})
    assert fit.predict(pd.DataFrame({"x": [50]})).notna().all()


def labelled(export, x, labels):
    rows = pd.DataFrame({"y": range(len(x)), "x": x})
    pyreadstat.write_sav(rows, str(export.folder / "a.sav"), variable_value_labels={"x": labels})
    return export.folder / "a.sav"


@pytest.mark.parametrize(
    ("x", "labels"),
    [
        ([50, 60, 70, 998], {998: "Don't know"}),
        ([50, 60, 70, 998], {998: "Weiß nicht"}),
        ([50, 60, 70, -1], {-1: "Keine Angabe"}),
        ([1, 2, 3, 4], {1: "Low", 2: "Fair", 3: "High", 4: "Refused"}),
        ([1, 2, 3], {1: "10", 2: "20"}),
        ([0, 1], {0: "Yes", 1: "No"}),
    ],
)
def test_a_labelled_code_among_numbers(export, problems, x, labels):
    path = labelled(export, x, labels)
    assert "'x' is read by its codes" in problems(path, "y ~ I(x)", "linear")
    assert not problems(path, "y ~ I(x)", "linear", "columns.x.confirmed = true")


@pytest.mark.parametrize(
    ("x", "labels"),
    [
        ([0, 3, 5, 10], {0: "No pain", 10: "Worst pain"}),
        ([50, 60, 85, 90], {90: "90 or older", 998: "Don't know"}),
        ([1, 2, 3], {1: "Low", 2: "Fair", 3: "High"}),
    ],
)
def test_the_labelled_ends_of_a_scale_are_numbers(export, problems, x, labels):
    assert not problems(labelled(export, x, labels), "y ~ I(x)", "linear")


def test_a_sites_labels_are_compared_with_the_plans(export, problems):
    columns = {"x": {"values": [1, 2], "labels": ["Male", "Female"]}}
    swapped = labelled(export, [1, 2], {1: "Female", 2: "Male"})
    assert "1 has the label 'Female'" in problems(swapped, "y ~ x", "linear", columns=columns)
    agreeing = labelled(export, [1, 2], {1: "male", 2: "Frau"})
    assert not problems(agreeing, "y ~ x", "linear", columns=columns)

"""A result that claims an epsilon holds no exact fact, and no column that was clipped away."""

import json

import numpy as np
import pandas as pd
import pytest
from parties.consortium import Consortium, command

import veilfit
from veilfit.common.errors import DataError, PlanError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
CHOL = {"chol": {"bounds": [100, 400]}}
PLAN = """
scheme = "masks"
epsilon = 5
columns.chol.bounds = [100, 400]
analysis = [{ name = "fit", model = "table1", formula = "~ chol" }]
"""


def patients(rows=300):
    rng = np.random.default_rng(0)
    columns = {"chol": rng.normal(200, 25, rows), "status": rng.integers(1, 3, rows)}
    dx = ["rare"] + ["asthma", "copd"] * (rows // 2)
    return pd.DataFrame({"site": np.arange(rows) % 3, "dx": dx[:rows], **columns})


def rehearsal(rows, **keys):
    return veilfit.rehearse(rows, "site", **{"scheme": "masks", "epsilon": 5, **keys})


@pytest.mark.parametrize(
    ("formula", "line"),
    [
        ("~ dx", 'dx = { levels = ["asthma", "copd", "rare"] }'),
        ("status ~ chol", "status = { values = [1, 2] }"),
        ("~ C(status)", "status = { values = [1, 2] }"),
    ],
)
def test_undeclared_levels_are_refused_with_the_line_to_write(formula, line):
    with pytest.raises(PlanError, match="must declare the levels") as refusal:
        rehearsal(patients(), columns=CHOL).table1(formula)
    assert line in str(refusal.value)


def test_values_that_the_fit_does_not_need_are_not_drafted():
    analysis = {"name": "fit", "model": "logistic", "formula": "I(status == 2) ~ chol"}
    plan = {"scheme": "masks", "epsilon": 5, "columns": CHOL, "analysis": [analysis]}
    assert rehearsal(patients()).run(plan).to_dict()["plan"]["columns"] == CHOL


def test_declared_bounds_are_not_replaced_by_two_values_from_the_rows():
    rows = patients().assign(chol=200.0)
    rows.loc[5, "chol"] = 7312.5
    analysis = {"name": "fit", "model": "table1", "formula": "~ chol"}
    plan = {"scheme": "masks", "epsilon": 5, "columns": CHOL, "analysis": [analysis]}
    assert rehearsal(rows).run(plan).to_dict()["plan"]["columns"] == CHOL


@pytest.mark.parametrize("cases", [0, 1])
def test_the_plan_does_not_show_whether_anyone_has_a_1(cases):
    rows = patients().assign(ill=lambda frame: (frame.index < cases).astype(int))
    analysis = {"name": "fit", "model": "table1", "formula": "~ ill"}
    result = rehearsal(rows).run({"scheme": "masks", "epsilon": 5, "analysis": [analysis]})
    assert result.to_dict()["plan"]["columns"] == {"ill": {"values": [0, 1]}}


def test_the_sites_notes_are_said_and_not_written(tmp_path):
    rows = patients()
    rows.loc[0, "chol"], rows.loc[1, "site"] = 900, None
    rows.to_csv(tmp_path / "rows.csv", index=False)
    plan = tmp_path / "plan.toml"
    plan.write_text(PLAN)
    notes = "in 1 of 100 rows", "they have no 'site': 1"
    ran = command(tmp_path, ["try", plan, tmp_path / "rows.csv", "--site-column", "site", "--json"])
    result = rehearsal(rows).run(plan)
    for note in notes:
        assert note not in ran.says(note).out + json.dumps(result.to_dict())
        assert any(note in warning for warning in result.warnings)


def test_a_site_in_another_unit_stops_until_its_steward_confirms(tmp_path):
    rows = patients()
    rows.loc[rows.site == 2, "chol"] /= 38.67
    with pytest.raises(DataError, match=r"Site '2'.*'chol' is outside its bounds.* 100 of 100"):
        rehearsal(rows, columns=CHOL).table1("~ chol")
    (tmp_path / "map.toml").write_text("[columns]\nchol = { confirmed = true }")
    with pytest.warns(UserWarning, match="100 of 100 rows, and is clipped"):
        rehearsal(rows, columns=CHOL, maps=tmp_path / "map.toml").table1("~ chol")


def test_missing_cells_do_not_hide_another_unit():
    rows = patients()
    rows.loc[rows.site == 2, "chol"] = [5.2] * 10 + [np.nan] * 90
    with pytest.raises(DataError, match="10 of 10 rows"):
        rehearsal(rows, columns=CHOL).table1("~ chol")


def test_a_real_site_stops_before_approval(tmp_path):
    rows = patients()
    with Consortium(tmp_path, {"s0": rows.assign(chol=rows.chol / 38.67)}) as group:
        group.create(PLAN)
        group.approve("s0", status=2).says("'chol' is outside its bounds", "nothing was approved")
        for plan in (group.plan, group.study):
            group.do("s0", "check", plan, group.data("s0"), status=2).says("confirmed = true")

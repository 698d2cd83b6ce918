"""What a propensity score and its dependents refuse, and whose rows they use."""

import numpy as np
import pandas as pd
import pytest
from weighting.rotterdam import GRID, ROWS, SURVIVAL, entries, plan, run

import veilfit
from veilfit.analyses import parse_plan
from veilfit.common.errors import DataError, PlanError
from veilfit.data.table import Table
from veilfit.parties.checking import check_draft

COX = "cox", SURVIVAL + "hormon", {}
CURVES = "km", SURVIVAL + "hormon", {"grid": GRID}
SHARED = {"baseline": "shared", "grid": GRID}
FEW = ROWS[::4]


@pytest.mark.parametrize(
    ("analyses", "score", "said"),
    [
        ({}, {"formula": "size ~ age"}, "exposure 'size' has the levels .* needs two"),
        ({}, {"formula": "~ age"}, "starts with the exposure"),
        ({}, {"formula": "hormon ~ 1"}, "needs a term"),
        ({}, {"weights": "age"}, "sets weights, which a propensity model does not take"),
        ({}, {"estimand": "ATO", "max_weight": 5}, "no overlap weight is above 1"),
        ({}, {"epsilon": 1}, "epsilon cannot cover a propensity model"),
        ({"fit": (*COX[:2], {"weights": "age"})}, {}, "cannot go with weights"),
        ({"fit": (*COX[:2], {"robust": False})}, {}, "cannot go with robust = false"),
        ({"fit": (*COX[:2], {"l1": 1})}, {}, "cannot go with l1"),
        ({"fit": ("cox", COX[1] + " + age", SHARED)}, {}, "exposure must be the only term"),
        ({"km": (*CURVES[:2], {"grid": GRID, "cluster": "year"})}, {}, "one row for each person"),
        ({"a": CURVES, "b": ("km", SURVIVAL + "meno", CURVES[2])}, {}, "'b' both sum weights"),
        ({"a": CURVES, "b": (*COX[:2], SHARED | {"grid": GRID | {"step": 30}})}, {}, "both sum"),
        ({"a": CURVES, "b": (*CURVES[:2], {"grid": GRID, "subset": "meno == 1"})}, {}, "subsets"),
        ({"table": ("table1", "meno ~ age", {})}, {"estimand": "ATT"}, "Put the exposure before"),
        ({"table": ("table1", "hormon ~ I(age > 50) + I(age > 51)", {})}, {}, "each column once"),
        ({"fit": ("linear", "er ~ hormon + (1 | site)", {})}, {}, "weighted_by"),
        ({"fit": (*COX[:2], {"exposure": "hormon", "subgroups": ["meno"]})}, {}, "with subset"),
        ({"table": ("table1", "~ age", {"by_site": True})}, {}, "weighted_by"),
        ({"risk": ("incidence", SURVIVAL + "hormon", {"grid": GRID})}, {}, "weighted_by"),
    ],
)
def test_a_plan_is_refused(analyses, score, said):
    with pytest.raises(PlanError, match=said):
        run(analyses, score, FEW)


@pytest.mark.parametrize("subsets", [("meno == 0", "meno == 1"), ("age < 55", "age >= 55")])
def test_curves_may_be_weighted_in_subsets_that_cannot_overlap(subsets):
    parts = {own: (*CURVES[:2], {"grid": GRID, "subset": own}) for own in subsets}
    found = entries(parts, {}, ROWS)
    assert sum(found[own]["n"] for own in subsets) == len(ROWS)


def test_one_score_may_not_have_two_caps():
    score = {"model": "propensity", "formula": "hormon ~ age + nodes"}
    analyses = [score | {"name": "whole"}, score | {"name": "cut", "max_weight": 10}]
    with pytest.raises(PlanError, match="one score with different max_weight"):
        veilfit.rehearse(FEW, "era").run({"analysis": analyses})


def test_an_exposure_with_a_third_number_is_refused():
    with pytest.raises(DataError, match=r"the exposure nodes is .* needs two levels"):
        run({}, {"formula": "nodes ~ age"}, FEW)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda rows: rows.hormon * (rows.age > 70), "(separation), whose score is 0 or 1"),
        (lambda rows: np.exp(4 * rows.hormon + rows.pgr % 97 / 14), "a score of 0 or 1"),
    ],
)
def test_a_score_of_0_or_1_refuses_all_that_it_would_weight(change, said):
    found = entries({"fit": COX}, {"formula": "hormon ~ age + x"}, FEW.assign(x=change))
    assert said in found["ps"]["refused"]
    assert found["fit"]["refused"].endswith(f"which was refused: {found['ps']['refused']}")


def with_an_unlikely_patient(age):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.normal(size=600), "era": np.arange(600) % 3})
    rows["hormon"] = (rng.logistic(size=600) < 2 * rows.age).astype(int)
    rows.loc[0, ["age", "hormon"]] = age, 1
    return rows


def test_weights_that_dominate_are_warned_of_and_one_that_outweighs_all_is_refused():
    score = {"formula": "hormon ~ age"}
    assert (
        "A few weights dominate"
        in run({}, score, with_an_unlikely_patient(-2.5))["ps"].warnings[-1]
    )
    assert "One person outweighs" in run({}, score, with_an_unlikely_patient(-5))["ps"].refused
    capped = run({}, score | {"max_weight": 5}, with_an_unlikely_patient(-5))["ps"]
    assert "dominate" not in " ".join(capped.warnings) and capped.capped >= 5


def test_a_dependent_keeps_to_the_rows_and_the_subset_of_its_score():
    rows = FEW.assign(chemo=FEW.chemo.where(FEW.index % 40 > 4))
    kept = rows[rows.chemo.notna() & (rows.age > 45)]
    analyses = {"fit": COX, "curves": CURVES, "table": ("table1", "hormon ~ er", {})}
    found, expected = entries(analyses, {"subset": "age > 45"}, rows), entries(analyses, rows=kept)
    for name, part in ("fit", "coefficients"), ("curves", "curves"), ("table", "variables"):
        assert found[name][part] == expected[name][part]
        assert (found[name]["n"], found[name]["left_out"]) == (
            len(kept),
            (rows.age > 45).sum() - len(kept),
        )


def test_a_steward_can_check_a_table_that_lacks_a_column_of_the_score():
    document = parse_plan(plan({"fit": COX}))
    assert check_draft(document, Table("a", FEW)).usable == {"ps": len(FEW), "fit": len(FEW)}
    checked = check_draft(document, Table("a", FEW.drop(columns="chemo")))
    assert checked.usable["fit"] is None and "no column 'chemo'" in checked.problems[0]


def test_the_python_method_and_a_lead_that_no_site_checks():
    study = veilfit.rehearse(FEW, "era", scheme="masks")
    score = study.propensity("hormon ~ age + log1p(nodes)", estimand="ATO")
    assert score.balance["age"]["after"] == pytest.approx(0, abs=1e-8)
    checked, trusted = (
        entries({"fit": COX}, rows=FEW, rules={"sites_check": on})["fit"] for on in (True, False)
    )
    assert checked["coefficients"] == trusted["coefficients"] and not trusted["checked"]

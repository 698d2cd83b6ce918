"""One epsilon at the top of a plan covers all its analyses."""

import math

import pytest
import tomli_w
from parties.consortium import command
from support import cohort

import veilfit
from veilfit.analyses import build_models, parse_plan
from veilfit.common.errors import PlanError
from veilfit.report.account import account_tables

# Epsilon 1 at delta 1e-5, by Canonne, Kamath and Steinke's bound.
RHO = 0.030557
COLUMNS = {"x": {"bounds": [-4, 4]}, "z": {"bounds": [-4, 4]}}


def plan(first=None, second=None, **top):
    analyses = [
        {"name": "a", "model": "table1", "formula": "~ x"} | (first or {}),
        {"name": "b", "model": "table1", "formula": "~ z"} | (second or {}),
    ]
    return {"scheme": "masks", "columns": COLUMNS, "analysis": analyses, **top}


def test_shares_split_rho_and_the_result_states_the_one_figure():
    result = veilfit.rehearse(cohort(rows=200)).run(plan({"share": 3}, epsilon=1))
    spent = [result[name].privacy["rho"] for name in "ab"]
    assert spent == pytest.approx([0.75 * RHO, 0.25 * RHO], rel=1e-4)
    document = result.to_dict()
    assert document["privacy"]["epsilon"] == 1 and document["privacy"]["rho"] == math.fsum(spent)
    assert "ε = 1, δ = 1e-05 for the whole plan" in " ".join(repr(result["b"]).split())
    assert [row[:2] for row in account_tables(document)[-1].rows] == [["The whole plan", "1"]]


def test_a_stored_plan_parses_to_the_same_spending():
    first = parse_plan(plan({"share": 0.1}, {"expected_rows": 900}, epsilon=2, colluding=0))
    document = first.document()
    assert not {"epsilon", "delta", "colluding"} & document["analysis"][0].keys()
    again = parse_plan(document)
    assert again.document() == document
    spends = [[model.spend for model in build_models(parsed)] for parsed in (first, again)]
    assert spends[0] == spends[1] and spends[0][1].colluding == 0


def test_splitting_a_weak_epsilon_does_not_hide_it():
    for model in build_models(parse_plan(plan(epsilon=12))):
        assert model.spend.epsilon < 10 and "Epsilon 12 promises" in " ".join(model.cautions)


@pytest.mark.parametrize(
    ("document", "phrase"),
    [
        (plan({"epsilon": 1}, epsilon=1), "analysis 'a' sets epsilon too"),
        (plan({"delta": 1e-6}, epsilon=1), "sets delta too"),
        (plan({"share": 0}, epsilon=1), "share should be greater than 0"),
        (plan({"share": -1}, epsilon=1), "share should be greater than 0"),
        (plan({"share": math.inf}, epsilon=1), "share should be a finite"),
        (plan({"share": 1e-9}, epsilon=1), "'a': Its share .* is below 0.001"),
        (plan({"share": 2, "epsilon": 1}), "share splits an epsilon at the top"),
        (plan(delta=1e-6), "The plan sets delta without epsilon"),
        (plan(epsilon=0), "In the plan, epsilon is 0"),
        (plan({"model": "custom", "plugin": "p"}, epsilon=1), "cannot cover a custom model"),
        (plan({"model": "linear", "formula": "x ~ z", "l1": 1}, epsilon=1), "cannot go with l1"),
    ],
)
def test_bad_budgets_are_refused_by_name(document, phrase):
    with pytest.raises(PlanError, match=phrase):
        build_models(parse_plan(document))


def test_the_forecast_takes_each_epsilon_as_the_whole_plans(tmp_path):
    path = tmp_path / "plan.toml"
    path.write_text(tomli_w.dumps(plan({"share": 999}, epsilon=1)))
    found = command(tmp_path, ["forecast", path, "--rows", 3000, "--epsilon", 1, "--json"]).json
    a, b = found["analyses"].values()
    assert (found["epsilon"], a["epsilon"], b["epsilon"], b["share"]) == (1, [1], [1], 0.001)
    # A thousandth of rho has 32 times the noise.
    assert (b["figures"]["z, mean"]["error"][0] or math.inf) > 5 * a["figures"]["x, mean"]["error"][
        0
    ]

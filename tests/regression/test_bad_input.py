"""Bad rows and plans end in a message that names the cause, and doubtful fits in a warning."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from trial import fit, trial

import veilfit
from veilfit.analyses import build_models
from veilfit.analyses.regression.options import AssignFolds, Proposal, WeightedMoments
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.sums import Score
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.common.errors import AnalysisRefused, DataError, PlanError
from veilfit.data.table import Table
from veilfit.sums.rounds import admit
from veilfit.sums.sum import OutsidePlan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SHARED = {"baseline": "shared", "grid": {"step": 1, "end": 30}}


@pytest.mark.parametrize(
    ("model", "formula", "keys", "error", "said"),
    [
        ("logistic", "I(event + 1) ~ x", {}, DataError, "is 2, not 0 or 1"),
        ("poisson", "x ~ z", {}, DataError, "count x .* negative"),
        ("linear", "y ~ z", {"weights": "x"}, DataError, "weight x .* negative"),
        ("linear", "y ~ z", {"weights": "zero"}, AnalysisRefused, "in zero, or weights of 0"),
        ("linear", "log(count) ~ x", {}, DataError, r"log\(count\) is -inf"),
        ("cox", "Surv(z, time, event) ~ x", {}, DataError, "time .* not after its start z"),
        ("logistic", "I(x > 9) ~ z", {}, AnalysisRefused, "no event"),
        ("logistic", "I(x < 9) ~ z", {}, AnalysisRefused, "Every usable row has the event"),
        ("poisson", "I(0 * x) ~ z", {}, AnalysisRefused, "no event"),
        ("linear", "I(0 * x) ~ z", {}, AnalysisRefused, "same in every usable row"),
        ("linear", "y ~ x", {"l1": "cv", "min_cell": 13}, AnalysisRefused, "fewer folds"),
        ("linear", "y ~ 1", {"l1": "cv"}, AnalysisRefused, "no l1 to choose"),
        ("linear", "answer ~ x", {}, PlanError, "'answer' holds categories"),
        ("logistic", "factor(count) ~ x", {}, PlanError, "needs two"),
        ("linear", "Surv(time, event) ~ x", {}, PlanError, 'use model = "cox"'),
        ("logistic", "event ~ x + strata(b)", {}, PlanError, "Only a Cox model"),
        ("linear", "y ~ 0", {}, PlanError, "neither a term"),
        ("linear", "y ~ x", {"l1": "auto"}, PlanError, 'a number, "cv" or "1se"'),
        ("linear", "y ~ x", {"folds": 5}, PlanError, "sets folds"),
        ("linear", "y ~ x", {"l2": 1, "unpenalized": ["X"]}, PlanError, "'X', which is no term"),
        ("linear", "y ~ x", {"unpenalized": ["x"]}, PlanError, "none of l1, l2 and screen"),
        ("linear", "y ~ x", {"l1": "cv", "unpenalized": ["x"]}, AnalysisRefused, "no l1 to choose"),
        ("cox", None, {"baseline": "shared"}, PlanError, "needs grid"),
        ("cox", None, {"grid": SHARED["grid"]}, PlanError, "sets grid"),
    ],
)
def test_the_message_names_the_cause(model, formula, keys, error, said):
    rows = trial().assign(answer=["no", "yes"] * 60, zero=0)
    with pytest.raises(error, match=said):
        fit(model, rows, formula, **keys)


def model_of(kind, formula, **keys):
    return build_models(single_analysis_plan(kind, {"formula": formula, **keys}))[0]


def test_a_check_gathers_every_problem():
    rows = pd.DataFrame({"a": [0, 5, 0, 0], "t": 2, "e": [1, 0, 2, 1], "x": [0, 1, 1, np.inf]})
    table = Table("s", pd.concat([rows.assign(w=1), rows[:1].assign(w=-1)]), problems=[])
    model_of("cox", "Surv(a, t, e) ~ I(log(x) > 0) + log(x)", weights="w").prepare(table)
    said = " ".join(map(str, table.problems))
    for problem in ("weight w", "x is inf", "log(x) is -inf", "event e is 2", "not after"):
        assert problem in said


@pytest.mark.parametrize("solver", ["newton", pytest.param("admm", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("model", "outcome", "keys"),
    [
        ("logistic", "event", {}),
        ("poisson", "event", {}),
        ("cox", "Surv(time, event)", {}),
        ("cox", "Surv(time, event)", SHARED),
        ("cox", "Surv(time / 2 - 1, time, event)", {}),
    ],
)
def test_separation_and_aliasing_name_their_terms(model, outcome, keys, solver):
    rows = trial().eval("spared = (1 - event) * b\ntwice = 2 * x + 1")
    entry = fit(model, rows, f"{outcome} ~ x + twice + spared", solver=solver, **keys)
    aliased, separated = entry["warnings"][:2]
    assert (
        "No estimate for twice:" in aliased and entry["coefficients"]["twice"]["estimate"] is None
    )
    assert "No finite estimate for spared " in separated and entry["separated"] == ["spared"]
    assert set(entry["coefficients"]["spared"].values()) == {None} and not entry["tests"]["wald"]
    assert entry["coefficients"]["x"]["p"] < 0.05 and entry["tests"]["likelihood_ratio"]["p"] < 1e-4


def test_a_site_with_no_row_and_a_level_that_one_site_lacks_are_ordinary():
    rows = trial().assign(group=["a"] * 50 + ["b", "c"] * 35)
    more = pd.concat([rows, rows[:5].assign(site=9, x=np.nan)])
    for model, keys in [("poisson", {}), ("cox", SHARED), ("cox", {})]:
        formula = f"{'Surv(time, event)' if model == 'cox' else 'count'} ~ x + group"
        first, second = (fit(model, r, formula, robust=True, **keys) for r in (rows, more))
        assert first["coefficients"] == second["coefficients"] and second["left_out"] == 5


def test_the_next_level_stands_in_for_a_reference_without_rows():
    rows = trial().assign(g=list("bcd") * 40)
    plain = fit("linear", rows, "y ~ g * x")
    moved = fit("linear", rows, "y ~ g * x", columns={"g": {"levels": list("abcd")}})
    assert moved["coefficients"] == plain["coefficients"] and moved["terms"] == plain["terms"]
    assert "g = a, so the reference level is b" in moved["warnings"][0]


def test_predictions_keep_the_index_and_skip_rows_with_a_gap():
    found = veilfit.rehearse(trial(), "site", scheme="masks").logistic("event ~ x + b")
    new = pd.DataFrame({"x": [1, None], "b": [0.5, 1]}, index=["p", "q"])
    eta = np.dot([term["estimate"] for term in found.coefficients.values()], [1, 1, 0.5])
    assert found.predict(new, type="link")["p"] == pytest.approx(eta)
    assert found.predict(new).tolist() == pytest.approx(
        [1 / (1 + np.exp(-eta)), np.nan], nan_ok=True
    )
    with pytest.raises(PlanError, match="response, link"):
        found.predict(new, type="survival")
    with pytest.raises(PlanError, match="predicts the types"):
        found.predict(new, type=["link"])


BASIS = Basis(np.arange(2), np.zeros(2), np.ones(2))
AT_ZERO = Score(BASIS, np.zeros(2), None, np.arange(2))
PROPOSAL = Proposal(BASIS, np.zeros(2), None, 1.0, 0)
BY_ADMM = {"l2": 1, "solver": "admm"}


@pytest.mark.parametrize(
    ("keys", "allowed", "beyond"),
    [
        ({}, AT_ZERO, [replace(AT_ZERO, fold=0)]),
        ({}, AT_ZERO, [replace(AT_ZERO, theta=np.zeros(3))]),
        ({}, AT_ZERO, [replace(AT_ZERO, basis=replace(BASIS, weight=0.0))]),
        ({}, AT_ZERO, [AT_ZERO] * 1000),
        ({}, AT_ZERO, [WeightedMoments(BASIS)]),
        ({}, AT_ZERO, [AssignFolds(BASIS, np.arange(10))]),
        ({}, AT_ZERO, [PROPOSAL]),
        ({"l1": "cv"}, AssignFolds(BASIS, np.arange(10)), [replace(AT_ZERO, fold=10)]),
        ({"l1": "cv"}, AT_ZERO, [replace(AT_ZERO, fold=0)]),
        ({"l1": "cv", "solver": "admm"}, AssignFolds(BASIS, np.arange(10)), [AT_ZERO]),
        (BY_ADMM, PROPOSAL, [replace(PROPOSAL, fit=1)]),
    ],
)
def test_a_site_admits_nothing_beyond_the_plan(keys, allowed, beyond):
    model, used, asked = model_of("linear", "y ~ x", **keys), Counter(), {}
    admit(model, codec.encode([allowed]), used, asked)
    with pytest.raises(OutsidePlan):
        admit(model, codec.encode(beyond), used, asked)

"""A model that is worse than its intercept alone is withheld, and a useful one is not."""

import json

import numpy as np
import pandas as pd
import pytest
from learning.cases import customers, study_of
from parties.consortium import command
from sklearn import datasets, metrics
from support import staged

import veilfit
from veilfit.sums.rounds import run_in_clear

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
OVERSHOOT = {"rounds": 1, "learning_rate": 40, "epsilon": 1000}


@pytest.mark.parametrize(
    ("formula", "keys"),
    [
        ("y ~ a + b", OVERSHOOT | {"learning_rate": 400}),
        ("amount ~ a + b", OVERSHOOT | {"family": "linear"}),
        ("amount ~ a + b", OVERSHOOT | {"family": "linear", "holdout": 0, "standardize": False}),
        ("I(a > 1.5) ~ b", {"rounds": 1, "learning_rate": 1e-3}),
        ("amount ~ a + b", {"rounds": 1, "learning_rate": 2.3, "local_epochs": 1}),
    ],
)
def test_it_has_no_estimates_and_predicts_nothing(formula, keys):
    fit = study_of(customers()).fedavg(formula, **keys)
    assert {term["estimate"] for term in fit.coefficients.values()} == {None}
    assert "than an intercept alone" in fit.withheld and fit.withheld in fit.warnings
    assert "The model is withheld" in repr(fit)
    with pytest.raises(veilfit.VeilfitError, match="withheld"):
        fit.predict({"a": 0, "b": 50})


def test_its_result_and_report_say_why(tmp_path):
    data, plan, out = tmp_path / "rows.csv", tmp_path / "plan.toml", tmp_path / "out"
    pd.concat(customers(), names=["site"]).reset_index(level=0).to_csv(data, index=False)
    keys = {"name": "fit", "model": "fedavg", "formula": "amount ~ a", "family": "linear"}
    lines = [f"{key} = {json.dumps(value)}" for key, value in (keys | OVERSHOOT).items()]
    plan.write_text("\n".join(['scheme = "masks"', "[[analysis]]", *lines]), encoding="utf-8")
    command(tmp_path, ["try", plan, data, "--site-column", "site", "--out", out])
    entry = json.loads((out / "result.json").read_text(encoding="utf-8"))["analyses"]["fit"]
    assert set(entry["coefficients"]["a"].values()) == {None}
    assert "than an intercept alone" in (out / "report.html").read_text(encoding="utf-8")


def test_a_useful_model_is_given_though_it_is_not_trained_on_a_standard_scale():
    frames = {site: rows.assign(z=rows.amount / 20 - 50) for site, rows in customers().items()}
    keys = {"epsilon": 1000, "family": "linear", "standardize": False, "rounds": 20, "clip": 30}
    fit = study_of(frames).fedavg("z ~ a", **keys)
    assert fit.withheld is None and fit.loss > 9


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "least_given"), [(1, 0), (10, 18)])
def test_what_is_given_on_a_small_table_without_bounds_is_of_use(epsilon, least_given):
    x, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    rows = pd.DataFrame(x).add_prefix("x").assign(y=y)
    frames = {f"s{site}": rows[site::4] for site in range(4)}
    stage = staged(frames, "fedavg", "y ~ .", epsilon=epsilon, family="linear")
    (model,), found = stage.study.models, []
    for _ in range(20):
        entry = run_in_clear(model, [site.rows[0].rows for site in stage.sites])
        if not entry["withheld"]:
            intercept, *slopes = (term["estimate"] or 0 for term in entry["coefficients"].values())
            found.append(metrics.r2_score(y, intercept + x @ slopes))
    # One useless fit in some hundreds gets through.
    assert len(found) >= least_given and np.less(found, 0).sum() <= 1

"""A fit as a scikit-learn estimator, and predictions for rows with a level that the plan lacks."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from learning.cases import pooled, study_of, transactions
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FRAMES = {
    site: rows.assign(verdict=np.where(rows.y, "fraud", "good"))
    for site, rows in transactions(500).items()
}
ROWS = pooled(FRAMES)
PLAN = {
    "columns": {
        "channel": {"levels": ["shop", "web", "phone"]},
        "verdict": {"levels": ["good", "fraud"]},
    },
    "derive": {"size": "log(amount)"},
}
MODELS = {
    "logistic": {},
    "fedavg": {"rounds": 3},
    "boost": {"epsilon": 20, "rounds": 4},
}


@pytest.fixture(scope="module", params=MODELS)
def saved(request, tmp_path_factory):
    analysis = {"name": "fraud", "model": request.param, "formula": "y ~ size + year + channel"}
    plan = PLAN | {"scheme": "masks", "analysis": [analysis | MODELS[request.param]]}
    path = tmp_path_factory.mktemp("saved") / "result.json"
    path.write_text(json.dumps(veilfit.rehearse(FRAMES).run(plan).to_dict()))
    return path


def in_euros(rows):
    return rows.assign(amount=rows.cents / 100)


def test_it_is_the_last_step_of_a_pipeline_and_pickles(saved):
    result, raw = veilfit.load(saved), ROWS.assign(cents=100 * ROWS.amount).drop(columns="amount")
    pipeline = make_pipeline(FunctionTransformer(in_euros), result.to_sklearn(threshold=0.3))
    wanted = result["fraud"].predict(ROWS)
    for own in pipeline, clone(pipeline).fit(raw, ROWS.y), pickle.loads(pickle.dumps(pipeline)):  # noqa: S301
        np.testing.assert_allclose(own.predict_proba(raw), np.c_[1 - wanted, wanted])
        assert list(own.predict(raw)) == list(1 * (wanted > 0.3))
    area = metrics.get_scorer("roc_auc")(pipeline, raw, ROWS.y)
    assert is_classifier(pipeline) and area == pytest.approx(metrics.roc_auc_score(ROWS.y, wanted))
    assert list(pipeline[-1].feature_names_in_) == ["amount", "year", "channel"]


def test_an_unseen_level_costs_its_own_row(saved):
    model, rows = veilfit.load(saved).to_sklearn(), ROWS.head(6).copy()
    wanted = model.predict_proba(rows)
    rows.loc[2, "channel"] = "kiosk"
    with pytest.warns(UserWarning, match="1 of 6 rows have no prediction.*channel is 'kiosk'"):
        found = model.predict_proba(rows)
    wanted[2] = np.nan
    np.testing.assert_array_equal(found, wanted)
    assert list(np.isnan(model.predict(rows))) == [False, False, True, False, False, False]
    assert rows.channel[2] == "kiosk"
    rows.loc[4, "amount"] = wanted[4] = np.inf
    np.testing.assert_array_equal(np.isnan(model.predict_proba(rows)), ~np.isfinite(wanted))


def test_an_unseen_level_in_a_column_that_the_model_does_not_read_costs_nothing():
    fit = study_of(FRAMES, **PLAN).linear("amount ~ size + channel", l1=20_000)
    assert fit.nonzero == 1
    assert fit.predict(ROWS.assign(channel="kiosk", verdict="?")).notna().all()


def test_text_classes_are_sorted_as_scikit_learn_expects():
    fit = study_of(FRAMES, **PLAN).logistic("verdict ~ size + channel")
    model = fit.to_sklearn()
    assert list(model.classes_) == ["fraud", "good"]
    np.testing.assert_allclose(model.predict_proba(ROWS)[:, 0], fit.predict(ROWS))
    assert model.score(ROWS, ROWS.verdict) == ((fit.predict(ROWS) > 0.5) == ROWS.y).mean()


def test_several_classes_a_quantity_and_a_risk_score():
    study = study_of(FRAMES, **PLAN)
    fit = study.multinomial("channel ~ y")
    model = fit.to_sklearn()
    np.testing.assert_allclose(model.predict_proba(ROWS), fit.predict(ROWS)[model.classes_])
    assert list(model.predict(ROWS)) == list(fit.predict(ROWS).idxmax(axis=1))

    fit = study.linear("cost ~ device + year")
    # An imputer hands on an array.
    pipeline = make_pipeline(SimpleImputer(), fit.to_sklearn()).fit(ROWS[["device", "year"]])
    wanted = fit.predict(ROWS.fillna({"device": ROWS.device.mean()}))
    assert is_regressor(pipeline)
    np.testing.assert_allclose(pipeline.predict(ROWS[["device", "year"]]), wanted)

    fit = study.cox("Surv(amount, y) ~ year + strata(channel)")
    np.testing.assert_allclose(fit.to_sklearn().predict(ROWS[["year"]]), fit.predict(ROWS))


def test_what_cannot_be_deployed_is_named():
    study = study_of(FRAMES, **PLAN)
    with pytest.raises(veilfit.VeilfitError, match="predicts nothing"):
        study.table1("~ year").to_sklearn()
    with pytest.raises(veilfit.VeilfitError, match="two classes"):
        study.linear("cost ~ year").to_sklearn(threshold=0.2)
    with pytest.raises(veilfit.VeilfitError, match="no column 'year'"):
        study.linear("cost ~ year").to_sklearn().predict(pd.DataFrame({"month": [1]}))


@pytest.mark.slow
def test_scikit_learn_is_optional(saved):
    code = (
        "import sys, veilfit; sys.modules['sklearn'] = None\n"
        "fit = veilfit.load(sys.argv[1])['fraud']\n"
        "print(len(fit.predict({'amount': 5, 'year': 2020, 'channel': 'web'}))); fit.to_sklearn()"
    )
    done = subprocess.run([sys.executable, "-c", code, saved], capture_output=True, text=True)
    assert done.stdout == "1\n" and "pip install scikit-learn" in done.stderr

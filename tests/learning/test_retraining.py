"""start_from, and FedAvg's l2 and weights."""

import json

import numpy as np
import pytest
from learning.cases import customers, estimates, pooled, study_of, transactions
from parties.consortium import MASKS, SITES, Consortium
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

import veilfit
from veilfit.analyses import parse_plan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MARCH, APRIL = customers((600, 700, 500)), customers((600, 700, 500), seed=1)
CHANNELS = {"channel": {"levels": ["shop", "web", "phone"]}}
TREES = "y ~ amount + year + device + channel"


def saved(fit, folder):
    path = folder / "result.json"
    path.write_text(json.dumps(fit._document))
    return path


@pytest.fixture(scope="module")
def march():
    return study_of(MARCH).fedavg("y ~ a + b", holdout="test", rounds=10)


@pytest.fixture(scope="module")
def trees():
    return study_of(transactions(2000), columns=CHANNELS).boost(TREES, epsilon=8, rounds=10)


def test_fedavg_goes_on_from_the_old_model_and_scores_both_on_the_same_rows(march, tmp_path):
    keys = {"holdout": "test", "start_from": saved(march, tmp_path), "rounds": 1}
    april = study_of(APRIL).fedavg("y ~ b + a", learning_rate=1e-9, **keys)
    for term, old in march.coefficients.items():
        assert april.coefficients[term]["estimate"] == pytest.approx(old["estimate"], abs=1e-6)
    held = pooled(APRIL).query("test == 1")
    assert april.start["loss"] == pytest.approx(metrics.log_loss(held.y, march.predict(held)))
    wanted = metrics.roc_auc_score(held.y, march.predict(held))
    assert abs(april.start["auc"] - wanted) < min(april.start["auc_error"], 0.003)
    assert "Earlier model" in repr(april)


def test_the_old_model_is_not_scored_again_on_its_own_rows_and_one_more(march):
    frames = MARCH | {"s0": pooled({"old": MARCH["s0"], "new": APRIL["s0"][:1]})}
    again = study_of(frames).fedavg("y ~ a + b", holdout="test", start_from=march, rounds=1)
    assert again.start == {"loss": None, "auc": None} and again.held_out == march.held_out + 1


def test_a_private_study_says_when_its_epsilon_does_not_cover_its_start(march):
    keys = {"holdout": "test", "epsilon": 50, "rounds": 4}
    april = study_of(APRIL).fedavg("y ~ a + b", start_from=march, **keys)
    held = pooled(APRIL).query("test == 1")
    wanted = metrics.roc_auc_score(held.y, march.predict(held))
    assert april.start["auc"] == pytest.approx(wanted, abs=0.02) and april.auc > wanted - 0.02
    assert "Epsilon does not cover" in " ".join(april.warnings)
    assert "Epsilon does not cover" in " ".join(april._view.methods())
    # Nor does a private study in between wash it clean.
    may = study_of(MARCH).fedavg("y ~ a + b", start_from=april, **keys)
    assert "Epsilon does not cover" in " ".join(may.warnings)


def test_trees_learn_what_has_changed_and_keep_the_old_ones(trees):
    frames = transactions(2000, seed=1, phone=2.5)
    keys = {"epsilon": 8, "rounds": 10, "holdout": "test", "columns": CHANNELS}
    new, held = study_of(frames).boost(TREES, start_from=trees, **keys), pooled(frames)
    held = held[held.test == 1]
    before, after = (metrics.roc_auc_score(held.y, fit.predict(held)) for fit in (trees, new))
    assert after > before + 0.02 and len(new.trees) == 2 * len(trees.trees)
    assert (new.start["auc"], new.auc) == pytest.approx((before, after), abs=0.02)
    assert not new.warnings and "the two add up" in " ".join(new._view.methods())


@pytest.mark.parametrize(
    ("model", "formula", "words"),
    [
        ("boost", "y ~ amount + year + device", r"other columns.*earlier model has channel"),
        ("boost", TREES + " + noise", "only this one has noise"),
        ("boost", TREES.replace("y ~", "I(1 - y) ~"), "predicts y, and this one I"),
        ("fedavg", TREES, "holds a boost model, and a fedavg model goes on only from its own"),
        ("logistic", TREES, "'start_from' is unknown"),
    ],
)
def test_a_start_that_does_not_fit_is_refused(trees, tmp_path, model, formula, words):
    study = study_of(transactions(30), columns=CHANNELS, epsilon=1)
    with pytest.raises(veilfit.VeilfitError, match=words):
        getattr(study, model)(formula, start_from=saved(trees, tmp_path))


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({"derive": {"c": "a - b"}}, r"c was a\+b, and now it is a-b"),
        ({"columns": {"kind": {"levels": ["fraud", "good"]}}}, "the event of kind was 'fraud'"),
    ],
)
def test_a_start_whose_names_have_changed_their_meaning_is_refused(changed, words):
    frames = {s: rows.assign(kind=np.where(rows.y, "fraud", "good")) for s, rows in MARCH.items()}
    plan = {"derive": {"c": "a + b"}, "columns": {"kind": {"levels": ["good", "fraud"]}}}
    old = study_of(frames, **plan).fedavg("kind ~ c", rounds=2)
    with pytest.raises(veilfit.VeilfitError, match=words):
        study_of(frames, **plan | changed).fedavg("kind ~ c", start_from=old)


@pytest.mark.parametrize("text", [None, "", "[]", '{"format": 1}', '{"format": 1, "analyses": {}}'])
def test_a_file_that_is_no_result_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "old.json").write_text(text)
    with pytest.raises(veilfit.VeilfitError, match=r"old\.json.* cannot be used"):
        study_of(MARCH).fedavg("y ~ a", start_from=tmp_path / "old.json")


def test_a_site_opens_no_file_that_a_study_names(march, tmp_path):
    analysis = {"name": "fit", "model": "fedavg", "formula": "y ~ a + b"}
    with pytest.raises(veilfit.VeilfitError, match="hold its model in a study"):
        parse_plan({"analysis": [analysis | {"start_from": str(saved(march, tmp_path))}]})


@pytest.mark.slow
def test_the_study_file_carries_the_trees_and_a_site_may_stop_at_any_round(trees, tmp_path):
    plan = f"""{MASKS}[columns]
channel = {{ levels = ["shop", "web", "phone"] }}
[[analysis]]
name = "april"
model = "boost"
formula = "{TREES}"
epsilon = 8
rounds = 3
start_from = "result.json"
"""
    with Consortium(tmp_path, transactions(2000, seed=1)) as group:
        earlier = saved(trees, tmp_path)
        group.create(plan)
        earlier.unlink()
        for site in SITES:
            group.do(site, "site", "budget", "cards", "--epsilon", 8, "--person-is-row")
            group.approve(site, "--dataset", "cards").says("goes on from a model in the study file")
        entry = group.finish()["analyses"]["april"]
        assert entry["auc"] > 0.75 and entry["start"]["auc"] > 0.75
        group.visit("s0").says("against", "for one trained here alone", "95% interval")


def standardized(rows, weights=None):
    x = rows[["a", "b"]].to_numpy()
    mean = np.average(x, axis=0, weights=weights)
    return x, np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))


@pytest.mark.parametrize("l2", [None, 150])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("response", ["y", "amount"])
def test_l2_and_weights_give_scikit_learn_s_fit(response, weights, l2):
    frames = {
        s: rows.assign(w=np.exp(rows.a / 2) * (1 + rows.y)) for s, rows in customers().items()
    }
    keys = {"holdout": 0, "local_epochs": 1, "rounds": 60, "momentum": 0.7}
    fit = study_of(frames).fedavg(f"{response} ~ a + b", l2=l2, weights=weights, **keys)
    rows = pooled(frames)
    (x, sd), penalty = standardized(rows, weights and rows.w), l2 or 1e-9
    peer = LogisticRegression(C=1 / penalty, tol=1e-10) if response == "y" else Ridge(penalty)
    peer.fit(x / sd, rows[response], sample_weight=weights and rows.w)
    wanted = np.append(peer.intercept_, np.ravel(peer.coef_) / sd)
    np.testing.assert_allclose(estimates(fit), wanted, rtol=2e-3)


def test_a_private_fit_takes_l2_but_no_weights():
    rows, keys = pooled(MARCH), {"epsilon": 1e5, "holdout": 0, "l2": 300}
    fit, (x, sd) = study_of(MARCH).fedavg("y ~ a + b", **keys), standardized(rows)
    wanted = LogisticRegression(C=1 / 300).fit(x / sd, rows.y).coef_[0] / sd
    np.testing.assert_allclose(estimates(fit)[1:], wanted, rtol=0.05)
    with pytest.raises(veilfit.VeilfitError, match="every person counts once"):
        study_of(MARCH).fedavg("y ~ a", weights="b", **keys)


def test_a_weight_that_one_person_holds_is_refused():
    frames = {site: rows.assign(w=1.0) for site, rows in customers().items()}
    frames["s1"].loc[1, "w"] = 7
    with pytest.raises(veilfit.VeilfitError, match="all but determine w"):
        study_of(frames).fedavg("y ~ a", weights="w", holdout=0)

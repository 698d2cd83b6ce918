"""Private boosted trees, against scikit-learn and hand-worked sums."""

import json

import msgspec
import numpy as np
import pandas as pd
import pytest
from audit import Leak, audit
from learning.cases import pooled, study_of, transactions
from scipy.linalg import hadamard
from scipy.special import expit
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from support import staged, veilfit

from veilfit import VeilfitError, load
from veilfit.analyses.boost import model as boost_model
from veilfit.analyses.boost import signs
from veilfit.analyses.boost.alone import scores_alone
from veilfit.analyses.boost.model import Ensemble
from veilfit.analyses.boost.sums import FinalEvaluation, LeafSums
from veilfit.analyses.boost.trees import Split, Tree
from veilfit.common import codec
from veilfit.data import hashing
from veilfit.privacy import noise
from veilfit.sums import SiteContext, rounds
from veilfit.sums.sum import OutsidePlan

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLUMNS = {"channel": {"levels": ["shop", "web", "phone"]}, "cost": {"bounds": [0, 1000]}}
FORMULA = "y ~ amount + year + device + channel + noise"
FRAMES = transactions(5000)


def trees(frames=FRAMES, formula=FORMULA, **keys):
    keys = {"epsilon": 4, "holdout": "test", "columns": COLUMNS} | keys
    return study_of(frames).boost(formula, **keys)


@pytest.fixture(scope="module")
def fit():
    return trees(epsilon=8)


def pooled_trees(rows):
    x = rows[["amount", "year", "device", "noise"]].assign(channel=rows.channel.astype("category"))
    learner = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=0)
    return learner.fit(x[rows.test == 0], rows.y[rows.test == 0]).predict_proba(x)[:, 1]


def test_the_trees_come_near_scikit_learn_s_on_the_pooled_rows_and_are_calibrated(fit):
    rows = pooled(FRAMES)
    held, p = rows.test == 1, fit.predict(rows)
    area = metrics.roc_auc_score(rows.y[held], p[held])
    assert area > metrics.roc_auc_score(rows.y[held], pooled_trees(rows)[held]) - 0.015
    assert p.mean() == pytest.approx(rows.y.mean(), rel=0.03)
    assert fit.auc == pytest.approx(area, abs=0.01)
    assert fit.loss == pytest.approx(metrics.log_loss(rows.y[held], p[held]), rel=0.08)
    wanted = metrics.average_precision_score(rows.y[held], p[held])
    assert fit.average_precision == pytest.approx(wanted, abs=0.03)
    assert fit.rounds <= 40 and len(fit.trees) == 360


def test_a_row_follows_the_trees_as_the_result_writes_them(fit):
    def says_yes(split, value):
        if pd.isna(value):
            return split.get("missing", False)
        return value > split["above"] if "above" in split else value in split.get("levels", ())

    rows = pooled(FRAMES).head(25).copy()
    rows.loc[:3, "channel"] = None
    for (_, row), predicted in zip(rows.iterrows(), fit.predict(rows), strict=True):
        score = fit.intercept
        for tree in fit.trees:
            answers = [says_yes(split, row[split["column"]]) for split in tree["splits"]]
            score += tree["values"][sum(2**k * yes for k, yes in enumerate(answers))]
        assert predicted == pytest.approx(expit(score))


def test_importance_and_shapes_show_what_made_the_outcome(fit):
    assert list(fit.importance)[-1] == "noise" and fit.importance["noise"] < 0.03
    assert sum(fit.importance.values()) == pytest.approx(1)
    year, device = fit.shapes["year"], fit.shapes["device"]
    before, after = np.interp([2018, 2023], year["value"], year["effect"])
    # Years have no bounds, and the outcome steps up by 1.2 after 2020.
    assert after - before == pytest.approx(1.2, abs=0.35)
    assert device["missing"] - np.mean(device["effect"]) == pytest.approx(1.5, abs=0.35)
    channel = dict(zip(*map(fit.shapes["channel"].get, ("value", "effect")), strict=True))
    assert channel["web"] > channel["shop"] + 0.3


def test_a_bounded_quantity_is_predicted_within_its_bounds():
    found, rows = (
        trees(formula="cost ~ amount + year + device + channel", rounds=15),
        pooled(FRAMES),
    )
    predicted, held = found.predict(rows), rows.test == 1
    assert found.family == "linear" and predicted.between(0, 1000).all()
    assert metrics.r2_score(rows.cost[held], predicted[held]) > 0.75
    assert predicted.mean() == pytest.approx(rows.cost.mean(), rel=0.02)
    assert found.loss == pytest.approx(((predicted - rows.cost)[held] ** 2).mean(), rel=0.25)


def test_the_last_hundredth_of_a_column_is_cut_too():
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(60_000) < 0.005)
    rows = pd.DataFrame(
        {"y": y, "amount": np.exp(3.5 + 0.9 * rng.normal(3.5 * y)), "day": 20240101}
    )
    found = trees({f"s{i}": rows[i::3] for i in range(3)}, "y ~ .", holdout=0, columns={})
    best = metrics.average_precision_score(y, rows.amount)
    assert metrics.average_precision_score(y, found.predict(rows)) > best - 0.15
    assert "no two values of day" in found.warnings[0]


def test_a_quantity_far_inside_its_bounds_or_mostly_zero_keeps_its_mean():
    frames = {site: rows.assign(loss=rows.y * rows.cost) for site, rows in FRAMES.items()}
    columns, rows = {"cost": {"bounds": [0, 1e8]}, "loss": {"bounds": [0, 1000]}}, pooled(frames)
    for response in columns:
        found = trees(frames, f"{response} ~ amount + year + device", columns=columns, rounds=8)
        assert found.predict(rows).mean() == pytest.approx(rows[response].mean(), rel=0.04)


def test_with_a_cluster_the_counts_are_called_people():
    frames = {site: rows.assign(id=rows.index // 5) for site, rows in FRAMES.items()}
    found = trees(frames, cluster="id", holdout=0.2, rounds=2)
    assert found.clusters == pytest.approx(2400, rel=0.1)
    assert "Held-out people" in repr(found) and f"{found.clusters:,} people" in repr(found)


def test_a_table_that_noise_drowns_gives_no_model():
    found = trees(transactions(40), "cost ~ amount + channel", epsilon=0.1, rounds=2)
    assert found.trees is None and '"linear"' in found.withheld
    with pytest.raises(VeilfitError, match="withheld"):
        found.to_sklearn()


def small_site(**keys):
    stage = staged(transactions(60), "boost", FORMULA, epsilon=1, columns=COLUMNS, **keys)
    return stage.study.models[0], stage.sites[0].rows[0].rows


SPLITS = Split("amount", 50.0), Split("channel", levels=("web",))


def test_a_site_sends_the_signed_sums_of_each_leaf_s_errors_and_curvatures(monkeypatch):
    monkeypatch.setattr(noise, "discrete_gaussian", lambda _, count: np.zeros(count, np.int64))
    model, rows = small_site(depth=2, holdout=0)
    grown = Tree((Split("device", missing=True),), (-0.5, 1.0))
    asked = [SPLITS] * 11 + [SPLITS[::-1]]
    query = LeafSums(Ensemble(-1.0, 1.0, [grown]), asked, 1.5, 1.0)
    sent = query.at_site(model, rows, SiteContext({}, 1, 3, b""))
    opened = query.releases(model, 3)["leaves"].open(sent).reshape(12, 2, 4)

    table = transactions(60)["s0"]
    p = expit(np.where(table.device.isna(), 0, -1.5))
    terms = np.array([table.y - p, 1.5 * p * (1 - p)])
    terms /= np.hypot(np.maximum(p, 1 - p), terms[1])
    large, web = 1 * (table.amount > 50), 1 * (table.channel == "web")
    for found, leaf in (opened[0], large + 2 * web), (opened[-1], web + 2 * large):
        leaves = np.array([np.bincount(leaf, own, 4) for own in terms])
        wanted = leaves @ hadamard(4) * [5, 10, 10, 6] / np.sqrt(12 * 261)
        np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize(
    "trees_asked",
    [
        [SPLITS] * 13,
        [SPLITS[:1]] * 12,
        [(Split("y", 0.5), SPLITS[1])] * 12,
        [(Split("amount", float("nan")), SPLITS[1])] * 12,
        [(Split("channel", 1.0), SPLITS[1])] * 12,
    ],
)
def test_a_site_refuses_trees_outside_the_plan(trees_asked):
    model, _ = small_site(depth=2)

    def admit(asked):
        query = LeafSums(Ensemble(0.0, 1.0, []), asked, 1.0, 1.0)
        rounds.admit(model, codec.encode([query]), rounds.Counter(), {})

    admit([SPLITS] * 12)
    with pytest.raises(OutsidePlan):
        admit(trees_asked)


def test_held_out_rows_are_not_judged_before_their_budget_is_charged():
    model, _ = small_site()
    query = FinalEvaluation(Ensemble(0.0, 1.0, []), np.zeros(1), 1.0, np.zeros(0), 0.0, 1.0)
    with pytest.raises(OutsidePlan):
        rounds.admit(model, codec.encode([query]), rounds.Counter(), {})


def few_people():
    return {site: rows.assign(id=rows.index // 2) for site, rows in transactions(24).items()}


AUDITED = {
    "classes": {"formula": FORMULA, "holdout": "test"},
    "quantity": {"formula": "cost ~ amount + channel", "holdout": 0.4, "depth": 1},
    "clusters": {"formula": FORMULA, "cluster": "id", "holdout": 0.4, "depth": 5},
    "no holdout": {"formula": "cost ~ device + C(test)", "cluster": "id", "holdout": 0},
}


def audited(people, **keys):
    columns = COLUMNS | {"amount": {"bounds": [0, 1e4]}, "test": {"values": [0, 1]}}
    keys = {"epsilon": 1, "rounds": 2, "columns": columns} | keys
    return audit(few_people(), "boost", people, runs=4, **keys)


@pytest.fixture
def without_own_model(monkeypatch):
    """It only informs the steward, and would take most of an audit's time."""
    monkeypatch.setattr(boost_model.Boost, "compare_with_own", lambda *_: None)


@pytest.mark.parametrize("people", [6, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("variant", AUDITED)
def test_the_audit_finds_no_leak(variant, people, without_own_model):
    assert 0.3 < audited(people, **AUDITED[variant]) <= 1


def test_the_audit_finds_no_leak_when_an_earlier_model_is_judged_too(fit, without_own_model):
    assert 0.3 < audited(8, formula=FORMULA, holdout=0.5, start_from=fit) <= 1


def test_the_audit_would_see_trees_that_each_took_the_whole_bound(monkeypatch, without_own_model):
    monkeypatch.setattr(signs, "copies", lambda depth, real=signs.copies: real(depth) // 2)
    with pytest.raises(Leak, match="LeafSums"):
        audited(20, **AUDITED["classes"])


def test_the_audit_would_see_a_held_out_person_who_is_trained_on(monkeypatch, without_own_model):
    def both(model, table, prepare=boost_model.Boost.prepare):
        rows = prepare(model, table)
        return boost_model.BoostRows((rows.parts[1], rows.parts[1]), rows.design)

    monkeypatch.setattr(boost_model.Boost, "prepare", both)
    with pytest.raises(Leak, match="FinalEvaluation"):
        audited(20, formula=FORMULA, holdout=0.7)


def test_rows_whose_hashes_collide_move_nobody(monkeypatch, without_own_model):
    monkeypatch.setattr(hashing, "content_hashes", lambda _, rows: np.zeros(rows, np.uint64))
    assert audited(8, formula="y ~ channel + C(test)", holdout=0.5) <= 1


def test_a_predictor_is_clipped_to_its_bounds_before_it_is_used():
    frames = transactions(30)
    frames["s0"].loc[0, "amount"] = 0
    with pytest.warns(UserWarning, match="'amount' is outside its bounds"):
        trees(frames, "y ~ log(amount)", columns={"amount": {"bounds": [1, 1e4]}}, rounds=1)


def test_a_site_s_own_trees_are_as_good_as_scikit_learn_s():
    frames = {
        name: pooled(FRAMES)[:6000] if name == "s0" else rows for name, rows in FRAMES.items()
    }
    stage = staged(frames, "boost", FORMULA, epsilon=1, columns=COLUMNS, holdout="test")
    (training, held_out), rows = stage.sites[0].rows[0].rows.parts, frames["s0"]
    own = metrics.roc_auc_score(held_out.y, scores_alone(training.x, training.y, held_out.x, True))
    assert own > metrics.roc_auc_score(held_out.y, pooled_trees(rows)[rows.test == 1]) - 0.01


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"epsilon": None}, "has no epsilon, and boosted trees need one"),
        ({"columns": {}}, "must declare the levels of 'channel'"),
        ({"formula": "amount ~ year"}, "neither 0 nor 1"),
        ({"formula": "amount ~ year", "family": "linear"}, "needs bounds for column 'amount'"),
        ({"formula": "y ~ year + offset(noise)"}, "no strata"),
        ({"formula": "y ~ year + test"}, "is the holdout"),
        ({"depth": 9}, "depth"),
    ],
)
def test_a_bad_plan_is_named(keys, words):
    with pytest.raises(VeilfitError, match=words):
        trees(transactions(30), **keys)


@pytest.mark.slow
def test_the_forecast_points_a_small_table_to_logistic(tmp_path):
    plan = tmp_path / "plan.toml"
    plan.write_text('[[analysis]]\nname = "t"\nmodel = "boost"\nformula = "y ~ a+b+c+d+e+f+g+h"\n')
    plan.write_text(plan.read_text() + "epsilon = 1\n")
    small, large = (
        veilfit("forecast", plan, "--rows", rows, "--epsilon", 1, "--runs", 9, "--json")
        for rows in (400, 50_000)
    )
    assert 'model = "logistic"' in small.stderr and not large.stderr
    (figure,) = json.loads(large.stdout)["analyses"]["t"]["figures"].values()
    assert figure["error"][0] < 0.03


@pytest.mark.slow
def test_a_report_shows_the_trees_and_a_damaged_tree_is_named(fit, tmp_path):
    path = tmp_path / "result.json"
    path.write_bytes(msgspec.json.encode(fit._document))
    assert veilfit("report", path, "--out", tmp_path / "out").returncode == 0
    written = " ".join(own.name for own in (tmp_path / "out").iterdir())
    assert all(key in written for key in ("importance.png", "shapes.csv", "precision-recall.pdf"))
    damaged = json.loads(path.read_text())
    damaged["analyses"]["fit"]["trees"][5]["values"].pop()
    path.write_text(json.dumps(damaged))
    with pytest.raises(VeilfitError, match="do not fit the plan"):
        load(path)["fit"].predict(pooled(FRAMES))

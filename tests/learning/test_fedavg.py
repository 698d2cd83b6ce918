"""Federated averaging without epsilon."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from learning.cases import SPAMBASE, customers, estimates, pooled, rare_outcome, study_of, with_ones
from scipy.special import expit
from sklearn import metrics
from support import DATA, staged

import veilfit
from veilfit.analyses import bins
from veilfit.analyses.fedavg.base import Fitted
from veilfit.analyses.fedavg.exact_site import Train
from veilfit.analyses.fedavg.rows import Scaling
from veilfit.data.table import Table
from veilfit.sums import SiteContext
from veilfit.sums.sum import OutsidePlan

pytestmark = pytest.mark.filterwarnings("ignore:.*(still falling|is withheld|are withheld|no use)")
RAW = {"standardize": False, "holdout": 0}
BY_PERSON = {"holdout": "test", "cluster": "id"}


def test_the_defaults_match_the_pooled_filter_on_spambase():
    mail = pd.read_csv(SPAMBASE)
    fit = study_of(mail, site_column="org").fedavg("spam ~ .", holdout="test")
    held = mail[mail.test == 1]
    found = with_ones(held, list(fit.coefficients)[1:]) @ estimates(fit)
    assert fit.auc >= 0.975
    assert fit.auc == pytest.approx(metrics.roc_auc_score(held.spam, found), abs=0.001)
    assert fit.loss == pytest.approx(metrics.log_loss(held.spam, expit(found)))
    assert (fit.n, fit.held_out) == (len(mail) - len(held), len(held))
    assert [row["round"] for row in fit.history] == list(range(1, 31))
    assert fit.history[0]["auc"] < fit.history[-1]["auc"] == fit.auc
    # The curve's points are the model's own, and the lines between them cut corners.
    false, true, _ = metrics.roc_curve(held.spam, found, drop_intermediate=False)
    points = set(zip(false.round(9), true.round(9), strict=True))
    shown = np.round([fit.roc["false_positive_rate"], fit.roc["true_positive_rate"]], 9).T
    assert len(shown) > 3 and set(map(tuple, shown)) <= points


@pytest.mark.parametrize(("response", "mean"), [("y", expit), ("amount", lambda eta: eta)])
def test_one_round_of_one_epoch_is_a_step_of_pooled_gradient_descent(response, mean):
    frames = customers()
    x, y = with_ones(pooled(frames)), pooled(frames)[response]
    fit = study_of(frames).fedavg(
        f"{response} ~ a + b", rounds=1, local_epochs=1, learning_rate=1e-4, **RAW
    )
    step = -1e-4 * (mean(np.zeros(len(y))) - y) @ x / len(y)
    np.testing.assert_allclose(estimates(fit), step, rtol=1e-10)
    assert fit.auc is None and fit.loss is None


def test_local_epochs_fedprox_and_momentum_follow_their_formulas():
    frames, rate, proximal, momentum = customers(), 0.3, 0.7, 0.2
    weights = plain = np.zeros(2)
    for round in range(3):
        update = np.zeros(2)
        for rows in frames.values():
            x, local = with_ones(rows, "a"), weights.copy()
            for _ in range(4):
                slope = (expit(x @ local) - rows.y.to_numpy()) @ x / len(x)
                local -= rate * (slope + proximal * (local - weights))
            update += len(x) / 400 * (local - weights)
        previous, plain = plain, weights + update
        weights = plain + min(momentum, round / (round + 3)) * (plain - previous)
    keys = {"learning_rate": rate, "proximal": proximal, "momentum": momentum}
    fit = study_of(frames).fedavg("y ~ a", rounds=3, local_epochs=4, **keys, **RAW)
    np.testing.assert_allclose(estimates(fit), weights, rtol=1e-10)


@pytest.mark.parametrize(
    ("formula", "model"), [("y ~ a + b", sm.Logit), ("amount ~ a + b", sm.OLS)]
)
def test_single_epochs_converge_to_the_pooled_fit_of_the_training_rows(formula, model):
    frames = customers()
    rows = pooled(frames).query("test == 0")
    wanted = model(rows[formula.split()[0]], with_ones(rows)).fit(disp=0).params
    fit = study_of(frames).fedavg(formula, holdout="test", local_epochs=1, momentum=0.3)
    np.testing.assert_allclose(estimates(fit), wanted, rtol=1e-3)


def test_a_model_without_an_intercept_is_not_centred():
    frames = customers()
    wanted = sm.OLS(pooled(frames).amount, pooled(frames)[["a", "b"]]).fit().params
    fit = study_of(frames).fedavg("amount ~ 0 + a + b", holdout=0, local_epochs=1, momentum=0.3)
    np.testing.assert_allclose(estimates(fit), wanted, rtol=1e-4)


@pytest.mark.parametrize("keys", [{}, {"batch_size": 16, "local_epochs": 1}])
def test_a_small_site_far_from_the_rest_does_not_make_the_defaults_diverge(keys):
    frames = customers((300, 300, 8))
    frames["s2"] = frames["s2"].assign(a=lambda d: d.a + 40, amount=lambda d: d.amount + 4000)
    fit = study_of(frames).fedavg("amount ~ a + b", holdout="test", **keys)
    assert fit.loss < 1.3 * 50**2


@pytest.mark.slow
def test_the_defaults_suit_a_table_of_mixed_units_and_levels():
    rows = pd.read_csv(DATA / "flchain.csv").assign(test=lambda d: 1 * (d.index % 5 == 0))
    fit = study_of(rows, site_column="sample.yr").fedavg(
        "death ~ age + sex + kappa + lambda", holdout="test"
    )
    x, held = (
        with_ones(rows.assign(m=1 * (rows.sex == "M")), ["age", "m", "kappa", "lambda"]),
        rows.test == 1,
    )
    best = sm.Logit(rows.death[~held], x[~held]).fit(disp=0).predict(x[held])
    assert fit.loss < 1.01 * metrics.log_loss(rows.death[held], best)


def test_the_defaults_reach_the_fit_of_a_very_rare_outcome():
    frames = rare_outcome(24_000, intercept=-7.5)
    rows = pooled(frames)
    wanted = sm.Logit(rows.y, with_ones(rows, "x")).fit(disp=0).params
    fit = study_of(frames).fedavg("y ~ x", holdout=0)
    np.testing.assert_allclose(estimates(fit), wanted, rtol=0.03)


@pytest.mark.parametrize("keys", [{}, {"cluster": "id"}, {"holdout": "test"}])
def test_the_order_of_the_rows_changes_no_bit_of_the_result(keys):
    frames = {
        site: rows.assign(id=rows.index // 2, a=rows.a.round(), b=rows.b.round(-1))
        for site, rows in customers().items()
    }
    shuffled = {site: rows.sample(frac=1, random_state=0) for site, rows in frames.items()}
    first, second = (
        study_of(some).fedavg("y ~ a + b", rounds=3, local_epochs=1, batch_size=16, **keys)
        for some in (frames, shuffled)
    )
    assert first.to_dict() == second.to_dict()


def test_a_term_that_never_varies_in_training_has_no_estimate():
    fit = study_of(changed(c=lambda d: 3 * d.test * d.b)).fedavg("y ~ a + c", holdout="test")
    assert fit.coefficients["c"]["estimate"] is None and fit.constant == {"c": 0}


def test_each_steward_sees_the_shared_model_beside_their_own():
    frames = customers((400, 300, 300))
    result = staged(frames, "fedavg", "y ~ a + b", holdout="test", scheme="masks").run()
    shared = [term["estimate"] for term in result["analyses"]["fit"]["coefficients"].values()]
    for site, rows in frames.items():
        training, held = rows[rows.test == 0], rows[rows.test == 1]
        alone = sm.Logit(training.y, with_ones(training)).fit(disp=0).params
        found = result["rehearsal"]["findings"]["fit"][site]
        for which, beta in (("shared", shared), ("alone", alone)):
            wanted = metrics.roc_auc_score(held.y, with_ones(held) @ beta)
            assert found[f"AUC {which}"] == pytest.approx(wanted)


def test_a_site_that_is_not_selected_sends_zeros_and_the_lead_cannot_pick_the_round():
    frames = customers([40] * 5)
    keys = {"participation": 0.4, "allow_subsets": True, "learning_rate": 0.1, **RAW}
    stage = staged(frames, "fedavg", "y ~ a", scheme="masks", **keys)
    (model,), scaling = stage.study.models, Scaling(np.zeros(2), np.ones(2), True)

    def train(round):
        return Train(Fitted(scaling, np.zeros(2)), bins.EDGES, np.zeros(0), round, 0.1, 1)

    def selected(seed, round):
        query, found = train(round), []
        for number, site in enumerate(stage.sites, 1):
            sent = query.at_site(model, site.rows[0].rows, SiteContext({}, number, 5, seed))
            found += [number] * bool(sent.size or sent.update.any())
        return tuple(found)

    by_round, by_seed = (
        {selected(b"", r) for r in range(20)},
        {selected(bytes(n), 1) for n in range(20)},
    )
    assert {len(found) for found in by_round | by_seed} == {2}
    assert min(len(by_round), len(by_seed)) > 5
    train(1).admit(model, {})
    with pytest.raises(OutsidePlan):
        train(2).admit(model, {})
    assert "your site's own update" in " ".join(model.cautions)
    assert stage.run()["analyses"]["fit"]["coefficients"]["a"]["estimate"] > 0


@pytest.mark.parametrize("cluster", [None, "id"])
def test_one_more_person_moves_nobody_between_training_and_holdout(cluster):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(2, size=(2000, 2)), columns=["y", "a"])
    rows["id"] = np.arange(2000) // 2
    keys = {"cluster": cluster} if cluster else {}
    (model,) = staged(dict.fromkeys("pqr", rows), "fedavg", "y ~ a", **keys).study.models

    def cells(frame):
        held = model.prepare(Table("p", frame)).held_out
        return frame.assign(held=held).groupby([cluster or "y", "a", "held"]).size()

    whole = cells(rows)
    for gone in (0, 2, 500):
        change = whole.sub(
            cells(rows.drop(index=[gone, gone + 1][: 1 + bool(cluster)])), fill_value=0
        )
        assert change.min() == 0 and change.sum() == 1 + bool(cluster)
    if cluster:
        assert whole.reset_index().groupby("id").held.nunique().max() == 1
    else:
        assert (
            (whole.xs(True, level="held") / whole.groupby(["y", "a"]).sum())
            .between(0.13, 0.27)
            .all()
        )


def changed(**columns):
    return {site: rows.assign(**columns) for site, rows in customers().items()}


def few_positive_people():
    """At each site, all the held-out positives are one person."""
    return changed(id=lambda d: d.index.where(d.test * d.y == 0, -1))


def only_first_holds_out():
    return changed(test=0) | {"s0": customers()["s0"]}


@pytest.mark.filterwarnings("ignore:.*sent noise")
@pytest.mark.parametrize(
    ("frames", "formula", "keys", "words"),
    [
        (changed(y=0), "y ~ a", {}, "one class only"),
        (changed(), "amount ~ a", {"learning_rate": 3}, "diverged.*learning_rate"),
        (changed(), "amount ~ a", {"learning_rate": 1e6}, "diverged.*learning_rate"),
        (changed(), "y ~ a + b", {"learning_rate": 500}, "diverged.*learning_rate"),
        (changed(test=lambda d: d.y), "y ~ a", {"holdout": "test"}, "too few of one class"),
        (few_positive_people(), "y ~ a", BY_PERSON, "held-out rows hold too few.*5 people"),
        (changed(id=lambda d: d.index * (1 - d.test)), "amount ~ a", BY_PERSON, "are too few"),
        (
            changed(c=lambda d: d.index.isin([0, 1]) * 1),
            "y ~ c",
            {"holdout": "test"},
            "in training",
        ),
        (changed(), "y ~ I(exp(40 * (a - 3)))", {}, "all but determine"),
        (changed(id=lambda d: d.index), "y ~ I(exp(40 * (a - 3)))", BY_PERSON, "all but determine"),
        (changed(test=0), "y ~ a", {"holdout": "test"}, "held-out rows are too few"),
        (only_first_holds_out(), "y ~ a", {"holdout": "test"}, "1 have a held-out row"),
        (changed(test=2), "y ~ a", {"holdout": "test"}, "holdout column 'test' must hold 0"),
        (changed(), "y ~ a + test", {"holdout": "test"}, "'test' is the holdout"),
        (changed(), "y ~ a", {"holdout": 20}, "fraction from 0 to below 1"),
        (changed(), "y ~ a", {"participation": 0.5}, "allow_subsets = true"),
        (changed(), "y ~ a", {"clip": 1}, "only epsilon uses"),
        (changed(), "amount ~ a", {"family": "logistic"}, "neither 0 nor 1"),
        (changed(), "~ a", {}, "needs a response"),
        (changed(), "y ~ a + offset(b)", {}, "offset"),
    ],
)
def test_bad_input_is_named(frames, formula, keys, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        study_of(frames).fedavg(formula, **keys)


def test_a_class_may_be_text_but_one_and_two_draw_a_warning():
    fits = [
        study_of(changed(y=y)).fedavg("y ~ a", rounds=2, holdout="test")
        for y in (lambda d: d.y, lambda d: d.y.map({0: "ham", 1: "spam"}))
    ]
    assert fits[0].coefficients == fits[1].coefficients
    with pytest.warns(UserWarning, match=r"I\(y == 2\)"):
        assert study_of(changed(y=lambda d: d.y + 1)).fedavg("y ~ a", rounds=2).family == "linear"

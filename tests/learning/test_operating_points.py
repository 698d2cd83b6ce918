"""Thresholds, recall, precision and average precision, against scikit-learn on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from learning.cases import customers, pooled, rare_outcome, study_of
from scipy.special import expit
from sklearn import metrics

from veilfit.analyses.operating_points.points import average_precision

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def counted(points, y, p):
    """What each threshold really flags and finds. A score on a threshold may have been rounded."""
    flagged = np.asarray(p)[:, None] > np.array(points["threshold"]) * (1 + 1e-9)
    y = np.asarray(y) == 1
    return {
        "flagged": flagged.mean(axis=0),
        "recall": flagged[y].mean(axis=0),
        "precision": flagged[y].sum(axis=0) / flagged.sum(axis=0),
        "false_positive_rate": flagged[~y].mean(axis=0),
    }


@pytest.fixture(scope="module")
def frauds():
    """Half a percent of the rows are positive."""
    frames = rare_outcome(120_000, intercept=-6.4, slope=1.5)
    return {site: rows.assign(test=1 * (rows.index % 4 == 0)) for site, rows in frames.items()}


def at_one_percent(points):
    place = np.abs(np.array(points["flagged"]) - 0.01).argmin()
    return {key: values[place] for key, values in points.items()}, place


def test_an_exact_classifier_has_exact_points_and_one_that_flags_one_percent(frauds):
    fit = study_of(frauds).fedavg("y ~ x", holdout="test", rounds=6)
    held = pooled(frauds).query("test == 1")
    assert 0.004 < held.y.mean() < 0.006
    for key, wanted in counted(fit.operating_points, held.y, fit.predict(held)).items():
        np.testing.assert_allclose(fit.operating_points[key], wanted)
    assert 0.009 < at_one_percent(fit.operating_points)[0]["flagged"] <= 0.01
    wanted = metrics.average_precision_score(held.y, fit.predict(held))
    assert fit.average_precision == pytest.approx(wanted, rel=0.25)


def test_a_validated_score_has_them_too(frauds):
    fit, rows = study_of(frauds).validate("y ~ plogis(1.5 * x - 6.4)"), pooled(frauds)
    p = expit(1.5 * rows.x - 6.4)
    for key, wanted in counted(fit.operating_points, rows.y, p).items():
        np.testing.assert_allclose(fit.operating_points[key], wanted)
    assert 0.009 < at_one_percent(fit.operating_points)[0]["flagged"] <= 0.01
    wanted = metrics.average_precision_score(rows.y, p)
    assert fit.average_precision == pytest.approx(wanted, rel=0.1)
    assert fit.plot("precision-recall").get_xlabel() == "Recall"


@pytest.mark.slow
@pytest.mark.parametrize("model", ["boost", "fedavg"])
def test_private_points_are_within_their_stated_noise(frauds, model):
    fit = getattr(study_of(frauds), model)("y ~ x", holdout="test", epsilon=1)
    held, points = pooled(frauds).query("test == 1"), fit.operating_points
    wanted, (point, place) = counted(points, held.y, fit.predict(held)), at_one_percent(points)
    assert 0.005 < wanted["flagged"][place] < 0.02 and point["recall_noise"] < 0.1
    for key in ("recall", "precision"):
        assert (np.abs(points[key] - wanted[key]) < 4 * np.array(points[f"{key}_noise"])).all()
    assert fit.predict(pooled(frauds)).mean() == pytest.approx(pooled(frauds).y.mean(), rel=0.15)


def test_a_nearly_perfect_classifier_has_a_threshold_but_no_average_precision():
    rng = np.random.default_rng(0)
    y = 1 * (rng.random(15_000) < 0.005)
    rows = pd.DataFrame({"y": y, "x": rng.normal(5.5 * y)})
    fit = study_of({i: rows[i::3] for i in range(3)}).validate("y ~ plogis(5.5 * x - 20.4)")
    assert fit.operating_points["recall"][0] == 1 and fit.average_precision is None


def test_no_two_points_differ_by_a_few_people_of_a_class():
    fit = study_of(customers((900, 900, 900))).fedavg("y ~ a + b", holdout="test", rounds=5)
    held = pooled(customers((900, 900, 900))).query("test == 1")
    for key, size in ("recall", held.y.sum()), ("false_positive_rate", (1 - held.y).sum()):
        between = np.rint(-np.diff([1, *fit.operating_points[key], 0]) * size)
        assert len(between) > 4 and not ((between > 0) & (between < 5)).any()


@pytest.mark.parametrize("seed", range(5))
def test_with_a_bin_for_each_score_average_precision_is_scikit_learn_s(seed):
    rng = np.random.default_rng(seed)
    score = rng.integers(8, size=3000)
    y = rng.random(3000) < expit(score / 2 - 3)
    counts = np.array([np.bincount(score[y == c], minlength=8) for c in (0, 1)])
    found = average_precision(counts, np.cumsum(counts.sum(axis=0)))
    assert found == pytest.approx(metrics.average_precision_score(y, score))

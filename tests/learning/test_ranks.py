"""The AUC and ROC curve without epsilon: right to the stated error, and showing no one's class."""

import numpy as np
import pandas as pd
import pytest
from learning.cases import customers, estimates, pooled, study_of, with_ones
from sklearn import metrics

from veilfit.analyses import bins
from veilfit.analyses.fedavg.exact_site import CountClasses
from veilfit.analyses.trained import scores
from veilfit.sums import rounds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MIN_CELL = 5


def fitted(frames, formula="y ~ a + b", **keys):
    """The fit, and the held-out rows with their scores."""
    fit = study_of(frames).fedavg(formula, holdout="test", **keys)
    held = pooled(frames).query("test == 1")
    return fit, held.assign(score=with_ones(held, list(fit.coefficients)[1:]) @ estimates(fit))


def with_frequent_visitors():
    """Every held-out row twice, and at each site one negative whose 12 rows score highest."""
    frames = {}
    for site, rows in customers([600] * 3).items():
        rows = rows.assign(id=[f"{site}-{number}" for number in rows.index])
        visitor = rows.iloc[[0] * 12].assign(id=site, y=0, a=np.linspace(5, 6, 12), b=40)
        frames[site] = pd.concat([rows, rows[rows.test == 1], visitor], ignore_index=True)
    return frames


@pytest.fixture
def answered(monkeypatch):
    """Each query that the first site answers."""
    queries, answer = [], rounds.answer

    def tapped(model, rows, asked, site):
        queries.extend(asked * (site.number == 1))
        return answer(model, rows, asked, site)

    monkeypatch.setattr(rounds, "answer", tapped)
    return queries


@pytest.mark.parametrize("cluster", [None, "id"])
def test_no_total_by_class_and_no_step_of_the_curve_covers_a_few_people(cluster, answered):
    frames = with_frequent_visitors() if cluster else customers([600] * 3)
    fit, held = fitted(frames, rounds=6, cluster=cluster)
    held["person"] = held.id if cluster else held.index

    def fewest(bin_of_row, by_class):
        return held.groupby([bin_of_row, held.y * by_class]).person.nunique().min()

    final = [query for query in answered if hasattr(query, "edges")]
    (by_class,) = [query for query in final if isinstance(query, CountClasses)]
    assert fewest(np.searchsorted(by_class.edges, held.score), by_class=True) >= MIN_CELL
    ranks = answered[-2].ranks[np.searchsorted(final[-2].edges, held.score)]
    assert fewest(ranks, by_class=False) >= MIN_CELL

    rates = np.array([fit.roc["false_positive_rate"], fit.roc["true_positive_rate"]])
    flagged = np.rint(np.bincount(held.y) @ rates)
    steps = np.searchsorted(flagged, held.score.rank(ascending=False))
    assert len(flagged) > 4 and fewest(steps, by_class=True) >= MIN_CELL
    assert abs(fit.auc - metrics.roc_auc_score(held.y, held.score)) <= fit.auc_error < 0.02


def test_no_round_s_total_shows_a_class_in_any_bin(monkeypatch):
    """Swapping two held-out rows' classes may change the losses and summed ranks, and no more."""
    answers, answer = [], rounds.answer

    def tapped(model, rows, asked, site):
        slots = answer(model, rows, asked, site)
        answers.extend([slots] * (site.number == 1 and CountClasses not in map(type, asked)))
        return slots

    monkeypatch.setattr(rounds, "answer", tapped)
    frames = customers()
    fitted(frames, rounds=4)
    before, rows = answers.copy(), frames["s0"]
    answers.clear()
    pair = rows[rows.test == 1].groupby("y").head(1).index
    rows.loc[pair, "y"] = 1 - rows.y[pair]
    fitted(frames, rounds=4)
    changed = [(a != b).any(axis=1).sum() for a, b in zip(before, answers, strict=True)]
    assert max(changed) == 2


def test_a_round_s_auc_is_that_of_a_fit_which_stops_there():
    frames = customers([600] * 3)
    frames = {site: rows.assign(c=rows.a + rows.b / 5) for site, rows in frames.items()}
    keys = {"formula": "y ~ a + c", "local_epochs": 1}
    history = fitted(frames, rounds=12, **keys)[0].history
    for last in (1, 11):
        held = fitted(frames, rounds=last, **keys)[1]
        wanted = metrics.roc_auc_score(held.y, held.score)
        assert history[last - 1]["auc"] == pytest.approx(wanted, abs=0.005)
    assert history[10]["auc"] > history[0]["auc"] + 0.03


def test_a_round_is_not_ranked_when_few_groups_have_changed():
    def groups(rows):
        return bins.Histogram(np.arange(len(rows) - 1), rows, rows).grouped(10)

    rows = np.full(12, 11)
    one_moved = rows + np.eye(12, dtype=int)[3] - np.eye(12, dtype=int)[4]
    assert groups(rows).differs_little(groups(one_moved), MIN_CELL)
    assert not groups(rows).differs_little(groups(rows), MIN_CELL)
    assert not groups(rows).differs_little(groups(np.tile([12, 10], 6)), MIN_CELL)


@pytest.mark.parametrize(("rows", "has_auc"), [(24, False), (48, True)])
def test_few_held_out_people_have_no_curve_and_fewer_no_auc(rows, has_auc):
    fit, _ = fitted(customers([rows] * 3), rounds=2)
    assert fit.roc is None and (fit.auc is not None) == has_auc
    assert "ROC curve" in " ".join(fit.warnings) and "withheld" in " ".join(fit.warnings)


@pytest.mark.parametrize("seed", range(20))
def test_the_auc_is_within_its_stated_error_wherever_the_scores_lie(seed):
    rng = np.random.default_rng(seed)
    y = (np.arange(rng.choice([60, 3000])) % rng.choice([2, 12]) == 0).astype(float)
    found = rng.normal(0, 20) + 10 ** rng.uniform(-3, 2) * (y + rng.normal(size=len(y)))
    edges = bins.EDGES
    for _ in range(4):
        counts = scores.histogram(found, y, edges).reshape(2, -1)
        histogram = bins.Histogram(edges, counts.sum(axis=0), counts.sum(axis=0))
        edges = histogram.finer_edges(MIN_CELL)
    groups, classes = histogram.grouped(MIN_CELL), counts.sum(axis=1)
    area, error = bins.auc_of(groups.ranks @ counts[1], classes), groups.auc_error(classes)
    assert len(histogram.edges) <= bins.MOST_EDGES and groups.sizes.min() >= MIN_CELL
    assert abs(area - metrics.roc_auc_score(y, found)) <= error < 20 / len(y)
    tied = metrics.roc_auc_score(y, found.round())
    assert scores.exact_auc(found.round(), y) == pytest.approx(tied)


def test_rows_of_a_person_who_counts_elsewhere_make_no_run_of_their_own():
    rows, people = np.array([[0, 9, 0, 6, 5, 0, 7, 0]]), np.array([[0, 5, 0, 0, 5, 0, 5, 0]])
    assert bins.merged_ends(rows, people, MIN_CELL).tolist() == [1, 4, 7]

"""What a steward is told of the shared model against one of their own."""

import csv

import numpy as np
import pytest
from learning.cases import customers
from parties.consortium import MASKS, Consortium
from scipy import stats
from sklearn import metrics

from veilfit.analyses.trained.gain import record_gain
from veilfit.display.gain import gain_sentence
from veilfit.sums import SiteContext


def found_of(y, shared, alone, person=None, classifies=True):
    site = SiteContext({}, 1, 3, b"")
    record_gain(site, y, person, classifies, lambda: shared, lambda: alone)
    assert not site.notes
    return site.findings


def two_scores(rng, negatives, positives):
    """The classes are 1.5 SDs apart by the first score, and 1 by the second."""
    y = np.repeat([0.0, 1.0], [negatives, positives])
    common, own = rng.normal(size=(2, len(y)))
    return y, common + 1.5 * y, 0.8 * common + 0.6 * own + y


def test_five_events_give_no_figure():
    found = found_of(*two_scores(np.random.default_rng(0), 1000, 5))
    assert found == {"held-out rows": 1005, "held-out events": 5}
    assert "withheld" in gain_sentence(found) and "5 events" in gain_sentence(found)


def test_a_site_trains_its_own_model_whether_or_not_it_holds_out_a_row():
    trained, site = [], SiteContext({}, 1, 3, b"")
    record_gain(site, np.zeros(0), None, True, lambda: np.zeros(0), lambda: trained.append(1))
    assert trained and "0 held-out rows" in gain_sentence(site.findings)


def test_the_interval_covers_the_true_gain_at_the_fewest_events():
    rng, truth = np.random.default_rng(1), np.diff(stats.norm.cdf(np.array([1, 1.5]) / 2**0.5))[0]
    runs = [found_of(*two_scores(rng, 300, 20)) for _ in range(600)]
    covered = np.mean([run["AUC gain lower"] < truth < run["AUC gain upper"] for run in runs])
    assert 0.92 < covered < 0.98


def test_the_figures_are_scikit_learn_s_and_the_loss_has_a_paired_t_interval():
    y, shared, alone = two_scores(np.random.default_rng(2), 200, 80)
    found = found_of(y, shared, alone)
    assert found["AUC gain"] == pytest.approx(
        metrics.roc_auc_score(y, shared) - metrics.roc_auc_score(y, alone)
    )
    found = found_of(y, shared, alone, classifies=False)
    wanted = stats.ttest_rel((alone - y) ** 2, (shared - y) ** 2).confidence_interval()
    assert (found["loss gain lower"], found["loss gain upper"]) == pytest.approx(wanted)


def test_repeats_of_a_person_narrow_nothing():
    once = two_scores(np.random.default_rng(3), 200, 80)
    thrice = found_of(*(np.repeat(own, 3) for own in once), np.arange(840) // 3)
    assert thrice["AUC gain upper"] == pytest.approx(found_of(*once)["AUC gain upper"])


@pytest.mark.slow
def test_a_site_s_gain_is_written_to_its_out_folder(tmp_path):
    plan = '[[analysis]]\nname = "fit"\nmodel = "fedavg"\nformula = "y ~ a + b"\nrounds = 3\n'
    with Consortium(tmp_path, customers((600, 600, 60))) as group:
        group.begin(MASKS + plan).finish()
        for site, said in ("s0", "95% interval"), ("s2", "withheld"):
            out = tmp_path / f"out-{site}"
            group.do(site, "site", "run", group.study, "--out", out).says(said)
            assert said in (out / "this-site.txt").read_text(encoding="utf-8")
            with (out / "this-site.csv").open(encoding="utf-8-sig") as file:
                figures = {row["figure"] for row in csv.DictReader(file)}
            assert ("AUC gain lower" in figures) == (site == "s0")
            assert "held-out events" not in (out / "result.json").read_text(encoding="utf-8")

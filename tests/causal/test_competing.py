import numpy as np
import pandas as pd
import pytest
from support import DATA, from_r

import veilfit
from veilfit.analyses import view_of
from veilfit.analyses.incidence.lead import merged_steps
from veilfit.analyses.regression.finegray.loss import FineGrayLoss, RiskSets
from veilfit.common.errors import VeilfitError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

R = from_r("competing")
MGUS = pd.read_csv(DATA / "mgus.csv").assign(
    w=lambda rows: 0.5 + rows.age % 3, family=lambda rows: rows.site + rows.age.astype(str)
)
CODED = MGUS.assign(cause=MGUS.cause.map({"censored": 0, "cancer": 1, "death": 2}))
YEARS = {"step": 12, "end": 240}
CURVES = "Surv(time, cause) ~ sex"


def study(rows=MGUS, **keys):
    return veilfit.rehearse(rows, "site", scheme="masks", **keys)


def column(fit, key):
    return [term[key] for term in fit.coefficients.values()]


def test_incidence_equals_r():
    fit = study(min_cell=1).incidence(CURVES, grid=YEARS)
    for sex, causes in R["incidence"].items():
        for cause, want in causes.items():
            for key, values in want.items():
                assert fit.curves[f"sex[{sex}]"][cause][key] == pytest.approx(values), key


def test_merged_curves_show_no_small_count_and_keep_their_values():
    fit = study().incidence(CURVES, grid=YEARS, times=[60, 120, 240])
    for sex, causes in R["incidence"].items():
        curves = fit.curves[f"sex[{sex}]"]
        at_risk = sorted({n for curve in curves.values() for n in curve["at_risk"]})
        assert min(np.diff(at_risk)) >= 5
        for cause, want in causes.items():
            assert all(n == 0 or n >= 5 for n in curves[cause]["events"])
            at_times = np.array(want["incidence"])[[4, 9, 19]]
            assert curves[cause]["at"]["incidence"] == at_times.round(3).tolist()
    assert fit.plot("incidence-2").get_ylabel() == "Cumulative incidence of death"


def test_a_rare_cause_is_withheld_and_the_others_stand():
    rows = MGUS.assign(cause=MGUS.cause.mask(MGUS.index < 3, "emigration"))
    fit = study(rows).incidence("Surv(time, cause) ~ 1", grid=YEARS)
    rare = fit.curves["all"]["emigration"]
    assert not rare["events"] and set(rare["at"]["incidence"]) == {None} and fit.events is None
    assert len(fit.curves["all"]["death"]["time"]) > 10 and "withheld" in repr(fit).lower()


def test_runs_hold_no_small_count():
    rng = np.random.default_rng(0)
    for _ in range(200):
        counts = rng.poisson(rng.uniform(0.1, 4), 15)
        allowed = np.union1d(rng.choice(15, 9), [14])
        ends = merged_steps(counts, allowed, np.array([4, 9]), 5)
        if 0 < counts.sum() < 5:
            assert not len(ends)
            continue
        runs = np.diff(counts.cumsum()[ends], prepend=0)
        assert ends[-1] == 14 and np.isin(ends, allowed).all() and ((runs == 0) | (runs >= 5)).all()


@pytest.mark.parametrize(
    ("case", "right", "keys"),
    [
        ("cancer", "age + sex + mspike", {"cause": "cancer"}),
        ("death", "age * sex + offset(mspike / 10)", {"cause": "death"}),
        ("strata", "age + mspike + strata(sex)", {"cause": "cancer"}),
        ("weights", "sex + mspike", {"cause": "cancer", "weights": "w"}),
        ("cluster", "sex + mspike", {"cause": "death", "cluster": "family"}),
    ],
)
def test_fine_gray_equals_r(case, right, keys):
    fit = study().finegray(f"Surv(time, cause) ~ {right}", **keys)
    for key, values in R["finegray"][case].items():
        assert column(fit, key) == pytest.approx(values, rel=1e-6)
    assert fit.tests["likelihood_ratio"] is None and fit.checked


def test_causes_may_be_numbers():
    fit = study(CODED).finegray("Surv(time, cause) ~ age + sex + mspike", cause=1)
    assert column(fit, "estimate") == pytest.approx(R["finegray"]["cancer"]["estimate"])
    assert list(study(CODED).incidence(CURVES, grid=YEARS).curves["sex[F]"]) == ["1", "2"]


@pytest.mark.parametrize("seed", range(20))
def test_the_loss_equals_its_definition(seed):
    rng = np.random.default_rng(seed)
    rows = seed * 2
    time, (cause, strata) = rng.integers(6, size=rows) * 1.0, rng.integers(3, size=(2, rows))
    eta, weights = rng.normal(size=rows), rng.uniform(0.5, 2, rows)

    def uncensored(before, own):
        chance = 1.0
        for t in np.unique(time[own & (time < before)]):
            longer, lost = (own & (time > t)).sum(), (own & (time == t) & (cause == 0)).sum()
            chance *= longer / (longer + lost)
        return chance

    want = 0.0
    for i in np.flatnonzero(cause == 1):
        own = strata == strata[i]
        total = (weights * np.exp(eta))[own & (time >= time[i])].sum()
        for j in np.flatnonzero(own & (time < time[i]) & (cause == 2)):
            kept = uncensored(time[i], own) / uncensored(time[j], own)
            total += weights[j] * np.exp(eta[j]) * kept
        want += weights[i] * (np.log(total) - eta[i])
    loss = FineGrayLoss(RiskSets(time, cause == 1, cause == 0, strata), np.zeros(rows), weights)
    assert loss.at(eta[loss.order]).value == pytest.approx(want)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [{"l2": 1e-6}, {"l1": 1e-6}, {"solver": "admm"}, {"l1": "cv", "folds": 3}, {"screen": 2}],
)
def test_fine_gray_takes_the_options_of_a_regression(keys):
    fit = study().finegray("Surv(time, cause) ~ age + sex + mspike", cause="cancer", **keys)
    near = 0.2 if {"folds", "screen"} & keys.keys() else 1e-3
    want = R["finegray"]["cancer"]["estimate"][2]
    assert fit.coefficients["mspike"]["estimate"] == pytest.approx(want, rel=near)


LEVELS = ["censored", "cancer", "death"]


@pytest.mark.parametrize(
    ("model", "keys", "said"),
    [
        ("finegray", {"cause": "censored"}, "is censoring"),
        ("finegray", {"cause": "stroke"}, "no level"),
        ("finegray", {"cause": "stroke", "levels": [*LEVELS, "stroke"]}, "no event"),
        ("finegray", {"cause": "cancer", "robust": False}, "robust"),
        ("finegray", {"cause": "cancer", "epsilon": 1.0}, "epsilon cannot cover"),
        ("finegray", {"cause": "cancer", "left": "Surv(age, time, cause)"}, "late entry"),
        ("incidence", {"levels": [*LEVELS, "stroke"]}, "event of cause = stroke"),
        ("incidence", {"levels": sorted(LEVELS)}, "list censored first"),
        ("incidence", {"left": "Surv(time, site)"}, "which is censoring"),
        ("incidence", {"left": 'Surv(time, cause == "death")'}, "first level is censoring"),
        ("incidence", {"cluster": "family"}, "cluster"),
    ],
)
def test_refusals(model, keys, said):
    keys = keys | ({"grid": YEARS} if model == "incidence" else {})
    columns = {"cause": {"levels": keys.pop("levels", LEVELS)}}
    formula = keys.pop("left", "Surv(time, cause)") + " ~ sex"
    with pytest.raises(VeilfitError, match=said):
        getattr(study(columns=columns), model)(formula, **keys)


def test_one_cause_of_several_is_labelled():
    one = study().km('Surv(time, cause == "cancer") ~ sex', grid=YEARS)
    assert "incidence" in " ".join(one.warnings) and "other causes censored" in repr(one)
    assert "other causes censored" in one.plot().get_ylabel()
    every = study().km('Surv(time, cause != "censored") ~ sex', grid=YEARS)
    assert "other causes" not in repr(every) + " ".join(every.warnings)
    coded = study(CODED).km("Surv(time, cause == 1) ~ sex", grid=YEARS)
    assert "competing events" in view_of(coded._document, "fit").sample_note()
    assert "cause-specific" in repr(study().cox('Surv(time, cause == "cancer") ~ sex'))

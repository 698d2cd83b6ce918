"""Private regression: its fits, its audit, its refusals, and what neighbours look like."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from audit import EACH_ROW, Leak, audit, honest_queries
from scipy import special
from support import staged

from veilfit.analyses import build_models
from veilfit.analyses.private_regression import admm
from veilfit.analyses.private_regression.admm import NoisyProposal
from veilfit.analyses.private_regression.proximal import TOLERANCE, local_step
from veilfit.analyses.private_regression.scores import Point
from veilfit.analyses.private_regression.sums import Approach
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common import codec
from veilfit.common.errors import PlanError
from veilfit.data.table import Table
from veilfit.sums.rounds import admit, run_in_clear
from veilfit.sums.sum import OutsidePlan

COLUMNS = {
    "age": {"bounds": [0, 1000]},
    "dose": {"bounds": [0.001, 500]},
    "arm": {"levels": ["a", "b", "c"]},
    "level": {"bounds": [-1e4, 1e4]},
    "count": {"bounds": [0, 1000]},
    "years": {"bounds": [0.1, 10]},
}
RIGHT = "age + log(dose) + arm"
GRID = {"grid": {"step": 1, "end": 4}, "baseline": "shared"}
ADMM = {"solver": "admm", "l2": 1}
OWN_SCALE = ADMM | {"standardize": False, "rho": 5e5, "max_iterations": 6}
MODELS = {
    "logistic": ("logistic", {"formula": f"sick ~ {RIGHT}"}),
    "linear": ("linear", {"formula": f"level ~ {RIGHT}"}),
    "poisson": ("poisson", {"formula": f"count ~ {RIGHT} + offset(log(years))"}),
    "cox": ("cox", {"formula": f"Surv(time, event) ~ {RIGHT}", **GRID}),
    "ridge": ("logistic", {"formula": f"sick ~ {RIGHT}", "l2": 30}),
    "clusters": ("linear", {"formula": f"level ~ {RIGHT}", "cluster": "id"}),
    "start-stop": ("cox", {"formula": "Surv(entry, time, event) ~ age", "cluster": "id", **GRID}),
    "admm": ("logistic", {"formula": f"sick ~ {RIGHT}", **ADMM}),
    "admm, own scale": ("logistic", {"formula": "sick ~ age", "cluster": "id", **OWN_SCALE}),
}


def cohort(rows, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": rng.normal(60, 10, rows), "dose": rng.lognormal(size=rows)})
    frame["arm"] = rng.choice(list("abc"), rows, p=[0.6, 0.3, 0.1])
    eta = design(frame) @ [-3, 0.04, -0.3, 0.5, 1]
    time, years = rng.weibull(1.5, rows) * 3 * np.exp(-eta / 1.5), rng.uniform(0.5, 3, rows)
    return frame.assign(
        sick=rng.binomial(1, 1 / (1 + np.exp(-eta))),
        level=100 + eta + rng.normal(size=rows) + rng.normal(size=rows)[np.arange(rows) // 6],
        count=rng.poisson(years * np.exp(eta)),
        years=years,
        entry=time * rng.uniform(0, 0.3, rows),
        time=time,
        event=rng.binomial(1, 0.8, rows),
        id=np.arange(rows) // 6,
    )


def design(frame):
    terms = [frame.age, np.log(frame.dose), frame.arm == "b", frame.arm == "c"]
    return np.column_stack([np.ones(len(frame)), *terms])


def split(frame):
    return {name: frame[frame.id % 3 == site] for site, name in enumerate("nsw")}


def model_of(name, **changes):
    kind, keys = MODELS[name]
    keys = {"columns": COLUMNS, "epsilon": 1} | keys | changes
    return build_models(single_analysis_plan(kind, keys))[0]


def fitted(name, frame, **changes):
    model = model_of(name, **changes)
    entry = run_in_clear(model, [model.prepare(Table(*site)) for site in split(frame).items()])
    return entry, pd.DataFrame.from_dict(entry["coefficients"], orient="index", dtype=float)


def piecewise_exponential(frame, x, entry):
    """As a Poisson regression on one row for each person and step."""
    steps = []
    for step in range(4):
        exposure = frame.time.clip(step, step + 1) - np.clip(entry, step, step + 1)
        event = frame.event * (np.ceil(frame.time) == step + 1)
        part = np.column_stack([exposure, event, x, np.tile(np.eye(4)[step], (len(x), 1))])
        steps.append(part[exposure > 0])
    rows = np.vstack(steps)
    return sm.GLM(rows[:, 1], rows[:, 2:], sm.families.Poisson(), exposure=rows[:, 0]).fit()


def exact_fit(name, frame):
    x = design(frame)
    if name == "cox":
        return piecewise_exponential(frame, x[:, 1:], 0)
    if name == "start-stop":
        return piecewise_exponential(frame, x[:, 1:2], frame.entry)
    if name == "poisson":
        return sm.GLM(frame["count"], x, sm.families.Poisson(), exposure=frame.years).fit()
    if name == "clusters":
        grouped = {"groups": frame.id, "use_correction": False}
        return sm.OLS(frame.level, x).fit(cov_type="cluster", cov_kwds=grouped)
    return sm.OLS(frame.level, x).fit() if name == "linear" else sm.Logit(frame.sick, x).fit(disp=0)


@pytest.mark.parametrize("name", ["logistic", "linear", "poisson", "cox", "clusters", "start-stop"])
def test_without_noise_to_speak_of_the_fit_is_the_exact_one(name):
    frame = cohort(1500)
    (entry, found), exact = fitted(name, frame, epsilon=1e6), exact_fit(name, frame)
    estimates, errors = (np.asarray(part)[: len(found)] for part in (exact.params, exact.bse))
    assert (np.abs(found.estimate - estimates) < 0.08 * errors).all()
    assert list(found.se) == pytest.approx(
        errors, rel=0.3 if entry["se_type"] == "cluster" else 0.04
    )
    people = frame.id.nunique() if "clusters" in entry else 1500
    assert (entry["n"] or entry["clusters"]) == pytest.approx(people, abs=2)
    assert not entry.get("warnings")
    assert ("method" in entry) == (name in ("cox", "start-stop"))


def test_a_mean_of_clustered_rows_has_the_error_of_its_clusters():
    frame = cohort(1500)
    _, found = fitted("clusters", frame, epsilon=1e6, formula="level ~ 1")
    by_person = frame.groupby("id")["level"].mean()
    assert found.se["Intercept"] == pytest.approx(by_person.sem(), rel=0.05)


def test_a_model_without_an_intercept_is_fitted_through_zero():
    frame = cohort(1500)
    _, found = fitted("logistic", frame, epsilon=1e6, formula="sick ~ age + log(dose) - 1")
    exact = sm.Logit(frame.sick, design(frame)[:, 1:3]).fit(disp=0)
    assert (np.abs(found.estimate - exact.params.to_numpy()) < 0.08 * exact.bse.to_numpy()).all()


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["newton", "admm"])
@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_fit_makes_the_penalised_score_zero(solver, standardize):
    frame = cohort(1500)
    keys = {"standardize": standardize, "penalize_intercept": not standardize, "solver": solver}
    _, found = fitted("ridge", frame, epsilon=1e6, expected_rows=1500, **keys)
    x = design(frame)
    penalty = 30 * (x.var(axis=0) if standardize else np.ones(5))
    chance = 1 / (1 + np.exp(-x @ found.estimate))
    information = x.T * (chance * (1 - chance)) @ x + np.diag(penalty)
    score = x.T @ (frame.sick - chance) - penalty * found.estimate
    assert score @ np.linalg.solve(information, score) < 0.1


def test_admm_on_the_own_scale_reaches_the_exact_fit():
    frame = cohort(1500).assign(dose=lambda rows: rows.dose.clip(0.1, 10))
    keys = {
        "formula": "sick ~ log(dose)",
        "cluster": None,
        "columns": {"dose": {"bounds": [0.1, 10]}},
    }
    _, found = fitted(
        "admm, own scale", frame, epsilon=1e6, l2=0, rho=100, max_iterations=30, **keys
    )
    exact = sm.Logit(frame.sick, design(frame)[:, [0, 2]]).fit(disp=0)
    assert list(found.estimate) == pytest.approx(list(exact.params), abs=2e-3)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("rows", [0, 60])
def test_too_few_rows_give_no_figures_and_say_why(name, rows):
    entry, found = fitted(name, cohort(60)[:rows])
    assert found.isna().all(axis=None) and "estimates are withheld" in entry["warnings"][0]


@pytest.mark.slow
def test_noise_alone_seldom_passes_for_information():
    found = (fitted("clusters", cohort(60)[:0])[1] for _ in range(60))
    assert sum(figures.notna().any(axis=None) for figures in found) <= 1


def test_only_the_terms_that_noise_hides_are_withheld():
    frame = cohort(3000).replace({"arm": {"c": "a"}})
    entry, found = fitted("logistic", frame, epsilon=100)
    kept = found.se[["age", "log(dose)", "arm[b]"]].notna()
    assert found.loc["arm[c]"].isna().all() and kept.sum() >= 2
    assert "arm[c]" in entry["warnings"][0]


@pytest.mark.slow
def test_strong_effects_on_few_rows_seldom_get_intervals():
    """The score is far from linear within the noise, and Wald intervals would miss."""
    frame = cohort(400)
    chance = 1 / (1 + np.exp(-0.4 * (frame.age - 60)))
    frame["sick"] = np.random.default_rng(0).binomial(1, chance)
    keys = {"formula": "sick ~ age + log(dose)", "epsilon": 0.7}
    # Noise now and then makes the information look large enough.
    assert sum(fitted("logistic", frame, **keys)[1].se.isna().all() for _ in range(12)) >= 4


def test_separation_gets_no_intervals():
    frame = cohort(1500).assign(sick=lambda rows: (rows.age > 60).astype(int))
    entry, found = fitted("logistic", frame, epsilon=1e4)
    assert np.isnan(found.se["age"]) and entry["warnings"]


def test_a_grid_of_one_step_fits_the_exponential_model():
    frame = cohort(1500)
    entry, found = fitted("cox", frame, epsilon=1e6, grid={"step": 4, "end": 4})
    events, time = frame.event * (frame.time <= 4), frame.time.clip(upper=4)
    exact = sm.GLM(events, design(frame), sm.families.Poisson(), exposure=time).fit()
    assert list(found.estimate) == pytest.approx(list(exact.params[1:]), abs=5e-3)
    assert not entry.get("warnings")


def audited(name, **options):
    kind, keys = MODELS[name]
    frame = cohort(900)
    frames = split(frame[24:]) | {"n": frame[:24]}
    return audit(frames, kind, columns=COLUMNS, epsilon=20, same_work=True, **keys | options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "start-stop", "admm, own scale"])
def test_a_short_audit_passes(name):
    assert audited(name, people=8, runs=2) > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_the_whole_audit_passes(name):
    assert audited(name, people=500, runs=10) > 0.01


@pytest.mark.parametrize(("cluster", "person"), [("ward", EACH_ROW), (None, "id")])
def test_the_audit_catches_a_cluster_that_is_not_the_person(cluster, person):
    frame = cohort(900).assign(ward=lambda rows: rows.index // 2)
    frames = split(frame[24:]) | {"n": frame[:24]}
    keys = {"formula": "level ~ age", "columns": COLUMNS, "epsilon": 20, "cluster": cluster}
    with pytest.raises(Leak, match="one person moves"):
        audit(frames, "linear", person=person, **keys)


def until_it_converges(u, y, weight, offset, rho, anchor):
    x = anchor
    for _ in range(10_000):
        slope = weight * (special.expit(u @ x + offset) - y) @ u + rho * (x - anchor)
        if np.linalg.norm(slope) < 1e-5:
            return x
        x = x - slope / (len(y) / 4 + rho)
    raise ArithmeticError("the local step did not converge")


def test_the_audit_catches_a_local_step_that_runs_until_it_converges(monkeypatch):
    monkeypatch.setattr(admm, "local_step", until_it_converges)
    with pytest.raises(Leak, match="amount of work"):
        audited("admm", people=8, runs=2, max_iterations=3)


@pytest.mark.slow
@pytest.mark.parametrize("rows", [2999, 3000])
def test_a_saturated_admm_site_answers_at_the_least_rho(rows):
    frame = pd.DataFrame({"x": np.arange(rows) % 2, "y": 1 * (np.arange(rows) % 7 == 0), "o": 1e9})
    columns = {"x": {"values": [0, 1]}, "o": {"bounds": [0, 1e9]}}
    keys = {"formula": "y ~ x + offset(o)", "columns": columns, "cluster": None, "l2": 0}
    with pytest.raises(PlanError, match=r"rho must lie between 0\.02 and"):
        model_of("admm, own scale", rho=2.1e-6, max_iterations=1, **keys)
    model = model_of("admm, own scale", rho=0.021, max_iterations=1, **keys)
    entry = run_in_clear(model, [model.prepare(Table("n", frame[:n])) for n in (rows, 9)])
    assert "withheld" in entry["warnings"][0]


def test_the_local_step_is_within_its_tolerance_on_any_rows():
    """A strongly convex function's least subgradient bounds the distance to its minimum."""
    rng = np.random.default_rng(0)
    for _ in range(30):
        u, y = rng.normal(size=(20, 3)) * 10 ** rng.uniform(-2, 0, 3), rng.integers(2, size=20)
        u /= np.linalg.norm(u, axis=1).max()
        offset, anchor = (rng.normal(size=n) * rng.choice([0, 1, 2e3, 1e9]) for n in (20, 3))
        rho = 10 ** rng.uniform(-2, 2)
        x = local_step(u, y, np.ones(20), offset, rho, anchor)
        slope = (special.expit(u @ x + offset) - y) @ u + rho * (x - anchor)
        held_by_box = (np.abs(x) == admm.BOX) & (slope * x < 0)
        assert np.linalg.norm(slope[~held_by_box]) < TOLERANCE


@pytest.mark.parametrize("rows", [300, 1500])
def test_admm_reaches_the_fit_on_other_rows_than_expected(rows):
    frame = cohort(rows)
    keys = {
        "formula": "sick ~ age",
        "l2": 0,
        "max_iterations": 12,
        "expected_rows": 450_000 // rows,
    }
    _, found = fitted("admm", frame, epsilon=1e4, **keys)
    exact = sm.Logit(frame.sick, design(frame)[:, :2]).fit(disp=0)
    assert list(found.estimate) == pytest.approx(list(exact.params), rel=0.05)


def test_admm_that_is_stopped_early_is_withheld():
    entry, found = fitted("admm", cohort(1500), epsilon=1e4, rho=2000, max_iterations=4)
    assert found.isna().all(axis=None) and "not come to rest" in entry["warnings"][0]


def test_a_sites_first_person_with_two_rows_changes_nobody_elses_score():
    model, frame = model_of("start-stop"), cohort(42)
    alone = frame[:40].assign(id=range(40))
    trend = np.linspace(-30, 30, 4)
    at = Point(np.zeros(3), np.eye(3), 50.0, 1.0, 1.0, 1.0, np.zeros(4), trend)
    scores = [
        Approach(at).vectors(model, model.prepare(Table("n", rows)), None)["score"][0][:40]
        for rows in (alone, pd.concat([alone, frame[40:].assign(id=40)]))
    ]
    assert scores[0].any() and (scores[0] == scores[1]).all()


def test_a_persons_influence_on_an_admm_message_keeps_within_its_bound():
    rng, worst = np.random.default_rng(0), 0
    for _ in range(15):
        u, y, rho = rng.normal(size=(6, 2)), rng.integers(2, size=6), 10 ** rng.uniform(-1, 1)
        u /= np.linalg.norm(u, axis=1, keepdims=True)
        weights, messages = np.array([[1.0] * 6, [0] + [1] * 5]), np.zeros((2, 2))
        for k in range(1, 9):
            z = rng.normal(size=2) * 3
            for weight, message in zip(weights, messages, strict=True):
                message += local_step(u, y, weight, np.zeros(6), rho, 2 * z - message) - z
            apart = np.linalg.norm(messages[0] - messages[1]) * rho
            assert apart <= 1.001 * np.sqrt(k)
            worst = max(worst, apart)
    assert worst > 0.99


def test_admm_answers_its_iterations_in_order_only():
    model, used, asked = model_of("admm, own scale"), Counter(), {}
    first, third = (NoisyProposal(k, np.zeros(2), np.zeros(1), np.ones(1)) for k in (1, 3))
    admit(model, codec.encode([first]), used, asked)
    assert model.length(first) == 2
    with_another_rho = NoisyProposal(2, np.zeros(2), np.zeros(1), np.ones(1), rho_factor=2)
    for query in (first, third, with_another_rho):
        with pytest.raises(OutsidePlan):
            admit(model, codec.encode([query]), used, asked)


def traffic(name, frames):
    """Each site's message lengths in order, the rounds, any refusal, and the stewards' notes."""
    kind, keys = MODELS[name]
    stage = staged(frames, kind, columns=COLUMNS, epsilon=1, scheme="masks", **keys)
    lengths = []
    while stage.coordinator.state.result_json is None:
        lengths.append([len(site.state.last_reply) for site in stage.sites])
        lengths.append(list(map(len, stage.coordinator.state.outbox)))
        stage.trip()
    result = stage.run()
    entry = result["analyses"]["fit"]
    notes = result.pop("rehearsal")["notes"]
    assert "outside its bounds" not in str(result)
    return (lengths, result["rounds"], entry.get("refused"), entry["opened"]), notes


@pytest.mark.parametrize("name", ["logistic", "linear", "poisson", "cox", "admm"])
def test_neighbours_give_the_same_lengths_rounds_and_refusals(name):
    frames = split(cohort(60))
    extreme = frames["w"][:1].assign(age=np.inf, dose=-1, level=1e300, count=1e9, time=1e9)
    without, _ = traffic(name, frames | {"w": extreme[:0]})
    with_one, notes = traffic(name, frames | {"w": extreme})
    assert with_one == without and without[2] is None
    assert all("Site 'w'" in note and "clipped" in note for note in notes) and len(notes) >= 2


@pytest.mark.parametrize(
    ("name", "keys", "said"),
    [
        *[("logistic", {"epsilon": bad}, "epsilon") for bad in (0, -1, np.inf, np.nan, "1", 1e7)],
        *[("logistic", {"delta": bad}, "delta is") for bad in (0, 0.01, 1)],
        ("logistic", {"epsilon": None, "delta": 1e-6}, "delta without epsilon"),
        ("logistic", {"colluding": -1}, "colluding"),
        ("logistic", {"formula": "sick ~ time"}, "bounds for column 'time'"),
        ("linear", {"formula": "time ~ age"}, "bounds for column 'time'"),
        ("logistic", {"l1": 1}, "with l1"),
        ("logistic", {"l1": "cv"}, "with l1"),
        ("logistic", {"screen": 1}, "with screen"),
        ("logistic", {"weights": "years"}, "with weights"),
        ("logistic", {"max_iterations": 5}, "fixed in advance"),
        ("logistic", {"cluster": "age"}, "identifies people"),
        ("admm", {"tolerance": 0.1}, "fixed in advance"),
        ("admm", {"rho": 1e-9}, "rho must lie between"),
        ("admm", {"max_iterations": 1000}, "200 at most"),
        ("linear", ADMM, "logistic regression only"),
        ("cox", {"grid": None, "baseline": "site"}, 'add baseline = "shared" and grid'),
        ("cox", {"baseline": "site"}, "own baseline hazard"),
        ("cox", {"formula": "Surv(time, event) ~ age + strata(arm)"}, "strata"),
        ("cox", {"formula": "sick ~ age"}, "Surv"),
        ("start-stop", {"cluster": None}, "Add cluster"),
    ],
)
def test_what_has_no_proof_is_refused(name, keys, said):
    with pytest.raises(PlanError, match=said):
        model_of(name, **keys)


@pytest.mark.parametrize("name", MODELS)
def test_all_the_sums_that_a_site_allows_cost_just_the_budget(name):
    model = model_of(name)
    sites = [model.prepare(Table(*site)) for site in split(cohort(60)).items()]
    spent = math.fsum(
        release.rho
        for query in honest_queries(model, sites)
        for release in query.releases(model, 3).values()
    )
    assert model.spend.rho * (1 - 1e-9) < spent <= model.spend.rho


def test_some_site_must_be_left_to_add_noise():
    with pytest.raises(PlanError, match="Set it to 2 or less"):
        staged(split(cohort(60)), "logistic", "sick ~ age", columns=COLUMNS, epsilon=1, colluding=3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["logistic", "linear"])
def test_intervals_cover_the_truth_where_noise_outweighs_sampling(name):
    covered = []
    for seed in range(100):
        frame = cohort(4000, seed)
        _, found = fitted(name, frame.assign(level=frame.level - 100), epsilon=0.7)
        found = found.assign(truth=[-3, 0.04, -0.3, 0.5, 1]).dropna()
        covered += list((found.lower < found.truth) & (found.truth < found.upper))
    assert len(covered) > 300 and np.mean(covered) > 0.86

import numpy as np
import pandas as pd
import pytest
from audit import audit
from scipy import stats
from support import staged

from veilfit.analyses import build_models
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common.errors import PlanError
from veilfit.data.table import Table
from veilfit.privacy import running_totals as running
from veilfit.sums.rounds import run_in_clear

COLUMNS = {
    "arm": {"levels": ["a", "b"]},
    "event": {"values": [0, 1]},
    "time": {"bounds": [0, 100]},
    "age": {"bounds": [20, 100]},
}
KM = {"formula": "Surv(time, event) ~ arm", "grid": {"step": 1, "end": 6}, "columns": COLUMNS}
TABLE1 = {"formula": "arm ~ age + event", "columns": COLUMNS}


def people(rows, seed=0):
    """Survival is exp(-time / 10) in both arms."""
    rng = np.random.default_rng(seed)
    death, loss = rng.exponential(10, rows), rng.uniform(0, 20, rows)
    frame = {
        "time": np.minimum(death, loss),
        "event": (death < loss).astype(int),
        "arm": rng.choice(["a", "b"], rows),
        "age": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(60, 10, rows).clip(20, 100)),
    }
    return pd.DataFrame(frame).assign(id=range(rows))


def split(rows):
    return {f"s{site}": rows.iloc[site::3] for site in range(3)}


def private(kind, frames, **keys):
    (model,) = build_models(single_analysis_plan(kind, keys))
    sites = [model.prepare(Table(*site)) for site in frames.items()]
    return {"warnings": []} | run_in_clear(model, sites)


def test_the_root_applied_twice_takes_running_totals():
    counts = np.random.default_rng(0).integers(0, 50, 200)
    assert running.totals(running.root(200) @ counts) == pytest.approx(counts.cumsum())


@pytest.mark.parametrize("count", [12, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("cluster", [{}, {"cluster": "id"}])
@pytest.mark.parametrize(("kind", "keys"), [("km", KM), ("table1", TABLE1)])
def test_the_audit_passes(kind, keys, cluster, count):
    used = audit(split(people(60)), kind, people=count, runs=6, epsilon=1, **keys, **cluster)
    assert used > (0.99 if count == 500 else 0.5)


def test_the_audit_passes_for_numbers_that_share_one_vector():
    keys = TABLE1 | {"formula": "arm ~ age + time + log(age)", "epsilon": 1, "cluster": "id"}
    assert audit(split(people(60)), "table1", people=12, runs=6, **keys) > 0.5


@pytest.mark.parametrize(("kind", "keys"), [("km", KM), ("table1", TABLE1)])
def test_rounds_and_lengths_do_not_depend_on_the_rows(kind, keys):
    seen = []
    for rows in people(0), people(1), people(300):
        result = staged(split(rows), kind, epsilon=1, scheme="masks", **keys).run()
        fit = result["analyses"]["fit"]
        assert result["rounds"] == {"km": 1, "table1": 3}[kind] and fit["privacy"]["epsilon"] == 1
        seen.append(fit["opened"])
    assert seen[0] == seen[1] == seen[2]


def test_with_little_noise_the_curve_is_the_actuarial_one():
    # Step 1: 100 of 1,000 die and 200 leave. Step 2: 140 of 700 die, and the rest reach its end.
    counts = [100, 200, 140, 560]
    rows = pd.DataFrame({"time": [0.5, 0.5, 1.5, 2], "event": [1, 0, 1, 0]})
    frames = split(rows.loc[rows.index.repeat(counts)])
    keys = {"formula": "Surv(time, event) ~ 1", "grid": {"step": 1, "end": 2}}
    curve = private("km", frames, epsilon=1000, **keys)["curves"]["all"]
    assert curve["survival"] == pytest.approx([8 / 9, 8 / 9 * 0.8], abs=1e-3)
    assert curve["at_risk"] == pytest.approx([1000, 700], abs=1)
    assert curve["events"] == pytest.approx([100, 140], abs=1)


def test_with_little_noise_the_table_is_the_exact_one_and_a_person_counts_once():
    rows = people(3000)
    repeated = pd.concat([rows, rows[rows.age > 65], rows[rows.age > 70]])
    frames = {f"s{site}": repeated[repeated.id % 3 == site] for site in range(3)}
    fit = private("table1", frames, epsilon=1000, cluster="id", **TABLE1)
    exact = staged(split(rows), "table1", scheme="masks", **TABLE1).run()["analyses"]["fit"]
    assert fit["groups"] == pytest.approx(exact["groups"], abs=1) and not fit["warnings"]
    for name, want in exact["variables"].items():
        variable = fit["variables"][name]
        assert variable["smd"] == pytest.approx(want["smd"], abs=0.005)
        for group, figures in want["groups"].items():
            for key, value in figures.items():
                slack = {"mean": 0.05, "sd": 0.05, "n": 2, "missing": 2, "counts": 1}.get(key, 0.3)
                assert variable["groups"][group][key] == pytest.approx(value, abs=slack), key


def clinic(seed, rows=2000):
    rng = np.random.default_rng(seed)
    columns = {name: rng.normal(139, 3, rows) for name in ("sodium", "b", "c", "d")}
    return pd.DataFrame(columns).assign(skewed=130 * rng.lognormal(0, 0.5, rows))


HONEST = {name: {"bounds": [100, 180]} for name in ("sodium", "b", "c", "d")}
HONEST["skewed"] = {"bounds": [0, 3000]}


def errors_with_honest_bounds(name, runs):
    """Of the mean, in standard errors, and of the SD, as a share. NaN where it is withheld."""
    keys = {"formula": "~ " + " + ".join(HONEST), "columns": HONEST, "epsilon": 1}
    for rows in map(clinic, range(runs)):
        shown = private("table1", split(rows), **keys)["variables"][name]["groups"]["all"]
        mean, sd = np.array([shown["mean"], shown["sd"]], float)
        yield (mean - rows[name].mean()) / rows[name].sem(), sd / rows[name].std() - 1


def test_wide_bounds_cost_a_mean_and_an_sd_little():
    # One run in eight misses either, so most of 15 do so about once in 10,000 times.
    errors = np.nan_to_num(np.abs(list(errors_with_honest_bounds("sodium", 15))), nan=np.inf)
    assert (np.median(errors, axis=0) < [2, 0.12]).all()


@pytest.mark.slow
def test_the_mean_of_a_skewed_column_is_not_pulled_in():
    means, _ = np.transpose(list(errors_with_honest_bounds("skewed", 150)))
    assert np.median(np.abs(means)) < 2 and abs(means.mean()) < 1


def test_a_group_far_from_the_rest_is_followed_or_withheld():
    rng = np.random.default_rng(0)
    creatinine = np.append(rng.normal(1, 0.1, 20_000), rng.normal(9, 1, 300))
    rows = pd.DataFrame({"x": creatinine, "arm": ["a"] * 20_000 + ["b"] * 300})
    columns = {"x": {"bounds": [0, 15]}, "arm": COLUMNS["arm"]}
    fit = private("table1", split(rows), formula="arm ~ x", columns=columns, epsilon=1)
    far = fit["variables"]["x"]["groups"]["b"]
    assert far["mean"] is None or abs(far["mean"] - 9) < 6 * far["noise_sd"]["mean"]


def test_a_cost_that_few_people_have_is_not_taken_as_nothing():
    rows = pd.DataFrame({"x": np.repeat([0, 800], [19_800, 200])})
    fit = private(
        "table1", split(rows), formula="~ x", columns={"x": {"bounds": [0, 1000]}}, epsilon=1
    )
    assert fit["variables"]["x"]["groups"]["all"]["mean"] == pytest.approx(8, abs=3)


def test_what_the_noise_swamps_is_withheld():
    # The thresholds are 3 SDs of noise, so the noise alone may pass one of them, but not all.
    frames = split(people(30))
    for kind, keys in ("km", KM), ("table1", TABLE1):
        fits = [private(kind, frames, epsilon=0.01, **keys) for _ in range(3)]
        assert any("noise" in text for fit in fits for text in fit["warnings"])


def test_only_the_steward_is_told_of_clipping():
    rows = people(90)
    rows.loc[0, "age"] = 999
    result = staged(split(rows), "table1", epsilon=1, scheme="masks", **TABLE1).run()
    (note,) = result["rehearsal"]["notes"]
    assert "'s0'" in note and "clipped" in note and "clipped" not in str(result["analyses"])


def test_a_steward_is_told_whom_epsilon_covers():
    for kind, keys in ("km", KM), ("table1", TABLE1):
        (model,) = build_models(single_analysis_plan(kind, keys | {"epsilon": 1, "cluster": "id"}))
        assert "one value of 'id'" in model.cautions[0]


def test_a_number_without_bounds_is_refused():
    with pytest.raises(PlanError, match="bounds for column 'age'"):
        staged(split(people(30)), "table1", "~ age", epsilon=1)


def assert_about(hits, runs, low, high):
    """Fails once in a million runs at most, if the true rate is between `low` and `high`."""
    assert stats.binom.ppf(5e-7, runs, low) <= hits <= stats.binom.isf(5e-7, runs, high)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0.25, 1])
def test_bands_and_the_logrank_test_allow_for_the_noise(epsilon):
    covered = rejected = 0
    for seed in range(runs := 400):
        fit = private("km", split(people(2000, seed)), epsilon=epsilon, **KM)
        curve = fit["curves"]["arm[a]"]
        covered += curve["lower"][3] <= np.exp(-0.4) <= curve["upper"][3]
        rejected += fit["logrank"]["p"] < 0.05
    assert_about(covered, runs, 0.94, 0.97)
    assert_about(rejected, runs, 0.03, 0.06)


@pytest.mark.slow
def test_the_stated_noise_is_the_real_noise():
    frames = split(people(3000))
    keys = {"formula": "~ age", "columns": COLUMNS, "epsilon": 1}
    found = [private("table1", frames, **keys)["variables"]["age"]["groups"] for _ in range(300)]
    for key, stated in ("n", "count"), ("mean", "mean"), ("sd", "sd"), ("median", "median"):
        real = np.std([groups["all"][key] for groups in found])
        claimed = np.median([groups["all"]["noise_sd"][stated] for groups in found])
        assert real == pytest.approx(claimed, rel=0.5 if key == "median" else 0.25)

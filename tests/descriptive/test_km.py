import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort, from_r, staged

from veilfit.analyses.km.lead import LifeTable, merged_steps
from veilfit.api.stage import Stage
from veilfit.common.errors import PlanError
from veilfit.data.large import Streamed
from veilfit.data.table import Table

R = from_r("descriptive")["km"]
LUNG = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
DIED = "Surv(time, status == 2) ~ "


def km(rows, formula, step, end, sites=3, **keys):
    frames = {f"s{site}": rows.iloc[site::sites] for site in range(sites)}
    grid = {"step": step, "end": end}
    return staged(frames, "km", formula, grid=grid, scheme="masks", **keys).run()["analyses"]["fit"]


def assert_like_r(fit, want):
    assert len(fit["curves"]) == len(want["curves"])
    for curve, expected in zip(fit["curves"].values(), want["curves"], strict=True):
        assert curve["time"] == list(range(want["step"], want["end"] + 1, want["step"]))
        for key, values in expected.items():
            got = list(curve[key].values()) if key == "median" else curve[key]
            if values is not None:
                assert got == pytest.approx(values), key
    assert (fit["logrank"] or {}).get("chisq") == pytest.approx(want["chisq"])


@pytest.mark.parametrize(
    ("case", "right", "df"),
    [
        ("all", "1", None),
        ("sex", "sex", 1),
        ("crossed", "sex + I(age > 65)", 3),
        ("stratified", "factor(sex) + strata(I(age > 65))", 1),
        ("ecog", "C(ph.ecog)", 3),
    ],
)
def test_curves_bands_medians_and_test_equal_r(case, right, df):
    fit = km(LUNG, DIED + right, R[case]["step"], R[case]["end"], min_cell=1)
    assert_like_r(fit, R[case])
    assert (fit["logrank"] or {}).get("df") == df
    assert not fit["merged"] and not fit["warnings"]


def test_late_entry_equals_r_and_is_refused_when_the_grid_loses_an_event():
    rows, formula = pd.read_csv(DATA / "cgd.csv"), "Surv(tstart, tstop, status) ~ treat"
    assert_like_r(km(rows.query("tstop - tstart > 10"), formula, 10, 400, min_cell=1), R["late"])
    assert "Add cluster" in km(rows, formula, 10, 400, min_cell=1)["refused"]
    assert not km(rows, formula, 1, 400, min_cell=1)["warnings"]


def test_with_cluster_a_person_keeps_every_event_and_late_entrants_are_counted():
    spells = [("a", 0, 2, 1), ("a", 2, 7, 1), ("a", 7, 20, 0), ("b", 0, 20, 0), ("c", 3, 8, 1)]
    spells += [("d", 0, 15, 1), ("e", 4, 20, 0)]
    rows = pd.DataFrame(spells, columns=["id", "start", "stop", "event"])
    frames = dict.fromkeys("xyz", rows)
    keys = {"grid": {"step": 10, "end": 20}, "cluster": "id", "min_cell": 1, "scheme": "masks"}
    fit = staged(frames, "km", "Surv(start, stop, event) ~ 1", **keys).run()["analyses"]["fit"]
    curve = fit["curves"]["all"]
    assert (curve["at_risk"], curve["events"]) == ([9, 12], [6, 3])
    assert fit["late_entrants_left_out"] == 3 and curve["se"] == [None, None]


def test_a_curve_that_rests_on_one_half_has_its_median_midway():
    rows = pd.DataFrame({"time": [1, 2, 6, 8], "event": 1})
    curve = km(rows, "Surv(time, event) ~ 1", 1, 9, min_cell=1)["curves"]["all"]
    assert curve["median"]["estimate"] == 4
    assert (curve["survival"][-1], curve["se"][-1], curve["at_risk"][-1]) == (0, None, 0)


def test_times_of_zero_count_in_the_first_step():
    rows = pd.DataFrame({"time": [0, 0, 1, 2], "event": [0, 1, 1, 0]})
    fit = km(rows, "Surv(time, event) ~ 1", 1, 2, min_cell=1)
    assert fit["curves"]["all"]["at_risk"] == [4, 1]


def test_merging_hides_small_counts_and_rounds_the_estimates():
    fit = km(LUNG, DIED + "sex", 30, 900)
    assert fit["merged"] and "merged" in fit["warnings"][0]
    assert fit["logrank"]["chisq"] == pytest.approx(R["sex"]["chisq"])
    for curve, want in zip(fit["curves"].values(), R["sex"]["curves"], strict=True):
        ends = np.array(curve["time"], int) // 30 - 1
        assert 5 < len(ends) < 30 and ends[-1] == 29
        assert curve["survival"] == np.array(want["survival"])[ends].round(3).tolist()
        assert curve["at_risk"] == [want["at_risk"][step] for step in [0, *ends[:-1] + 1]]
        assert sum(curve["events"]) == sum(want["events"])
        assert not {*curve["events"], *curve["at_risk"], *-np.diff(curve["at_risk"])} & {1, 2, 3, 4}


def test_merged_steps_cover_the_grid_and_none_is_small():
    rng = np.random.default_rng(0)
    for _ in range(300):
        first = rng.integers(0, rng.integers(1, 10), rng.integers(5, 60))
        last = np.minimum(first + rng.geometric(0.2, len(first)) - 1, 11)
        died = rng.random(len(first)) < rng.random()
        steps = np.arange(12)[:, None]
        at_risk, leaving = ((first <= steps) & (steps <= last)).sum(1), (last == steps).sum(1)
        events = ((last == steps) & died).sum(1)
        preferred = np.flatnonzero(rng.random(12) < rng.random())
        ends = merged_steps(LifeTable(at_risk, events, leaving, events, leaving), 5, preferred)
        assert ends[-1] == 11 if len(ends) else 0 < died.sum() < 5
        for start, end in zip([0, *ends + 1], ends, strict=False):
            left = (start <= last) & (last <= end)
            counts = {left.sum(), (left & died).sum(), at_risk[start] * (start > 0)}
            assert not counts & {1, 2, 3, 4}


@pytest.mark.parametrize("min_cell", [1, 5])
def test_every_group_is_tabulated_at_the_plan_s_times_as_in_r(min_cell):
    fit = km(LUNG, DIED + "sex", 30, 900, times=[540, 180, 360, 180], min_cell=min_cell)
    steps = np.array([5, 11, 17])
    for curve, want in zip(fit["curves"].values(), R["sex"]["curves"], strict=True):
        assert curve["at"]["time"] == [180, 360, 540]
        assert curve["at"]["at_risk"] == np.array(want["at_risk"])[steps + 1].tolist()
        for key in ("survival", "se", "lower", "upper"):
            slack = 5e-4 if fit["merged"] else 1e-9
            assert curve["at"][key] == pytest.approx(np.array(want[key])[steps], abs=slack)


@pytest.mark.parametrize("keys", [{}, {"epsilon": 1}])
def test_by_default_the_groups_share_a_few_round_times(keys):
    columns = {"sex": {"levels": [1, 2]}}
    men, women = km(LUNG, DIED + "sex", 10, 1000, columns=columns, **keys)["curves"].values()
    assert men["at"]["time"] == women["at"]["time"] == [200, 400, 600, 800, 1000]


@pytest.mark.parametrize("seed", range(6))
def test_the_table_splits_no_merged_step_and_no_difference_is_a_small_count(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"time": rng.geometric(0.1, 90), "event": rng.random(90) < 0.7})
    times = (1 + np.flatnonzero(rng.random(30) < 0.5)).tolist()
    curve = km(rows, "Surv(time, event) ~ 1", 1, 30, times=times)["curves"]["all"]
    at, listed = (pd.DataFrame({k: c[k] for k in curve["at"]}) for c in (curve["at"], curve))
    known = at.dropna(subset="survival")
    assert at.time.tolist() == times and 0 < len(known) < len(at)
    assert set(known.survival) <= {1, *listed.survival}
    cuts = sorted({0, *listed.time, *known.time})
    events = [((rows.time <= cut) & rows.event).sum() for cut in cuts]
    counted = at.dropna(subset="at_risk")
    assert counted.at_risk.tolist() == [(rows.time > time).sum() for time in counted.time]
    at_risk = sorted({0, *counted.at_risk, *listed.at_risk.dropna()})
    assert not {*np.diff(events), *np.diff(at_risk)} & {1, 2, 3, 4}


def test_a_curve_with_few_events_is_withheld_with_what_would_give_them_back():
    rows = pd.DataFrame({"time": range(1, 41), "arm": ["a", "b"] * 20, "event": 0})
    rows.loc[[0, 2, *range(1, 21, 2)], "event"] = 1
    fit = km(rows, "Surv(time, event) ~ arm", 10, 40)
    assert fit["curves"]["arm[a]"]["events"] == fit["curves"]["arm[a]"]["survival"] == []
    assert sum(fit["curves"]["arm[b]"]["events"]) == 10
    at = fit["curves"]["arm[a]"]["at"]
    assert {value for key in at.keys() - {"time"} for value in at[key]} == {None}
    assert fit["events"] is None and fit["logrank"] is None
    assert "'arm[a]' is withheld" in fit["warnings"][-1]


def test_a_small_combination_of_groups_is_refused_at_the_gate():
    fit = km(LUNG, DIED + "sex + I(age > 76)", 90, 720)
    assert "sex[2], I(age > 76)[TRUE]" in fit["refused"]


def test_a_table_in_chunks_gives_the_same_curves():
    def streamed(site):
        rows = LUNG.iloc[site::3]
        chunks = [rows.iloc[:20], rows.iloc[20:]]
        return Streamed(Table(f"s{site}", rows), lambda: iter(chunks), ordered=True)

    frames = {f"s{site}": LUNG.iloc[site::3] for site in range(3)}
    held = staged(frames, "km", DIED + "sex + I(age > 65)", grid={"step": 90, "end": 720})
    tables = list(map(streamed, range(3)))
    assert Stage(held.study.plan, tables).run()["analyses"] == held.run()["analyses"]
    assert not any("frame" in vars(table) for table in tables)


def test_row_order_sites_and_unit_change_nothing():
    fit = km(LUNG, DIED + "sex", 30, 900)
    shuffled = LUNG.sample(frac=1, random_state=1)
    assert km(shuffled, DIED + "sex", 30, 900, sites=5)["curves"] == fit["curves"]
    years = km(LUNG.assign(time=LUNG.time / 365.25), DIED + "sex", 30 / 365.25, 900 / 365.25)
    assert years["logrank"] == fit["logrank"]
    for name, curve in years["curves"].items():
        assert curve["survival"] == fit["curves"][name]["survival"]


@pytest.mark.parametrize(
    ("formula", "keys", "says"),
    [
        ("time ~ 1", {}, "starts with Surv"),
        ("Surv(time, event) ~ offset(x)", {}, "no offset"),
        ("Surv(time, event) ~ log(x)", {}, "no levels"),
        ("Surv(time, event) ~ C(x) + C(z)", {}, "14,400 curves"),
        ("Surv(x, time, event) ~ 1", {"epsilon": 1}, "late entry"),
        ("Surv(time, event) ~ 1", {"times": [1.5]}, "not on its grid"),
        ("Surv(time, event) ~ 1", {"times": [4]}, "up to 3"),
        ("Surv(time, event) ~ 1", {"times": [0]}, "times"),
        ("Surv(time, event) ~ 1", {"times": []}, "times"),
    ],
)
def test_a_plan_that_gives_no_curves_is_refused(formula, keys, says):
    with pytest.raises(PlanError, match=says):
        staged(cohort(), "km", formula, grid={"step": 1, "end": 3}, **keys)

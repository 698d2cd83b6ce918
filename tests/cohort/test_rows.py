"""Eligibility, its flow and subsets: the right rows, and nobody shown by subtraction."""

import numpy as np
import pandas as pd
import pytest

import veilfit
from veilfit.privacy.flow import merged_flow, shown_arms

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def people(count=150):
    """One person is aged 101, and everyone else from 20 to 79."""
    rng, number = np.random.default_rng(0), np.arange(count)
    age = np.where(number == 7, 101, 20 + number * 7 % 60)
    columns = {"site": number % 3, "id": number, "age": age, "x": rng.normal(size=count)}
    columns |= {"arm": rng.choice(["drug", "placebo"], count), "sex": rng.choice(["f", "m"], count)}
    return pd.DataFrame(columns | {"y": rng.normal(age / 50)})


def criteria(*conditions):
    return [{"label": f"C{n}", "keep": keep} for n, keep in enumerate(conditions, 1)]


def run(rows, *analyses, maps=None, **top):
    named = [{"name": f"a{n}", "model": "linear", **keys} for n, keys in enumerate(analyses)]
    plan = {"scheme": "masks", "analysis": named, **top}
    return veilfit.rehearse(rows, "site", maps=maps).run(plan)


def test_criteria_apply_in_order_and_the_flow_ends_with_the_arms():
    rows = people()
    rows.loc[:9, "x"] = np.nan
    kept = rows[(rows.age >= 30) & (rows.x > -1)]
    fits = run(
        rows, {"formula": "y ~ arm", "exposure": "arm"}, eligibility=criteria("age >= 30", "x > -1")
    )
    flow, older = fits.to_dict()["flow"], int((rows.age >= 30).sum())
    assert flow["rows"] == 150 and flow["arms"] == kept.arm.value_counts().to_dict()
    assert flow["steps"] == [
        {"label": "C1", "excluded": 150 - older, "left": older},
        {"label": "C2", "excluded": older - len(kept), "left": len(kept)},
    ]
    effect = kept.groupby("arm").y.mean().diff().iloc[-1]
    assert fits["a0"].coefficients["arm[placebo]"]["estimate"] == pytest.approx(effect)
    assert fits.flow.left.tolist()[:3] == [150, older, len(kept)]


@pytest.mark.parametrize(
    ("excluded", "shown"),
    [
        ([3, 10, 8], [("a; b", 13), ("c", 8)]),
        ([10, 8, 3], [("a", 10), ("b; c", 11)]),
        ([10, 3, 4], [("a", 10), ("b; c", 7)]),
        ([0, 5, 0], [("a", 0), ("b", 5), ("c", 0)]),
        ([1, 0, 2], [("a; b; c", None)]),
    ],
)
def test_a_small_step_is_merged(excluded, shown):
    flow = merged_flow("abc", 100 - np.cumsum([0, *excluded]), 5)
    assert [(step.label, step.excluded) for step in flow.steps] == shown
    assert flow.rows == (100 if shown[0][1] is not None else None)


def test_no_two_counts_of_a_flow_differ_by_a_few():
    for excluded in np.random.default_rng(0).integers(0, 9, (300, 5)):
        flow = merged_flow("abcde", 100 - np.cumsum([0, *excluded]), 5)
        counts = [*filter(None, [flow.rows]), *(step.left for step in flow.steps)]
        assert not np.isin(np.subtract.outer(counts, counts), range(1, 5)).any()
        assert counts[-1] == 100 - excluded.sum()


def test_a_small_arm_cannot_be_worked_out():
    assert shown_arms({"a": 3, "b": 20, "c": 30}, 53, 5) == {"a": None, "b": None, "c": 30}
    assert shown_arms({"a": 20, "b": 30}, 52, 5) == {"a": None, "b": 30}


def test_with_clusters_the_flow_counts_people():
    rows = pd.concat([people()] * 3)
    fits = run(rows, {"formula": "y ~ x", "cluster": "id"}, eligibility=criteria("age >= 30"))
    flow = fits.to_dict()["flow"]
    assert (flow["rows"], flow["steps"][0]["left"]) == (150, (people().age >= 30).sum())


def test_those_left_out_for_common_rows_are_noted_without_their_number():
    rows = people()
    rows.loc[7, "x"] = np.nan
    fits = run(
        rows, {"formula": "y ~ age"}, {"formula": "y ~ age + x"}, eligibility=criteria("age >= 30")
    )
    assert fits.to_dict()["flow"]["common_rows"] == {"a0": None}
    assert "leaves out <5 more" in repr(fits)


def test_a_subset_that_leaves_out_a_few_is_refused_before_any_statistic():
    fits = run(people(), {"formula": "y ~ x", "subset": "age <= 100"}, {"formula": "y ~ x"})
    assert "fewer than min_cell = 5" in fits["a0"].refused and fits["a1"].n == 150
    assert all("every party" in total["what"] for total in fits["a0"].opened)


def test_analyses_are_compared_through_the_columns_that_they_derive_from():
    derive = {"u": "2 * y", "v": "2 * x"}
    fits = run(
        people(), {"formula": "y ~ x"}, {"formula": "u ~ v", "subset": "age <= 100"}, derive=derive
    )
    assert "subtraction" in fits["a1"].refused


def test_a_missing_cell_inside_a_subset_makes_common_rows_and_no_refusal():
    rows = people()
    rows.loc[7, "x"] = np.nan
    older = {"subset": "age >= 30"}
    fits = run(
        rows,
        {"formula": "y ~ age", **older},
        {"formula": "y ~ age + x", **older},
        {"formula": "y ~ age", "subset": "age > 0"},
        {"formula": "y ~ x + age"},
    )
    assert fits["a0"].n == fits["a1"].n == (rows.age >= 30).sum() - 1
    assert fits["a2"].n == fits["a3"].n == 149


def test_everyone_less_the_men_and_the_women_is_nobody():
    rows = people()
    rows.loc[7, "sex"] = None
    by_sex = [{"formula": "y ~ x", "subset": f'sex == "{sex}"'} for sex in "fm"]
    fits = run(rows, {"formula": "y ~ x"}, *by_sex)
    assert fits["a0"].n == fits["a1"].n + fits["a2"].n == 149


@pytest.mark.parametrize(
    "version", ["pmin(age, 100)", "age + (age == 101)", "ifelse(age > 100, 9, age / 10)"]
)
def test_two_versions_of_a_column_may_not_differ_in_a_few_people(version):
    derive = {"capped": version}
    assert run(people(), {"formula": "y ~ capped"}, derive=derive)["a0"].n == 150
    for others in (
        [{"formula": "y ~ capped + age"}],
        [{"formula": "y ~ capped"}, {"formula": "y ~ age"}],
    ):
        assert "'capped' parts from 'age'" in run(people(), *others, derive=derive)["a0"].refused
    assert "min_cell" in run(people(), {"formula": f"y ~ age + I({version})"})["a0"].refused


def test_bands_that_differ_in_a_few_people_are_refused():
    derive = {"a": "cut(age, c(0, 50, Inf))", "b": "cut(age, c(0, 51, Inf))"}
    assert (
        "parts from"
        in run(people(), {"formula": "y ~ a"}, {"formula": "y ~ b"}, derive=derive)["a0"].refused
    )


def test_a_stated_value_fills_one_missing_cell():
    rows = people()
    rows.loc[7, "x"] = np.nan
    fits = run(
        rows,
        {"formula": "y ~ age"},
        {"formula": "y ~ age + filled"},
        derive={"filled": "ifelse(is.na(x), 0, x)"},
    )
    assert fits["a0"].n == fits["a1"].n == 150


@pytest.mark.slow
def test_a_streamed_table_gives_the_same_and_is_never_held(tmp_path, monkeypatch):
    rows = people().assign(
        seen=lambda r: (pd.Timestamp("2020-01-01") + pd.to_timedelta(r.id, "D")).dt.strftime(
            "%d/%m/%Y"
        )
    )
    rows.loc[7, "x"] = np.nan
    rows.to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "map.toml").write_text("chunk_rows = 40")
    analyses = (
        {"formula": "y ~ day + band"},
        {"formula": "y ~ day + x"},
        {"formula": "y ~ day", "subset": 'sex == "f"'},
    )
    top = {
        "derive": {"day": 'seen - as.Date("2020-01-01")', "band": "cut(age, c(0, 50, Inf))"},
        "eligibility": criteria("age >= 30"),
    }
    held = run(rows, *analyses, **top)
    monkeypatch.setattr("veilfit.data.large.Streamed.frame", None)
    streamed = run(tmp_path / "rows.parquet", *analyses, maps=tmp_path / "map.toml", **top)
    assert streamed.to_dict()["flow"] == held.to_dict()["flow"]
    for name in held:
        pd.testing.assert_frame_equal(streamed[name].summary(), held[name].summary())


PRIVATE = {
    "derive": {"old": "age >= 50", "half": "y / 2"},
    "eligibility": criteria('sex == "f"'),
    "columns": {"half": {"bounds": [-2, 3]}, "sex": {"levels": ["f", "m"]}},
}


def test_with_epsilon_rows_are_chosen_and_no_exact_count_is_opened():
    rows = people(3000)
    fits = run(rows, {"formula": "half ~ old", "subset": "x > 0", "epsilon": 1000}, **PRIVATE)
    assert not {"flow", "harmonisation", "opened"} & fits.to_dict().keys()
    kept = rows[(rows.sex == "f") & (rows.x > 0)]
    effect = kept.groupby(kept.age >= 50).y.mean().diff().iloc[-1] / 2
    assert fits["a0"].coefficients["old"]["estimate"] == pytest.approx(effect, abs=0.02)
    assert fits["a0"].n == pytest.approx(len(kept), abs=10)


@pytest.mark.parametrize(
    ("keys", "top", "said"),
    [
        ({}, {"columns": {"half": {"bounds": [-2, 3]}}}, "must declare the levels of 'sex'"),
        ({}, {"columns": {"sex": {"levels": ["f", "m"]}}}, "needs bounds for column 'half'"),
        ({}, {"derive": {"old": "age >= 50", "half": "y * 100"}}, "'half' is outside its bounds"),
        ({"formula": "half ~ pmax(half, 7)"}, {}, "has no known range"),
        ({"cluster": "old"}, {}, "not a derived one"),
    ],
)
def test_with_epsilon_what_has_no_proof_is_refused(keys, top, said):
    with pytest.raises(veilfit.VeilfitError, match=said):
        run(people(), {"formula": "half ~ old", "epsilon": 1} | keys, **PRIVATE | top)

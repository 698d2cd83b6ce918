import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort, from_r, staged

import veilfit
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.stage import Stage
from veilfit.common.errors import DataError, PlanError
from veilfit.data.table import Table
from veilfit.report.outline import outline

R = from_r("descriptive")["table1"]
LUNG = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
OF_LUNG = "sex ~ age + wt.loss + log(meal.cal) + status + C(ph.ecog) + I(pat.karno < 70)"


def run(rows, formula, sites=3, **keys):
    frames = {f"s{site}": rows.iloc[site::sites] for site in range(sites)}
    return staged(frames, "table1", formula, scheme="masks", **keys).run()


def table1(*arguments, **keys):
    return run(*arguments, **keys)["analyses"]["fit"]


@pytest.mark.parametrize(
    ("name", "formula"), [("lung", OF_LUNG), ("flchain", "C(sample.yr) ~ kappa + creatinine + sex")]
)
def test_every_figure_equals_r(name, formula):
    rows = LUNG if name == "lung" else pd.read_csv(DATA / "flchain.csv")
    fit = table1(rows, formula, min_cell=1)
    assert list(fit["variables"]) == list(R[name]) and not fit["warnings"]
    for variable, want in zip(fit["variables"].values(), R[name].values(), strict=True):
        assert variable["smd"] == pytest.approx(want["smd"], rel=1e-9)
        for group, expected in want["groups"].items():
            got = variable["groups"][group]
            if variable["kind"] == "number":
                assert got == pytest.approx(expected, rel=1e-8)
                continue
            present = sum(expected.values())
            assert got["counts"] == expected
            assert got["missing"] == fit["groups"][group] - present
            assert got["percent"] == pytest.approx(
                {k: 100 * n / present for k, n in expected.items()}
            )


@pytest.mark.parametrize("rows", [5, 6, 7, 8, 501])
def test_quartiles_of_awkward_columns_are_within_their_resolution(rows):
    rng = np.random.default_rng(rows)
    normal = rng.normal(size=rows)
    exact = {
        "whole": rng.integers(-50, 5000, rows),
        "cents": np.exp(3 * normal).round(2),
        "constant": np.full(rows, 7),
    }
    frame = pd.DataFrame(exact).assign(
        skewed=np.exp(6 * normal),
        outlier=np.append(normal[1:], 1e14),
        tiny=normal * 1e-12,
        far=1e9 + normal,
        mostly_zero=np.where(np.arange(rows) % 2 == 0, 0, np.exp(normal)),
    )
    result = run(frame, "~ .", min_cell=1)
    for name, variable in result["analyses"]["fit"]["variables"].items():
        got = [variable["groups"]["all"][key] for key in ("q1", "median", "q3")]
        want = np.quantile(frame[name], [0.25, 0.5, 0.75])
        assert got == pytest.approx(want, rel=1e-15, abs=variable["resolution"]), name
        assert got == pytest.approx(want, rel=1e-6, abs=0), name
        assert name not in exact or variable["resolution"] == 0


def test_whole_numbers_take_few_rounds_and_levels_take_one():
    assert run(LUNG, "sex ~ age + ph.karno + wt.loss")["rounds"] <= 6
    assert run(LUNG, "sex ~ status")["rounds"] == 3


def test_row_order_sites_and_unit_change_nothing():
    fit = table1(LUNG, OF_LUNG, min_cell=1)
    changed = LUNG.sample(frac=1, random_state=1).assign(age=lambda rows: rows.age * np.pi * 1e-7)
    for name, variable in table1(changed, OF_LUNG, sites=5, min_cell=1)["variables"].items():
        want = fit["variables"][name]
        assert variable["smd"] == pytest.approx(want["smd"])
        for group, figures in variable["groups"].items():
            for key, value in figures.items():
                unit = np.pi * 1e-7 if name == "age" and key not in ("n", "missing") else 1
                expected = want["groups"][group][key]
                assert value == pytest.approx(expected if unit == 1 else expected * unit)


def test_zeros_and_ones_are_levels_even_if_undeclared():
    rows = pd.DataFrame({"x": [1] * 2 + [0] * 28, "y": [1] * 10 + [0] * 20})
    plan = single_analysis_plan("table1", {"formula": "~ x + y", "scheme": "masks"})
    tables = [Table(f"s{site}", rows.iloc[site::3]) for site in range(3)]
    variables = Stage(plan, tables).run()["analyses"]["fit"]["variables"]
    assert variables["x"]["groups"]["all"]["counts"] == {"0": None, "1": None}
    assert variables["y"]["groups"]["all"]["counts"] == {"0": 20, "1": 10}


def test_a_small_level_is_withheld_and_the_gate_does_not_count_it():
    fit = table1(LUNG, "sex ~ C(ph.ecog)")
    ecog = fit["variables"]["ph.ecog"]
    assert ecog["groups"]["all"]["counts"] == {"0": 63, "1": 113, "2": None, "3": None}
    assert ecog["groups"]["2"]["counts"] == {"0": 27, "1": 42, "2": 21, "3": 0}
    assert ecog["smd"] is None and "ph.ecog are withheld" in fit["warnings"][0]
    # Rows, two counts of rows left out, the sites with the variable, and the groups' sizes.
    assert fit["opened"][1]["slots"] <= 6


def test_a_columns_mean_does_not_give_back_its_small_level():
    variables = table1(LUNG, "sex ~ ph.ecog + C(ph.ecog) + age")["variables"]
    assert all(set(group.values()) == {None} for group in variables["ph.ecog"]["groups"].values())
    assert variables["C(ph.ecog)"]["groups"]["all"]["counts"]["0"] == 63
    assert variables["age"]["smd"] > 0


def test_a_small_group_is_withheld_with_another():
    fit = table1(LUNG, "C(ph.ecog) ~ age + sex")
    assert fit["groups"] == {"all": 226, "0": 63, "1": 113, "2": None, "3": None}
    age = fit["variables"]["age"]
    assert set(age["groups"]["2"].values()) == set(age["groups"]["3"].values()) == {None}
    assert age["smd"] is None and age["groups"]["all"]["n"] == 226


def test_a_number_that_few_in_a_group_have_is_withheld_there_and_overall():
    rows = LUNG.assign(age=LUNG.age.where((LUNG.sex == 1) | (LUNG.age > 76)), blank=np.nan)
    variables = table1(rows, "sex ~ age + blank")["variables"]
    groups = variables["age"]["groups"]
    assert set(groups["2"].values()) == set(groups["all"].values()) == {None}
    assert groups["1"]["n"] == 137
    assert variables["blank"]["groups"]["all"]["missing"] == 227


def test_a_variable_that_one_site_holds_is_refused():
    rows = LUNG.assign(age=LUNG.age.where(np.arange(len(LUNG)) % 3 == 0))
    assert "fewer have any value of age" in table1(rows, "~ age + sex")["refused"]


@pytest.mark.parametrize(
    ("formula", "says"),
    [
        ("~ x * z", "no interaction"),
        ("~ 1", "group ~"),
        ("Surv(time, event) ~ x", "group ~"),
        ("~ rcs(x, 1, 2, 3)", "no spline"),
        ("C(x) ~ z", "100 groups"),
    ],
)
def test_a_plan_that_gives_no_table_is_refused(formula, says):
    with pytest.raises(PlanError, match=says):
        staged(cohort(), "table1", formula)


def test_a_term_that_is_not_finite_is_not_taken_as_missing():
    with pytest.raises(DataError, match=r"log\(wt.loss\) is"):
        table1(LUNG, "~ log(wt.loss)")


def two_arms(first, second):
    return pd.DataFrame({"arm": ["a"] * len(first) + ["b"] * len(second), "x": [*first, *second]})


def figures_of(rows, **keys):
    """A rehearsal would draft two values as levels, and a real study has no such help."""
    keys = {"formula": "arm ~ x", "columns": {"arm": {"levels": ["a", "b"]}}, **keys}
    plan = single_analysis_plan("table1", keys | {"scheme": "masks"})
    tables = [Table(f"s{site}", rows.iloc[site::3]) for site in range(3)]
    fit = Stage(plan, tables).run()["analyses"]["fit"]
    return fit["variables"]["x"]["groups"], " ".join(fit["warnings"])


@pytest.mark.parametrize(
    ("rows", "shown"),
    [(6, ""), (9, ""), (10, "median"), (17, "median"), (18, "q1 median q3"), (21, "q1 median q3")],
)
def test_a_quartile_has_min_cell_people_on_each_side(rows, shown):
    values = np.arange(rows) ** 2
    groups, warnings = figures_of(two_arms(values, range(100, 130)))
    for name, share in ("q1", 0.25), ("median", 0.5), ("q3", 0.75):
        want = np.quantile(values, share)
        assert groups["a"][name] == (want if name in shown else None)
        assert (min((values < want).sum(), (values > want).sum()) >= 5) == (name in shown)
    assert groups["a"]["mean"] == pytest.approx(values.mean())
    assert ("on one side" in warnings) == ("q1" not in shown)


@pytest.mark.parametrize(
    ("values", "counts"),
    [
        ([0, 1, 2], [30, 20, 1]),
        ([0, 1, 2], [95, 10, 1]),
        ([1, 2, 3], [20, 2, 20]),
        ([2.5, 10, 40, 1000], [3, 20, 20, 20]),
        (np.log([2, 3, 5]), [4, 9, 9]),
        ([15, 9], [40, 1]),
        ([0, 47_000.5], [6, 1]),
        ([0, 11, 12, 13, 14], [40, 1, 1, 1, 1]),
    ],
)
def test_the_mean_and_sd_of_a_few_values_give_back_no_small_count(values, counts):
    few, varied = np.repeat(values, counts), np.arange(30) + 0.5
    groups, warnings = figures_of(two_arms(few, varied))
    for name in "a", "all":
        assert groups[name]["mean"] is groups[name]["sd"] is groups[name]["median"] is None
    assert groups["b"]["mean"] == 15 and groups["a"]["n"] == len(few) and "few values" in warnings

    common = np.repeat(values, np.maximum(counts, 5))
    groups, _ = figures_of(two_arms(common, varied))
    assert groups["a"]["sd"] == pytest.approx(common.std(ddof=1)) and groups["all"]["mean"]


def test_a_small_missing_count_is_withheld_with_all_that_gives_it_back():
    # Four women and ten men have no wt.loss, and one man has no ph.ecog.
    fit = table1(LUNG, "sex ~ wt.loss + C(ph.ecog > 0) + age")
    weight, ecog, age = (variable["groups"] for variable in fit["variables"].values())
    assert weight["2"]["missing"] is weight["2"]["n"] is None
    assert sum(group["missing"] is None for group in weight.values()) >= 2
    assert ecog["2"]["missing"] == 0 and ecog["2"]["percent"]["TRUE"] == pytest.approx(70)
    for group in ecog["1"], ecog["all"]:
        assert group["missing"] is None and None in group["counts"].values()
        assert set(group["percent"].values()) == {None}
    assert age["all"]["mean"] == pytest.approx(LUNG.age.mean(), rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_a_means_digits_do_not_give_back_its_denominator(seed):
    values = np.random.default_rng(seed).normal(60, 10, 200).round()
    values[: 1 + seed] = np.nan
    groups, _ = figures_of(two_arms(values[:80], values[80:]))
    shown, known = groups["a"], values[1 + seed : 80]
    # The SD is about 10, so steps are 0.2: whatever the count, some whole sum would round to this.
    for key, exact in ("mean", known.mean()), ("sd", known.std(ddof=1)):
        assert shown[key] == pytest.approx(round(exact * 5) / 5)
    for key, share in ("q1", 0.25), ("median", 0.5), ("q3", 0.75):
        assert shown[key] == round(np.quantile(known, share))
    assert groups["all"]["mean"] == pytest.approx(np.nanmean(values), abs=0.05)
    assert groups["all"]["mean"] == round(groups["all"]["mean"], 2)
    assert groups["b"]["mean"] == pytest.approx(values[80:].mean(), rel=1e-12)


def test_whether_a_quartile_is_shown_tells_no_missing_count():
    for missing in 1, 2, 4:
        groups, _ = figures_of(two_arms([np.nan] * missing + [*range(19 - missing)], range(30)))
        assert groups["a"]["q1"] is None and groups["a"]["median"] is not None


def test_a_number_stays_beside_its_bands_though_one_person_misses_it():
    rows = LUNG.assign(age=LUNG.age.where(LUNG.index != LUNG.index[0]))
    age, old = table1(rows, "sex ~ age + I(age > 65)")["variables"].values()
    assert age["groups"]["1"]["mean"] and age["groups"]["1"]["missing"] is None
    assert old["groups"]["2"]["counts"]["TRUE"] == (rows.age[rows.sex == 2] > 65).sum()


def test_a_few_rows_without_a_group_are_not_counted_out():
    rows = LUNG.assign(sex=LUNG.sex.where(np.arange(len(LUNG)) > 1))
    result = run(rows, "sex ~ age")
    assert result["analyses"]["fit"]["left_out"] is None
    sizes = next(t for part in outline(result) for t in part.tables if t.key == "rows")
    assert sizes.rows[0][1:] == ["225", "withheld"]
    assert table1(rows, "sex ~ age", min_cell=2)["left_out"] == 2


def test_an_infinite_difference_is_said_in_every_output():
    rows = two_arms(["oral"] * 18, ["drip"] * 18).assign(age=range(36), site=np.arange(36) % 3)
    with pytest.warns(UserWarning, match="difference of x is infinite"):
        fit = veilfit.rehearse(rows, "site", scheme="masks").table1("arm ~ x + age")
    assert fit.variables["x"]["smd"] is None and fit.variables["x"]["smd_infinite"]
    assert fit.summary().loc[("x", "smd", ""), "all"] == np.inf
    assert "infinite" in next(line for line in str(fit).splitlines() if line.lstrip()[:2] == "x ")
    assert [text.get_text() for text in fit.plot().texts] == ["infinite"]

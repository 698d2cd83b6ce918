"""Which cells are one level, which columns are categories, and in what order."""

import numpy as np
import pandas as pd
import pytest

import veilfit
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.stage import Stage
from veilfit.common.errors import DataError, PlanError
from veilfit.data import cells
from veilfit.data.sites import site_tables
from veilfit.display.labels import Labels
from veilfit.plan.columns import Column


@pytest.fixture
def drafted(export):
    """The categories of g, given each site's cells in a text file. Every cell must fit them."""

    def draft(*sites, formula="y ~ g", model="linear", site_map=None, **keys):
        paths = []
        for number, held in enumerate(sites * 3 if len(sites) == 1 else sites):
            rows = "".join(f'{row % 3},"{cell}"\n' for row, cell in enumerate(held))
            paths.append(export.write(f"y,g\n{rows}", f"s{number}.csv"))
        plan = single_analysis_plan(model, {"formula": formula, "scheme": "masks", **keys})
        found = site_tables(paths, None, site_map and export.write(site_map, "map.toml"), plan)
        completed = found.complete(plan)
        Stage(completed, found.tables)
        return completed.columns.get("g", Column()).categories

    return draft


@pytest.mark.parametrize(
    ("held", "levels"),
    [
        (["042", "0042", "V10", "V10", "E84"], ["0042", "042", "E84", "V10"]),
        (["250.1", "250.10", "V10", "V10", "V10"], ["250.1", "250.10", "V10"]),
        (["Male", "male", "male", "female"], ["female", "male"]),
        (["\uff4d\uff41\uff4e", "man", "man", "woman"], ["man", "woman"]),
        (["BB", "Bb", "bb"], ["BB", "Bb", "bb"]),
        (["AA", "Aa", "aa", "untyped"], ["AA", "Aa", "aa", "untyped"]),
        (["II", "II", "Ii", "I"], ["I", "II"]),
        (["no", "yes", "."], ["no", "yes"]),
        (["-", "+", "++"], ["+", "++", "-"]),
        (["Inf", "Inf", "Inf", "Ant", "Lat"], ["Ant", "Inf", "Lat"]),
        (["True", "True", "False", "Unsure"], ["False", "True", "Unsure"]),
        (["<=20", ">50", "21-50"], ["21-50", "<=20", ">50"]),
        (["<=20", ">20"], ["<=20", ">20"]),
        (["0", "1-5", ">5"], [0, "1-5", ">5"]),
        (["0%", "0%", "0%", "1-49%", ">=50%"], ["0%", "1-49%", ">=50%"]),
        (["0", "I", "II", "III"], [0, "I", "II", "III"]),
        (["10 mg", "20 mg"], ["10 mg", "20 mg"]),
        (["1:16", "1:32"], ["1:16", "1:32"]),
    ],
)
def test_drafted_levels(drafted, held, levels):
    assert drafted(held) == levels


@pytest.mark.parametrize(
    ("held", "message"),
    [
        (["25%", "30%", "<10%"], "'25%'.*confirmed = true"),
        (["$5", "$7"], r"needs numbers, but holds '\$5'"),
        (["<5", "<5", "<5", "7", "8"], "needs numbers, but holds '<5'"),
        (["ND"] * 20 + [n + 0.5 for n in range(15)], "needs numbers, but holds 'ND'"),
        ([f"{n} kg" for n in range(60, 80)], "needs numbers, but holds '60 kg'"),
        *(([day], "A date") for day in ["2021-09-10", "1/2/21", "01.02.2021 14:30", "05JAN2020"]),
        *(([month], "A date") for month in ["2021-09", "09/2021", "Sep 2021"]),
        *((["f", "m", blank], "list it under missing") for blank in ["NULL", "#N/A", "?", ".a"]),
        (["f", "m", "f", "1", "2"], r"codes \(1, 2\) and words \(f, m\)"),
    ],
)
def test_what_is_no_level(drafted, held, message):
    with pytest.raises(DataError, match=message):
        drafted(held)


def test_confirmed_percentages_are_numbers(export):
    assert export.x("y;x\n1;25%\n2;7,5 %\n3;4\n", "columns.x.confirmed = true") == [25, 7.5, 4]


def test_anything_in_c_is_a_category(drafted):
    assert drafted(["1", "1", "2", "2", "3a", "3b"], formula="y ~ C(g)") == [1, 2, "3a", "3b"]
    assert drafted(["1", "2", "3", "1,2"], formula="y ~ C(g)") == [1, "1,2", 2, 3]
    assert drafted(["5%", "10%"], formula="y ~ C(g)") == ["10%", "5%"]
    assert drafted(["1", "1.0", "2"], formula="y ~ C(g)") == [1, 2]
    with pytest.raises(DataError, match=r"0042 and 042.*declare levels"):
        drafted(["042", "0042"], formula="y ~ C(g)")


def test_a_site_without_text_keeps_its_codes(drafted):
    text = ["V10", "V10", "V10", "042"]
    assert drafted(text, text, ["0042"]) == ["0042", "042", "V10"]


@pytest.mark.parametrize(
    ("levels", "held", "expected"),
    [
        (["BB", "Bb", "bb"], ["bb", "BB", "Bb"], [2, 0, 1]),
        (["042", "0042"], ["0042"], [1]),
        (["3.1", "3.10"], ["3.10"], [1]),
        (["1,2", "1,3"], ["1,3"], [1]),
        (["01", "02"], ["2"], [1]),
        (["male", "female"], ["FEMALE"], [1]),
        ([1, 2.5, "placebo"], ["1.0", "2.50"], [0, 1]),
        ([1, "NA"], ["1", "NA"], [0, 1]),
        ([".", "a"], [".", "a"], [0, 1]),
        (["BB", "Bb"], ["bb"], None),
        (["042", "V10"], ["0042"], None),
        ([42, "V10"], ["042"], None),
    ],
)
def test_declared_levels(export, levels, held, expected):
    path = export.write("y;x\n" + "".join(f"1;{cell}\n" for cell in held))
    table = export.table(path, columns={"x": {"levels": levels}})
    if expected is None:
        with pytest.raises(DataError, match="allows only"):
            cells.codes(table, "x", Column(levels=levels))
    else:
        assert cells.codes(table, "x", Column(levels=levels)).tolist() == expected


@pytest.mark.parametrize("levels", [[1, 1.0], [1, "01"], ["a", " a"]])
def test_a_level_may_not_be_listed_twice(levels):
    with pytest.raises(PlanError, match="twice"):
        single_analysis_plan("linear", {"formula": "y ~ g", "columns": {"g": {"levels": levels}}})


def test_a_comparison_and_a_label_find_their_own_genotype():
    data = pd.DataFrame({"g": ["BB", "Bb", "bb"] * 30, "y": [1, 2, 7, 3, 2, 9] * 15})
    sites = [data[start : start + 30] for start in (0, 30, 60)]
    columns = {"g": {"levels": ["BB", "Bb", "bb"], "labels": ["Wild", "Carrier", "Affected"]}}
    study = veilfit.rehearse(sites, scheme="masks")
    fit = study.linear('y ~ I(g == "bb")', columns=columns)
    assert fit.coefficients['I(g == "bb")']["estimate"] == pytest.approx(8 - 2)
    assert [Labels(columns).level("g", level) for level in ("BB", "Bb")] == ["Wild", "Carrier"]


def test_a_map_keeps_codes_apart(export):
    site_map = "columns.x.codes = { BB = 2, Bb = 1, bb = 0, 042 = 3 }"
    assert export.x("y,x\n1,bb\n2,BB\n3,Bb\n4,042\n5,0042\n", site_map) == [0, 2, 1, 3, 42]


@pytest.mark.parametrize("third", [["1", "2"], ["F", "M"]])
def test_sites_that_code_a_column_in_two_ways(drafted, third):
    sites = ["female", "male"], ["female", "male"], third
    with pytest.raises(DataError, match=r"'g' holds.*map file"):
        drafted(*sites)
    site_map = f'columns.g.codes = {{ {third[0]} = "female", {third[1]} = "male" }}'
    assert drafted(*sites, site_map=site_map) == ["female", "male"]


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "I(g == 1) ~ y"])
def test_sites_that_count_from_0_and_from_1(drafted, formula):
    with pytest.raises(DataError, match="0 and 1 at site 's0', and 1 and 2 at site 's2'"):
        drafted([0, 1] * 10, [0, 1] * 10, [1, 2] * 10, formula=formula)
    drafted([0, 1] * 10, [0, 1, 2], [1, 2] * 10, formula=formula)


def test_levels_may_lie_within_sites(drafted):
    assert len(drafted(["a", "b"], ["c", "d"], ["e", "f"])) == 6


def test_sites_whose_names_are_equal_as_numbers(export):
    path = export.write("s,y\n3.1,1\n3.10,2\n007,3\n7,4\n7.0,5\n")
    sites = site_tables(path, "s").tables
    assert {table.site: table.row_count for table in sites} == {
        "3.1": 1,
        "3.10": 1,
        "007": 1,
        "7": 2,
    }


@pytest.mark.parametrize(
    "levels", [["no", "Yes"], ["N", "Y"], ["alive", "dead"], ["0_no", "1_yes"], ["no pain", "pain"]]
)
def test_an_outcome_whose_event_is_plain(drafted, levels):
    assert drafted(levels[::-1], formula="g ~ y", model="logistic") == levels


@pytest.mark.parametrize("levels", [["Checked", "Unchecked"], ["died", "survived"], ["ja", "nein"]])
def test_the_alphabet_does_not_pick_a_doubtful_event(drafted, levels):
    with pytest.raises(DataError, match="declare its levels with the event second"):
        drafted(levels, formula="g ~ y", model="logistic")
    assert drafted(levels) == levels


@pytest.mark.parametrize("source", ["frame", "parquet"])
def test_a_stored_order_sets_the_reference_and_the_event(export, source):
    # Two by two: the odds of dying are 10 to 30 if mild, and 20 to 20 if critical.
    stage = pd.Categorical(["mild"] * 40 + ["critical"] * 40, ["mild", "unused", "critical"])
    fate = ["died"] * 10 + ["survived"] * 50 + ["died"] * 20
    data = pd.DataFrame({"stage": stage, "fate": pd.Categorical(fate, ["survived", "died"])})
    data["site"] = np.arange(80) % 3
    if source == "parquet":
        data.to_parquet(data := export.folder / "all.parquet", row_group_size=30)
    fit = veilfit.rehearse(data, site_column="site", scheme="masks").logistic("fate ~ stage")
    assert fit.coefficients["stage[critical]"]["estimate"] == pytest.approx(np.log(3))


def test_stored_orders_that_disagree_set_nothing():
    def site(*order):
        return pd.DataFrame({"y": [1, 2], "g": pd.Categorical(["died", "well"], order)})

    sites = site_tables([site("well", "died"), site("died", "well")], None)
    with pytest.raises(DataError, match="which is the event"):
        sites.complete(single_analysis_plan("logistic", {"formula": "g ~ y"}))

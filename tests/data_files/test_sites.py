"""A rehearsal's tables: splitting by site, drafting the dictionary, and `veilfit try --map`."""

import json

import numpy as np
import pandas as pd
import pytest
from support import cohort, veilfit

from veilfit.api.rehearsal import perform, single_analysis_plan
from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.digest import digest_of
from veilfit.data.sites import site_tables
from veilfit.data.table import Table


def drafted(frames, formula, **keys):
    sites = site_tables({name: pd.DataFrame(rows) for name, rows in frames.items()}, None)
    return sites, sites.complete(single_analysis_plan("linear", {"formula": formula, **keys}))


def test_a_split_agrees_with_groupby():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"site": rng.choice([*range(50), np.nan], 900), "x": rng.normal(size=900)})
    for frame in (rows, rows.sort_values("site")):
        sites = site_tables(frame, "Site")
        found = {t.site: cells.numbers(t, ["x"], {})[:, 0].tolist() for t in sites.tables}
        assert found == {f"{site:g}": part.x.tolist() for site, part in frame.groupby("site")}
        assert sites.notes == [
            f"Rows left out since they have no 'Site': {rows.site.isna().sum()}."
        ]


def test_rows_of_no_site_add_no_level():
    rows = pd.DataFrame({"site": ["a", " A", "b", ""], "y": 1, "g": ["p", "q", "q", "r"]})
    sites = site_tables(rows, "site")
    assert [table.row_count for table in sites.tables] == [2, 1]
    plan = sites.complete(single_analysis_plan("linear", {"formula": "y ~ ."}))
    assert plan.columns["g"].levels == ["p", "q"]


def test_spellings_of_a_header_or_level_become_the_commonest():
    frames = {
        "a": {"Y": [1, 2], "Sex": ["MALE", "Jose\u0301"]},
        "b": {"y": [3, 4], "sex": [" male", "José"]},
        "c": {"y": [5, 6], "sex": ["male", None]},
    }
    sites, plan = drafted(frames, "y ~ .")
    assert plan.analysis[0].predictors == ["sex"]
    assert plan.columns["sex"].levels == ["José", "male"]
    assert sites.tables[0].columns == ["y", "sex"]


def test_a_level_with_a_stray_full_stop_is_refused():
    sites, plan = drafted(
        {"a": {"y": 1, "g": ["m", "f"]}, "b": {"y": 1, "g": ["m", "m."]}}, "y ~ g"
    )
    with pytest.raises(DataError, match=r"'b', row 1: column 'g' holds 'm\.'"):
        cells.codes(sites.tables[1], "g", plan.columns["g"])


def test_two_values_are_found_beside_missing_codes_and_late_third_values():
    rows = {"y": range(99), "pair": [1, 2, 9] * 33, "late": [1, 2] * 49 + [3]}
    _, plan = drafted({"a": rows, "b": rows}, "y ~ pair + late", columns={"pair": {"missing": [9]}})
    assert {name: column.values for name, column in plan.columns.items()} == {"pair": [1, 2]}


def test_too_many_levels():
    rows = {"y": 1, "id": [f"p{i}" for i in range(1001)]}
    with pytest.raises(DataError, match="'id' has over 1,000 different values"):
        drafted({"a": rows, "b": rows}, "y ~ id")


def test_the_digest_follows_used_cells_and_not_their_types():
    def digest(**changes):
        rows = {"x": [1, 2], "g": ["a", None], "unused": [1, 2]} | changes
        return digest_of(Table("here", pd.DataFrame(rows)), ["x", "g"])

    assert digest() == digest(unused=[3, 4]) == digest(x=np.array([1.0, 2], object))
    changed = [{"x": [2, 1]}, {"x": [1, 2 + 1e-15]}, {"x": [1, None]}, {"g": ["a", "b"]}, {}]
    changed += [{"x": [1, 2**60]}, {"x": [1, 2**60 + 1]}]
    assert len({digest(**change) for change in changed}) == len(changed)


def test_maps_must_name_a_site():
    with pytest.raises(DataError, match="'nroth', but the tables are s0, s1, s2"):
        site_tables(cohort(), None, {"nroth": "map.toml"})


def test_three_systems_give_the_very_same_fit(export):
    frames = cohort()
    formula = "Surv(time, event) ~ x + z"
    local = frames["s0"].rename(columns={"x": "Wert"}).replace({"event": {0: "nein", 1: "ja"}})
    local.to_csv(export.folder / "s0.csv", sep=";", decimal=",", encoding="utf-16")
    frames["s1"].to_parquet(export.folder / "s1.parquet")
    frames["s2"].to_stata(export.folder / "s2.dta")
    export.write('[columns]\nx = "Wert"\nevent.codes = { nein = 0, ja = 1 }', "s0.toml")
    arguments = ["s0.csv", "s1.parquet", "s2.dta", "--map", "s0=s0.toml", "--json"]
    run = veilfit("try", "--model", "cox", "--formula", formula, *arguments, cwd=export.folder)
    sites = site_tables(frames, None)
    plan = sites.complete(single_analysis_plan("cox", {"formula": formula, "scheme": "masks"}))
    expected = perform(plan, sites)["analyses"]["fit"]["coefficients"]
    assert json.loads(run.stdout)["analyses"]["fit"]["coefficients"] == expected


@pytest.mark.parametrize("data", [None, np.zeros((3, 2)), {"a": {"y": [1]}}, [("a", "a.csv")]])
def test_data_of_another_type_is_refused(data):
    with pytest.raises(DataError, match="a path or a pandas DataFrame"):
        site_tables(data, "site")

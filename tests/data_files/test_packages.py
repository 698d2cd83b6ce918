"""Labels, missing codes and dates in the files of Stata, SPSS and SAS."""

import pandas as pd
import pyreadstat
import pytest

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.sites import site_tables
from veilfit.plan.columns import Column

WRITERS = {"dta": pyreadstat.write_dta, "sav": pyreadstat.write_sav, "xpt": pyreadstat.write_xport}
BLANK_IS_NO = 'columns.x.codes = { "" = 0 }'


def written(export, name, x, labels=None, **options):
    if labels:
        options["variable_value_labels"] = {"x": labels}
    rows = pd.DataFrame({"y": [float(row) for row in range(len(x))], "x": x})
    WRITERS[name[-3:]](rows, str(export.folder / name), **options)
    return export.folder / name


@pytest.mark.parametrize("declared_in", ["file", "map", "plan"])
def test_labels_on_missing_codes_do_not_change_how_the_others_are_read(export, declared_in):
    labels = {1: "10", 2: "20", 97: "Verweigert", 98: "Unbekannt", 99: "Entfällt"}
    ranges = {"x": [{"lo": 97, "hi": 99}]} if declared_in == "file" else None
    path = written(export, "a.sav", [1, 2, 98], labels, missing_ranges=ranges)
    site_map = "missing = [97, 98, 99]" if declared_in == "map" else None
    columns = {"x": {"missing": [97, 98, 99]}} if declared_in == "plan" else {}
    assert export.numbers(export.table(path, site_map=site_map, columns=columns)) == [10, 20, None]


def test_an_spss_missing_code_is_no_empty_cell(export):
    path = written(export, "a.sav", [1, None, 9], {9: "Refused"}, missing_ranges={"x": [9]})
    assert export.numbers(export.table(path, site_map=BLANK_IS_NO)) == [1, 0, None]
    named = export.table(path, site_map="columns.x.codes = { Refused = 2 }")
    assert export.numbers(named) == [1, None, 2]


def test_a_stata_missing_code_is_no_empty_cell(export):
    path = written(export, "a.dta", [1, None, "a"], missing_user_values={"x": ["a"]})
    assert export.numbers(export.table(path, site_map=BLANK_IS_NO)) == [1, 0, None]


def test_a_sas_missing_code_is_no_empty_cell(export):
    path = written(export, "a.xpt", [1, None, None])
    path.write_bytes(path.read_bytes().replace(b"." + bytes(7), b"R" + bytes(7), 1))
    assert export.numbers(export.table(path, site_map=BLANK_IS_NO)) == [1, None, 0]


def test_a_label_that_is_a_number_does_not_meet_a_code(export):
    labels = {1: "None", 2: "1", 3: "2", 4: "More"}
    table = export.table(written(export, "a.sav", [1, 2, 3, 4], labels))
    assert cells.codes(table, "x", Column(levels=list(labels.values()))).tolist() == [0, 1, 2, 3]


def completed(export, formula, *labels, site_map=None, **keys):
    paths = [written(export, f"s{n}.dta", list(own), own) for n, own in enumerate(labels)]
    plan = single_analysis_plan("logistic", {"formula": formula, **keys})
    maps = site_map and export.write(site_map, "map.toml")
    return site_tables(paths, None, maps, plan).complete(plan).columns["x"].categories


@pytest.mark.parametrize("other", [{0: "Yes", 1: "No"}, {1: "No", 2: "Yes"}, {0: "No", 1: "Lost"}])
def test_labels_that_disagree_between_sites(export, other):
    usual = {0: "No", 1: "Yes"}
    with pytest.raises(DataError, match="value labels of 'x' disagree"):
        completed(export, "y ~ I(x)", usual, usual, other)
    assert "No" in completed(export, "y ~ x", usual, usual, other)


def test_labels_in_two_languages_can_be_confirmed(export):
    labels = {0: "No", 1: "Yes"}, {0: "Nein", 1: "Ja"}
    assert completed(export, "x ~ y", *labels, site_map="columns.x.confirmed = true") == [0, 1]


def test_the_order_of_labels_sets_the_event(export):
    labels = {1: "Survived", 2: "Died"}
    assert completed(export, "x ~ y", labels, labels) == ["Survived", "Died"]


@pytest.mark.parametrize(
    ("name", "display", "number", "shown"),
    [
        ("a.dta", "%tdnn/dd/CCYY", 366, "1961-01-01"),
        ("a.dta", "%-td", 366, "1961-01-01"),
        ("a.dta", "%tcDDmonCCYY_HH:MM", 86_400_000, "1960-01-02"),
        ("a.dta", "%tw", 53, "1961-01-08"),
        ("a.dta", "%tm", 721, "2020-02-01"),
        ("a.dta", "%tq", -1, "1959-10-01"),
        ("a.dta", "%td", 1e30, ""),
        ("a.sav", "MOYR8", 86_400, "1582-10-15"),
        ("a.sav", "JDATE7", 86_400, "1582-10-15"),
        ("a.xpt", "MONYY7.", 366, "1961-01-01"),
        ("a.xpt", "DDMMYYP10.", 366, "1961-01-01"),
        ("a.xpt", "E8601DT19.", 86_400, "1960-01-02"),
        ("a.xpt", "HHMM5.", 3600, "0 days 01"),
    ],
)
def test_a_date_in_any_format_is_no_number(export, name, display, number, shown):
    path = written(export, name, [float(number), None], variable_format={"x": display})
    with pytest.raises(
        DataError, match=f"row 1: column 'x' needs numbers, but holds '{shown}.*date"
    ):
        export.numbers(export.table(path))


@pytest.mark.parametrize(("name", "display"), [("a.dta", "%ty"), ("a.xpt", "YEARGRP4.")])
def test_a_year_is_a_number(export, name, display):
    path = written(export, name, [2020.0], variable_format={"x": display})
    assert export.numbers(export.table(path)) == [2020]


@pytest.mark.parametrize("version", [5, 8])
def test_a_transport_file_holds_one_whole_data_set(export, version):
    rows = pd.DataFrame({"y": range(1, 34), "x": 2.0, "z": 3.0})
    pyreadstat.write_xport(rows, str(path := export.folder / "a.xpt"), file_format_version=version)
    whole = path.read_bytes()
    assert export.table(path).row_count == 33
    # Three records describe the library, and the rest is the data set.
    with pytest.raises(DataError, match="holds 2 data sets"):
        export.table(export.write(whole + whole[240:], "a.xpt"))
    for cut in (100, 160):
        with pytest.raises(DataError, match="ends in the middle"):
            export.table(export.write(whole[:-cut], "a.xpt"))


@pytest.mark.parametrize("name", ["a.dta", "a.sav"])
def test_a_file_that_is_half_copied(export, name):
    whole = written(export, name, [1.5] * 500).read_bytes()
    with pytest.raises(DataError, match="cannot read"):
        export.table(export.write(whole[:-1600], name))


@pytest.mark.parametrize(
    ("encoding", "word"), [("EUC-KR", "남성"), ("Shift_JIS", "男性"), ("latin-1", "Mädl")]
)
def test_a_stated_encoding(export, encoding, word):
    path = export.folder / "a.dta"
    pd.DataFrame({"y": [1], "x": ["@@@@"]}).to_stata(path, write_index=False, version=114)
    path.write_bytes(path.read_bytes().replace(b"@@@@", word.encode(encoding)))
    assert export.table(path, site_map=f'encoding = "{encoding}"').column("x").tolist() == [word]

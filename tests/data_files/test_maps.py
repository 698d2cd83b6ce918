"""A steward's map from local names and codes to the plan's."""

import pytest

from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.plan.columns import Column

EXPORT = "Ergebnis;Alter;Geschlecht;x;Raucher\n1;61,5;W;7;ja\n2;-9;m;8;\n3;.;9;9;ja\n"
MAP = """
format = 1
missing = ["."]

[columns]
y = "Ergebnis"
x = { name = "alter", missing = [-9] }
sex = { name = "Geschlecht", codes = { m = "male", w = "female" }, missing = [9] }
smokes = { name = "Raucher", codes = { ja = 1, "" = 0 } }
"""


@pytest.mark.parametrize("formula", ["y ~ x + sex + smokes", "y ~ .", None])
def test_names_codes_and_missing_values(export, formula):
    table = export.table(export.write(EXPORT), formula, MAP)
    assert table.columns == ["y", "x", "sex", "smokes"]
    assert export.numbers(table) == [61.5, None, None]
    assert export.numbers(table, "smokes") == [1, 0, 1]
    sex = cells.codes(table, "sex", Column(levels=["male", "female"]))
    assert sex.tolist() == [1, 0, cells.MISSING]


def test_names_and_codes_can_swap(export):
    swap = '[columns]\ny = "x"\nx = { name = "y", codes = { 1 = 2, 2 = 1 } }'
    assert export.x("y,x\n1,7\n2.0,8\n3,9\n", swap) == [2, 1, 3]


def test_an_exact_name_settles_headers_that_differ_in_case(export):
    assert export.x("y,x,X\n1,2,3\n", '[columns]\nx = "X"') == [3]


def test_messages_give_both_names(export):
    with pytest.raises(DataError, match=r"line 2: column 'x' \(here 'Alter'\)"):
        export.x("y,Alter\n1,alt\n", '[columns]\nx = "Alter"')


def test_one_map_serves_plans_that_use_part_of_it(export):
    assert export.x("y,x\n1,2\n", '[columns]\nbmi = "BMI_2020"') == [2]


@pytest.mark.parametrize(
    ("site_map", "message"),
    [
        ("format = 2", "Upgrade"),
        ("seperator = ';'", "Did you mean 'separator'"),
        ("decimal = 'comma'", "decimal should be"),
        ("encoding = 'ansi-ish'", "unknown"),
        ("encoding = 'zip'", "unknown"),
        ("separator = ';;'", "separator"),
        ("x = [", "not valid TOML"),
        ("[columns]\nx = 'Altr'", "Did you mean 'Alter'"),
        ("[columns]\nwt.loss = 'Alter'", "quotes"),
        ("[columns]\nx = { codes = { 1 = 2 }, missing = [1.0] }", "twice"),
        ("[columns]\nx = 'x'\ndecimal = ','", "above"),
        ("query = 'select 1'", "the data is a file"),
        ("header_line = 9", "empty from header_line on"),
    ],
)
def test_bad_maps(export, site_map, message):
    with pytest.raises(DataError, match=message):
        export.x("y,x,Alter\n1,2,3\n", site_map)


def test_a_column_is_confirmed_by_the_plans_name(export):
    site_map = '[columns]\nx = { name = "Alter", confirmed = true }'
    table = export.table(export.write(EXPORT), "Ergebnis ~ x", site_map)
    assert table.confirmed("x")
    assert not table.confirmed("Ergebnis")

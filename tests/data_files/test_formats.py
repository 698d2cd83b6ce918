"""Workbooks, Parquet, Stata, SPSS and SAS, written by other libraries than the one that reads."""

from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common.errors import DataError
from veilfit.data import cells
from veilfit.data.draft import complete_plan
from veilfit.plan.columns import Column

ROWS = pd.DataFrame({"Y": [1, 2, 3], "x": [0.125, np.nan, 0], "sex": ["f", "M ", ""], "name": "n"})
WRITERS = {
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "dta": lambda rows, path: rows.to_stata(path, write_index=False),
    "sav": lambda rows, path: pyreadstat.write_sav(rows, str(path)),
    "xpt": lambda rows, path: pyreadstat.write_xport(rows, str(path)),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_each_format_gives_the_plans_columns(export, ending):
    WRITERS[ending](ROWS, path := export.folder / f"sïte.{ending}")
    table = export.table(path, "y ~ x + sex")
    assert table.columns == ["y", "x", "sex"]
    assert export.numbers(table) == [0.125, None, 0]
    assert cells.codes(table, "sex", Column(levels=["m", "f"])).tolist() == [1, 0, cells.MISSING]
    with pytest.raises(DataError, match="no column 'a'"):
        export.table(path, "a ~ b").positions(["a"])


@pytest.mark.parametrize("ending", WRITERS)
def test_a_table_without_rows(export, ending):
    WRITERS[ending](ROWS[["Y", "x"]].iloc[:0], path := export.folder / f"site.{ending}")
    assert export.numbers(export.table(path)) == []


@pytest.mark.parametrize("ending", [*WRITERS, "xls", "sas7bdat"])
def test_broken_files(export, ending):
    with pytest.raises(DataError, match="is empty"):
        export.table(export.write(b"", f"site.{ending}"))
    with pytest.raises(DataError, match="cannot read"):
        export.table(export.write("y,x\n1,2\n" * 99, f"site.{ending}"))
    with pytest.raises(DataError, match="cannot read"):
        export.table(export.folder / f"absent.{ending}")


@pytest.mark.parametrize("ending", ["parquet", "dta"])
def test_single_precision_reads_as_it_was_typed(export, ending):
    rows = pd.DataFrame({"y": [1, 2], "x": np.float32([0.2, np.nan])})
    WRITERS[ending](rows, path := export.folder / f"site.{ending}")
    assert export.numbers(export.table(path)) == [0.2, None]


def test_parquet_types(export):
    rows = pd.DataFrame(
        {
            "y": [Decimal("0.1"), None],
            "x": pd.array([True, None], "boolean"),
            "g": pd.Categorical([None, "b"]),
            "day": pd.to_datetime(["2020-01-02", None]),
            "id": pd.array([2**60 + 1, None], "Int64"),
        }
    )
    rows.to_parquet(path := export.folder / "site.parquet")
    table = export.table(path, None)
    assert (export.numbers(table, "y"), export.numbers(table)) == ([0.1, None], [1, None])
    assert cells.codes(table, "g", Column(levels=["a", "b"])).tolist() == [cells.MISSING, 1]
    assert table.column("id").iloc[0] == str(2**60 + 1)
    with pytest.raises(DataError, match="row 1: column 'day' needs numbers"):
        export.numbers(table, "day")


def workbook(export, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path := export.folder / "site.xlsx")
    return path


@pytest.mark.parametrize("formula", ["y ~ x", None])
def test_the_table_is_found_among_sheets_and_titles(export, formula):
    table = [[None], ["Export"], [None, "y", "x"], [None, 1, 1.234], [None], [None, 2, "2,5"]]
    found = export.table(workbook(export, Notes=[["Read me"]], Data=table), formula)
    assert export.numbers(found) == [1.234, 2.5]
    assert found.frame.index.tolist() == [4, 6]


def test_two_likely_sheets_need_the_option(export):
    path = workbook(export, May=[["y", "x"], [1, 2]], June=[["y", "x"], [3, 4]])
    with pytest.raises(DataError, match=r"'May', 'June'.*Set sheet"):
        export.table(path)
    assert export.numbers(export.table(path, site_map='sheet = "june"')) == [4]
    with pytest.raises(DataError, match="Its sheets are May, June"):
        export.table(path, site_map='sheet = "July"')


@pytest.fixture(params=["dta", "sav"])
def labelled(export, request):
    rows = pd.DataFrame({"y": [1, 2, 2], "sex": [2, 1, 1], "dose": [1, 2, 1], "age": [50, 999, 60]})
    labels = {
        "y": {1: "alive", 2: "dead"},
        "sex": {1: "Male", 2: "Female"},
        "dose": {1: "10", 2: "50"},
        "age": {999: "unknown"},
    }
    path = export.folder / f"site.{request.param}"
    getattr(pyreadstat, f"write_{request.param}")(rows, str(path), variable_value_labels=labels)
    return path


def test_a_plan_may_name_codes_or_labels(export, labelled):
    table = export.table(labelled, None)
    assert cells.codes(table, "sex", Column(levels=[1, 2])).tolist() == [1, 0, 0]
    assert cells.codes(table, "sex", Column(levels=["female", "male"])).tolist() == [0, 1, 1]
    for code in (999, "Unknown"):
        assert np.isnan(cells.numbers(table, ["age"], {"age": Column(missing=[code])})[1, 0])


def test_labels_that_are_numbers_are_the_values(export, labelled):
    assert export.numbers(export.table(labelled, None), "dose") == [10, 50, 10]
    assert export.numbers(export.table(labelled, None, "labels = false"), "dose") == [1, 2, 1]


def test_a_draft_takes_labels_unless_codes_are_meant(export, labelled):
    def drafted(formula, *others):
        plan = single_analysis_plan("logistic", {"formula": formula})
        columns = complete_plan(plan, [export.table(labelled, None), *others]).columns
        return {name: column.categories for name, column in columns.items()}

    assert drafted("y == 2 ~ sex + age") == {"y": [1, 2], "sex": ["Male", "Female"]}
    assert drafted('y == "dead" ~ log(sex)') == {"y": ["alive", "dead"], "sex": [1, 2]}
    coded = export.table(export.write("y,sex\n1,1\n2,2\n"), None)
    assert drafted("y == 2 ~ sex", coded)["sex"] == [1, 2]

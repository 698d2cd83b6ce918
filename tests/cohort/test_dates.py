"""Dates give the same days in every form that an export holds them."""

import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.common.errors import VeilfitError
from veilfit.data.read import read_site
from veilfit.parties.checking import check_draft
from veilfit.plan.files import plan_text

START = pd.to_datetime(["1967-11-15", "1968-02-01", "1999-12-31", "2020-02-29", "1931-05-05"])
END = pd.to_datetime(["1968-01-03", None, "2000-01-01", "2021-03-01", "1932-04-06"])
DATES = {"start": {"type": "date"}, "end": {"type": "date"}}
DAYS = "Derived 'days' = end - start: from 1 to 366, with a median of 49; 1 missing."
FIRST = "Dates in 'start': from 1931-05-05 to 2020-02-29, with a median of 1968-02-01; 0 missing."


def frame():
    return pd.DataFrame({"start": START, "end": END, "x": [1.5, 2, 7, 3, 4]})


def checked(source, mapping=None, columns=DATES, model="linear", formula="days ~ x", **keys):
    keys |= {"formula": formula, "columns": columns, "derive": {"days": "end - start"}}
    plan = single_analysis_plan(model, keys)
    return check_draft(plan, read_site(str(source), "north", plan, mapping))


def as_csv(tmp_path, form="%Y-%m-%d", mapping=None, **cells):
    rows = frame().assign(start=START.strftime(form), end=END.strftime(form))
    for name, cell in cells.items():
        rows.loc[2, name] = cell
    rows.to_csv(tmp_path / "north.csv", index=False)
    (tmp_path / "map.toml").write_text(f"[columns]\n{mapping or ''}")
    return tmp_path / "north.csv", tmp_path / "map.toml"


@pytest.mark.parametrize(
    "form",
    [
        *(
            "%Y-%m-%d",
            "%Y-%m-%d 23:59:59",
            "%Y-%m-%dT23:30:00.5-08:00",
            "%Y-%m-%dT00:10Z",
            "%Y/%m/%d",
        ),
        *("%Y%m%d", "%d.%m.%Y", "%d. %m. %Y", "%d/%m/%Y 14:05", "%m/%d/%Y 2:05 PM", "%m-%d-%Y"),
        *("%d%b%Y", "%d%b%Y:10:00:00", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", " %d.%m.%Y "),
    ],
)
def test_text_in_any_usual_form(tmp_path, form):
    found = checked(*as_csv(tmp_path, form))
    assert not found.problems and {FIRST, DAYS} <= set(found.cohort)


def test_seeded_days_survive_each_form():
    from veilfit.data.cohort import with_what_follows

    days = np.random.default_rng(3).integers(-25_000, 25_000, 500)
    stamps = pd.to_datetime(days, unit="D")
    for form in "%d/%m/%Y", "%m/%d/%Y", "%Y%m%d", "%d%b%Y":
        rows = pd.DataFrame({"start": stamps.strftime(form).str.upper()})
        assert with_what_follows(rows, {"columns": DATES}).start.tolist() == days.tolist()


def _database(rows, path):
    with closing(sqlite3.connect(path)) as connection:
        rows.to_sql("rows", connection, index=False)
    return f"sqlite:///{path}"


def _as_days(rows):
    return rows.assign(start=rows.start.dt.date, end=rows.end.dt.date.where(rows.end.notna(), None))


WRITERS = {
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "dta": lambda rows, path: rows.rename(columns={"end": "stop"}).to_stata(
        path, convert_dates={"start": "td", "stop": "tc"}
    ),
    "sav": lambda rows, path: pyreadstat.write_sav(rows, str(path)),
    "xpt": lambda rows, path: pyreadstat.write_xport(rows, str(path)),
    "parquet": lambda rows, path: _as_days(rows).to_parquet(path),
    # At midnight in Tokyo it is still the day before in UTC.
    "pq": lambda rows, path: rows.assign(start=START.tz_localize("Etc/GMT-9")).to_parquet(path),
    "db": _database,
}


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("columns", [DATES, {}], ids=["declared", "drafted"])
def test_the_dates_of_each_program(tmp_path, ending, columns):
    path = tmp_path / f"north.{ending}"
    source = WRITERS[ending](frame(), path) or path
    mapping = {"db": 'table = "rows"', "dta": 'columns = { end = "stop" }'}.get(ending, "")
    (tmp_path / "map.toml").write_text(mapping)
    found = checked(source, tmp_path / "map.toml", columns)
    assert not found.problems and {FIRST, DAYS} <= set(found.cohort)


def test_day_or_month_first_is_never_guessed(tmp_path):
    path = tmp_path / "north.csv"
    path.write_text(
        "start,end,x\n05/05/2020,05/05/2021,1\n01/02/2020,03/02/2020,2\n01/01/2020,04/04/2020,3\n"
    )
    problems = checked(path).problems
    assert len(problems) == 2
    assert "'north', line 3: column 'end'" in problems[0] and '"%d/%m/%Y"' in problems[0]
    for form, days in ("%d/%m/%Y", 2), ("%m/%d/%Y", 60):
        entries = [f'{name} = {{ date_format = "{form}" }}' for name in DATES]
        (tmp_path / "map.toml").write_text("\n".join(["[columns]", *entries]))
        assert f"from {days} to 365" in checked(path, tmp_path / "map.toml").cohort[-1]


@pytest.mark.parametrize(
    ("form", "cell", "said"),
    [
        ("%Y-%m-%d", "2021-02-29", "no day of the calendar"),
        ("%d.%m.%Y", "31.04.2020", "no day of the calendar"),
        ("%d.%m.%Y", "31.12.99", "two digits"),
        ("%d%b%Y", "31DEC99", "two digits"),
        ("%Y-%m-%d", "9999-12-31", "under missing"),
        ("%Y-%m-%d", "1900-01-01", "stands for no date"),
        ("%Y-%m-%d", "36525", "different origins"),
        ("%Y-%m-%d", "1999-12", "which is no date"),
        ("%Y-%m-%d", "unknown", "which is no date"),
    ],
)
def test_a_cell_that_is_no_date_is_named_with_its_line(tmp_path, form, cell, said):
    (problem,) = checked(*as_csv(tmp_path, form, start=cell)).problems
    assert problem.startswith("Site 'north', line 4: column 'start'") and said in problem
    found = checked(*as_csv(tmp_path, form, f'start = {{ missing = ["{cell}"] }}', start=cell))
    assert not found.problems and found.usable == {"fit": 3}


def test_a_column_in_both_orders_is_refused(tmp_path):
    problems = checked(*as_csv(tmp_path, "%d/%m/%Y", start="12/31/1999")).problems
    assert any("'start'" in said and "some months first" in said for said in problems)


def test_a_workbook_that_swapped_day_and_month_is_refused(tmp_path):
    rows = frame().assign(start=["15/11/1967", date(1968, 1, 2), "31/12/1999", "29/02/2020", None])
    rows.to_excel(tmp_path / "north.xlsx", index=False)
    (problem,) = checked(tmp_path / "north.xlsx").problems
    assert "swaps day and month" in problem


@pytest.mark.parametrize(("form", "said"), [("%d/%m/%y", "two digits"), ("%m/%Y", "needs the day")])
def test_a_format_must_give_the_whole_date(tmp_path, form, said):
    with pytest.raises(VeilfitError, match=said):
        checked(*as_csv(tmp_path, mapping=f'start = {{ date_format = "{form}" }}'))


def test_a_format_without_separators_gets_its_zero_back(tmp_path):
    entries = "\n".join(f'{name} = {{ date_format = "%d%m%Y" }}' for name in DATES)
    assert {FIRST, DAYS} <= set(checked(*as_csv(tmp_path, "%d%m%Y", entries)).cohort)


def test_bounds_are_dates_in_the_plan_and_in_the_message(tmp_path):
    columns = DATES | {"start": {"type": "date", "bounds": [date(1950, 1, 1), date(2020, 12, 31)]}}
    (problem,) = checked(*as_csv(tmp_path), columns).problems
    assert "line 6: column 'start' holds 1931-05-05" in problem
    assert "[1950-01-01, 2020-12-31]" in problem
    assert "1950-01-01" in plan_text(
        single_analysis_plan("linear", {"formula": "x ~ 1", "columns": columns})
    )


def test_an_end_before_its_start_stops_the_site_unless_it_is_excluded(tmp_path):
    source = as_csv(tmp_path, end="1999-12-01")
    keys = {"model": "cox", "formula": "Surv(days, x > 2) ~ x"}
    (problem,) = checked(*source, **keys).problems
    assert "line 4: the end time days is -30" in problem and "'end' or 'start'" in problem
    assert not checked(*source, **keys, subset="days >= 0").problems
    assert not checked(
        *source, **keys, eligibility=[{"label": "A", "keep": "end >= start"}]
    ).problems


def test_a_date_is_no_term(tmp_path):
    (problem,) = checked(*as_csv(tmp_path), formula="x ~ start").problems
    assert "start is a date where a number is needed" in problem
    assert not checked(*as_csv(tmp_path), formula="x ~ year(start) + I(end - start)").problems

"""Mock rows fit their plan, as pandas reads them, and every analysis then has a result."""

import csv
import re

import numpy as np
import pytest
import tomli_w
from parties.every_model import PLANS
from support import ROOT

from veilfit.analyses.regression.mixed.model import LEAST_GROUPS

REGISTRY = """
[columns]
born = { type = "date" }
operated = { type = "date", bounds = [2010-01-01, 2012-12-31] }
relapsed = { type = "date" }
died = { type = "date" }
seen = { type = "date" }
grade = { levels = ["low", "middle", "high"] }
crp = { bounds = [0.1, 300], missing = [-99] }
[derive]
age = '(operated - born) / 365.25'
years = '(pmin(died, seen, na.rm = TRUE) - operated) / 365.25'
free = 'pmin(relapsed, died, seen, na.rm = TRUE) - operated'
[[eligibility]]
label = "Aged 80 or over"
keep = 'age >= 80'
[[analysis]]
name = "curves"
model = "km"
formula = 'Surv(years, !is.na(died)) ~ grade'
grid = { step = 1, end = 4 }
subset = 'sex == "F" & crp > 200'
[[analysis]]
name = "relapse"
model = "cox"
formula = 'Surv(free, !is.na(relapsed)) ~ age + log(crp)'
"""


def one(model, formula, more=""):
    return f"[[analysis]]\nname = 'fit'\nmodel = '{model}'\nformula = '{formula}'\n{more}\n"


@pytest.mark.parametrize("seed", range(3))
def test_dates_make_sense(mocking, seed):
    mocking.make(REGISTRY, "--seed", seed, "--rows", 300)
    rows = mocking.rows(parse_dates=["born", "operated", "relapsed", "died", "seen"])
    assert len(rows) == 900 and not {"age", "years"} & set(rows)
    assert rows.operated.between("2010-01-01", "2012-12-31").all()
    age = (rows.operated - rows.born).dt.days / 365.25
    assert age.dropna().between(18, 96).all() and 0.75 < (age >= 80).mean() < 0.97
    years = (rows[["died", "seen"]].min(axis=1) - rows.operated).dt.days / 365.25
    assert years[age >= 80].between(0, 4, inclusive="right").all()
    assert not ((rows.relapsed > rows.died) | (rows.relapsed > rows.seen)).any()
    assert not (rows.seen > rows.died).any() and 0.2 < rows.died.isna().mean() < 0.8
    assert set(rows.grade.dropna()) == {"low", "middle", "high"}
    assert rows.crp.isna().any() and (rows.crp == -99).any()
    assert rows.crp[rows.crp != -99].dropna().between(0.1, 300).all()
    assert ((rows.sex == "F") & (rows.crp > 200)).mean() > 0.05


def test_a_plan_of_dates_runs(mocking):
    mocking.make(REGISTRY)
    fits = mocking.rehearse()["analyses"]
    assert fits["curves"]["n"] > 100 and fits["relapse"]["coefficients"]["age"]["p"] is not None


def test_a_person_s_intervals_follow_one_another(mocking):
    mocking.make(one("cox", "Surv(start, stop, event) ~ arm", "cluster = 'id'"))
    people = (rows := mocking.rows()).groupby("id")
    assert (rows.start == people.stop.shift(fill_value=0)).all() and (rows.stop > rows.start).all()
    assert people.size().max() == 3 and people.arm.nunique().max() == 1


def test_guesses_are_printed_as_lines_that_the_plan_takes(mocking):
    plan = one("logistic", 'I(status == 2) ~ age + I(sex == "male") + C(`tumour grade`)')
    said = mocking.make(plan).says("status = { values = [1, 2] }", 'levels = ["female", "male"]')
    lines = [line for line in said.out.splitlines() if line.startswith("  ")]
    assert len(lines) == 4
    mocking.plan.write_text("\n".join(['scheme = "masks"', "[columns]", *lines, plan]))
    assert mocking.rehearse()["analyses"]["fit"]["n"] > 1000
    assert "are guesses" not in mocking.make(mocking.plan.read_text()).out


def test_the_seed_decides_the_rows(mocking):
    made = []
    for seed in (1, 1, 2):
        mocking.make(one("linear", "y ~ x"), "--seed", seed, "--rows", 20)
        made.append([path.read_bytes() for path in mocking.files])
    assert made[0] == made[1] and len({*made[0], *made[2]}) == 6


@pytest.mark.parametrize("seed", range(5))
def test_any_bounds_are_kept_and_filled(mocking, seed):
    rng = np.random.default_rng(seed)
    widths = 10 ** rng.uniform(-4, 7, 12)
    lows = widths * rng.choice([-3, -0.5, 0, 0.001, 40], 12)
    columns = {f"x{i}": {"bounds": [lows[i], lows[i] + widths[i]]} for i in range(12)}
    plan = tomli_w.dumps({"columns": columns}) + one("table1", "~ .")
    mocking.make(plan, "--rows", 100)
    rows = mocking.rows()
    for name, column in columns.items():
        assert rows[name].dropna().between(*column["bounds"]).all() and rows[name].nunique() > 15


def test_a_random_site_effect_gets_enough_sites(mocking):
    mocking.make(plan := one("linear", "y ~ x + (1 | site)"), "--rows", 5)
    assert len(mocking.files) == LEAST_GROUPS
    mocking.make(plan, "--rows", 5, "--sites", 1).says(f"needs {LEAST_GROUPS} sites")
    assert len(mocking.files) == 1


@pytest.mark.parametrize(
    ("plan", "options", "cause"),
    [
        (one("table1", "~ age", "subset = 'age > 40 & age < 30'"), [], "age > 40 & age < 30 holds"),
        (one("linear", "y ~ sqrt(z - 100)"), [], "bounds within which"),
        (one("table1", "~ dx", "epsilon = 1"), [], "add dx = { bounds"),
        (one("linear", "y ~ x +"), [], "Analysis 'fit'"),
        (one("linear", "y ~ x"), ["--rows", 10**6, "--sites", 1000], "the limit is"),
    ],
)
def test_what_cannot_be_made_is_named(mocking, plan, options, cause):
    mocking.make(plan, "--rows", 10, *options, status=2).says(cause)
    assert not mocking.files


def test_a_filled_template_is_never_replaced(mocking):
    mocking.make(plan := one("linear", "y ~ x"), "--rows", 5)
    with mocking.files[2].open("a") as file:
        file.write("1.5,2.5,\n")
    before = [path.read_bytes() for path in mocking.files]
    mocking.make(plan, "--sites", 2, status=2).says("mock-site3.csv", "more than mock rows")
    assert [path.read_bytes() for path in mocking.files] == before


def test_a_level_is_no_formula_to_a_spreadsheet(mocking):
    levels = ["=1+1", "@SUM(A1)", "-2+3+cmd", "++", "-1"]
    mocking.make(tomli_w.dumps({"columns": {"=g": {"levels": levels}}}) + one("table1", "~ `=g`"))
    with mocking.files[0].open(encoding="utf-8-sig", newline="") as file:
        cells = {row[0] for row in csv.reader(file)}
    assert cells == {"\t=g", "\t=1+1", "\t@SUM(A1)", "\t-2+3+cmd", "++", "-1", ""}
    assert mocking.rehearse()["analyses"]["fit"]["n"] == 1500


def documented_plans():
    for page in sorted((ROOT / "docs").glob("*.md")):
        blocks = re.findall(r"```toml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
        for number, plan in enumerate(blocks):
            if "[[analysis]]" in plan and not re.search("^(plugin|start_from) ", plan, re.M):
                yield pytest.param(plan, id=f"{page.stem}-{number}")
    for name, plan in PLANS.items():
        if name != "plugins":
            yield pytest.param(tomli_w.dumps(plan), id=name)


@pytest.mark.slow
@pytest.mark.parametrize("plan", list(documented_plans()))
def test_every_analysis_has_a_result(mocking, plan):
    mocking.make(plan)
    result = mocking.rehearse()
    assert len(result["analyses"]) == plan.count("formula = ")
    assert result["mock"] and not any("refused" in entry for entry in result["analyses"].values())

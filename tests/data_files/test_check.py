"""`veilfit check`: the usable rows, and every problem at once."""

import pytest
from support import DATA, veilfit

from veilfit.analyses import build_models, read_plan
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.read import read_site
from veilfit.parties.checking import check, check_draft

PLAN = """
[columns]
sex = { levels = ["male", "female"] }

[[analysis]]
name = "all"
model = "cox"
formula = 'Surv(time, status) ~ log(dose) + sex + age + bmi'

[[analysis]]
name = "few"
model = "cox"
formula = 'Surv(time, status) ~ age'
"""
MESSY = """time,status,dose,sex,age
5,1,1,male,60
6,0,0,female,61
7,2,1,male,62
8,1,1,other,63
9,1,1,male,<5
9,1,1,male,?
9,1,1,male
4,1,0,male,64
3,1,1,male,<5
"""


def checked(export, content, formula, **keys):
    plan = single_analysis_plan("cox", {"formula": formula, **keys})
    return check_draft(plan, read_site(str(export.write(content)), "here", plan))


def test_every_problem_is_listed_once_with_its_lines(export):
    run = veilfit("check", export.write(PLAN, "plan.toml"), export.write(MESSY))
    problems = [line for line in run.stdout.splitlines() if line.startswith("Problem")]
    expected = [
        ("line 8", "4 cells"),
        ("no column 'bmi'",),
        ("line 6", "'age'", "'<5'", "line 10"),
        ("line 7", "'age'", "'?'"),
        ("line 5", "'sex'", "'other'"),
        ("line 3", "log(dose)", "line 9"),
        ("line 4", "status"),
    ]
    for words in expected:
        assert sum(all(word in line for word in words) for line in problems) == 1, words
    assert run.returncode == 2
    assert f"{len(expected)} problems" in run.stderr


def test_a_clean_file_and_the_saved_plan(export):
    text = PLAN.replace("log(dose) + sex + age + bmi", "C(ph.ecog) + wt.loss")
    plan = export.write(text.replace("status)", "status == 2)"), "plan.toml")
    run = veilfit("check", plan, DATA / "lung.csv", "--save-plan", export.folder / "saved.toml")
    assert run.returncode == 0
    assert "'all': 213 of 228 rows" in run.stdout
    assert "'few': 228 of 228 rows" in run.stdout
    assert read_plan(export.folder / "saved.toml").columns["ph.ecog"].values == [0, 1, 2, 3]


@pytest.mark.parametrize("terms", ["sex", 'I(sex == "f")', "C(k)", "C(blank)", 'I(blank == "a")'])
def test_levels_that_this_site_lacks_are_no_problem(export, terms):
    found = checked(export, "t,e,sex,k,blank\n1,1,m,1,\n2,0,m,1,\n", f"Surv(t, e) ~ {terms}")
    assert found.problems == []
    assert found.usable == {"fit": 0 if "blank" in terms else 2}
    assert ("no row is usable" in " ".join(found.remarks)) == ("blank" in terms)


def test_a_column_of_text_where_numbers_are_needed(export):
    found = checked(export, "t,e,x\n1 day,1,1\n2 days,0,2\n", "Surv(t, e) ~ x")
    assert [problem.split(":")[0] for problem in found.problems] == [
        "Site 'here', line 2",
        "Site 'here', line 3",
    ]


def test_nothing_is_said_about_the_cells_of_an_absent_column(export):
    found = checked(export, "t,e,z,z\n1,1,1,1\n", "Surv(t, e) ~ log(x - 1) + z")
    assert len(found.problems) == 2
    assert found.usable == {"fit": None}


def test_many_bad_values_make_a_short_report(export):
    rows = "".join(f"1,1,{i}\n1,1,{i}\n1,1,v{i}\n" for i in range(500))
    plan = single_analysis_plan("cox", {"formula": "Surv(t, e) ~ x"})
    found = check(
        plan, build_models(plan), read_site(str(export.write(f"t,e,x\n{rows}")), "here", plan)
    )
    assert len(found.problems) == 11
    assert "490 more such values" in found.problems[-1]
    assert found.usable == {"fit": 1000}

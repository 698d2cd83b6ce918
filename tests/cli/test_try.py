import json
import os

import pytest
from parties.consortium import command
from support import DATA, cohort, veilfit

PLAN = """
[[analysis]]
name = "main"
model = "cox"
formula = "Surv(time, event) ~ ."
"""


@pytest.fixture
def run(tmp_path):
    def run(*options, plan=PLAN, frames=None):
        (tmp_path / "plan.toml").write_text(plan)
        files = {f"{name}.csv.gz": frame for name, frame in (frames or cohort()).items()}
        for name, frame in files.items():
            frame.to_csv(tmp_path / name, index=False)
        return veilfit("try", "plan.toml", *files, *options, cwd=tmp_path)

    return run


def test_a_formula_without_a_plan_prints_a_table():
    formula = "Surv(time, status == 2) ~ age + C(sex)"
    model = "--model", "cox", "--formula", formula
    done = veilfit("try", *model, DATA / "lung.csv", "--site-column", "inst")
    assert done.returncode == 0
    assert "sex[2]" in done.stdout and "stratified by site" in done.stdout
    assert "no 'inst'" in done.stderr


@pytest.mark.slow
def test_json_out_and_the_saved_plan_agree(run, tmp_path):
    printed = json.loads(run("--json", "--out", "out", "--save-plan", "saved.toml").stdout)
    assert printed == json.loads((tmp_path / "out" / "result.json").read_text())
    assert "main" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    saved = (tmp_path / "saved.toml").read_text()
    assert "predictors" in saved
    assert json.loads(run("--json", plan=saved).stdout)["analyses"] == printed["analyses"]


def spoiled(value):
    frames = cohort()
    frames["s1"].loc[3, "x"] = value
    return frames


@pytest.mark.parametrize(
    ("given", "causes"),
    [
        ({"plan": PLAN + "scren = 1"}, ["scren", "screen"]),
        ({"plan": PLAN.replace("~ .", "~ xx")}, ["'s0'", "no column 'xx'"]),
        ({"plan": PLAN + "[rules]\nmin_cell = 500"}, ["min_cell"]),
        ({"frames": cohort(2)}, ["min_sites"]),
        ({"frames": cohort(2) | {"void": cohort()["s0"].assign(z=None)}}, ["min_sites", "void"]),
        ({"frames": spoiled(float("inf"))}, ["'s1'", "line 5", "not finite"]),
        ({"frames": spoiled(1e17)}, ["'s1'", "line 5", "larger unit"]),
    ],
)
def test_bad_input_gives_one_message_and_no_number(run, given, causes):
    done = run(**given)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert [cause for cause in causes if cause not in done.stderr] == []


@pytest.mark.parametrize("arguments", [["site", "budget"], ["report", "result.json"]])
def test_a_missing_argument_is_named(tmp_path, arguments):
    assert command(tmp_path, arguments).says("Error: Missing").status == 2


def test_help_loads_no_numerical_library():
    done = veilfit("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and "try" in done.stdout
    assert not loaded & {"numpy", "scipy", "pandas", "matplotlib", "pyarrow"}

"""`--out` never replaces another study, and a rerun clears away its own exports alone."""

import json
import re

import pytest
from parties.consortium import MASKS, SITES, Consortium

PLAN = MASKS + '[[analysis]]\nname = "{}"\nmodel = "table1"\nformula = "~ z"\n'


@pytest.fixture
def group(tmp_path):
    with Consortium(tmp_path) as group:
        yield group


def rehearse(group, out, name="fit", status=0):
    group.plan.write_text(PLAN.format(name), encoding="utf-8")
    return group.do("lead", "try", group.plan, *map(group.data, SITES), "--out", out, status=status)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_study_s_folder_is_its_own(group, tmp_path):
    out, plan = (
        tmp_path / "results",
        MASKS + '[[analysis]]\nname = "a"\nmodel = "linear"\nformula = "x ~ z"',
    )
    rehearse(group, out)
    (rehearsal := tmp_path / "rehearsal.json").write_bytes((out / "result.json").read_bytes())
    result = group.begin(plan).finish()
    # The study takes a rehearsal's place, and any of its parties may write there again.
    group.visit("lead", "--out", out, status=0)
    group.visit("s0", "--out", out, status=0)
    group.do("s0", "site", "log", group.study, "--out", out)
    before = contents(out)
    assert json.loads(before["result.json"]) == result
    assert not any(name.startswith("fit-") for name in before)

    refusal = "result of another study", result["fingerprint"][:8], "another folder"
    assert rehearse(group, out, status=2).says(*refusal).out == ""
    assert group.do("lead", "demo", "--out", out, status=2).says(*refusal).out == ""
    group.do("lead", "report", rehearsal, "--out", out, status=2).says(*refusal)
    group.begin(plan)
    sent = contents(group.mailbox)
    for party in ("s0", "lead"):
        group.visit(party, "--out", out, status=2).says(*refusal)
    group.do("s0", "site", "log", group.study, "--out", out, status=2).says("another study")
    assert contents(out) == before and contents(group.mailbox) == sent


@pytest.mark.parametrize("text", ["", "[1]", '{"accuracy": 0.9}'])
def test_another_program_s_result_is_kept(group, tmp_path, text):
    (tmp_path / "result.json").write_text(text)
    rehearse(group, tmp_path, status=2).says("no veilfit result")
    assert (tmp_path / "result.json").read_text() == text


@pytest.mark.parametrize("first_release", [False, True])
def test_a_rerun_removes_its_own_exports_and_nothing_else(group, tmp_path, first_release):
    out = tmp_path / "out"
    rehearse(group, out, "größe")
    page = (out / "report.html").read_text(encoding="utf-8")
    if first_release:
        page = re.sub(r' data-sha256="\w+"', "", page)
    (out / "report.html").write_text(page + '<a href="./..%2Fs0.csv">', encoding="utf-8")
    own = ["größe-notes.csv", "größe-table1 (copy).docx", "new-notes.csv", "admm-paths.png"]
    for name in own if first_release else [*own, "größe-table1.tex"]:
        (out / name).write_text("mine")
    mine = {name for name, data in contents(out).items() if data == b"mine"}
    said = rehearse(group, out, "new").says("also holds", "new-notes.csv").err
    rehearse(group, tmp_path / "fresh", "new")
    assert contents(out).keys() == contents(tmp_path / "fresh").keys() | mine
    assert ("größe-table1.tex" in said) != first_release
    assert group.data("s0").exists()


def test_a_demo_s_figures_go_with_its_result(group, tmp_path):
    rehearse(group, out := tmp_path / "out")
    result = json.loads((out / "result.json").read_bytes()) | {"demo": {"tables": []}}
    (out / "result.json").write_text(json.dumps(result))
    (out / "admm-paths.png").touch()
    group.do("lead", "report", out / "result.json", "--out", out)
    assert (out / "admm-paths.png").exists()
    rehearse(group, out)
    assert not (out / "admm-paths.png").exists()

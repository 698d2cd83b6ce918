"""report.html and the files beside it."""

import base64
import csv
import json
import math
import re
from xml.etree import ElementTree

import docx
import pytest
from PIL import Image

from veilfit.analyses import views
from veilfit.common.errors import VeilfitError
from veilfit.display.render import render
from veilfit.report import files, steward
from veilfit.report.account import account, account_tables
from veilfit.report.exports import as_csv
from veilfit.report.methods import methods
from veilfit.report.outline import outline


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def svg_texts(data):
    return [node.text for node in ElementTree.fromstring(data).iterfind(".//{*}text")]


def only(result, *names):
    return result | {"analyses": {name: result["analyses"][name] for name in names}}


def test_hostile_text_stays_text_in_every_file(reported):
    folder, words = reported("hostile")
    assert {path.parent for path in folder.parents[2].rglob("*") if path.is_file()} == {folder}
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page
    table = docx.Document(folder / "input_x-coefficients.docx").tables[0]
    assert [row.cells[0].text for row in table.rows][-len(words) :] == words
    assert set(words) <= set(svg_texts((folder / "input_x-forest.svg").read_bytes()))
    latex = (folder / "input_x-coefficients.tex").read_text(encoding="utf-8")
    assert r"\input" not in latex and r"\textbackslash{}input\{x\}" in latex and r"\$x\$" in latex
    assert "'=1+1" in [row["label"] for row in csv_rows(folder / "input_x-coefficients.csv")]


def test_every_table_and_figure_comes_in_three_formats(reported):
    folder, _ = reported("hostile")
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.count("<table") == len(list(folder.glob("*.docx"))) > 6
    assert page.count("<picture") == len(list(folder.glob("*.svg"))) == 2
    for first, others in (("docx", [".csv", ".tex"]), ("svg", [".pdf", ".png"])):
        assert all(
            p.with_suffix(s).stat().st_size for p in folder.glob(f"*.{first}") for s in others
        )
    with Image.open(folder / "up-survival.png") as image:
        assert image.info["dpi"] == pytest.approx((300, 300), abs=0.01)


def test_csv_keeps_every_digit(reported):
    folder, words = reported("hostile")
    terms = json.loads((folder / "result.json").read_text())["analyses"][words[-3]]["coefficients"]
    rows = csv_rows(folder / "input_x-coefficients.csv")
    assert {r["term"]: {key: float(r[key]) for key in terms["x0"]} for r in rows} == terms
    assert float(rows[0]["hazard_ratio"]) == math.exp(terms["arm[q]"]["estimate"])


def test_csv_marks_text_that_a_spreadsheet_would_run_and_no_number():
    cells = ["=1+1", "+1", "-1", "@a", " =1", "\t=1", "a=1", -1, -0.5, None]
    lines = as_csv([{"=a": cell, "b": 0} for cell in cells]).decode("utf-8-sig").splitlines()
    expected = ["'=a", "'=1+1", "'+1", "'-1", "'@a", "' =1", r"\t=1", "a=1", "-1", "-0.5", ""]
    assert [line.split(",")[0] for line in lines] == expected


def test_names_that_differ_only_in_case_or_signs_get_their_own_files(frozen):
    names = ["Main", "main", "main?", "main_2", "../..", "study", "ß" * 200, "SS" * 24]
    frozen["analyses"] = dict.fromkeys(names, frozen["analyses"]["refused"])
    stems = [section.stem for section in outline(frozen)[1:-2]]
    assert len({stem.casefold() for stem in [*stems, "study"]}) == len(names) + 1
    assert all(re.fullmatch(r"\w{1,52}", stem) for stem in stems)


def test_withheld_cells_are_marked_and_empty_in_the_export(frozen, tmp_path):
    files.write_result(only(frozen, "table1"), tmp_path)
    rows = csv_rows(tmp_path / "table1-table1.csv")
    ecog = {(r["statistic"], r["level"]): r for r in rows if r["variable"] == "ph.ecog"}
    # One man has a score of 3, and the score of 2 would give him back.
    assert {ecog[s, level][g] for s, level in ecog if level > "1" for g in ("all", "[1]")} == {""}
    assert ecog["count", "2"]["[2]"] == "21"
    word = docx.Document(tmp_path / "table1-table1.docx").tables[0]
    shown = [[cell.text for cell in row.cells] for row in word.rows]
    assert ["2", "withheld", "withheld", "21 (23.3%)", ""] in shown


def test_a_withheld_curve_has_no_figure_of_its_own(frozen):
    curves = frozen["analyses"]["km"]["curves"]
    curves["sex[2]"] |= {k: [] for k, value in curves["sex[2]"].items() if isinstance(value, list)}
    curves["sex[2]"]["median"] = dict.fromkeys(("estimate", "lower", "upper"))
    view = views(frozen)["km"]
    assert view.tables()[0].rows[1] == ["Female", "90", "withheld", "withheld"]
    assert "Female" not in svg_texts(render(view.charts()[0], ["svg"])["svg"])


def test_a_private_fit_calls_every_count_noisy(frozen):
    private = [name for name, view in views(frozen).items() if view.private]
    assert len(private) >= 4
    study, *sections, _, _ = outline(only(frozen, *private))
    assert all(re.fullmatch(r"(about [\d,]+)?", c) for row in study.tables[0].rows for c in row[1:])
    for section in sections:
        assert not re.search(r"(?<!about )\b\d[\d,]* (rows|events)", section.paragraphs[0])
        assert "ε" in section.paragraphs[0]
        assert not [title for table in section.tables for title in table.header if "N =" in title]


def test_a_rehearsal_s_notes_go_to_their_analysis_unless_it_is_private(frozen):
    notes = [f"Site 'A': Analysis {name!r}: 17 values." for name in ("cox", "private-cox")]
    frozen["rehearsal"]["notes"] = [*notes, "23 rows have no site."]
    study, exact, private, *_ = outline(only(frozen, "cox", "private-cox"))
    assert (study.warnings, exact.warnings[-1]) == (["23 rows have no site."], notes[0])
    assert "17" not in str(private.warnings) and "result.json" in private.warnings[-1]
    assert "23" not in str(outline(only(frozen, "private-cox"))[0].warnings)


def test_the_account_and_the_methods_follow_what_ran(frozen):
    def said(result):
        return " ".join([*account(result), *methods(result)])

    rehearsed = said(only(frozen, "cox"))
    for words in (
        "rehearsed",
        "stratified by site",
        "Efron",
        "recover a row",
        frozen["fingerprint"],
    ):
        assert words in rehearsed
    for words in ("threshold", "without pooling", "Gaussian", "lasso", "every step"):
        assert words not in rehearsed
    del frozen["rehearsal"]
    real = said(only(frozen | {"scheme": "threshold"}, "private-cox"))
    for words in ("without pooling", "threshold encryption", "piecewise-exponential", "ε = "):
        assert words in real
    for words in ("rehears", "stratified", "Efron", "the gate"):
        assert words not in real
    assert "every step" in said(only(frozen, "km"))
    budget = account_tables(frozen)[-1]
    assert budget.records[-1]["epsilon"] == frozen["privacy"]["epsilon"]
    assert "no such guarantee" in " ".join(budget.notes)


def test_each_exported_table_names_its_outcome_its_n_and_its_weights(frozen):
    frozen["plan"]["analysis"][4]["weights"] = "ph.karno"
    _, linear, km, *_ = outline(only(frozen, "linear", "km"))
    assert {table.notes[0] for table in linear.tables} == {
        "Outcome: Weight loss (lb). N = 213. Weighted by Karnofsky score."
    }
    assert all(table.notes[0].startswith("Outcome: Surv(time, status") for table in km.tables)


@pytest.mark.parametrize(
    ("step", "unit", "said"),
    [(90, "days", "90 days"), (1, "days", "1 day"), (1, "ms", "1 ms"), (1, None, "1 unit of time")],
)
def test_a_step_of_the_grid_is_given_with_its_unit(frozen, step, unit, said):
    frozen["plan"]["columns"]["time"] = {"unit": unit} if unit else {}
    frozen["plan"]["analysis"][1]["grid"]["step"] = step
    assert f"steps of {said}, " in methods(only(frozen, "km"))[1]


def test_withheld_estimates_are_mentioned_and_get_no_forest_plot(frozen):
    for term in frozen["analyses"]["private-logistic"]["coefficients"].values():
        term |= dict.fromkeys(term)
    view = views(frozen)["private-logistic"]
    assert not view.charts() and "were withheld" in " ".join(view.methods())


def test_a_failed_figure_costs_neither_the_result_nor_the_tables(frozen, tmp_path, monkeypatch):
    monkeypatch.setattr("veilfit.analyses.regression.charts._draw_residuals", lambda *_: 1 / 0)
    (problem,) = files.write_result(only(frozen, "admm", "refused"), tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "'admm-residuals' could not be drawn" in problem and "could not be drawn" in page
    assert "Refused." in page and (tmp_path / "admm-coefficients.docx").exists()


def test_the_result_is_written_before_anything_can_fail(frozen, tmp_path):
    (tmp_path / "study-rows.csv").mkdir()
    with pytest.raises(VeilfitError, match=r"Cannot write to .*study-rows\.csv"):
        files.write_result(frozen, tmp_path)
    assert json.loads((tmp_path / "result.json").read_text()) == frozen
    assert len(list(tmp_path.iterdir())) == 2


def test_a_network_s_weights_get_a_file_and_stay_out_of_the_page(frozen, tmp_path):
    entry, weights = frozen["analyses"]["fedavg"], base64.b64encode(bytes(range(90))).decode()
    del entry["coefficients"]
    entry |= {"weights": {"safetensors": weights, "parameters": 9}, "history": [], "roc": None}
    files.write_result(only(frozen, "fedavg"), tmp_path)
    assert (tmp_path / "fedavg.safetensors").read_bytes() == bytes(range(90))
    assert weights not in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_steward_s_copy_holds_the_page_and_the_log(tmp_path):
    sent = {"number": 7, "time": "2026-01-01T10:00:00Z", "event": "sent", "text": "Sent <b>."}
    record = {
        "title": "<script>",
        "fingerprint": "f00d",
        "site": "North",
        "status": "finished",
        "page": [{"heading": "What leaves", "lines": ["Only:", "- sums", "- <i>counts"]}],
        "log": [sent | {"hash": "beef", "sha256": "cafe", "bytes": 1234, "round": 2}],
        "chain": {"entries": 7, "head": "beef"},
    }
    page = steward.write_copy(record, tmp_path / "new").read_text(encoding="utf-8")
    assert "<li>sums</li><li>&lt;i&gt;counts</li>" in page and "<script" not in page
    assert all(words in page for words in ("f00d", "cafe", "1,234 bytes", "Sent &lt;b&gt;."))

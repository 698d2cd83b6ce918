"""Whatever comes of mock rows says so, and no real study takes them."""

import csv
import json
import shutil
import subprocess
import zipfile

import pandas as pd
import pytest
from parties.consortium import COX, MASKS, SITES, Consortium

import veilfit
from veilfit.data.read import read_site

STAMP = "MOCK DATA"
PLAN = "[[eligibility]]\nlabel = 'Low'\nkeep = 'z < 8'\n" + COX
DRY_RUN = MASKS + "[columns]\nveilfit_mock = {}\n" + COX


def test_every_file_of_a_report_says_so(mocking, tmp_path):
    mocking.make(PLAN)
    ran = mocking.do("try", mocking.plan, *mocking.files, "--out", out := tmp_path / "out")
    assert STAMP in ran.out and "mock rows" in ran.err
    by_ending = {}
    for path in out.iterdir():
        by_ending.setdefault(path.suffix[1:], []).append(path)
    assert by_ending.keys() == {"json", "html", "csv", "docx", "tex", "txt", "svg", "pdf", "png"}
    assert json.loads((out / "result.json").read_bytes())["mock"] is True
    for path in by_ending["svg"] + by_ending["tex"] + by_ending["txt"]:
        assert STAMP in path.read_text(encoding="utf-8"), path
    for path in by_ending["csv"]:
        with path.open(encoding="utf-8-sig", newline="") as file:
            assert {row["veilfit_mock"][:9] for row in csv.DictReader(file)} == {STAMP}, path
    for path in by_ending["docx"]:
        with zipfile.ZipFile(path) as parts:
            assert all(
                STAMP.encode() in parts.read(f"word/{p}.xml") for p in ("document", "header1")
            )
    page = (out / "report.html").read_text(encoding="utf-8")
    assert f"<title>{STAMP}" in page
    assert page.count(f"<caption>{STAMP}") == page.count("<table") > 0


def test_python_says_so(mocking):
    from matplotlib.figure import Figure

    mocking.make(PLAN)
    frames = {path.stem: pd.read_csv(path) for path in mocking.files}
    with pytest.warns(UserWarning, match="mock rows"):
        fits = veilfit.rehearse(frames).run(mocking.plan)
    fit = fits["fit"]
    for shown in (repr(fits), repr(fit), fits._repr_html_(), fit._repr_html_(), str(fit.summary())):
        assert STAMP in shown
    for kind in ("forest", "flow"):
        assert STAMP in [text.get_text() for text in fit.plot(kind, ax=Figure().subplots()).texts]
    with pytest.warns(UserWarning, match="mock rows"):
        veilfit.rehearse(frames, scheme="masks").sum(len)


@pytest.mark.parametrize("form", ["semicolons", "xlsx", "parquet", "dta"])
def test_one_marked_row_is_found_in_any_format(mocking, tmp_path, form):
    mocking.make(COX, "--rows", 30)
    rows = pd.read_csv(mocking.files[0]).rename(columns=str.upper)
    rows.loc[:28, "VEILFIT_MOCK"] = ""
    path, mapping = tmp_path / f"ward.{form}", tmp_path / "map.toml"
    mapping.write_text("chunk_rows = 5" * (form == "parquet"))
    if form == "semicolons":
        rows = rows.rename(columns={"VEILFIT_MOCK": "Veilfit Mock"})
        rows.to_csv(path, sep=";", decimal=",", encoding="utf-16", index=False)
    else:
        {"xlsx": rows.to_excel, "parquet": rows.to_parquet, "dta": rows.to_stata}[form](path)
    mocking.do("check", mocking.plan, path, "--map", mapping).says("mock rows (1)")
    table = read_site(str(path), "ward", None, mapping)
    assert table.origin.mock_rows == 1 and "VEILFIT_MOCK" not in table.columns


def test_a_real_study_takes_a_filled_template_and_no_mock_row(mocking, tmp_path):
    mocking.make(COX)
    with Consortium(tmp_path / "group") as group:
        group.create()
        real = pd.read_csv(group.data("s0"))
        pd.concat([real, pd.read_csv(mocking.files[0]).head(2)]).to_csv(group.data("s0"))
        group.approve("s0", status=2).says("mock rows (2)", "Give your real data")
        group.do("s0", "check", group.study, group.data("s0"), status=2).says("mock rows (2)")
        assert not group.sql("s0", "SELECT * FROM log")
        real.assign(veilfit_mock="").to_csv(group.data("s0"), index=False)
        group.approve("s0")
        assert "mock" not in group.do("lead", "try", group.plan, *map(group.data, SITES)).err


def test_a_dry_run_takes_mock_rows_alone_and_says_so(mocking, tmp_path):
    with Consortium(tmp_path / "group") as group:
        group.create(DRY_RUN)
        group.approve("s0", status=2).says("dry run", "no real row")
        mocking.do("mock", group.study, "--out", mocking.out, "--rows", 60)
        for site, path in zip(SITES, mocking.files, strict=True):
            shutil.copy(path, group.data(site))
            group.approve(site)
        group.finish()
        for party, role in (("lead", "study"), ("s0", "site")):
            assert STAMP in group.do(party, role, "run", group.study).out


def test_a_plan_drafted_from_mock_rows_is_called_a_guess(mocking, tmp_path):
    mocking.make(COX, "--rows", 60)
    saved = "--save-plan", tmp_path / "saved.toml"
    mocking.do("try", mocking.plan, *mocking.files, *saved).says("they are guesses")


@pytest.mark.slow
def test_every_printed_page_says_so(mocking, tmp_path):
    levels = [f"level {number}" for number in range(70)]
    table = "[[analysis]]\nname = 'long'\nmodel = 'table1'\nformula = '~ g'\n"
    mocking.make(f"[columns]\ng = {{ levels = {levels} }}\n" + table + COX)
    mocking.rehearse("--out", out := tmp_path / "out")
    private = f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"
    printing = ["--headless", "--no-sandbox", f"--user-data-dir={tmp_path / 'browser'}"]
    for command in (
        ["chromium", *printing, "--print-to-pdf=page.pdf", (out / "report.html").as_uri()],
        ["soffice", private, "--headless", "--convert-to", "pdf", out / "long-table1.docx"],
        ["pdflatex", "-halt-on-error", "-jobname=latex", out / "long-table1.tex"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, timeout=200)
    for name in ("page", "long-table1", "latex"):
        text = subprocess.check_output(["pdftotext", "-raw", tmp_path / f"{name}.pdf", "-"])
        pages = ["".join(page.split()) for page in text.decode().split("\f")[:-1]]
        assert len(pages) > 1 and all("made-uprows,notaresult" in page for page in pages), name

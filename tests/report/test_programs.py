"""The report in Chromium, and its tables in LibreOffice and LaTeX."""

import json
import math
import re
import shutil
import subprocess

import pytest

from veilfit.display.table import TextTable
from veilfit.report import files
from veilfit.report.latex import as_latex

pytestmark = pytest.mark.slow

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
CUT_OFF = """() => [...document.querySelectorAll("main, main *")]
  .filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth + 1
    || (e.clientWidth && e.scrollWidth > e.clientWidth + 1)
    || (e.tagName == "IMG" && !e.naturalWidth))
  .map(e => e.outerHTML.slice(0, 200))"""
# An SVG's text is set by the browser, so only the browser can tell whether it fits.
TEXT_OUTSIDE = """() => {
  const page = document.documentElement.getBoundingClientRect();
  return [...document.querySelectorAll("text")].filter(text => {
    const box = text.getBoundingClientRect();
    return box.left < page.left || box.right > page.right || box.bottom > page.bottom;
  }).map(text => text.textContent);
}"""


def program(name):
    path = shutil.which(name)
    assert path, f"Install {name}."
    return path


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=OFFLINE)
        yield browser
        browser.close()


def opened(browser, path, width):
    page, faults = browser.new_page(viewport={"width": width, "height": 800}), []
    page.set_default_timeout(120_000)
    for event in ("console", "pageerror", "dialog", "request"):
        page.on(event, faults.append)
    page.goto(path.as_uri())
    own = (path.as_uri(), "data:")
    assert [fault for fault in faults if not getattr(fault, "url", "").startswith(own)] == []
    return page


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("wording", ["three", "hundred", "scripts", "hostile"])
def test_the_page_is_whole_and_its_numbers_are_the_result_s(browser, reported, wording, width):
    folder, words = reported(wording)
    page = opened(browser, folder / "report.html", width)
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("h1").inner_text() == words[0]
    analyses = json.loads((folder / "result.json").read_text())["analyses"]
    table1, km, cox = analyses.values()

    def rows(caption):
        table = page.locator("table", has=page.locator("caption", has_text=caption))
        return table.locator("tbody tr").evaluate_all(
            "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
        )

    def agree(cell, values):
        shown = re.findall(r"-?\d+\.?\d*", cell)
        for text, value in zip(shown, values, strict=True):
            assert abs(float(text) - value) <= 0.50001 * 10 ** -len(text.partition(".")[2])

    for row, term in zip(rows("Hazard ratios")[2:], cox["coefficients"].values(), strict=True):
        agree(row[1], [math.exp(term[key]) for key in ("estimate", "lower", "upper")])
        assert (
            row[2] == ("<0.001" if term["p"] < 0.001 else f"{term['p']:.3f}") or term["p"] > 0.999
        )
        agree(" ".join(row[3:]), [term["estimate"], term["se"]])
    for row, curve in zip(rows("median survival"), km["curves"].values(), strict=True):
        medians = [time for time in curve["median"].values() if time is not None]
        agree(" ".join(row[1:]), [curve["n"], sum(curve["events"]), *medians])
    _, means, medians, *_ = rows("Characteristics by")
    for column, group in enumerate(table1["variables"]["x0"]["groups"].values(), 1):
        agree(means[column], [group["mean"], group["sd"]])
        agree(medians[column], [group["median"], group["q1"], group["q3"]])


def test_every_model_fits_a_phone_and_a_printed_page(browser, frozen, tmp_path):
    files.write_result(frozen, tmp_path)
    assert opened(browser, tmp_path / "report.html", 360).evaluate(CUT_OFF) == []
    page = opened(browser, tmp_path / "report.html", 660)
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize("wording", ["hundred", "scripts"])
def test_no_label_leaves_its_figure(browser, reported, wording):
    drawn = list(reported(wording)[0].glob("*.svg"))
    assert drawn
    page = browser.new_page()
    for path in drawn:
        page.goto(path.as_uri())
        assert page.evaluate(TEXT_OUTSIDE) == []


def test_libreoffice_reads_the_word_files(reported, tmp_path):
    for wording in ("hostile", "scripts"):
        folder, words = reported(wording)
        shutil.copy(next(folder.glob("*-coefficients.docx")), tmp_path / "table.docx")
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        convert = "--headless", "--convert-to", "txt:Text (encoded):UTF8", "table.docx"
        subprocess.run([program("soffice"), profile, *convert], cwd=tmp_path, check=True)
        text = (tmp_path / "table.txt").read_text(encoding="utf-8")
        assert [word for word in [*words, "Reference"] if word not in text] == []


@pytest.mark.parametrize(
    ("engine", "wording", "tables"),
    [
        ("pdflatex", "hostile", "*"),
        ("pdflatex", "hundred", "*-coefficients"),
        ("pdflatex", "scripts", "*-table1"),
        ("xelatex", "scripts", "*-coefficients"),
        ("xelatex", "hostile", "*-coefficients"),
    ],
)
def test_the_latex_compiles(reported, tmp_path, engine, wording, tables):
    sources = list(reported(wording)[0].glob(f"{tables}.tex"))
    assert sources
    for source in sources:
        shutil.copy(source, tmp_path / "table.tex")
        compile_latex(engine, tmp_path)


def compile_latex(engine, folder):
    command = [program(engine), "-interaction=nonstopmode", "-halt-on-error", "table.tex"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=300)
    assert "Missing character" not in (folder / "table.log").read_text(errors="replace")


@pytest.mark.parametrize("engine", ["pdflatex", "xelatex"])
def test_every_character_that_becomes_a_macro_compiles(tmp_path, engine):
    codes = *range(0x20, 0x7F), *range(0x391, 0x3CA), *map(ord, "≈≠≤≥∞\N{MINUS SIGN}\xd7\xb5")
    rows = [[chr(code), f"a{chr(code)}b"] for code in codes if chr(code).isprintable()]
    (tmp_path / "table.tex").write_bytes(as_latex(TextTable(["[a]", "*"], rows), "Signs"))
    compile_latex(engine, tmp_path)

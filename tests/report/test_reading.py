"""A result.json from elsewhere."""

import copy
import json
import os
import random

import pytest
from support import DATA, veilfit

from veilfit.common.errors import VeilfitError
from veilfit.report import terminal
from veilfit.report.exports import as_docx
from veilfit.report.html import render_page
from veilfit.report.latex import as_latex
from veilfit.report.outline import outline
from veilfit.report.reading import parse_result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_result_opens_as_shells_and_editors_save_it(frozen, encoding):
    assert parse_result(json.dumps(frozen, ensure_ascii=False).encode(encoding), "It") == frozen


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text[:-20], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[" * 100_000, "cut short"),
        (lambda text: "[1]", "not a veilfit result"),
        (lambda text: '{"format": 1, "name": "other"}', "not a veilfit result"),
        (lambda text: text.replace('"format": 1', '"format": 2', 1), "format 2.*Upgrade"),
        (lambda text: text.replace('"coefficients"', '"c"'), "damaged.*missing.*`coefficients`"),
        (lambda text: text.replace('"loglik": ', '"loglik": NaN, "a": '), "damaged"),
    ],
)
def test_a_spoiled_result_names_its_fault(frozen, spoil, cause):
    with pytest.raises(VeilfitError, match=f"^It .*{cause}"):
        parse_result(spoil(json.dumps(frozen)).encode(), "It")


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))[:2]
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def mutants(frozen, count):
    rng = random.Random(0)
    odd = [None, "x\x1b\ud800", "", 0, -1, 1e308, 10**400, True, [], {}, [None], [[1]], {"a": 1}]
    for _ in range(count):
        name = rng.choice(list(frozen["analyses"]))
        result = frozen | {"analyses": {name: frozen["analyses"][name]}}
        result["plan"] = frozen["plan"] | {
            "analysis": [keys for keys in frozen["plan"]["analysis"] if keys["name"] == name]
        }
        result = copy.deepcopy(result)
        holder, key = rng.choice(list(places(result)))
        holder[key] = rng.choice(odd)
        if rng.random() < 0.2:
            del holder[key]
        yield json.dumps(result).encode()


@pytest.mark.parametrize("count", [100, pytest.param(1500, marks=pytest.mark.slow)])
def test_whatever_is_accepted_can_be_shown(frozen, count):
    refused = 0
    for number, data in enumerate(mutants(frozen, count)):
        try:
            result = parse_result(data, "It")
        except VeilfitError:
            refused += 1
            continue
        terminal.as_text(terminal.result_view(result)).encode()
        "".join(terminal.warnings_of(result))
        sections = outline(result)
        render_page("notebook.html", sections=sections).encode()
        for table in sections[1].tables:
            as_latex(table, sections[1].heading)
            if number % 20 == 0:
                as_docx(table, sections[1].heading)
    assert count / 10 < refused < count * 0.9


def test_the_command_refuses_what_it_cannot_read_or_write(tmp_path):
    done = veilfit("report", tmp_path / "absent.json", "--out", tmp_path / "out")
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "Cannot read the result" in done.stderr


def test_tables_survive_an_output_encoding_without_greek():
    model = "--model", "cox", "--formula", "Surv(time, status == 2) ~ age"
    narrow = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = veilfit("try", *model, DATA / "lung.csv", "--site-column", "inst", env=narrow)
    assert done.returncode == 0 and r"\u03c7" in done.stdout


def test_an_unwritable_folder_is_found_before_the_data_are_read(tmp_path):
    model = "--model", "cox", "--formula", "Surv(time, status) ~ absent"
    done = veilfit("try", *model, DATA / "lung.csv", "--out", DATA / "lung.csv" / "out")
    assert done.returncode == 2 and "Cannot write to" in done.stderr


@pytest.mark.slow
def test_the_command_reports_every_model_of_format_1(frozen, tmp_path):
    (tmp_path / "given.json").write_text(json.dumps(frozen))
    done = veilfit("report", "given.json", "--out", "out", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    drawn = {path.stem for path in (tmp_path / "out").glob("*.png")}
    assert drawn >= {"km-survival", "cox-forest", "shared-baseline", "lasso-cv", "lasso-path"}
    assert drawn >= {"admm-admm-paths", "admm-admm-residuals", "fedavg-history-auc", "fedavg-roc"}
    assert (tmp_path / "out" / "report.html").stat().st_size < 2e6

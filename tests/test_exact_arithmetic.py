"""Whatever decides a query uses only arithmetic that gives the same bits on every machine."""

import runpy
from pathlib import Path
from unittest import mock

import pytest
from inexact import offences, recording
from parties.every_model import PLANS, site_frames, with_sources

import veilfit
from veilfit.analyses import build_models, parse_plan
from veilfit.data.sites import site_tables
from veilfit.sums import rounds

SOURCE = Path(veilfit.__file__).parent
# Terms whose ranges take more than a product to find.
CURVED = "y ~ I(x^3) + exp(z) + log1p(count) + sqrt(count) + rcs(w, -1, 0, 1)"


# Plug-ins are left out: their code is their authors', and no site replays it.
ANALYSES = {
    f"{plan} {analysis['name']}": PLANS[plan] | {"analysis": with_sources(analysis, plan)}
    for plan in ("exact", "private", "by site", "validated")
    for analysis in PLANS[plan]["analysis"]
    if analysis["name"] != "refused"
}
ANALYSES["private curved"] = PLANS["private"] | {
    "analysis": [{"name": "curved", "model": "linear", "formula": CURVED, "epsilon": 8}]
}


def lines_before_the_last_query(document):
    """Those that build the lead's model, pass the gate, read a total or run the lead half."""
    sites = site_tables(site_frames(), None)
    plan, deciding, latest = sites.complete(parse_plan(document)), set(), set()
    with recording(latest, SOURCE):
        model = build_models(plan)[-1]
    # The sites have their own, or the lead would find figures that they had cached.
    sites_model = build_models(plan)[-1]

    sites_model.set_roster(list(site_frames(1)))

    def recorded(function):
        def run(subject, *arguments):
            # A source has a test of its own, and its final figures are free.
            if any(getattr(subject, "model", arguments[0]) is own for own in model.builds_on):
                return function(subject, *arguments)
            with recording(latest, SOURCE):
                return function(subject, *arguments)

        return run

    def answer(asking, *arguments, answer=rounds.answer):
        if asking is not model:
            return answer(asking, *arguments)
        deciding.update(latest)
        return answer(sites_model, *arguments)

    def pass_gate(*counts):
        sites_model.pass_gate(*counts)
        return recorded(type(model).pass_gate)(model, *counts)

    model.pass_gate, model.gate_counts = pass_gate, sites_model.gate_counts
    with (
        mock.patch.object(rounds.Inquiry, "__init__", recorded(rounds.Inquiry.__init__)),
        mock.patch.object(rounds.Inquiry, "advance", recorded(rounds.Inquiry.advance)),
        mock.patch.object(rounds, "answer", answer),
    ):
        of_sources = {own.name: list(map(own.prepare, sites.tables)) for own in model.builds_on}
        rounds.run_in_clear(model, list(map(sites_model.prepare, sites.tables)), of_sources)
    return deciding


@pytest.mark.parametrize("name", ANALYSES)
def test_no_query_rests_on_inexact_arithmetic(name):
    lines = lines_before_the_last_query(ANALYSES[name])
    assert any(Path(path).is_relative_to(SOURCE / "analyses") for path, *_ in lines)
    found = offences(lines)
    assert not found, "Use numerics.exact, or see tests/inexact.py:\n" + "\n".join(found)


def found_in(folder, code):
    path = folder / "lead.py"
    path.write_text(
        "import math, numpy as np\n"
        "from math import exp\n"
        "from scipy import special\n"
        "from veilfit.numerics import exact\n"
        f"x, counts = np.ones(2), np.arange(2)\n{code}\n"
    )
    lines = set()
    with recording(lines, folder):
        runpy.run_path(str(path))
    return offences(lines)


@pytest.mark.parametrize(
    "code",
    [
        *("x @ x", "x.dot(x)", "np.dot(x, x)", "np.einsum('i,i', x, x)", "np.linalg.norm(x)"),
        *("x.sum()", "np.sum(x)", "sum(x)", "sum([0.1, 0.2])", "np.add.reduce(x)", "x.mean()"),
        *("np.random.default_rng(0)", "x ** 2", "x **= 2", "pow(2.0, 0.3)", "np.power(x, 2)"),
        *("np.exp(x)", "exp(1)", "math.log(2)", "list(map(np.log1p, x))", "np.hypot(x, x)"),
        *("special.expit(x)", "np.interp(0, x, x)", "y = (\n    1,\n    np.tanh(x),\n)"),
        "x @ x  # Final figure.\nx @ x",
    ],
)
def test_a_planted_offence_is_found(tmp_path, code):
    assert len(found_in(tmp_path, code)) == 1


@pytest.mark.parametrize(
    "code",
    [
        "np.sqrt(x * x) / exact.mean(exact.exp(x)) + math.fsum(x) + 2**62",
        "counts.sum() + (x > 0).sum() + sum([1, 2])",
        "if not len(x):\n    x @ x",
        "counts @ counts  # Integers.",
        "# Final figure.\ndef p_value():\n    y = x.sum()\n    return np.exp(y)\np_value()",
    ],
)
def test_exact_unused_and_excused_arithmetic_passes(tmp_path, code):
    assert not found_in(tmp_path, code)

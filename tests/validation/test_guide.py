"""The guide to a prediction paper runs as the docs print it."""

import json
import re
import runpy

import pytest
from support import run_guide


@pytest.mark.slow
def test_one_plan_gives_the_paper_and_a_model_that_others_can_use(tmp_path, monkeypatch):
    page, done = run_guide("prediction", tmp_path)
    assert "could not be drawn" not in done.stderr
    monkeypatch.chdir(tmp_path)

    results = tmp_path / "results"
    named = re.findall(r"`([\w-]+\.(?:pdf|docx|txt))`", page)
    assert len(named) > 10 and [name for name in named if not (results / name).exists()] == []
    assert "risk &lt;- plogis(lp)" in (results / "report.html").read_text(encoding="utf-8")
    model = json.loads((results / "result.json").read_text())["analyses"]["model"]
    found, across = model["validation"], model["validation"]["across_sites"]
    slope = found["calibration"]["slope"]["estimate"]
    quoted = [f"{found['auc']['estimate']:.3f}", f"slope is {slope:.2f}"]
    quoted += [f"{across['prediction_lower']:.2f} to {across['prediction_upper']:.2f}"]
    quoted += [f"{runpy.run_path('example.py')['risk'].item():.3f}"]
    assert model["checked"] and [figure for figure in quoted if figure not in page] == []

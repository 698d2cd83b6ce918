"""The guide to a prediction paper runs as the docs print it."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from support import DATA, ROOT, veilfit


@pytest.mark.slow
def test_one_plan_gives_the_paper_and_a_model_that_others_can_use(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "prediction.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    shutil.copytree(DATA, tmp_path / "tests" / "data")
    (tmp_path / "plan.toml").write_text(blocks["toml"])
    (tmp_path / "example.py").write_text(blocks["python"])
    monkeypatch.chdir(tmp_path)
    done = veilfit(*shlex.split(blocks["sh"])[1:])
    assert done.returncode == 0 and "could not be drawn" not in done.stderr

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

"""The banks' guide runs as the docs print it, from the demo's exports to next month's study."""

import json
import re
import runpy
import shlex

import pandas as pd
import pytest
from support import ROOT, veilfit


@pytest.mark.slow
def test_from_exports_to_a_threshold_a_deployed_model_and_the_next_study(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "banks.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    plans, printed = iter(["march.toml", "april.toml"]), []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "toml":
            (tmp_path / next(plans)).write_text(code)
        elif language == "python":
            (tmp_path / "example.py").write_text(code)
            deployed = runpy.run_path("example.py")
        for line in code.splitlines() if language == "sh" else ():
            words = shlex.split(line)[1:]
            done = veilfit(*(w for word in words for w in sorted(tmp_path.glob(word)) or [word]))
            assert (done.returncode, done.stderr) == (0, "")
            printed.append(done.stdout)

    assert all(f"\n{step}. " in printed[0] for step in "1234") and "withheld" in printed[0]
    named = re.findall(r"`(fraud-[\w.-]+)`", page)
    assert len(named) > 4 and all((tmp_path / "april" / name).exists() for name in named)
    flagged, frauds = deployed["flagged"], deployed["payments"].fraud == 1
    assert 0.006 < flagged.mean() < 0.015 and flagged[frauds].mean() > 0.15
    april = json.loads((tmp_path / "april" / "result.json").read_text())["analyses"]["fraud"]
    assert april["average_precision"] > 0.1 and april["auc"] > april["start"]["auc"] - 0.02
    table = pd.read_csv(tmp_path / "april" / "fraud-performance.csv", index_col="measure")
    assert table.earlier["auc"] == pytest.approx(april["start"]["auc"])

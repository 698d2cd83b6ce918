"""The worked example runs as the docs print it."""

import json
import re
import runpy
import shlex
import shutil

import pytest
from support import DATA, ROOT, from_r, veilfit


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_lung_paper_takes_twelve_rounds_or_fewer(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "first-analysis.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))
    shutil.copytree(DATA, tmp_path / "tests" / "data")
    (tmp_path / "plan.toml").write_text(blocks["toml"])
    (tmp_path / "example.py").write_text(blocks["python"])
    monkeypatch.chdir(tmp_path)
    assert veilfit(*shlex.split(blocks["sh"])[1:]).returncode == 0
    result = json.loads((tmp_path / "results" / "result.json").read_text())
    assert result["rounds"] <= 12 and len(result["analyses"]) == 3
    assert result["analyses"]["adjusted"]["loglik"] == pytest.approx(from_r("cox")[0]["loglik"])
    assert list(runpy.run_path("example.py")["fit"].coefficients) == ["age", "sex"]

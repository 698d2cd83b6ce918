"""The worked example runs as the docs print it."""

import json
import runpy

import pytest
from support import from_r, run_guide


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_lung_paper_takes_twelve_rounds_or_fewer(tmp_path, monkeypatch):
    run_guide("first-analysis", tmp_path)
    monkeypatch.chdir(tmp_path)
    result = json.loads((tmp_path / "results" / "result.json").read_text())
    assert result["rounds"] <= 12 and len(result["analyses"]) == 3
    assert result["analyses"]["adjusted"]["loglik"] == pytest.approx(from_r("cox")[0]["loglik"])
    assert list(runpy.run_path("example.py")["fit"].coefficients) == ["age", "sex"]

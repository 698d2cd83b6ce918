"""The trial's guide runs as it is printed, and gives R's figures."""

import json
import re

import pytest
from support import from_r, run_guide


@pytest.mark.slow
def test_the_cgd_paper_comes_from_one_plan_in_fifteen_rounds_or_fewer(tmp_path):
    page, _ = run_guide("trial", tmp_path)
    out, wanted = tmp_path / "results", from_r("trial")
    result = json.loads((out / "result.json").read_text(encoding="utf-8"))
    assert result["rounds"] <= 15 and f"takes {result['rounds']}." in page
    assert result["flow"]["arms"] == wanted["arms"]
    for name, figures in wanted["effects"].items():
        found = result["analyses"][name]["coefficients"]["treat[rIFN-g]"]
        assert [found["estimate"], found["se"]] == pytest.approx(figures, rel=1e-6)
    bands = result["analyses"]["Primary"]["subgroups"]["band"]["levels"].values()
    assert [band["estimate"] for band in bands] == pytest.approx(wanted["bands"], rel=1e-6)
    curves = result["analyses"]["First infection"]["curves"].values()
    assert [curve["rmst"]["estimate"] for curve in curves] == pytest.approx(
        wanted["rmst"], abs=6e-4
    )

    files = re.findall(r"^\|.*\| `(.+\.\w+)` \|", page, re.MULTILINE)
    assert len(files) == 6 and all((out / name).is_file() for name in files)
    methods = (out / "report.html").read_text(encoding="utf-8").rpartition("Methods")[2]
    for said in "cut(age", "Aged under 35", "tstart == 0", "standardisation", "interaction":
        assert said in methods

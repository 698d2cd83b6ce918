import json

import pytest
from support import veilfit


def test_the_lymphoma_demo_repeats_the_published_run(tmp_path):
    done = veilfit("demo", "--out", tmp_path)
    assert done.returncode == 0 and "Largest difference, original scale" in done.stdout
    result = json.loads((tmp_path / "result.json").read_text())
    admm, demo = result["analyses"]["admm"], result["demo"]
    assert (admm["iterations"], admm["nonzero"], demo["admm"]["also_in_pooled"]) == (112, 39, 39)
    assert demo["admm"]["standardized"]["largest"] == pytest.approx(0.0026, abs=5e-5)
    assert demo["newton"]["standardized"]["largest"] < 1e-9 and demo["newton"]["rounds"] <= 12
    assert (tmp_path / "admm-paths.png").read_bytes().startswith(b"\x89PNG")

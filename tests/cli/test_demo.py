import json

import numpy as np
import pandas as pd
import pytest
from support import veilfit

from veilfit.data.sites import site_tables
from veilfit.demos import DATA, dlbcl


def test_the_lymphoma_demo_repeats_the_published_run(tmp_path):
    done = veilfit("demo", "--out", tmp_path)
    assert done.returncode == 0 and "Largest difference, original scale" in done.stdout
    result = json.loads((tmp_path / "result.json").read_text())
    admm, demo = result["analyses"]["admm"], result["demo"]
    assert (admm["iterations"], admm["nonzero"], demo["admm"]["also_in_pooled"]) == (112, 39, 39)
    assert demo["admm"]["standardized"]["largest"] == pytest.approx(0.0026, abs=5e-5)
    assert demo["newton"]["standardized"]["largest"] < 1e-9 and demo["newton"]["rounds"] <= 12
    validated = result["analyses"]["validated"]
    out_of_fold = validated["validation"]["concordance"]["estimate"]
    assert 0.5 < out_of_fold < validated["concordance"] - 0.1
    assert f"{out_of_fold:.2f} (SE" in " ".join(done.stdout.split())
    assert (tmp_path / "admm-paths.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_with_shuffled_outcomes_its_out_of_fold_concordance_is_near_a_half():
    rows, rng, found = pd.read_csv(DATA / "dlbcl.csv.gz"), np.random.default_rng(0), []
    for _ in range(4):
        rows[["time", "status"]] = rng.permutation(rows[["time", "status"]].to_numpy())
        fit = dlbcl.validated(site_tables(rows, "subgroup"))["analyses"]["validated"]
        assert fit["concordance"] > 0.7
        found.append(fit["validation"]["concordance"]["estimate"])
    assert np.mean(found) == pytest.approx(0.5, abs=0.05)

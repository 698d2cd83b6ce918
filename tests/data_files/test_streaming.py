"""A GLM on a table that is read in chunks."""

import json
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import statsmodels.api as sm
from support import veilfit

from veilfit.analyses import parse_plan
from veilfit.api.rehearsal import perform
from veilfit.api.stage import Stage
from veilfit.data import read
from veilfit.data.sites import site_tables
from veilfit.data.table import SourceLost
from veilfit.parties.checking import check_draft


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    made = pd.DataFrame({"site": rng.integers(3, size=150), "x": x, "gap": x**2})
    made["y"] = (rng.random(150) < 1 / (1 + np.exp(-x))).astype(int)
    # The first chunk lacks a level.
    made["g"] = ["a"] * 60 + ["a", "b", "c"] * 30
    made.loc[[3, 140], "gap"] = np.nan
    return made


def plan_of(*formulas, model="logistic", **keys):
    analyses = [{"name": f, "model": model, "formula": f, **keys} for f in formulas]
    return parse_plan({"scheme": "masks", "analysis": analyses})


def streamed(export, rows, plan):
    rows.to_parquet(path := export.folder / "all.parquet")
    return site_tables(path, "site", export.write("chunk_rows = 50", "map.toml"), plan)


@pytest.mark.parametrize(
    ("model", "keys", "loads"),
    [
        ("logistic", {"robust": True}, False),
        ("linear", {"l1": 1.0}, False),
        ("poisson", {"weights": "gap"}, False),
        ("logistic", {"solver": "admm", "l2": 1.0, "tolerance": 0.1}, True),
    ],
)
def test_chunks_give_the_fit_on_held_rows(export, rows, model, keys, loads):
    plan = plan_of("y ~ x + g", model=model, **keys)
    sites, held = streamed(export, rows, plan), site_tables(rows, "site")
    found, expected = (perform(s.complete(plan), s)["analyses"]["y ~ x + g"] for s in (sites, held))
    assert [("frame" in vars(table)) for table in sites.tables] == [loads] * 3
    assert (found["n"], found["left_out"]) == (expected["n"], expected["left_out"])
    assert list(found["coefficients"]) == ["Intercept", "x", "g[b]", "g[c]"]
    for name, coefficient in expected["coefficients"].items():
        for key, figure in coefficient.items():
            close = None if figure is None else pytest.approx(figure, 1e-8)
            assert found["coefficients"][name][key] == close


def test_streamed_analyses_use_common_rows(export, rows):
    plan = plan_of("y ~ x", "y ~ gap")
    sites = streamed(export, rows, plan)
    result = perform(sites.complete(plan), sites)
    crude, gapped = result["analyses"].values()
    assert crude["n"] == gapped["n"] == rows.gap.count() and crude["common_rows_with"] == [
        "y ~ gap"
    ]
    kept = rows.dropna(subset="gap")
    peer = sm.Logit(kept.y, sm.add_constant(kept.x)).fit(disp=0)
    assert crude["coefficients"]["x"]["estimate"] == pytest.approx(peer.params["x"])


@pytest.mark.parametrize("value", [0.5, np.inf])
def test_a_change_during_the_study_stops_the_site(export, rows, value):
    plan = plan_of("y ~ x")
    sites = streamed(export, rows, plan)
    stage = Stage(sites.complete(plan), sites.tables)
    rows.loc[100, "x"] = value
    rows.to_parquet(export.folder / "all.parquet")
    with pytest.raises(SourceLost, match="changed during the study"):
        stage.run()


def test_a_check_finds_problems_in_every_chunk(export, rows):
    rows.loc[[10, 120], "x"] = np.inf
    rows.to_parquet(path := export.folder / "site.parquet")
    plan = plan_of("y ~ x")
    checked = check_draft(
        plan, read.read_site(str(path), "a", plan, export.write("chunk_rows = 50"))
    )
    assert [text.split(":")[0] for text in checked.problems] == [
        "Site 'a', row 11",
        "Site 'a', row 121",
    ]
    assert checked.rows == 150


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_a_table_larger_than_memory(export):
    """One site's table is a block repeated, so the pooled fit is a weighted fit of three blocks."""
    import resource

    import statsmodels.api as sm

    cap, repeats = 600 << 20, 250
    rng = np.random.default_rng(1)
    blocks = [pd.DataFrame(rng.normal(size=(20_000, 20))).add_prefix("x") for _ in range(3)]
    for name, block, copies in zip("abc", blocks, (repeats, 1, 1), strict=True):
        block["y"] = (rng.random(len(block)) < 1 / (1 + np.exp(-0.3 * block.x0))).astype(float)
        table = pa.Table.from_pandas(block, preserve_index=False)
        # One row group, as some writers make.
        whole = pa.concat_tables([table] * copies)
        pq.write_table(whole, export.folder / f"{name}.parquet", row_group_size=len(whole))
    assert repeats * blocks[0].size * 8 > 1.3 * cap

    def run(model, formula):
        files = [f"{name}.parquet" for name in "abc"]
        return veilfit(
            *("try", "--model", model, "--formula", formula, "--json", *files),
            cwd=export.folder,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )

    fitted = run("logistic", "y ~ .")
    assert fitted.returncode == 0, fitted.stderr
    pooled = pd.concat(blocks)
    weights = np.repeat([repeats, 1, 1], 20_000)
    x = sm.add_constant(pooled.drop(columns="y"))
    expected = sm.GLM(pooled.y, x, sm.families.Binomial(), freq_weights=weights).fit(tol=1e-12)
    found = pd.DataFrame(json.loads(fitted.stdout)["analyses"]["fit"]["coefficients"]).T
    np.testing.assert_allclose(found.estimate.to_numpy(float), expected.params, rtol=1e-6)
    np.testing.assert_allclose(found.se.to_numpy(float), expected.bse, rtol=1e-6)
    # The cap is real: a model that needs the whole table does not fit.
    assert "does not fit in memory" in run("cox", "Surv(x0, y) ~ .").stderr

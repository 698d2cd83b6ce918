"""Weights in a real study's conditions, and the guide that takes one plan to a paper."""

import json
import re

import msgspec
import pytest
from support import from_r, run_guide
from weighting.rotterdam import GRID, ROWS, SURVIVAL, entries, plan, run

from veilfit.analyses import CATALOGUE, parse_plan, view_of
from veilfit.api.stage import Stage
from veilfit.common import codec
from veilfit.data.read import read_site
from veilfit.data.sites import site_tables
from veilfit.protocol.site import Site, SiteState, prepare
from veilfit.protocol.study import Study

ANALYSES = {
    "table": ("table1", "hormon ~ er + size", {}),
    "curves": ("km", SURVIVAL + "hormon", {"grid": GRID}),
    "risk": ("logistic", "recur ~ hormon", {"exposure": "hormon"}),
}
FEW = ROWS[::3].assign(chemo=lambda rows: rows.chemo.where(rows.index % 60 > 3))


def figures(found):
    return msgspec.json.encode([found["table"], found["curves"], found["risk"]["effects"]])


@pytest.mark.slow
def test_sites_that_start_anew_for_each_message_derive_the_same_weights_and_result():
    sites = site_tables(FEW, "era")
    stage = Stage(sites.complete(parse_plan(plan(ANALYSES))), sites.tables)
    while stage.coordinator.state.result_json is None:
        stage.trip()
        for number, (site, table) in enumerate(zip(stage.sites, sites.tables, strict=True)):
            study = Study(stage.study.document, CATALOGUE)
            stored = codec.decode(codec.encode(site.state), SiteState)
            stage.sites[number] = Site(study, site.signer.identity, prepare(study, table), stored)
    assert all(site.state.result_json for site in stage.sites)
    found = json.loads(stage.coordinator.state.result_json)["analyses"]
    assert all(entry["checked"] for entry in found.values())
    assert figures(found) == figures(entries(ANALYSES, rows=FEW))


@pytest.mark.slow
def test_a_table_that_is_read_in_chunks_gives_the_same(tmp_path):
    completed, tables = site_tables(FEW, "era").complete(parse_plan(plan(ANALYSES))), []
    (tmp_path / "map.toml").write_text("chunk_rows = 50")
    for era, rows in FEW.groupby("era"):
        rows.to_parquet(path := tmp_path / f"{era}.parquet")
        tables.append(read_site(str(path), era, completed, tmp_path / "map.toml"))
    assert all(table.streamed for table in tables)
    found, expected = Stage(completed, tables).run()["analyses"], entries(ANALYSES, rows=FEW)
    assert found["risk"]["effects"] == expected["risk"]["effects"]
    assert found["curves"]["curves"] == expected["curves"]["curves"]


def test_the_methods_of_a_weighted_fit_say_that_its_weights_are_taken_as_known():
    result = run({"fit": ("cox", SURVIVAL + "hormon", {})}).to_dict()
    assert "Standard errors take the weights as known." in view_of(result, "fit").sentences()


@pytest.mark.slow
def test_the_rotterdam_paper_comes_from_one_plan_in_25_rounds_or_fewer(tmp_path):
    page, _ = run_guide("observational", tmp_path)
    out, wanted = tmp_path / "results", from_r("weighting")["paper"]
    result = json.loads((out / "result.json").read_text(encoding="utf-8"))
    found = result["analyses"]
    assert result["rounds"] <= 25 and f"takes {result['rounds']} rounds" in page
    assert list(found["Score"]["arm_n"].values()) == wanted["arms"]
    effect = found["Effect"]["coefficients"]["hormon"]
    assert [effect["estimate"], effect["se"]] == pytest.approx(wanted["effect"], rel=1e-6)
    at = [s for curve in found["Survival"]["curves"].values() for s in curve["at"]["survival"]]
    assert at == pytest.approx(wanted["survival"], abs=0.004)
    assert max(own["smd"] for own in found["Before"]["variables"].values()) > 0.9
    assert max(own["smd"] for own in found["After"]["variables"].values()) < 1e-6

    files = re.findall(r"^\|.*\| `(.+\.\w+)` \|", page, re.MULTILINE)
    assert len(files) == 7 and all((out / name).is_file() for name in files)
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "0.72 (0.58 to 0.89)" in report and "0.72 (0.58 to 0.89)" in page
    for said in "nodes &gt; 0", "overlap population", "weighted log-rank", "weights as known":
        assert said in report.rpartition("Methods")[2]

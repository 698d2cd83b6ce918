"""Plug-ins and training in real studies, where each party is a process of its own."""

import functools
import json
from site import addsitedir

import pytest
from learning.cases import customers, forget_example
from parties.consortium import MASKS, SITES, Consortium
from support import veilfit

pytestmark = pytest.mark.slow

PROBIT = """
[[analysis]]
name = "fit"
model = "custom"
plugin = "probit"
formula = "y ~ a + b"
"""
NETWORK = """
[[analysis]]
name = "fit"
model = "fedavg"
plugin = "small-network"
options = { hidden = 4 }
formula = "y ~ a + b"
rounds = 4
"""


@pytest.fixture
def group(tmp_path, example):
    with Consortium(tmp_path / "parties", customers()) as consortium:
        yield consortium


@pytest.mark.parametrize("plan", [PROBIT, NETWORK], ids=["probit", "network"])
def test_a_plugin_runs_over_the_relay(group, example, plan):
    group.start_relay()
    group.create(plan)
    pages = [group.approve(site) for site in SITES]
    path = functools.partial(addsitedir, str(example.parent))
    result = group.run_everyone(lambda party: path)
    entry, rehearsed = result["analyses"]["fit"], group.rehearsed()["fit"]
    assert entry == rehearsed and "refused" not in entry
    pages[0].says("version 1.0.0", entry["plugin"]["sha256"])
    if plan == NETWORK:
        group.printed("s0").says("At this site", "held-out rows")


@pytest.mark.parametrize("plan", [PROBIT, NETWORK], ids=["probit", "network"])
def test_a_lead_that_resumes_in_every_round_gets_the_same(group, plan):
    assert group.begin(MASKS + plan).finish()["analyses"] == group.rehearsed()


def test_a_site_whose_export_is_sorted_anew_goes_on_to_the_same_result(tmp_path):
    frames = customers()
    plan = '[[analysis]]\nname = "fit"\nmodel = "fedavg"\nformula = "y ~ a + b"\n'
    with Consortium(tmp_path, frames) as group:
        group.begin(MASKS + plan + "rounds = 6\nlocal_epochs = 1\nbatch_size = 16\n")
        wanted = group.rehearsed()
        group.trips(9)
        frames["s1"].sort_values("b").to_csv(group.data("s1"), index=False)
        assert group.finish()["analyses"] == wanted


def test_a_site_with_other_source_cannot_approve(group, example):
    group.create(PROBIT)
    forget_example()
    (example / "probit.py").write_text("raise SystemExit(9)\n", encoding="utf-8")
    group.approve("s0", status=2).says("source hash", "veilfit-example")


def test_the_spam_demo_reports_what_it_measured(tmp_path):
    done = veilfit("demo", "spam", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads((tmp_path / "result.json").read_text(encoding="utf-8"))
    usual, rare = result["demo"]["usual"], result["demo"]["rare"]
    assert usual["pooled_auc"] == pytest.approx(0.980, abs=0.002)
    assert usual["auc"]["shared"][0] == pytest.approx(
        result["analyses"]["shared"]["auc"], abs=0.001
    )
    assert all(0.04 <= rate <= 0.08 for rate in rare["spam_rate"].values())
    last = result["analyses"]["rare spam, epsilon 2"]["history"][-1]
    assert (last["round"], last["epsilon"]) == (15, 2)
    assert f"{usual['pooled_auc']:.3f}" in done.stdout and "org5" in done.stdout
    assert (tmp_path / "auc-by-round.png").stat().st_size > 10_000

"""What an earlier release stored and sent opens whole, and its unfinished studies have a way on."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from parties.consortium import SITES, Consortium, command
from parties.freeze import FROZEN, lead_keys, predicted, stewards_view

from veilfit.common import codec
from veilfit.parties.study_file import read_study, sign_study
from veilfit.protocol import envelope, messages
from veilfit.protocol.study import LEAD, REVISION, StudyRecord
from veilfit.store import schema
from veilfit.store.home import Home

FINISHED = ["exact", "private", "plugins"]


def thawed(sample, folder):
    shutil.unpack_archive(FROZEN / f"{sample}.zip", folder)
    return Consortium(folder)


def expected(group, name):
    return json.loads((group.folder / f"{name}-expected.json").read_text())


def budget(group):
    return group.do("s0", "site", "budget", "s0", "--json").json


def signed_again(group, **changes):
    file = read_study(group.study)
    with Home(group.home("lead")) as home:
        record = StudyRecord({**file.record.document, **changes})
        group.study.write_text(sign_study(record, file.mailbox, home.identity()).text)


@pytest.fixture
def finished(tmp_path):
    """No plug-in is installed."""
    return thawed("format-1-finished", tmp_path)


@pytest.fixture
def half_run(tmp_path):
    return thawed("format-1-masks", tmp_path)


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_study_opens_for_its_lead_and_its_steward(finished, name):
    study, was = finished.folder / f"{name}.json", expected(finished, name)
    assert finished.do("lead", "study", "status", study, "--json").json == was["status"]
    finished.do("lead", "study", "delete", study, "--mailbox", finished.mailbox)
    finished.do("s0", "site", "revoke", study).says("already over (finished)")
    finished.do("s0", "site", "log", study, "--out", finished.folder / "copy")
    assert was["result"]["title"] in (finished.folder / "copy" / "steward.html").read_text("utf-8")
    refused = any("refused" in entry for entry in was["result"]["analyses"].values())
    for party, role in (("lead", "study"), ("s0", "site")):
        ran = finished.do(party, role, "run", study, "--json", status=2 * refused)
        assert ran.json == was["result"]


@pytest.mark.parametrize("name", ["exact", "private"])
def test_a_released_result_predicts_what_it_did(finished, name):
    was = expected(finished, name)
    now = predicted(was["result"], pd.read_csv(finished.folder / "new-rows.csv"))
    assert len(now) >= 8 and now.keys() == was["predicted"].keys()
    for analysis, kinds in was["predicted"].items():
        for kind, values in kinds.items():
            np.testing.assert_allclose(now[analysis][kind], values, 1e-10, err_msg=analysis)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINISHED)
def test_a_released_result_has_a_report(finished, name):
    result, path = expected(finished, name)["result"], finished.folder / "result.json"
    path.write_text(json.dumps(result))
    finished.do("lead", "report", path, "--out", finished.folder / "report")
    page = (finished.folder / "report" / "report.html").read_text("utf-8")
    assert all(analysis in page for analysis in result["analyses"]) and "0.1.0" in page
    assert ("differ by one person" in page) == (name != "private")


def test_key_log_and_ledger_are_the_same_after_the_migration(finished):
    assert finished.sql("s0", "PRAGMA user_version") == [(schema.FORMAT,)]
    now, was = stewards_view(finished), expected(finished, "s0")
    assert (now["key"], now["chain"]) == (was["key"], was["chain"])
    assert {key: now["budget"][key] for key in was["budget"]} == was["budget"]


def test_reading_leaves_a_released_store_as_it_is(tmp_path):
    shutil.unpack_archive(FROZEN / "format-1-masks.zip", tmp_path)
    stores = [tmp_path / party / "veilfit.sqlite" for party in ("lead", "s0")]
    before = [store.read_bytes() for store in stores]
    command(tmp_path / "s0", ["site", "log", "--verify"]).says("The log verifies")
    command(tmp_path / "s0", ["site", "budget", "s0"]).says("finish: epsilon 1 ")
    status = ["study", "status", tmp_path / "study.json", "--mailbox", tmp_path / "wire"]
    command(tmp_path / "lead", status).says("Stopped in round 5", "veilfit study amend")
    assert [store.read_bytes() for store in stores] == before


@pytest.mark.parametrize("action", ["approve", "run"])
def test_a_stewards_next_step_closes_an_outdated_study_and_keeps_its_spending(half_run, action):
    before = budget(half_run)
    assert 0 < before["spent"] < before["committed"]
    ran = half_run.approve("s0", status=2) if action == "approve" else half_run.visit("s0")
    assert ran.says("earlier veilfit", "veilfit study amend").status == 2
    after = budget(half_run)
    assert after["spent"] == after["committed"] == before["spent"]
    assert half_run.log("s0")[-1]["event"] == "outdated"
    assert half_run.sql("s0", "SELECT 1 FROM states WHERE field = 'keys'") == []


@pytest.mark.parametrize("sample", ["format-1-masks", "format-1-threshold"])
def test_a_half_run_study_can_be_revoked_and_deleted(sample, tmp_path):
    group = thawed(sample, tmp_path)
    group.visit("lead", status=2).says("veilfit study amend")
    group.do("s0", "site", "revoke", group.study).says("Revoked")
    assert group.log("s0")[-1]["event"] == "revoked"
    group.do("lead", "study", "delete", group.study, "--mailbox", tmp_path / "wire")
    assert not list((tmp_path / "wire").glob("veilfit-*"))


@pytest.mark.slow
def test_an_amended_study_reaches_the_fit_that_the_old_one_would_have(tmp_path):
    group = thawed("format-1-threshold", tmp_path)
    amend = "study", "amend", group.study, "--mailbox", group.mailbox, "--out", tmp_path / "new"
    group.do("s0", *amend, status=2).says("Only a study's lead")
    group.do("lead", *amend)
    group.study = tmp_path / "new"
    for site in SITES:
        group.approve(site)
    fit, was = group.finish()["analyses"]["fit"], (tmp_path / "expected.json").read_text()
    for term, values in json.loads(was)["coefficients"].items():
        assert {key: fit["coefficients"][term][key] for key in values} == pytest.approx(values)


def test_a_plan_that_is_refused_today_is_named_and_can_be_mended(half_run):
    plan = read_study(half_run.study).record.raw_plan
    signed_again(half_run, plan=plan | {"rules": {"min_sites": 2}})
    saved, new = half_run.folder / "saved.toml", half_run.folder / "new.json"
    amend, where = ("study", "amend", half_run.study), ("--mailbox", half_run.mailbox, "--out", new)
    ran = half_run.do("lead", *amend, *where, "--save-plan", saved, status=2)
    ran.says("must change first", "min_sites", "PLAN --out")
    saved.write_text(saved.read_text().replace("min_sites = 2", ""))
    half_run.do("lead", *amend, saved, *where, "--drop", "nobody", status=2).says("'s0', 's1'")
    roster = "--drop", "s1", "--site", f"own={half_run.keys['lead']}"
    half_run.do("lead", *amend, saved, *where, *roster, status=2).says("own sums of 's1', 'own'")
    saved.write_text(saved.read_text().replace("[rules]", "[rules]\nallow_site_results = true"))
    half_run.do("lead", *amend, saved, *where, *roster)
    assert read_study(new).study.site_names == ["s0", "s2", "own"]


def test_a_record_opens_without_its_scheme_and_a_later_revision_asks_for_an_upgrade(
    group, monkeypatch
):
    monkeypatch.setitem(sys.modules, "openfhe", None)
    group.create()
    signed_again(group, plan=read_study(group.study).record.raw_plan | {"scheme": "ckks"})
    group.do("s0", "site", "log", group.study).says("Nothing has been approved")
    signed_again(group, revision=REVISION + 1)
    group.approve("s0", status=2).says(f"revision {REVISION + 1}", "Upgrade veilfit")


def test_notices_and_cancels_keep_their_bytes():
    standings = ["paused", "resumed", "withdrawn", "has-result", "closed"]
    assert [standing.value for standing in messages.Standing] == standings
    assert codec.encode(messages.Notice(messages.Standing.PAUSED, 1)) == b"\x92\xa6paused\x01"
    assert codec.encode(messages.Cancel()) == b"\x90"


def test_every_kind_of_message_opens(tmp_path):
    opened = set()
    for sample in ("format-1-masks", "format-1-threshold"):
        group = thawed(sample, tmp_path / sample)
        study, keys = read_study(group.study).record, lead_keys(group)
        for path in (group.folder / "wire").iterdir():
            found = envelope.verify(study, path.read_bytes())
            kind, sender = found.header.kind, found.header.sender
            key = keys.group if sender == LEAD or kind == "Tally" else keys.sites[sender - 1]
            public = kind in ("Hello", "Roster", "Refusal")
            message = found.open(getattr(messages, kind), None if public else key)
            opened.add(type(message))
            for link in message.links if kind == "Links" else []:
                opened.add(type(envelope.verify(study, link).open(messages.Link)))
    later = {messages.Notice, messages.Cancel}
    assert opened == {*messages.Message.__subclasses__(), messages.Tally} - later

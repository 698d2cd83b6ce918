"""Parties that come and go with --once, and what the lead sees meanwhile."""

import shutil
from pathlib import Path

import pytest
from parties.consortium import COX, MASKS, SITES, WAITING

from veilfit.common import codec
from veilfit.parties import site as site_party
from veilfit.parties.study_file import read_study
from veilfit.protocol.coordinator import CoordinatorState
from veilfit.protocol.envelope import Signer
from veilfit.protocol.messages import Ask, Outcome
from veilfit.protocol.study import EVERYONE, LEAD
from veilfit.store.home import Home
from veilfit.store.states import StateStore


def passed_on(ran):
    lines = ran.err.splitlines()
    return [Path(line.removeprefix("Pass on: ")) for line in lines if line.startswith("Pass on: ")]


def as_lead(group, message, round):
    """Puts a message of the test's choosing in the mailbox."""
    file = read_study(group.study)
    with Home(group.home("lead")) as home:
        keys = StateStore(home, file.name, "lead", CoordinatorState).field("keys")
        data = Signer(file.study, home.identity(), LEAD).write(message, round, EVERYONE, keys.group)
    (group.mailbox / "deviant.veil").write_bytes(data)


def test_carrying_the_named_files_by_hand_is_enough(group):
    group.begin()
    desk = {party: group.folder / f"desk-{party}" for party in [*SITES, "lead"]}
    for folder in desk.values():
        folder.mkdir()
    visits, ran = 0, None
    while not (ran and ran.status == 0):
        visits += 1
        for party in ["lead", *SITES]:
            ran = group.visit(party, "--mailbox", desk[party])
            for path in passed_on(ran):
                for other in SITES if party == "lead" else ["lead"]:
                    shutil.copy(path, desk[other])
    assert ran.json["analyses"] == group.rehearsed()
    # Two for the set-up, and one for the result.
    assert visits == ran.json["rounds"] + 3


@pytest.mark.slow
def test_status_names_who_is_awaited_and_replies_outlive_their_files(group):
    def status():
        return group.do("lead", "study", "status", group.study, "--json").json

    group.begin().trips(3)
    group.visit("s1")
    assert (status()["awaited"], status()["round"]) == (["s0", "s2"], 2)
    group.visit("lead").says("For s0, s2, in round 2")
    for path in group.mailbox.glob("*from-site*"):
        path.unlink()
    since = status()["since"]
    group.do("lead", "study", "status", group.study).says(f"s0, s2 in round 2, since {since}")
    for party in ("s0", "s2", "lead"):
        group.visit(party)
    assert (status()["awaited"], status()["round"]) == (SITES, 3)
    group.finish()
    assert status()["finished"] and not status()["awaited"]


@pytest.mark.slow
def test_an_emptied_mailbox_is_refilled_and_the_result_offered_again(group):
    group.begin()
    while group.visit("lead").status:
        shutil.rmtree(group.mailbox)
        if group.visit("lead").status:
            for site in SITES:
                group.visit(site, status=WAITING)
    shutil.rmtree(group.mailbox)
    assert group.finish()["analyses"] == group.rehearsed()


def test_a_site_gets_the_result_after_the_mailbox_was_deleted(group):
    group.begin()
    while (ran := group.visit("lead")).status:
        for site in SITES:
            group.visit(site, status=WAITING)
    group.do("lead", "study", "delete", group.study, "--force").says("sends it again")
    assert not list(group.mailbox.iterdir())
    group.visit("s0", status=WAITING)
    group.visit("lead", status=0)
    assert group.visit("s0", status=0).json == ran.json


@pytest.mark.slow
def test_the_lead_can_be_a_site_too(group):
    group.keys["s0"] = group.keys["lead"]
    group.home = lambda party: group.folder / ("lead" if party == "s0" else party)
    assert group.begin().finish()["analyses"] == group.rehearsed()


@pytest.mark.slow
def test_data_that_moved_is_approved_again(group):
    group.begin().trips(4)
    moved = group.data("s0").rename(group.folder / "moved.csv")
    group.do("s0", "site", "approve", group.study, moved, "--yes").says("is data set 's0'")
    result = group.finish()
    moved.rename(group.data("s0"))
    assert result["analyses"] == group.rehearsed()


@pytest.mark.slow
def test_a_refusal_is_logged_once_and_reaches_the_lead(group):
    group.begin().trips(4)
    for site in SITES:
        group.visit(site)
    group.visit("lead")
    as_lead(group, Ask({7: codec.encode("everything")}), 4)
    for path in group.mailbox.glob("*from-lead*"):
        path.unlink()
    for _ in range(2):
        group.visit("s1", status=2).says("Refused round 4")
    assert [entry.get("kind") for entry in group.log("s1")].count("Refusal") == 1
    group.visit("lead", status=2).says("site 's1' refused")
    group.do("lead", "study", "status", group.study).says("site 's1' refused")
    (group.mailbox / "deviant.veil").unlink()
    for path in group.mailbox.glob("*Refusal*"):
        path.unlink()
    group.visit("lead", status=WAITING)
    assert group.finish()["analyses"] == group.rehearsed()


def test_a_result_that_comes_too_early_is_not_shown(group):
    group.begin().trips(2)
    result = group.do("lead", "try", group.plan, *map(group.data, SITES), "--json").out.encode()
    as_lead(group, Outcome(result), 9)
    assert not group.visit("s0", status=2).says("Refused round 9").out


@pytest.mark.slow
def test_a_refused_analysis_leaves_the_others_and_exits_with_2(group):
    group.begin(MASKS + COX + COX.replace('"fit"', '"rare"').replace("x + z", "I(x > 2.2)"))
    while (ran := group.visit("s0")).status == WAITING:
        for party in ("s1", "s2", "lead"):
            group.visit(party)
    assert ran.status == 2 and ran.json["analyses"] == group.rehearsed(status=2)


@pytest.mark.slow
def test_a_site_can_be_driven_one_message_at_a_time(group):
    group.begin()
    fingerprint = read_study(group.study).study.fingerprint

    def answer(data):
        return site_party.answer_once(group.home("s0"), fingerprint, data)

    reply = answer(None)
    while reply:
        assert answer(None) == reply
        (group.mailbox / "carried.veil").write_bytes(reply)
        for party in ("s1", "s2"):
            group.visit(party)
        sent = [p for p in passed_on(group.visit("lead")) if p.stem.endswith(("all", "s0"))]
        reply = answer(sent[-1].read_bytes())
        assert answer(sent[-1].read_bytes()) == reply
    assert group.visit("s0", status=0).json["analyses"] == group.rehearsed()

"""What the lead is told of each site, and how a study is cancelled."""

import re
import shlex
import shutil

import pytest
from parties.consortium import COX, MASKS, SITES, WAITING, wait_until

from veilfit.parties.study_file import read_study
from veilfit.protocol import envelope, notices
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Cancel, Notice, Standing
from veilfit.protocol.study import EVERYONE, LEAD
from veilfit.store.home import Home

PRIVATE = (
    MASKS
    + """epsilon = 1.0
[columns]
x = { bounds = [-4, 4] }
z = { bounds = [-4, 4] }
[[analysis]]
name = "fit"
model = "linear"
formula = "x ~ z"
"""
)


def standings(group):
    return group.do("lead", "study", "status", group.study, "--json").json["sites"]


def lead_finishes(group):
    while group.visit("lead").status:
        for site in SITES:
            group.visit(site, status=WAITING)


@pytest.fixture(params=["folder", pytest.param("relay", marks=pytest.mark.slow)])
def carried(group, request):
    if request.param == "relay":
        group.start_relay()
        wait_until(lambda: group.mailbox in group.printed("relay").out + group.printed("relay").err)
    return group


def test_status_follows_a_site_from_its_approval_to_the_result(carried):
    group = carried.begin()
    assert set(standings(group).values()) == {"not heard from"}
    group.visit("s0")
    assert list(standings(group).values()) == ["has approved", *["not heard from"] * 2]

    group.trips(3)
    rows = group.data("s1").read_bytes()
    group.data("s1").write_bytes(rows + b"1,1,0,0,0\n")
    group.visit("s1", status=WAITING).says("41 rows")
    told = group.visit("lead", status=WAITING).says("s1 (paused)")
    told = told.err + group.do("lead", "study", "status", group.study).says("s1: is paused").out
    assert "rows" not in told
    group.data("s1").write_bytes(rows)
    group.visit("s1")
    assert standings(group)["s1"] == "has approved"

    lead_finishes(group)
    group.visit("s0", status=0)
    assert list(standings(group).values()) == ["has the result", *["has approved"] * 2]
    delete = "lead", "study", "delete", group.study
    group.do(*delete, status=WAITING).says("s1, s2 may still lack the result", "--force")
    for site in SITES[1:]:
        group.visit(site, status=0)
    group.do(*delete)
    assert set(standings(group).values()) == {"has the result"}
    for party in ("s0", "lead"):
        group.visit(party, status=0)
    assert isinstance(group.mailbox, str) or not list(group.mailbox.iterdir())
    assert [entry.get("kind") for entry in group.log("s1")].count("Notice") == 3


def test_a_withdrawal_stops_the_lead_and_a_cancel_ends_the_rest(carried):
    group = carried.begin()
    group.trips(2)
    group.do("s2", "site", "revoke", group.study).says("sent a notice")
    assert standings(group)["s2"] == "has withdrawn"
    group.visit("lead", status=2).says("'s2' has withdrawn", "study cancel", "--drop s2")
    group.do("lead", "study", "cancel", group.study)
    group.visit("lead", status=2).says("was cancelled")
    group.visit("s0", status=2).says("The lead cancelled")
    group.do("lead", "study", "delete", group.study, status=WAITING).says("s1 may still lack")
    group.visit("s1", status=2)
    assert list(standings(group).values()) == ["has closed it", "has closed it", "has withdrawn"]
    group.do("lead", "study", "delete", group.study)
    for party in ("lead", *SITES):
        assert not group.sql(party, "SELECT 1 FROM states WHERE field IN ('keys', 'outbox')")
    group.approve("s0", status=2).says("The lead cancelled")


def test_a_cancel_frees_what_was_held_and_keeps_what_was_spent(group):
    def budget():
        return group.do("s0", "site", "budget", "s0", "--json").json

    for site in SITES:
        group.do(site, "site", "budget", site, "--epsilon", 1, "--person-is-row")
    group.begin(PRIVATE).trips(3)
    before = budget()
    assert 0 < before["spent"] < before["committed"]
    group.do("lead", "study", "cancel", group.study)
    group.visit("s0", status=2)
    assert budget()["committed"] == budget()["spent"] == before["spent"]


def test_a_site_that_never_began_sends_nothing_for_a_cancelled_study(group):
    group.create()
    group.approve("s0")
    group.do("lead", "study", "cancel", group.study)
    group.visit("s0", status=2).says("The lead cancelled")
    group.approve("s1", status=2).says("The lead cancelled")
    assert [path.name.split("-")[3] for path in group.mailbox.iterdir()] == ["lead"]
    group.do("s0", "study", "cancel", group.study, status=2).says("was not created from")


@pytest.mark.parametrize("signer", ["a stranger", "a site"])
def test_a_cancel_that_the_lead_did_not_sign_ends_nothing(group, signer):
    group.begin().trips(1)
    study = read_study(group.study).record
    with Home(group.home("s1")) as home:
        author = (home.identity(), 2) if signer == "a site" else (Identity(), LEAD)
    (group.mailbox / "x").write_bytes(envelope.write(study, *author, Cancel(), 99, EVERYONE))
    group.visit("s0", status=WAITING).says("the lead did not sign it", "Answered")


def test_only_a_sites_own_latest_notice_counts(group):
    group.begin().trips(1)
    study = read_study(group.study).record
    with Home(group.home("s0")) as home:
        own = home.identity()
    written = {
        "forged": envelope.write(study, own, 2, Notice(Standing.WITHDRAWN, 1), 0, LEAD),
        "later": notices.write_notice(study, own, Notice(Standing.RESUMED, 2), 0),
        "replayed": notices.write_notice(study, own, Notice(Standing.PAUSED, 1), 0),
    }
    for name, data in written.items():
        (group.mailbox / name).write_bytes(data)
        group.visit("lead", status=WAITING)
    assert set(standings(group).values()) == {"has approved"}


def test_a_withdrawal_that_could_not_leave_is_sent_by_the_next_command(group):
    group.begin()
    shutil.rmtree(group.mailbox)
    group.mailbox.write_text("in the way")
    group.do("s0", "site", "revoke", group.study).says("could not be sent", "Revoked")
    group.mailbox.unlink()
    group.do("s0", "site", "revoke", group.study)
    assert standings(group)["s0"] == "has withdrawn"


@pytest.mark.slow
def test_a_cancel_stops_parties_that_are_running(carried):
    group = carried.begin(COX)
    running = {party: group.start(party) for party in ("lead", "s0", "s1")}
    wait_until(lambda: "For s2," in group.printed("lead").err)
    group.do("lead", "study", "cancel", group.study)
    for party, process in running.items():
        assert group.printed(party, process).says("cancelled").status == 2


@pytest.mark.slow
def test_a_finished_study_is_not_cancelled(group):
    result = group.begin().finish()
    group.do("lead", "study", "cancel", group.study, status=2).says("has finished")
    assert group.visit("lead", status=0).json == result


def test_a_site_that_only_approved_is_waited_for_and_told_how_to_free_its_budget(carried):
    group = carried
    for site in SITES:
        group.do(site, "site", "budget", site, "--epsilon", 1, "--person-is-row")
    first = read_study(group.begin(PRIVATE).study).name[:8]
    group.do("lead", "study", "cancel", first)
    delete = "lead", "study", "delete", first
    group.do(*delete, status=WAITING).says("s0, s1, s2 may still lack the cancel", "Not heard from")
    group.visit("s0", status=2).says("The lead cancelled")
    group.do(*delete, "--force").says("sends it again")
    group.visit("s1", status=WAITING).says(f"`veilfit site revoke {first}` frees")
    group.create(PRIVATE)
    group.approve("s0")
    group.approve("s1", status=2).says(f"`veilfit site revoke {first}` frees")
    group.do("s1", "site", "revoke", first)
    group.approve("s1")


@pytest.mark.parametrize("trips", [0, 2])
def test_the_commands_that_are_named_after_a_withdrawal_work(group, monkeypatch, trips):
    monkeypatch.chdir(group.folder)
    group.begin().trips(trips)
    group.do("s2", "site", "revoke", group.study)
    problem = group.do("lead", "study", "status", group.study, "--json").json["problem"]
    assert ("allow_site_results" in problem) == bool(trips)
    newcomer = f"new={group.do('new', 'key').out.strip()}"
    for command in re.findall("`veilfit (.*?)`", problem):
        group.do("lead", *shlex.split(command.replace("NAME=KEY", newcomer)))
        if "--save-plan" in command:
            saved = group.folder / "PLAN"
            saved.write_text(saved.read_text().replace("results = false", "results = true"))
    assert read_study(group.folder / "NEW.json").study.site_names == ["s0", "s1", "new"]


def test_only_saving_the_plan_needs_no_out(group):
    group.create()
    amend, saved = ("lead", "study", "amend", group.study), group.folder / "saved.toml"
    group.do(*amend, status=2).says("Give --out")
    group.do(*amend, "--save-plan", saved, "--drop", "s0", status=2).says("Give --out")
    group.do(*amend, "--save-plan", saved).says("Nothing was amended")
    assert "Surv(time, event)" in saved.read_text()
    assert len(group.sql("lead", "SELECT study FROM led")) == 1

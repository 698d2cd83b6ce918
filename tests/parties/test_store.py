"""A party's file: who can read it, what it forgets, and the log that it can vouch for."""

import hashlib
import json
import os
import stat

import pytest
from parties.consortium import COX, SITES, WAITING

from veilfit.parties.study_file import read_study
from veilfit.protocol.coordinator import CoordinatorState
from veilfit.protocol.site import SiteState
from veilfit.store.home import Home, StoreError
from veilfit.store.states import StateStore


def secrets_of(group, party):
    role, kind = ("lead", CoordinatorState) if party == "lead" else ("site", SiteState)
    with Home(group.home(party)) as home:
        keys = StateStore(home, read_study(group.study).name, role, kind).field("keys")
    if party == "lead":
        return {keys.group, *keys.sites} - {b""}
    found = keys.x25519, keys.ml_kem, keys.lead, keys.group, *keys.before, *keys.after
    # Pieces, since a long value is split over pages.
    return {*found, keys.share[:128], keys.share[-128:]} - {b""}


def on_disk(group, party, secrets):
    held = b"".join(path.read_bytes() for path in group.home(party).iterdir())
    return {secret for secret in secrets if secret in held}


def test_erased_keys_leave_every_file(group):
    group.begin(COX)
    secrets = {party: set() for party in [*SITES, "lead"]}
    for party in [*SITES, "lead"] * 4:
        group.visit(party)
        secrets[party] |= secrets_of(group, party)
    assert all(len(on_disk(group, party, found)) >= 4 for party, found in secrets.items())
    kept = group.folder / "kept"
    kept.write_bytes((group.home("s0") / "veilfit.sqlite").read_bytes())
    group.do("s0", "site", "revoke", group.study)
    assert not on_disk(group, "s0", secrets["s0"])
    kept.replace(group.home("s0") / "veilfit.sqlite")
    group.finish()
    assert not any(on_disk(group, party, found) for party, found in secrets.items())


@pytest.mark.skipif(os.name != "posix", reason="Windows guards the user's folder by other means")
def test_only_the_owner_can_read_a_home(group):
    (group.home("s0") / "veilfit.sqlite").chmod(0o644)
    with Home(group.home("s0")) as home, home.transaction():
        home.sql("INSERT INTO budgets VALUES ('a', 1, 1)")
        paths = [home.folder, *home.folder.iterdir()]
        assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [0o700, 0o600, 0o600]
    assert group.do("s0", "key").out == group.keys["s0"] + "\n"


@pytest.mark.slow
def test_the_log_lists_exactly_what_left(group):
    group.begin(COX)
    left = {}
    status = WAITING
    while status:
        status = group.visit("s0").status
        group.visit("s0")
        for path in group.mailbox.glob("*from-site1*"):
            left[hashlib.sha256(path.read_bytes()).hexdigest()] = path.stat().st_size
        for party in ("s1", "s2", "lead"):
            group.visit(party)
    first, *sent, last = group.log("s0")
    assert (first["event"], last["event"]) == ("approved", "finished")
    assert [(entry["sha256"], entry["bytes"]) for entry in sent] == list(left.items())
    copy = group.folder / "copy"
    group.do("s0", "site", "log", group.study, "--verify", "--out", copy).says(
        "sent Contribution, round 3", "For 'fit': the log-likelihood", last["hash"]
    )
    (page,) = (path.read_text(encoding="utf-8") for path in copy.glob("*.html"))
    assert "What is not protected" in page and last["hash"] in page


@pytest.mark.parametrize(
    ("statement", "phrase"),
    [
        ("UPDATE log SET entry = replace(entry, 'Tally', 'Hello')", "entry 4 was altered"),
        ("UPDATE log SET entry = NULL WHERE number = 2", "entry 2 was altered"),
        ("UPDATE log SET study = 'other' WHERE number = 3", "entry 3 was altered"),
        ("DELETE FROM log WHERE number = 2", "entry 2 is missing"),
        ("DELETE FROM log WHERE number > 3", "after number 3 are missing"),
        ("DELETE FROM log", "after number 0 are missing"),
        ("DELETE FROM ledger", "the ledger disagrees"),
        ("UPDATE pages SET page = replace(page, 'audit', 'flaw')", "approval page"),
    ],
)
def test_verifying_finds_each_kind_of_edit(group, statement, phrase):
    group.begin().trips(3)
    group.sql("s0", statement)
    group.do("s0", "site", "log", "--verify", status=2).says(phrase)


def test_a_file_that_is_not_this_releases_is_left_alone(group):
    group.sql("s0", "PRAGMA user_version = 99")
    group.do("s0", "key", status=2).says("format 99", "Upgrade veilfit")
    group.sql("s1", "PRAGMA application_id = 7")
    group.do("s1", "key", status=2).says("is not veilfit's")
    (group.home("s2") / "veilfit.sqlite").write_text("notes " * 200)
    group.do("s2", "key", status=2).says("damaged")
    assert (group.home("s2") / "veilfit.sqlite").read_text() == "notes " * 200
    group.do("s0.csv", "key", status=2).says("VEILFIT_HOME")


def test_without_the_lock_only_one_of_two_writers_gets_through(tmp_path):
    with Home(tmp_path) as one, Home(tmp_path) as two:
        first, second = (StateStore(home, "a", "lead", CoordinatorState) for home in (one, two))
        with one.transaction():
            first.save(CoordinatorState(round=1))
        with pytest.raises(StoreError, match="Another veilfit process"), two.transaction():
            second.save(CoordinatorState(round=2))
        assert second.load().round == 1


def test_a_late_round_writes_no_more_than_an_early_one(tmp_path):
    with Home(tmp_path) as home:
        states, totals, written = StateStore(home, "a", "lead", CoordinatorState), [], []
        with home.transaction():
            for round in range(40):
                totals = [*totals, {0: bytes([round]) * 5000, 1: None}]
                states.save(state := CoordinatorState(round=round, totals=totals))
                written.append(home.sql("SELECT total_changes()")[0][0])
        assert written[-1] - written[-2] == written[2] - written[1]
        assert StateStore(home, "a", "lead", CoordinatorState).load() == state


def test_a_full_database_keeps_what_it_had(tmp_path):
    with Home(tmp_path) as home:
        home.sql("PRAGMA max_page_count = 60")
        with pytest.raises(StoreError, match="Make room"), home.transaction():
            home.sql("INSERT INTO budgets VALUES ('a', 1, 1)")
            home.sql("INSERT INTO replies VALUES ('a', 1, ?)", json.dumps([0] * 10**6))
        assert not home.sql("SELECT * FROM budgets")

"""Data that changes under a study, and homes that are restored from an older copy."""

import shutil
import sqlite3
from contextlib import closing

import pytest
import tomli_w
from parties.consortium import COX, MASKS, SITES, WAITING, Consortium, wait_until
from parties.every_model import PLANS, site_frames
from support import cohort

import veilfit
from veilfit.parties.site import serving
from veilfit.parties.study_file import read_study
from veilfit.protocol import envelope
from veilfit.store.home import Home

LOGISTIC = MASKS + COX.replace("cox", "logistic").replace("Surv(time, event)", "event")


def test_changed_data_pauses_the_site_until_it_is_back(group):
    group.begin().trips(3)
    path, frame, logged = group.data("s0"), cohort()["s0"], group.log("s0")
    whole = path.read_text()
    for text, what in [
        (whole[: len(whole) // 2], "s0.csv"),
        ("", "cannot be read"),
        (frame[1:].to_csv(index=False), "it has 39 rows, and had 40"),
        (frame.assign(x=-frame.x).to_csv(index=False), "the cells of 'x' differ"),
    ]:
        path.write_text(text)
        group.visit("s0", status=WAITING).says("Paused", what, "revoke")
    group.approve("s0", status=2).says("cannot change to other data")
    path.unlink()
    group.visit("s0", status=WAITING).says("Paused", "s0.csv")
    *before, notice = group.log("s0")
    assert before == logged and notice["kind"] == "Notice"
    frame[::-1].assign(w=0).to_csv(path, index=False, lineterminator="\r\n")
    assert_alike(analyses := group.finish()["analyses"], group.rehearsed())
    assert analyses["fit"]["checked"]


def test_a_file_that_is_half_written_before_the_first_answer_is_not_answered_from(group):
    group.begin().trips(2)
    cohort()["s0"][:20].to_csv(group.data("s0"), index=False)
    group.visit("s0", status=WAITING).says("it has 20 rows, and had 40", "approve again")
    assert group.log("s0")[-1]["round"] == 0
    group.approve("s0")
    group.visit("s0", status=WAITING).says("Answered in round 1")


@pytest.mark.slow
def test_a_running_site_goes_on_by_itself(group):
    # The message that it holds while paused brings a total to prove.
    group.begin().trips(5)
    running = group.start("s0")
    wait_until(lambda: "Waiting" in group.printed("s0").err)
    whole = group.data("s0").rename(group.folder / "whole.csv")
    for party in ("s1", "s2", "lead"):
        group.visit(party)
    wait_until(lambda: "Paused" in group.printed("s0").err)
    whole.replace(group.data("s0"))
    for party in ("s1", "s2", "lead"):
        group.start(party)
    analyses = group.printed("s0", running).says("Resumed").json["analyses"]
    assert analyses == group.rehearsed() and analyses["fit"]["checked"]


@pytest.mark.slow
def test_a_streamed_table_that_changes_under_an_answer_pauses_the_site(group, monkeypatch):
    monkeypatch.setattr("veilfit.parties.data._SECOND_LOOK_SECONDS", 0)
    database, said = group.folder / "rows.db", []
    (group.folder / "map.toml").write_text('table = "cohort"\nchunk_rows = 10')
    with closing(sqlite3.connect(database, isolation_level=None)) as db:
        cohort()["s0"].to_sql("cohort", db)
        group.begin(LOGISTIC)
        source = f"sqlite:///{database}", "--map", group.folder / "map.toml"
        group.do("s0", "site", "approve", group.study, *source, "--yes")
        group.trips(5)
        asked = next(group.mailbox.glob("*from-lead*")).read_bytes()
        file = read_study(group.study)
        with Home(group.home("s0")) as home, serving(home, file, lambda *s: said.append(s)) as site:
            site.standing()
            db.execute("UPDATE cohort SET x = -x")
            assert kinds(site.take([asked])) == ["Notice"] and "'x' differ" in dict(said)["Paused"]
            db.execute("UPDATE cohort SET x = -x")
            assert kinds(site.take([])) == ["Notice", "Contribution"]
    fit = group.finish()["analyses"]["fit"]
    assert_alike(fit["coefficients"], group.rehearsed()["fit"]["coefficients"])


def kinds(messages):
    return [envelope.parse(data).header.kind for data in messages]


def assert_alike(found, expected, place=""):
    """Sums of floats in another order differ in their last bits."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_alike(found[key], expected[key], f"{place}/{key}")
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-9), place
    else:
        assert found == expected, place


@pytest.mark.slow
def test_files_that_are_sorted_anew_in_every_round_give_the_same_result(tmp_path):
    """Site s0 holds its rows, and s1 streams them."""
    frames = site_frames(rows=100)
    for frame in frames.values():
        frame.loc[3, "w"] = None
    with Consortium(tmp_path, frames) as group:
        group.begin(tomli_w.dumps(PLANS["exact"]))
        expected = group.rehearsed(status=2)
        (tmp_path / "map.toml").write_text("chunk_rows = 60")
        group.approve("s1", "--map", tmp_path / "map.toml")
        seed = 0
        while (ran := group.visit("lead")).status == WAITING:
            for site in SITES:
                shuffled = frames[site].sample(frac=1, random_state=(seed := seed + 1))
                shuffled.to_csv(group.data(site), index=False)
                assert "Paused" not in group.visit(site, status=WAITING).err
    assert_alike(ran.json["analyses"], expected)
    assert ran.json["analyses"]["cv"]["checked"]


def test_the_order_of_rows_does_not_decide_the_batches_of_federated_averaging():
    fits = [
        veilfit.rehearse({site: rows[::step] for site, rows in cohort().items()}, scheme="masks")
        .fedavg("event ~ x + z", batch_size=8, rounds=2, holdout=0)
        .coefficients
        for step in (1, -1)
    ]
    assert_alike(*fits)


def restored(group, party, before, after):
    """The party's home is copied after some trips, and put back after some more."""
    store = group.home(party) / "veilfit.sqlite"
    group.trips(before)
    older = store.read_bytes()
    group.trips(after)
    for site in SITES if party == "lead" else ():
        group.visit(site)
    newest = shutil.copy(store, group.folder / "newest")
    store.write_bytes(older)
    return lambda: shutil.copy(newest, store)


@pytest.mark.parametrize(
    ("before", "after", "carrier"),
    [
        (0, 1, "folder"),
        pytest.param(2, 2, "folder", marks=pytest.mark.slow),
        pytest.param(2, 2, "relay", marks=pytest.mark.slow),
    ],
)
def test_a_restored_lead_is_told_so(group, before, after, carrier):
    if carrier == "relay":
        group.start_relay()
        wait_until(lambda: "Warning" not in group.create().err)
    put_back = restored(group.begin(), "lead", before, after)
    group.visit("lead", status=2).says("restored from an older copy", "study amend")
    group.do("lead", "study", "status", group.study).says("restored from an older copy")
    put_back()
    assert group.finish()["analyses"] == group.rehearsed()


@pytest.mark.parametrize("before", [0, pytest.param(3, marks=pytest.mark.slow)])
def test_a_restored_site_is_told_so_and_so_is_its_lead(group, before):
    put_back = restored(group.begin(), "s0", before, after=2)
    for party in ("s0", "lead"):
        ran = group.visit(party, status=2).says("restored from an older copy")
        assert "same veilfit" not in ran.err
    put_back()
    group.visit("s0")
    assert group.finish()["analyses"] == group.rehearsed()

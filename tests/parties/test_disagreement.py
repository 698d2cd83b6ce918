"""A party whose installation derives something else than the others', through the command line."""

import contextlib
from unittest import mock

import pytest
from parties.consortium import SITES, WAITING, wait_until

from veilfit.protocol import software
from veilfit.protocol.agenda import Agenda
from veilfit.sealing import fixed
from veilfit.sums.rounds import Inquiry

OTHER_RELEASE = "veilfit 9.9, Python 3.99.0, NumPy 9.0"
# The set-up and the gate take two trips each, and then come the moments.
TRIPS, WHERE = 5, "round 4 of analysis 'fit'"


@contextlib.contextmanager
def faulty(versions=software.OWN):
    """An installation that reads every total as twice what it is."""
    advance = Inquiry.advance
    with (
        mock.patch.object(Inquiry, "advance", lambda self, t: advance(self, fixed.total([t, t]))),
        mock.patch.object(software, "OWN", versions),
    ):
        yield


def sent(group, site):
    return [(e["kind"], e["round"]) for e in group.log(site) if e["event"] == "sent"]


@pytest.mark.parametrize(
    ("versions", "cause", "carrier"),
    [
        (OTHER_RELEASE, "The versions differ", "folder"),
        pytest.param(software.OWN, "The versions are the same", "folder", marks=pytest.mark.slow),
        pytest.param(OTHER_RELEASE, "The versions differ", "relay", marks=pytest.mark.slow),
    ],
    ids=["another release", "an altered copy", "over a relay"],
)
def test_a_site_that_derives_another_query_stops_until_it_is_mended(
    group, versions, cause, carrier
):
    if carrier == "relay":
        group.start_relay()
        wait_until(lambda: "Warning" not in group.create().err)
    group.begin().trips(TRIPS)
    before = sent(group, "s1")
    for _ in range(2):
        with faulty(versions):
            stopped = group.visit("s1", status=2)
        stopped.says(WHERE, cause, versions, software.OWN, "The lead has been told")
    assert sent(group, "s1") == [*before, ("Refusal", 4)]
    for site in ("s0", "s2"):
        group.visit(site, status=WAITING)
    group.visit("lead", status=2).says(WHERE, "site 's1'", cause, versions, software.OWN)
    group.do("lead", "study", "status", group.study).says(WHERE, cause)

    analyses = group.finish()["analyses"]
    assert analyses == group.rehearsed() and analyses["fit"]["checked"]


@pytest.mark.slow
@pytest.mark.parametrize("carrier", ["folder", "relay"])
def test_a_lead_that_derived_another_query_goes_on_once_it_is_mended(group, carrier):
    if carrier == "relay":
        group.start_relay()
        wait_until(lambda: "Warning" not in group.create().err)
    group.begin().trips(TRIPS - 1)
    with faulty(OTHER_RELEASE):
        group.visit("lead", status=WAITING)
    for _ in range(2 * TRIPS):
        if "Refusal" in dict(sent(group, "s1")):
            break
        stopped = [group.visit(site) for site in SITES][-1]
        with faulty(OTHER_RELEASE):
            told = group.visit("lead")
    stopped.says(WHERE, "The versions differ")
    assert told.status == 2
    group.visit("lead", status=WAITING)
    analyses = group.finish()["analyses"]
    assert analyses == group.rehearsed() and analyses["fit"]["checked"]


@pytest.mark.slow
def test_a_site_that_derives_another_result_keeps_none_until_it_is_mended(group):
    group.begin()
    while group.visit("lead").status == WAITING:
        for site in SITES:
            group.visit(site, status=WAITING)
    entry = Agenda.entry
    with mock.patch.object(Agenda, "entry", lambda self, i: entry(self, i) | {"n": 1}):
        stopped = group.visit("s1", status=2)
    stopped.says("of analysis 'fit'", "the result is not the one", "Tell the lead")
    assert not stopped.out and "has been told" not in stopped.err
    assert group.finish()["analyses"] == group.rehearsed()

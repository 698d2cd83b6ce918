"""[about] is shown to stewards, and its last day ends the study at the sites."""

from datetime import date

import pytest
from parties.consortium import COX, MASKS, SITES

from veilfit.plan import about

PLAN = MASKS + '[about]\npurpose = "Why"\nexpires = 2999-06-30\n' + COX


def test_a_site_answers_through_the_last_day_and_nothing_after(group, monkeypatch):
    group.create(PLAN)
    group.approve("s0").says("Purpose: 'Why'", "nothing after 2999-06-30")
    monkeypatch.setattr(about, "today", lambda: date(2999, 6, 30))
    group.visit("s0", status=3)
    monkeypatch.setattr(about, "today", lambda: date(2999, 7, 1))
    group.visit("s0", status=2).says("last day has passed")
    assert [entry["event"] for entry in group.log("s0")][-1] == "expired"
    group.approve("s1", status=2).says("last day was 2999-06-30")
    group.visit("lead", status=2).says("last day was 2999-06-30")
    group.create(PLAN, status=2).says("last day was 2999-06-30")


@pytest.mark.slow
def test_a_query_that_waits_goes_unanswered_but_a_result_is_taken(group, monkeypatch):
    group.begin(PLAN).trips(3)
    before = sorted(group.mailbox.iterdir())
    with monkeypatch.context() as later:
        later.setattr(about, "today", lambda: date(3000, 1, 1))
        group.visit("s0", status=2)
    assert sorted(group.mailbox.iterdir()) == before

    group.begin(PLAN)
    while [group.visit(party) for party in [*SITES, "lead"]][-1].status:
        pass
    monkeypatch.setattr(about, "today", lambda: date(3000, 1, 1))
    assert group.visit("s0", status=0).json["plan"]["about"]["expires"] == "2999-06-30"


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('expires = "June"', "needs a day"),
        ("expires = 2027-06-30T10:00:00", "needs a day"),
        ('purpos = "x"', "'purpose'"),
    ],
)
def test_bad_keys(group, line, said):
    group.create(f"[about]\n{line}\n" + COX, status=2).says("[about]", said)

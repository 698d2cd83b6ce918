"""In a checked study a site answers only what it derives itself, from totals that it has proved."""

from functools import partial

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from support import cohort

from veilfit.analyses import parse_plan
from veilfit.analyses.regression.cox.sums import CoxScore
from veilfit.api.stage import Stage
from veilfit.common import codec
from veilfit.data.sites import site_tables
from veilfit.protocol import coordinator, envelope, handshake, replay, software
from veilfit.protocol.coordinator import SiteRefused
from veilfit.protocol.messages import Ask, Challenge, Outcome, Reason, Refusal
from veilfit.protocol.site import Site
from veilfit.sealing import fixed, tags
from veilfit.sums.rounds import Inquiry

COX = {"model": "cox", "formula": "Surv(time, event) ~ x + z"}
TWINS = [{"name": "first", **COX}, {"name": "second", **COX, "ties": "breslow"}]
KM = {
    "name": "km",
    "model": "km",
    "formula": "Surv(time, event) ~ 1",
    "grid": {"step": 1, "end": 3},
}
PRIVATE = {"name": "noisy", "model": "table1", "formula": "~ x", "epsilon": 1}
# Two analyses have three rounds of the gate, and then the moments.
FITTING = 6


class Interception:
    """Runs a study until the lead sends a wanted message, and holds that back."""

    def __init__(self, analyses=TWINS, round=FITTING, kind=Ask, **keys):
        sites = site_tables(cohort(), None)
        plan = parse_plan({"scheme": "masks", "analysis": analyses, **keys})
        self.stage = Stage(sites.complete(plan), sites.tables)
        self.lead, self.sites, self.kind = self.stage.coordinator, self.stage.sites, kind
        self.earlier = []
        while True:
            for site in self.sites:
                self.lead.receive(site.state.last_reply)
            outbox = self.lead.state.outbox
            self.outbox = outbox * 3 if len(outbox) == 1 else outbox
            header = envelope.parse(outbox[0]).header
            if header.kind == kind.__name__ and round in (None, header.round):
                return
            self.earlier.append(outbox[0])
            for site, data in zip(self.sites, self.outbox, strict=True):
                site.receive(data)

    def honest(self, data=None):
        return envelope.parse(data or self.outbox[0]).open(self.kind, self.lead.state.keys.group)

    def send(self, alter, site=0):
        """The site's refusal of the altered message, or None if it takes it."""
        header = envelope.parse(self.outbox[site]).header
        message, key = alter(self.honest(self.outbox[site])), self.lead.state.keys.group
        self.reply = self.sites[site].receive(
            self.lead.signer.write(message, header.round, header.recipient, key)
        )
        found = self.reply.data and envelope.parse(self.reply.data)
        return found.open(Refusal) if found and found.holds(Refusal) else None


def with_theta(change):
    def alter(ask):
        query, *rest = codec.decode(ask.queries[1], list[CoxScore])
        altered = codec.encode([replace(query, theta=change(query.theta)), *rest])
        return replace(ask, queries=ask.queries | {1: altered})

    return alter


def flipped(total, bit):
    return (int.from_bytes(total, "little") ^ 1 << bit).to_bytes(len(total), "little")


QUERIES = {
    "its own coefficients": with_theta(lambda theta: np.array([40.0, 0.0])),
    "a nudge of one bit": with_theta(lambda theta: np.nextafter(theta, 9)),
    "an analysis held back": lambda ask: replace(ask, queries={0: ask.queries[0]}),
}


@pytest.mark.parametrize("alter", QUERIES.values(), ids=QUERIES)
def test_a_query_that_the_site_does_not_derive_is_refused(alter, monkeypatch):
    study = Interception()
    before = study.sites[0].state
    assert replace(study.send(alter), refused=b"") == Refusal(Reason.QUERY, 1, software.OWN)
    assert study.sites[0].state is before
    monkeypatch.setattr(replay, "require_queries", lambda *_: None)
    assert study.send(alter) is None


# Each gives the second analysis's total, from this round's totals and the last round's.
TOTALS = {
    "a low bit": lambda now, _: flipped(now[1], 128 * 2),
    "a top bit": lambda now, _: flipped(now[1], 128 * 3 - 1),
    "a bit of a tag": lambda now, _: flipped(now[1], 8 * len(now[1]) - 1),
    "an invented failure": lambda now, _: fixed.noise(1).tobytes() + now[1][16:],
    "another analysis's": lambda now, _: now[0],
    "another round's": lambda _, before: before[1],
    "twice the total": lambda now, _: fixed.total([fixed.from_bytes(now[1])] * 2).tobytes(),
    "more zeros": lambda now, _: (
        now[1][: -16 * tags.COUNT] + bytes(16) + now[1][-16 * tags.COUNT :]
    ),
}


@pytest.mark.parametrize("forge", TOTALS.values(), ids=TOTALS)
def test_an_altered_total_is_refused(forge, monkeypatch):
    study = Interception(round=FITTING + 1)
    before = study.honest(study.earlier[-1]).totals

    def alter(ask):
        """With the queries that follow from the forgery, as a careful cheat would send."""
        totals = ask.totals | {1: forge(ask.totals, before)}
        agenda = replay.Replay().after(study.lead.gate, [*study.sites[0].state.totals, totals])
        queries = {index: codec.encode(own) for index, own in agenda.queries.items()}
        return replace(ask, totals=totals, queries=queries)

    assert study.send(alter) == Refusal(Reason.TOTAL, 1)
    monkeypatch.setattr(tags, "is_authentic", lambda *_: True)
    assert study.send(alter) is None


@pytest.mark.parametrize("total", [b"", b"odd", bytes(16 * 3)])
def test_a_missing_or_short_total_is_refused(total):
    study = Interception()
    assert (
        study.send(lambda ask: replace(ask, totals=ask.totals | {0: total})).reason is Reason.TOTAL
    )


def test_a_site_that_is_sent_another_total_than_the_rest_refuses_and_later_goes_on():
    study = Interception()
    assert study.send(lambda ask: ask, site=0) is None
    nudged = study.send(
        lambda ask: replace(ask, totals=ask.totals | {0: flipped(ask.totals[0], 256)}), site=1
    )
    assert nudged.reason is Reason.TOTAL
    assert study.send(lambda ask: ask, site=1) is None


def test_a_true_failure_is_authentic(monkeypatch):
    at_site, calls = CoxScore.at_site, []

    def failing_once(self, model, rows, site):
        calls.append(self.theta.any() and site.number == 2)
        if calls[-1] and calls.count(True) == 1:
            raise ArithmeticError
        return at_site(self, model, rows, site)

    monkeypatch.setattr(CoxScore, "at_site", failing_once)
    study = Interception(TWINS[:1], round=None, kind=Outcome)
    assert True in calls and study.send(lambda outcome: outcome) is None


@pytest.mark.parametrize(
    ("analyses", "round", "kind"),
    [(TWINS[:1], 2, Ask), ([PRIVATE], 1, Challenge)],
    ids=["with a gate", "without"],
)
def test_a_replaced_joint_key_is_refused(analyses, round, kind, monkeypatch):
    from veilfit.sealing.threshold import Threshold

    monkeypatch.setattr(Threshold, "join", lambda self, parts: self.keygen(b"")[1])
    study = Interception(
        analyses, round, kind, scheme="threshold", columns={"x": {"bounds": [-9, 9]}}
    )
    assert study.send(lambda message: message) == Refusal(Reason.JOINT_KEY)
    monkeypatch.setattr(handshake, "confirmed_key", lambda study, keys, joint_key, _: joint_key)
    assert study.send(lambda message: message) is None


def nudge(result):
    result["analyses"]["first"]["coefficients"]["x"]["p"] *= 1.0001


RESULTS = {
    "a p-value": nudge,
    "a warning added": lambda result: result["analyses"]["first"]["warnings"].append("Trust me."),
    "an analysis dropped": lambda result: result["analyses"].pop("first"),
    "the plan": lambda result: result["plan"]["rules"].update(min_cell=50),
    "the roster": lambda result: result["site_names"].reverse(),
    "a curve called checked": lambda result: result["analyses"]["km"].update(checked=True),
    "a key added": lambda result: result.update(rehearsal={}),
}


@pytest.mark.parametrize("change", RESULTS.values(), ids=RESULTS)
def test_an_altered_result_is_refused(change, monkeypatch):
    def alter(outcome):
        change(result := msgspec.json.decode(outcome.result_json))
        return replace(outcome, result_json=msgspec.json.encode(result))

    study = Interception([TWINS[0], KM], round=None, kind=Outcome)
    assert study.send(alter).reason is Reason.RESULT
    assert study.sites[0].state.result_json is None
    assert study.send(lambda outcome: outcome, site=1) is None
    monkeypatch.setattr(replay, "require_result", lambda *_: None)
    assert study.send(alter) is None


def test_a_damaged_result_is_refused():
    study = Interception(TWINS[:1], round=None, kind=Outcome)
    for damaged in (b"\xff", b"[]", b'{"format": 1, "analyses": {"first": 3}}'):
        assert study.send(partial(replace, result_json=damaged)).reason is Reason.RESULT


def test_sites_are_sent_only_the_totals_that_they_need():
    levels = {"name": "table", "model": "table1", "formula": "~ x + C(event)"}
    columns = {"x": {"bounds": [-9, 9]}}
    study = Interception([TWINS[0], KM, levels, PRIVATE], None, Outcome, columns=columns)
    assert study.send(lambda outcome: outcome) is None
    result = msgspec.json.decode(study.lead.state.result_json)["analyses"]
    assert [entry["checked"] for entry in result.values()] == [True, False, False, False]

    def rounds_of(totals, index):
        return [index in opened for opened in totals].count(True)

    seen, opened = study.sites[0].state.totals, study.lead.state.totals
    assert rounds_of(seen, 0) == rounds_of(opened, 0) > 3
    assert rounds_of(seen, 2) == rounds_of(opened, 2) - 1 > 1
    assert rounds_of(seen, 1) == rounds_of(seen, 3) == 0


def test_without_sites_check_no_site_sees_a_total():
    study = Interception(round=None, kind=Outcome, rules={"sites_check": False})
    assert study.send(lambda outcome: outcome) is None
    assert study.sites[0].state.totals == [] and not study.honest().last.totals
    assert b'"checked":true' not in study.lead.state.result_json


def test_a_site_that_derives_otherwise_says_where_and_why_and_goes_on_once_mended(monkeypatch):
    study = Interception()
    site, advance = study.sites[0], Inquiry.advance
    with monkeypatch.context() as other_release:
        other_release.setattr(
            Inquiry, "advance", lambda self, total: advance(self, fixed.total([total] * 2))
        )
        other_release.setattr(software, "OWN", "veilfit 9.9")
        reply = Site(site.study, site.signer.identity, site.rows, site.state).receive(
            study.outbox[0]
        )
    said = " ".join(reply.notes)
    assert f"round {FITTING} of analysis 'first'" in said and "versions differ" in said
    with pytest.raises(SiteRefused, match=r"analysis 'first', site 's0'.*runs veilfit 9\.9"):
        study.lead.receive(reply.data)
    mended = Site(site.study, site.signer.identity, site.rows, site.state)
    for party in (mended, *study.sites[1:]):
        step = study.lead.receive(party.receive(study.outbox[0]).data)
    assert envelope.parse(step[0]).header.round == FITTING + 1


@pytest.mark.parametrize("scheme", ["masks", "threshold"])
def test_a_running_sum_gives_the_same_result(scheme, monkeypatch):
    def fitted():
        study = Interception(TWINS[:1], None, Outcome, scheme=scheme)
        return msgspec.json.decode(study.lead.state.result_json)["analyses"]

    at_once = fitted()
    monkeypatch.setattr(coordinator, "_PILE_BYTES", 0)
    assert fitted() == at_once


@pytest.mark.parametrize("seed", range(5))
def test_tags_add_up_and_miss_no_flipped_bit(seed):
    rng = np.random.default_rng(seed)
    key, length = rng.bytes(32), int(rng.integers(1, 5000))
    vectors = [fixed.from_bytes(rng.bytes(16 * length)) for _ in range(4)]
    total = fixed.total(
        [tags.tagged(v, key, b"round", i == 0) for i, v in enumerate(vectors)]
    ).tobytes()
    assert tags.is_authentic(total, key, b"round") and not tags.is_authentic(total, key, b"other")
    for bit in (0, 127, *rng.integers(8 * len(total), size=10).tolist()):
        assert not tags.is_authentic(flipped(total, bit), key, b"round")

"""Who may do what at a relay, its limits, and what it keeps."""

import contextlib
import json
import os
import random
import sqlite3
import time

import httpx
import pytest
from carriers.rig import Cast, serving

from veilfit.common.errors import VeilfitError
from veilfit.mailbox.base import Full, MailboxError, Unavailable
from veilfit.protocol.identity import Identity
from veilfit.relay import wire
from veilfit.relay.limits import MB, Limits, Throttle
from veilfit.relay.store import FILE_NAME, Store


@pytest.fixture
def ask(cast, relay):
    """Sends a request signed as told, and returns the relay's fault or "ok"."""

    def ask(identity, party, method, route, body=b"", age=0, header=None, **sent):
        study = f"/v1/studies/{cast.study.fingerprint.hex()}"
        signed = wire.sign(identity, party, int(time.time()) - age, method, study + route, body)
        response = client.request(
            sent.get("as_method", method),
            relay + study + sent.get("as_route", route),
            content=sent.get("as_body", body),
            headers={wire.SIGNATURE_HEADER: signed if header is None else header},
        )
        return "ok" if response.status_code == 200 else response.json()["fault"]

    with httpx.Client(verify=False) as client:
        yield ask


def test_a_key_outside_the_roster_reads_and_writes_nothing(cast, relay, ask):
    lead, site, *_ = cast.boxes(relay)
    lead.send(letter := cast.letter(0, to=1))
    digest, stranger = wire.digest(letter), Identity()
    roster = json.dumps({"keys": [stranger.public, stranger.public]}).encode()
    requests = [
        ("GET", "/messages", b""),
        ("GET", f"/messages/{digest}", b""),
        ("GET", f"/offers/{digest}?to=0&round=9&size=1", b""),
        ("POST", "/messages?to=0&round=9&size=1", b"x"),
        ("PUT", "", roster),
        ("DELETE", "", b""),
    ]
    # A stranger as anyone, and one site as the lead or as another site.
    for identity, parties in ((stranger, [0, 1, 9]), (cast.pens[2].identity, [0, 1])):
        for party in parties:
            for request in requests:
                assert ask(identity, party, *request) in ("not-a-lead", "no-study")
    assert ask(cast.pens[2].identity, 2, *requests[1]) == "no-message"
    assert ask(cast.pens[1].identity, 1, *requests[1]) == "ok"
    assert ask(cast.pens[1].identity, 1, "DELETE", "") == "not-a-lead"
    assert ask(cast.pens[1].identity, 1, "POST", "/messages?to=2&round=1&size=1", b"x") != "ok"
    assert (lead.receive(0), site.receive(0)) == ([], [letter])


def test_a_signature_covers_the_whole_request(cast, relay, ask):
    lead, *_ = cast.boxes(relay)
    request = cast.pens[1].identity, 1, "POST", "/messages?to=0&round=1&size=1", b"x"
    assert ask(*request, as_body=b"y") == "signature"
    assert ask(*request, as_route="/messages?to=0&round=2&size=1") == "signature"
    assert ask(*request, as_method="GET") == "signature"
    assert ask(*request, as_body=b"xx") == "too-large"
    assert ask(*request, age=1000) == ask(*request, age=-1000) == "clock"
    assert lead.receive(0) == []
    assert ask(*request) == "ok"


def test_malformed_requests_get_a_refusal(cast, relay, ask):
    cast.boxes(relay)
    rng, lead = random.Random(0), cast.pens[0].identity
    junk = ["", "-2", "9" * 30, "nan", "1e999", "%ff", "%00", "[]", "x"]
    for _ in range(40):
        query = {"to": "1", "round": "1", "size": "1"} | {
            rng.choice(["to", "round", "size"]): rng.choice(junk)
        }
        route = "/messages?" + "&".join(map("=".join, query.items()))
        assert ask(lead, 0, "POST", route, b"x") == "bad-request"
        header = " ".join(rng.choices([*junk[1:], cast.lead, "0"], k=rng.choice([1, 5, 5, 6])))
        assert ask(lead, 0, "GET", "/messages", header=header) == "signature"
    assert ask(lead, 0, "POST", "/messages?to=4&round=1&size=1", b"x") == "bad-request"
    assert ask(lead, 0, "GET", "/messages?wait=nan") == "bad-request"
    mistyped = json.dumps({"keys": [cast.lead, "veilfit1"]}).encode()
    for body in (b"", b'{"keys": ["\xff", ""]}', b'{"a":' + b"[" * 50_000, mistyped):
        assert ask(lead, 0, "PUT", "", body) == "bad-request"


def test_only_a_named_lead_opens_a_study_and_no_other_takes_it_over(cast, tmp_path):
    rival = Cast()
    with serving(tmp_path, cast.lead) as address:
        cast.boxes(address)
        with pytest.raises(MailboxError, match=f"--lead {rival.lead}"):
            rival.box(address, 0).open_study()
    rival.study.fingerprint = cast.study.fingerprint
    with serving(tmp_path, rival.lead) as address:
        with pytest.raises(MailboxError, match="another roster"):
            rival.box(address, 0).open_study()
        rival.box(address, 0).delete_study()
        with pytest.raises(Unavailable, match="does not hold this study"):
            cast.box(address, 1).receive(0)
    rival.close()
    with contextlib.closing(Store(tmp_path)) as store:
        assert [study.lead for study in store.studies()] == [cast.lead]


def test_the_store_holds_no_plan_and_only_the_last_round(cast, relay, tmp_path):
    cast.play(cast.boxes(relay))
    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").iterdir())
    assert cast.lead.encode() in stored
    assert b"Surv(" not in stored and b"estimate" not in stored
    with contextlib.closing(sqlite3.connect(tmp_path / "store" / FILE_NAME)) as db:
        count, size = db.execute("SELECT count(*), sum(length(data)) FROM parts").fetchone()
        assert (count, size) == (4, db.execute("SELECT size FROM studies").fetchone()[0])


def test_one_round_cannot_be_filled_without_end(cast, relay):
    lead, site, *_ = cast.boxes(relay)
    letters = [cast.letter(1, body=bytes([n])) for n in range(6)]
    for letter in letters:
        site.send(letter)
    assert lead.receive(0) == letters[-3:]


def test_limits_of_size_and_storage(cast, tmp_path):
    with serving(tmp_path, cast.lead, message_bytes=3 * MB, storage_bytes=4 * MB) as address:
        lead, one, two, _ = cast.boxes(address)
        with pytest.raises(MailboxError, match=r"too large.*3 MB.*--max-message"):
            one.send(cast.letter(1, body=bytes(3 * MB)))
        # A message may take the room of the one that it replaces.
        for round in (1, 2):
            one.send(kept := cast.letter(1, round, body=os.urandom(5 * MB // 2)))
        with pytest.raises(Full, match=r"4 MB.*--max-storage"):
            two.send(cast.letter(2, body=bytes(2 * MB)))
        assert lead.receive(0) == [kept]
        lead.delete_study()
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < MB


def test_limit_of_studies(cast, tmp_path):
    with serving(tmp_path, cast.lead, studies_per_lead=1) as address:
        cast.boxes(address)
        cast.study.fingerprint = bytes(32)
        with pytest.raises(MailboxError, match="study delete"):
            cast.boxes(address)


def test_limit_of_rate_holds_for_one_party_alone(cast, tmp_path):
    with serving(tmp_path, cast.lead, requests_per_second=1) as address:
        _, one, two, _ = cast.boxes(address)
        with pytest.raises(Unavailable, match="requests a second"):
            for _ in range(1000):
                one.receive(0)
        assert two.receive(0) == []


def test_limit_of_open_requests():
    throttle = Throttle(Limits(requests_at_once=1))
    for _ in range(2):
        with throttle.admit("a"), throttle.admit("b"), pytest.raises(wire.Refused):
            throttle.admit("a").__enter__()


def test_health_under_any_path(relay):
    for path in ("/health", "/a/b/health"):
        assert httpx.get(relay + path, verify=False).json() == {"status": "ok", "version": 1}


@pytest.mark.parametrize(
    ("script", "message"),
    [("PRAGMA user_version = 2", "format 2"), ("PRAGMA application_id = 1", "not a relay's")],
)
def test_a_store_of_another_kind_is_left_alone(tmp_path, script, message):
    Store(tmp_path).close()
    with contextlib.closing(sqlite3.connect(tmp_path / FILE_NAME)) as db:
        db.execute(script)
    before = (tmp_path / FILE_NAME).read_bytes()
    with pytest.raises(VeilfitError, match=message):
        Store(tmp_path)
    assert (tmp_path / FILE_NAME).read_bytes() == before

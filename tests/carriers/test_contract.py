"""What the folder and the relay must both do."""

import os
import threading

import pytest
from carriers.rig import Cast, rehearsed, serving

from veilfit.protocol.messages import Reason, Refusal
from veilfit.protocol.study import EVERYONE


@pytest.fixture(params=["folder", "relay"])
def address(request, tmp_path):
    return request.getfixturevalue("relay") if request.param == "relay" else tmp_path / "box"


@pytest.mark.parametrize("scheme", ["masks", "threshold"])
def test_a_study_gives_the_rehearsals_bits(scheme, tmp_path):
    by_folder, by_relay = Cast(scheme), Cast(scheme)
    with serving(tmp_path / "store", by_relay.lead) as address:
        result = by_relay.play(by_relay.boxes(address))
        by_relay.close()
    assert result == by_folder.play(by_folder.boxes(tmp_path / "box")) == rehearsed()


def test_messages_follow_the_star_and_come_once(cast, address):
    lead, one, two, _ = cast.boxes(address)
    to_all, to_one = cast.letter(0, to=EVERYONE), cast.letter(0, to=1)
    from_two = cast.letter(2, to=EVERYONE)
    for _ in range(2):
        lead.send(to_all)
        lead.send(to_one)
        two.send(from_two)
    assert sorted(one.receive(0)) == sorted([to_all, to_one])
    assert (two.receive(0), lead.receive(0)) == ([to_all], [from_two])
    two.send(from_two)
    assert one.receive(0.05) == two.receive(0) == lead.receive(0) == []


def test_a_new_end_gets_the_latest_round_alone(cast, address):
    _, site, *_ = cast.boxes(address)
    for round in (9, 10, 11):
        site.send(cast.letter(1, round))
    assert cast.box(address, 0).receive(0) == [cast.letter(1, 11)]


def test_a_refusal_stands_until_its_round_is_answered(cast, address):
    _, site, *_ = cast.boxes(address)
    refusal = cast.pens[1].write(Refusal(Reason.MALFORMED), 2, 0)
    for data in (cast.letter(1, 1), refusal, cast.letter(1, 1)):
        site.send(data)
    assert refusal in cast.box(address, 0).receive(0)
    site.send(cast.letter(1, 2))
    assert cast.box(address, 0).receive(0) == [cast.letter(1, 2)]


def test_a_waiting_party_wakes(cast, address):
    lead, site, *_ = cast.boxes(address)
    threading.Timer(0.1, lead.send, [letter := cast.letter(0, to=EVERYONE)]).start()
    assert site.receive(120) == [letter]


def test_a_message_of_several_parts(cast, address):
    lead, site, *_ = cast.boxes(address)
    site.send(letter := cast.letter(1, body=os.urandom(2_500_000)))
    assert lead.receive(0) == [letter]


def test_sending_again_repairs_a_deleted_study(cast, address):
    lead, site, *_ = cast.boxes(address)
    site.send(letter := cast.letter(1))
    lead.delete_study()
    lead.delete_study()
    assert lead.receive(0) == []
    site.send(letter)
    assert lead.receive(0) == [letter]

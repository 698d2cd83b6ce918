"""Study files and envelopes come from outside: each is read right, or refused in words."""

import copy
import json
import random

import pytest
from parties.consortium import COX, SITES

from veilfit import VeilfitError
from veilfit.common import codec
from veilfit.parties import study_file
from veilfit.parties.site import serving
from veilfit.parties.study_file import find_study, parse_study, read_study
from veilfit.protocol import envelope
from veilfit.protocol.envelope import BadEnvelope
from veilfit.store.home import Home

ODD = [None, True, -1, 0, 2, 2**63, 1e308, "", "\x00", "x" * 300, [], [[]], [1, "a"], {}, {"a": 1}]


def mutated(data, rng):
    start = rng.randrange(min(len(data), rng.choice([70, len(data)])))
    end = start + rng.choice([0, 1, 1, 4, 60, len(data)])
    return data[:start] + rng.randbytes(rng.choice([0, 1, 1, 3])) + data[end:]


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def reshaped(document, rng):
    document = copy.deepcopy(document)
    node, key = rng.choice(list(places(document)))
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD)
    return document


def test_a_damaged_study_file_is_refused_or_means_the_same(group):
    group.create("[columns]\nx = { bounds = [-5, 5.5] }\n" + COX)
    sound, rng, refused = read_study(group.study), random.Random(0), 0
    for _ in range(800):
        if rng.random() < 0.5:
            group.study.write_bytes(mutated(sound.text.encode(), rng))
        else:
            group.study.write_text(json.dumps(reshaped(json.loads(sound.text), rng)))
        try:
            found = read_study(group.study)
        except VeilfitError:
            refused += 1
        else:
            assert (found.name, found.mailbox) == (sound.name, sound.mailbox)
    assert refused > 600


def test_nonsense_that_the_lead_signed_is_refused_in_words(group):
    group.create("[columns]\nx = { bounds = [-5, 5.5] }\n" + COX)
    sound, rng, refused = read_study(group.study), random.Random(1), 0
    study = copy.copy(sound.study)
    with Home(group.home("lead")) as home:
        lead = home.identity()
    for _ in range(600):
        study.document = reshaped(sound.study.document, rng)
        try:
            parse_study(study_file.sign_study(study, sound.mailbox, lead).text).study  # noqa: B018
        except VeilfitError:
            refused += 1
    assert refused > 300


@pytest.mark.parametrize(
    ("edit", "phrase"),
    [
        (lambda text: text.replace('"min_cell": 5', '"min_cell": 1'), "was edited"),
        (lambda text: text.replace('mailbox",', 'elsewhere",'), "was edited"),
        (lambda text: text.replace('"veilfit_study": 1', '"veilfit_study": 2'), "Upgrade veilfit"),
        (lambda text: text[:-40], "is damaged"),
        (lambda text: COX, "not a study file"),
        (lambda text: '{"study": ' + "[" * 200_000, "is damaged"),
        (lambda text: " " * (study_file.MAX_STUDY_BYTES + 1), "too large"),
    ],
)
def test_the_cause_is_named(group, edit, phrase):
    group.create()
    group.study.write_text(edit(group.study.read_text()))
    group.approve("s0", status=2).says(phrase)


def test_a_study_survives_being_saved_again(group):
    group.create('title = "Étude 肺"\n' + COX)
    sound = read_study(group.study)
    for text in (sound.text.replace("\n", "\r\n"), json.dumps(json.loads(sound.text))):
        group.study.write_bytes(text.encode("utf-8-sig"))
        assert read_study(group.study).name == sound.name


@pytest.mark.slow
def test_no_damaged_envelope_verifies_or_draws_a_reply(group):
    group.begin(COX)
    genuine, rng = set(), random.Random(2)
    for party in [*SITES, "lead"] * 6:
        group.visit(party)
        genuine |= {path.read_bytes() for path in group.mailbox.iterdir()}
    assert len({envelope.parse(data).header.kind for data in genuine}) == 8
    before = group.log("s0")
    with Home(group.home("s0")) as home:
        file = find_study(home, str(group.study))
        with serving(home, file, lambda *_: None) as site:
            for data in sorted(genuine, key=lambda data: codec.encode(envelope.parse(data).header)):
                parts = codec.decode(data[6:], list)
                for _ in range(30):
                    reshapen = data[:6] + codec.encode(reshaped(parts, rng))
                    for damaged in {mutated(data, rng), reshapen} - {data}:
                        with pytest.raises(BadEnvelope):
                            envelope.verify(file.study, damaged)
                        assert not site.take([damaged])
    assert group.log("s0") == before
    assert group.finish()["analyses"] == group.rehearsed()

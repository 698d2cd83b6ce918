"""Even where sites derive no query, a lead who breaks the protocol gets a refusal or noise."""

import numpy as np
import pytest
from msgspec.structs import replace
from support import cohort, staged

from veilfit.analyses import CATALOGUE
from veilfit.analyses.regression.cox.sums import CoxProposal, CoxScore, CoxScreen
from veilfit.analyses.regression.sample import Basis
from veilfit.analyses.regression.sums import Moments, Score
from veilfit.common import codec
from veilfit.protocol import envelope, handshake
from veilfit.protocol.coordinator import SiteRefused
from veilfit.protocol.envelope import BadEnvelope, OtherVersion, Signer
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Ask, Challenge, Contribution, Reason, Refusal, Share
from veilfit.protocol.site import Site
from veilfit.protocol.study import EVERYONE, LEAD, Study
from veilfit.sealing import fixed, masks


class Rogue:
    """Follows the protocol until the sites have answered `round`, then writes its own messages."""

    def __init__(self, round=3, **keys):
        self.stage = stage = staged(sites_check=False, **keys)
        while stage.coordinator.state.round < round:
            stage.trip()
        self.sites, self.scheme, self.round = stage.sites, stage.study.scheme, round
        self.keys = stage.coordinator.state.keys

    def tell(self, message, site, later=1):
        signer = self.stage.coordinator.signer
        data = signer.write(message, self.round + later, EVERYONE, self.keys.group)
        found = envelope.parse(self.sites[site].receive(data).data)
        if found.holds(Refusal):
            return found.open(Refusal).reason
        return found.open(Share if found.holds(Share) else Contribution, self.keys.sites[site])

    def ask(self, query, site=0, later=1, analysis=0):
        return self.tell(Ask({analysis: codec.encode([query])}), site, later)

    def open(self, contributions, later=1):
        """The sum of any contributions, decrypted by all sites, with its check slot."""
        total, challenge = self.scheme.add(
            [c.sealed for c in contributions], *contributions[0].lengths
        )
        asked = range(3) if challenge else ()
        shares = [self.tell(Challenge(challenge), site, later).share for site in asked]
        return self.scheme.open(total, shares)


def basis(terms=(0, 1)):
    return Basis(np.array(terms), np.zeros(len(terms)), np.ones(len(terms)))


def at(beta=0.0, terms=(0, 1)):
    return CoxScore(basis(terms), np.full(len(terms), beta), None, np.arange(len(terms)))


def is_noise(slots):
    # A uniform slot lies below 2^20 once in 2^43 draws; these totals all lie below 2^10.
    return masks.unmasked(slots) is None and np.abs(fixed.decode(slots)).min() > 2**20


both_schemes = pytest.mark.parametrize("scheme", ["threshold", "masks"])


@both_schemes
def test_the_honest_request_opens(scheme):
    rogue = Rogue(scheme=scheme)
    opened = masks.unmasked(rogue.open([rogue.ask(at(), site) for site in range(3)]))
    assert 100 < fixed.decode(opened)[1] < 2**10


@both_schemes
@pytest.mark.parametrize("included", [1, 2], ids=["one site alone", "a site left out"])
def test_a_subset_opens_to_noise(scheme, included):
    rogue = Rogue(scheme=scheme)
    assert is_noise(rogue.open([rogue.ask(at(), site) for site in range(3)][:included]))


@both_schemes
def test_different_queries_open_to_noise_then_and_afterwards(scheme):
    rogue = Rogue(scheme=scheme)
    assert is_noise(rogue.open([rogue.ask(at(float(site == 0)), site) for site in range(3)]))
    assert is_noise(rogue.open([rogue.ask(at(), site, later=2) for site in range(3)], later=2))


def test_a_round_is_answered_once():
    rogue = Rogue()
    rogue.ask(at())
    assert rogue.ask(at(1.0)) == Reason.ALREADY_ANSWERED


def test_a_repeated_message_gets_the_same_bytes():
    stage = Rogue().stage
    sent = stage.sites[0].state.last_reply
    assert stage.sites[0].receive(stage.coordinator.state.outbox[0]).data == sent


def test_there_is_no_second_decryption_share():
    rogue = Rogue()
    first, second = rogue.ask(at(), 0), rogue.ask(at(), 1)
    challenges = [rogue.scheme.add([c.sealed], *c.lengths)[1] for c in (first, second)]
    assert isinstance(rogue.tell(Challenge(challenges[0]), 0), Share)
    assert rogue.tell(Challenge(challenges[1]), 0) == Reason.ALREADY_ANSWERED
    assert rogue.tell(Challenge(challenges[1]), 0, later=2) == Reason.OUT_OF_TURN


def test_a_withheld_share_opens_no_total():
    rogue = Rogue()
    sealed = [rogue.ask(at(), site) for site in range(3)]
    total, challenge = rogue.scheme.add([c.sealed for c in sealed], *sealed[0].lengths)
    shares = [rogue.tell(Challenge(challenge), site).share for site in (0, 1)]
    assert is_noise(rogue.scheme.open(total, shares))


def test_a_message_of_another_study_with_the_same_parties_is_rejected():
    rogue = Rogue()
    study, signer = rogue.stage.study, rogue.stage.coordinator.signer
    roster = dict(zip("abc", study.keys[1:], strict=True))
    twin = Study.create(study.plan, study.keys[0], roster, CATALOGUE)
    ask = Ask({0: codec.encode([at()])})
    replayed = Signer(twin, signer.identity, LEAD).write(ask, 4, EVERYONE, rogue.keys.group)
    with pytest.raises(BadEnvelope, match="another study"):
        rogue.sites[0].receive(replayed)


@pytest.mark.parametrize("swapped", [0, 1], ids=["its own", "another site's"])
def test_a_swapped_set_up_key_is_refused(swapped, monkeypatch):
    stage = staged()
    honest = [site.state.last_reply for site in stage.sites]
    # Its own is even signed by the right key, as after a restart without its store.
    signer = Identity() if swapped else stage.sites[0].signer.identity
    forged = handshake.hello(handshake.fresh_keys())
    shown = list(honest)
    shown[swapped] = Signer(stage.study, signer, swapped + 1).write(forged, 0, EVERYONE)
    hellos, salt = [envelope.parse(data).open(type(forged)) for data in shown], handshake._salt
    # The lead derives its keys as the site will, so that nothing else gives the swap away.
    monkeypatch.setattr(handshake, "_salt", lambda study, lead, _: salt(study, lead, hellos))
    roster = replace(handshake.invite(stage.study, honest)[1], hellos=shown)
    monkeypatch.undo()
    reply = stage.sites[0].receive(stage.coordinator.signer.write(roster, 0, EVERYONE))
    assert envelope.parse(reply.data).open(Refusal).reason == Reason.SET_UP


def test_a_forged_hello_fails_its_signature():
    stage = staged()
    forged = Signer(stage.study, Identity(), 2).write(
        handshake.hello(handshake.fresh_keys()), 0, -1
    )
    with pytest.raises(BadEnvelope, match="altered or forged"):
        stage.coordinator.receive(forged)


@pytest.mark.parametrize(
    "query",
    [
        at(terms=(0, 2)),
        at(terms=(-1, 0)),
        at(terms=(0, 0)),
        at(np.nan),
        replace(at(), working=np.array([2])),
        CoxScreen(basis(), np.zeros(0), None),
        Score(basis(), np.zeros(2), None, np.arange(2)),
        replace(at(), fold=0),
        CoxProposal(basis(), np.zeros(2), None, 1.0, 0),
        {"type": "Rows"},
    ],
)
def test_a_query_beyond_the_plan_is_refused(query):
    assert Rogue().ask(query) == Reason.OUTSIDE_PLAN


def test_an_analysis_beyond_the_plan_is_refused():
    assert Rogue().ask(at(), analysis=1) == Reason.OUTSIDE_PLAN


def test_screened_terms_cannot_be_exchanged():
    rogue = Rogue(formula="Surv(time, event) ~ x + z + w", screen=2)
    assert rogue.ask(at(terms=(0, 1, 2))) == Reason.OUTSIDE_PLAN
    assert isinstance(rogue.ask(at()), Contribution)
    assert rogue.ask(at(terms=(0, 2)), later=2) == Reason.OUTSIDE_PLAN


def test_rounds_beyond_the_plan_are_refused():
    rogue = Rogue(max_iterations=2)
    assert rogue.ask(Moments()) == Reason.TOO_MANY_ROUNDS
    # Three for the fit, one for the null model, and one at the estimate.
    assert all(isinstance(rogue.ask(at(), later=n), Contribution) for n in range(1, 6))
    assert rogue.ask(at(), later=6) == Reason.TOO_MANY_ROUNDS


def test_sums_that_share_a_round_are_each_counted():
    rogue = Rogue(max_iterations=2)
    assert rogue.tell(Ask({0: codec.encode([at()] * 6)}), 0) == Reason.TOO_MANY_ROUNDS
    assert isinstance(rogue.tell(Ask({0: codec.encode([at()] * 5)}), 0), Contribution)
    assert rogue.ask(at(), later=2) == Reason.TOO_MANY_ROUNDS


def test_sites_apply_the_rules_themselves():
    rogue = Rogue(round=2, min_cell=500)
    ask = Ask({0: codec.encode([Moments()])})
    assert rogue.tell(ask, 0) == Reason.GATE
    tallies = [site.state.last_reply for site in rogue.sites]
    assert rogue.tell(replace(ask, tallies=[tallies[0]] * 3), 0) == Reason.GATE
    assert rogue.tell(replace(ask, tallies=tallies), 0) == Reason.RULE


def test_an_overflow_looks_like_any_other_answer():
    rogue = Rogue()
    replies = [rogue.ask(at(1e200), site) for site in range(3)]
    assert len(replies[0].sealed) == len(Rogue().ask(at()).sealed)
    # The masks cancel, so that the round's other sums still open.
    assert np.abs(fixed.decode(masks.unmasked(rogue.open(replies)))).min() > 2**20


def test_the_lead_learns_which_site_refused():
    stage = Rogue().stage
    refusal = stage.sites[1].signer.write(Refusal(Reason.OUTSIDE_PLAN), 3, LEAD)
    with pytest.raises(SiteRefused, match="site 's1' refused: the approved plan"):
        stage.coordinator.receive(refusal)


def test_a_missing_site_is_waited_for():
    stage = Rogue().stage
    for site in (0, 2, 2):
        assert stage.coordinator.receive(stage.sites[site].state.last_reply) == []
    assert stage.coordinator.awaited == ["s1"]


def test_another_version_is_named():
    stage = staged()
    with pytest.raises(OtherVersion, match=r"version 7, .* version 1"):
        stage.coordinator.receive(b"VEIL\0\7" + stage.sites[0].state.last_reply[6:])


@both_schemes
def test_no_plain_value_is_in_what_a_site_sends(scheme, monkeypatch):
    plain, seen = set(), []
    mask, receive = masks.Masker.mask, Site.receive

    def noting_values(self, values, context):
        plain.update(slot.tobytes() for slot in values if slot.any())
        return mask(self, values, context)

    def noting_bytes(self, data):
        reply = receive(self, data)
        seen.append(reply.data or b"")
        return reply

    monkeypatch.setattr(masks.Masker, "mask", noting_values)
    monkeypatch.setattr(Site, "receive", noting_bytes)
    stage = staged(scheme=scheme)
    stage.run()
    keys = stage.coordinator.state.keys
    # The lead can take the outer encryption off, so look under it too.
    for found in [envelope.parse(data) for data in seen if data]:
        key = (
            keys.group
            if found.header.recipient == EVERYONE
            else keys.sites[found.header.sender - 1]
        )
        seen.append(envelope.decrypt(key, found.body, codec.encode(found.header)))
    plain.update(x.tobytes() for frame in cohort().values() for x in frame["x"].to_numpy())
    everything = b"".join(seen)
    assert len(plain) > 200
    assert not [value for value in plain if value in everything]

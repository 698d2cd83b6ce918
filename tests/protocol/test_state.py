"""Parties can be rebuilt from their stored state at any moment, and garbage changes nothing."""

from contextlib import nullcontext

import numpy as np
import pytest
from support import cohort, staged

import veilfit
from veilfit.common import codec
from veilfit.numerics import exact
from veilfit.protocol.coordinator import Coordinator
from veilfit.protocol.envelope import BadEnvelope
from veilfit.protocol.identity import Identity, public_key
from veilfit.protocol.site import Site


def reloaded(state):
    return codec.decode(codec.encode(state), type(state))


@pytest.mark.parametrize("keys", [{}, {"solver": "admm", "l1": 2, "scheme": "masks"}])
def test_restarting_everyone_after_each_trip_changes_no_bit(keys):
    stage = staged(**keys)
    while stage.coordinator.state.result_json is None:
        stage.trip()
        lead, study = stage.coordinator, stage.study
        stage.coordinator = Coordinator(study, lead.signer.identity, reloaded(lead.state))
        stage.sites = [
            Site(study, s.signer.identity, s.rows, reloaded(s.state)) for s in stage.sites
        ]
    assert stage.run()["analyses"] == staged(**keys).run()["analyses"]
    assert {site.state.result_json for site in stage.sites} == {lead.state.result_json}
    assert not any(site.state.keys.share or site.state.keys.after for site in stage.sites)


def test_damaged_messages_are_rejected_and_the_study_goes_on():
    stage, rng = staged(scheme="masks"), np.random.default_rng(0)
    for _ in range(6):
        stage.trip()
        sent = stage.coordinator.state.outbox[0]
        for _ in range(100):
            damaged = bytearray(sent)
            damaged[rng.integers(min(len(sent), rng.choice([80, 10**9])))] ^= rng.integers(1, 256)
            for data in (bytes(damaged), sent[: rng.integers(len(sent))]):
                with pytest.raises(BadEnvelope):
                    stage.sites[0].receive(data)
    assert stage.run()["analyses"] == staged().run()["analyses"]


def test_analyses_share_rounds_and_fail_alone():
    study, formula = veilfit.rehearse(cohort()), "Surv(time, event) ~ "
    terms = {"a": "x", "b": "x + z", "rare": "I(x > 2.2)"}
    plan = [{"name": n, "model": "cox", "formula": formula + t} for n, t in terms.items()]
    result = study.run({"analysis": plan})
    alone = {name: study.cox(formula + terms[name]) for name in "ab"}
    assert result.rounds == 1 + max(fit.rounds for fit in alone.values())
    assert all(result[name].coefficients == fit.coefficients for name, fit in alone.items())
    assert "min_cell" in result["rare"].refused


def test_any_typing_error_in_a_key_is_caught():
    word = Identity(bytes(32)).public
    public_key(word)
    for place in range(len(word)):
        with pytest.raises(veilfit.VeilfitError, match="mistyped"):
            public_key(word[:place] + ("a" if word[place] != "a" else "b") + word[place + 1 :])


def test_secrets_have_no_repr():
    stage = staged()
    stage.trip()
    keys = stage.sites[0].state.keys
    assert repr(keys.lead) not in repr(stage.sites[0].state) + repr(stage.coordinator.state)


@pytest.mark.parametrize(("error", "resumes"), [(1e-14, True), (1e-4, False)])
def test_a_lead_resumes_through_rounding_but_not_through_other_queries(error, resumes, monkeypatch):
    stage = staged(scheme="masks")
    while stage.coordinator.state.round < 6:
        stage.trip()
    solve, lead = exact.solve, stage.coordinator
    monkeypatch.setattr(exact, "solve", lambda *system: solve(*system) * (1 + error))
    with nullcontext() if resumes else pytest.raises(veilfit.VeilfitError, match="cannot resume"):
        Coordinator(stage.study, lead.signer.identity, lead.state)

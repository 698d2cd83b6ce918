"""What an earlier release stored and sent still opens, and its study goes on to the same fit."""

import json
import shutil

import pytest
from parties.consortium import SITES, Consortium
from parties.freeze import FROZEN, lead_keys

from veilfit.parties.study_file import read_study
from veilfit.protocol import envelope, messages
from veilfit.protocol.study import LEAD


def thawed(sample, folder):
    shutil.unpack_archive(FROZEN / f"{sample}.zip", folder)
    return Consortium(folder)


@pytest.mark.parametrize(
    "sample", [pytest.param("format-1-masks", marks=pytest.mark.slow), "format-1-threshold"]
)
def test_a_study_stopped_half_way_resumes(sample, tmp_path):
    group = thawed(sample, tmp_path)
    for site in SITES:
        group.approve(site, "--mailbox", group.mailbox)
    run_command = group.run_command
    group.run_command = lambda party: (*run_command(party), "--mailbox", group.mailbox)
    group.visit("lead").says("For s1, s2, in round")
    fit, expected = group.finish()["analyses"]["fit"], (tmp_path / "expected.json").read_text()
    for term, values in json.loads(expected)["coefficients"].items():
        assert {key: fit["coefficients"][term][key] for key in values} == pytest.approx(values)
    assert group.log("s0")[-1]["event"] == "finished"
    spent = group.do("s0", "site", "budget", "s0", "--json").json["spent"]
    assert spent == pytest.approx(1 if "masks" in sample else 0, abs=1e-4)


def test_every_kind_of_message_opens(tmp_path):
    opened = set()
    for sample in ("format-1-masks", "format-1-threshold"):
        group = thawed(sample, tmp_path / sample)
        study, keys = read_study(group.study).study, lead_keys(group)
        for path in (group.folder / "wire").iterdir():
            found = envelope.verify(study, path.read_bytes())
            kind, sender = found.header.kind, found.header.sender
            key = keys.group if sender == LEAD or kind == "Tally" else keys.sites[sender - 1]
            public = kind in ("Hello", "Roster", "Refusal")
            message = found.open(getattr(messages, kind), None if public else key)
            opened.add(type(message))
            for link in message.links if kind == "Links" else []:
                opened.add(type(envelope.verify(study, link).open(messages.Link)))
    assert opened == {*messages.Message.__subclasses__(), messages.Tally}

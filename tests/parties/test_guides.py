"""Every command of the lead's and the steward's guides, in order, as one study over a relay."""

import json
import re
import shlex
from itertools import takewhile
from pathlib import Path

import pytest
from parties.consortium import COX, SITES
from support import ROOT


def commands(guide, names):
    text = (ROOT / "docs" / guide).read_text(encoding="utf-8").replace("\\\n", "")
    for name, value in names.items():
        text = text.replace(name, value)
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()
    assert all(line.startswith("veilfit ") for line in lines)
    return [shlex.split(line)[1:] for line in lines]


def expanded(words):
    return [found for w in words for found in (sorted(Path().glob(w)) if "*" in w else [w])]


@pytest.mark.slow
def test_the_guides_run_as_written(group, monkeypatch):
    group.start_relay()
    names = {
        f"KEY_OF_{n}": group.keys[s] for n, s in zip(["NORTH", "SOUTH", "WEST"], SITES, strict=True)
    }
    names["https://relay.example.org"] = group.mailbox
    guides = {"lead": commands("lead.md", names)} | {s: commands("steward.md", {}) for s in SITES}
    (group.home("lead") / "plan.toml").write_text(COX)
    running = {}
    for party, guide in guides.items():
        monkeypatch.chdir(group.home(party))
        if party != "lead":
            for name, source in (
                ("study.json", group.home("lead") / "study.json"),
                ("cohort.csv", group.data(party)),
            ):
                (group.home(party) / name).write_bytes(source.read_bytes())
        before = list(takewhile(lambda words: words[1:2] != ["run"], guide))
        for words in before:
            group.do(party, *expanded(words), typed="yes\n")
        running[party] = group.start(party, *guide[len(before)])
        del guide[: len(before) + 1]
    for party, process in running.items():
        assert group.printed(party, process).status == 0
    results = []
    for party, rest in guides.items():
        monkeypatch.chdir(group.home(party))
        for words in rest:
            group.do(party, *words)
        results.append(json.loads((group.home(party) / "results" / "result.json").read_text()))
    assert results[0]["site_names"] == ["north", "south", "west"]
    assert results[1:] == results[:-1] and results[0]["analyses"]["fit"]["n"] == 120

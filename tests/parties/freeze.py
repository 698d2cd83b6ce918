"""Writes the samples in frozen/: studies stopped half way, and finished ones of every model.

Run it from tests/ as `python -m parties.freeze`. A released sample is never written again: a new
format gets a new one beside it. The keys in a sample protect nothing.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import tomli_w
from learning.cases import install_example
from parties.consortium import COX, MASKS, SITES, Consortium
from parties.every_model import PLANS, site_frames

from veilfit.api.results import Fits
from veilfit.parties.study_file import read_study
from veilfit.protocol.coordinator import CoordinatorState
from veilfit.protocol.envelope import Signer
from veilfit.protocol.messages import Outcome, Reason, Refusal
from veilfit.protocol.study import EVERYONE, LEAD
from veilfit.store.home import Home
from veilfit.store.schema import FORMAT
from veilfit.store.states import StateStore

FROZEN = Path(__file__).parent / "frozen"
PRIVATE = """
[columns]
x = { bounds = [-4, 4] }

[[analysis]]
name = "noisy"
model = "logistic"
formula = "event ~ x"
epsilon = 1.0
"""


def lead_keys(group):
    with Home(group.home("lead")) as home:
        states = StateStore(home, read_study(group.study).name, "lead", CoordinatorState)
        return states.field("keys")


def freeze(scheme, plan, trips):
    with tempfile.TemporaryDirectory() as folder, Consortium(folder) as group:
        for site in SITES:
            group.do(site, "site", "budget", site, "--epsilon", 2, "--person-is-row")
        group.begin(plan)
        wire = group.folder / "wire"
        wire.mkdir()
        # One site is a step ahead, and the lead holds its reply.
        for party in [*SITES, "lead"] * trips + ["s0", "lead"]:
            group.visit(party)
            if scheme == "masks":
                shutil.copytree(group.mailbox, wire, dirs_exist_ok=True)
        if scheme == "masks":
            _add_endings(group, wire)
        else:
            # The lattice messages are large, so only the last two are kept.
            for pattern in ("*Challenge*", "*Share*"):
                shutil.copy(next(group.mailbox.glob(pattern)), wire)
        shutil.rmtree(group.mailbox)
        (group.folder / "expected.json").write_text(json.dumps(group.rehearsed()["fit"]))
        shutil.make_archive(str(FROZEN / f"format-{FORMAT}-{scheme}"), "zip", folder)


def _add_endings(group, wire):
    study = read_study(group.study).study
    with Home(group.home("lead")) as lead, Home(group.home("s0")) as site:
        pens = Signer(study, lead.identity(), LEAD), Signer(study, site.identity(), 1)
    outcome = pens[0].write(Outcome(b"{}"), 9, EVERYONE, lead_keys(group).group)
    (wire / "outcome.veil").write_bytes(outcome)
    (wire / "refusal.veil").write_bytes(pens[1].write(Refusal(Reason.OUTSIDE_PLAN), 9, LEAD))


def freeze_finished(plans):
    """The homes of the lead and of s0, and what this release itself reads from them."""
    frames = site_frames()
    with tempfile.TemporaryDirectory() as folder, Consortium(folder, frames) as group:
        sys.path.append(str(install_example(group.folder / "installed").parent))
        kept = group.folder / "kept"
        kept.mkdir()
        new_rows = frames["s0"].head(6)
        new_rows.to_csv(kept / "new-rows.csv", index=False)
        for site in SITES:
            group.do(site, "site", "budget", site, "--epsilon", 100, "--person", "person")
        for name, plan in plans.items():
            group.begin(tomli_w.dumps(plan))
            processes = {party: group.start(party) for party in [*SITES, "lead"]}
            *_, result = [group.printed(*running).json for running in processes.items()]
            shutil.copy(group.study, kept / f"{name}.json")
            status = group.do("lead", "study", "status", group.study, "--json").json
            seen = {"result": result, "status": status, "predicted": predicted(result, new_rows)}
            (kept / f"{name}-expected.json").write_text(json.dumps(seen))
        (kept / "s0-expected.json").write_text(json.dumps(stewards_view(group)))
        for party in ("lead", "s0"):
            (kept / party).mkdir()
            shutil.copy(group.home(party) / "veilfit.sqlite", kept / party)
        shutil.make_archive(str(FROZEN / f"format-{FORMAT}-finished"), "zip", kept)


def stewards_view(group):
    return {
        "key": group.keys["s0"],
        "chain": group.do("s0", "site", "log", "--verify", "--json").json["chain"],
        "budget": group.do("s0", "site", "budget", "s0", "--json").json,
    }


def predicted(result, rows):
    found = {}
    for name, fit in Fits(result).items():
        entry = fit.to_dict()
        if entry.get("coefficients"):
            found[name] = {"link": fit.predict(rows, "link").tolist()}
            found[name]["default"] = fit.predict(rows).tolist()
        if name.startswith("shared") and "privacy" not in entry:
            found[name]["survival"] = fit.predict(rows, "survival", [5, 10]).values.ravel().tolist()
    return found


if __name__ == "__main__":
    FROZEN.mkdir(exist_ok=True)
    freeze("masks", MASKS + PRIVATE + COX, trips=6)
    freeze("threshold", COX, trips=7)
    freeze_finished(PLANS)

"""From Linux, with Windows' own Python and wheels under wine.

VEILFIT_TEST_WINDOWS names the `python` that .ci/windows-python makes.
"""

import json
import os
import subprocess

import pytest
import tomli_w
from parties.consortium import PATIENCE, Consortium
from parties.every_model import PLANS, site_frames

PYTHON = os.environ.get("VEILFIT_TEST_WINDOWS")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON, reason="needs wine")]


def drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


def on_windows(home, *arguments, status=0):
    done = subprocess.run(
        [PYTHON, "-m", "veilfit", *map(str, arguments)],
        env=os.environ | {"VEILFIT_HOME": drive_z(home)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=PATIENCE,
    )
    assert done.returncode == status, done.stderr.decode("cp1252")
    return done.stdout.decode("cp1252")


def test_it_is_windows():
    said = subprocess.run([PYTHON, "-c", "import sys; print(sys.platform)"], capture_output=True)
    assert said.stdout.split() == [b"win32"]


def test_the_demo(tmp_path):
    out = tmp_path / "Zoë's results"
    assert "235" in on_windows(tmp_path, "demo", "--out", drive_z(out))
    result = json.loads((out / "result.json").read_bytes())
    assert all(entry["checked"] for entry in result["analyses"].values())
    assert "could not be drawn" not in (out / "report.html").read_text(encoding="utf-8")
    assert list(out.glob("*-forest.png"))


@pytest.mark.parametrize(
    ("plan", "scheme", "relayed"), [("exact", "masks", False), ("cohort", "threshold", True)]
)
def test_a_windows_site_checks_a_linux_lead(tmp_path, plan, scheme, relayed):
    with Consortium(tmp_path, site_frames()) as group:
        home, study = tmp_path / "Windows home", drive_z(group.study)
        group.keys["s1"] = on_windows(home, "key").strip()
        if relayed:
            group.start_relay()
        group.create(tomli_w.dumps(PLANS[plan] | {"scheme": scheme}))
        mailbox = () if relayed else ("--mailbox", drive_z(group.mailbox))
        on_windows(home, "site", "approve", study, drive_z(group.data("s1")), "--yes", *mailbox)
        for site in ("s0", "s2"):
            group.approve(site)
        processes = {party: group.start(party) for party in ("lead", "s0", "s2")}
        # The exact plan holds an analysis that is refused, so the command ends with status 2.
        printed = on_windows(home, "site", "run", study, "--json", status=2 * (plan == "exact"))
        results = [group.printed(party, process).json for party, process in processes.items()]
        log = on_windows(home, "site", "log", "--verify", "--json")

    result = json.loads(printed)
    assert results == [result] * 3
    assert result["plan"]["rules"]["sites_check"] and json.loads(log)["log"]
    entries = result["analyses"]
    assert {name for name, entry in entries.items() if entry.get("refused")} <= {"refused"}
    unchecked = {entry["model"] for entry in entries.values() if not entry["checked"]}
    assert unchecked <= {"km", "incidence", "table1"}

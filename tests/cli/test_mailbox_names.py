"""A mailbox's name that is typed wrongly is named as the cause, and nobody waits in silence."""

import pytest
from parties.consortium import WAITING, Consortium

from veilfit.cli.running import settled
from veilfit.common.errors import VeilfitError


@pytest.mark.parametrize(
    "address",
    [
        "relay.example.org",
        " Relay.example.org:8750/a/",
        "10.1.2.3",
        "relay:8750",
        "[::1]:1",
        "localhost",
    ],
)
def test_a_relay_without_its_scheme(address):
    with pytest.raises(VeilfitError, match="without https://"):
        settled(address)


def test_folders_that_are_no_relay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.box").mkdir()
    for name in ("box", "../box", "./relay.example.org", "v1.2", ".box", "a/b.org", "study.box"):
        assert settled(name) == str(tmp_path / name)


def test_mistyped_mailboxes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Consortium(tmp_path) as group:
        group.create().says(f"Made the folder {group.mailbox}")
        group.approve("s0", "--mailbox", "relay.invalid", status=2).says("https://relay.invalid")
        group.approve("s0", "--mailbox", "https//relay.invalid", status=2).says("not a mailbox")
        group.approve("s0"), group.approve("s1")
        typo = tmp_path / "mailbx"
        for party in ("s0", "lead"):
            ran = group.do(party, *group.run_command(party), "--mailbox", typo, status=2)
            ran.says(f"There is no folder {typo}. Did you mean 'mailbox'?")
        group.do("lead", "study", "delete", group.study, "--mailbox", typo).says("no folder")
        alone = f"{typo} holds nothing yet from another party"
        group.do("lead", "study", "status", group.study, "--mailbox", typo).says(alone)
        assert not typo.exists()
        # A folder from which files are carried by hand is made, and every visit says what it lacks.
        group.visit("s0", "--mailbox", typo, status=WAITING).says("Made the folder", alone)
        group.visit("s0", "--mailbox", typo, status=WAITING).says(alone)
        group.visit("s1", status=WAITING)
        assert "holds nothing" not in group.visit("s0", status=WAITING).err

"""Studies over a real SuperLink and three SuperNodes on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from carriers.rig import free_port, running, until
from parties.consortium import MASKS, SITES, WAITING, Consortium

from veilfit.mailbox.base import MailboxError, Unavailable

# A trip starts a process at the SuperLink and at each node, so the analysis is a short one.
PLAN = """
[[analysis]]
name = "fit"
model = "linear"
formula = "time ~ x + z"
"""


@pytest.fixture
def port(tmp_path, monkeypatch):
    """The SuperLink's port. Flower knows no other connection, and calls nobody."""
    port, home = free_port(), tmp_path / "flower"
    home.mkdir()
    entry = f'[superlink.ours]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    (home / "config.toml").write_text(f'[superlink]\ndefault = "ours"\n{entry}')
    monkeypatch.setenv("FLWR_HOME", str(home))
    monkeypatch.setenv("FLWR_TELEMETRY_ENABLED", "0")
    monkeypatch.setenv("FLWR_DISABLE_UPDATE_CHECK", "1")
    monkeypatch.setenv("FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    return port


@contextlib.contextmanager
def flower(folder, program, port, *arguments):
    """One of Flower's programs, in a process group that ends with it."""
    folder.mkdir()
    command = program, "--insecure", "--host", "127.0.0.1", "--port", port, *arguments
    with (folder / "log").open("w") as log:
        options = {"stdout": log, "stderr": subprocess.STDOUT, "start_new_session": True}
        environment = os.environ | {"FLWR_HOME": str(folder)}
        with running(*command, port=port, env=environment, **options) as process:
            try:
                yield folder / "log"
            finally:
                os.killpg(process.pid, signal.SIGKILL)


def test_a_site_is_sent_to_its_supernode(cast):
    with pytest.raises(MailboxError, match="your SuperNode answers"):
        cast.box("flower:ours", 1).receive(0)


def test_a_missing_extra_is_named(cast, monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr", None)
    with pytest.raises(MailboxError, match=r"pip install .flwr"):
        cast.box("flower:ours", 0)


@pytest.mark.flower
def test_an_unknown_or_unreachable_superlink(cast, port):
    with pytest.raises(MailboxError, match="'theirs' not found"):
        cast.box("flower:theirs", 0)
    box = cast.box("flower://ours", 0)
    with pytest.raises(Unavailable, match=f"cannot be reached at 127.0.0.1:{port}"):
        box.receive(0)
    with pytest.raises(MailboxError, match="too large for Flower"):
        box.send(cast.letter(0, to=1, body=bytes(33 * 2**20)))


@pytest.mark.flower
def test_a_sites_error_stays_at_the_site(port, monkeypatch, capsys):
    from flwr.app import ConfigRecord, Message, RecordDict
    from flwr.supercore.task_identity import TaskIdentity

    from veilfit import flower_app

    def fail(*arguments):
        raise ValueError("row 7 holds 'Smith'")

    monkeypatch.setattr(flower_app, "_from_home", fail)
    TaskIdentity.task_id = TaskIdentity.run_id = TaskIdentity.node_id = 1
    content = RecordDict({"veilfit": ConfigRecord({"study": "00", "envelopes": ""})})
    context = SimpleNamespace(node_config={"veilfit-home": "home"})
    reply = flower_app.answer(Message(content, 2, "query"), context)
    assert not reply.has_error() and not reply.content["veilfit"]
    assert "Smith" in capsys.readouterr().err


@pytest.mark.flower
def test_a_study_gives_the_rehearsals_bits_and_waits_for_approval(tmp_path, port):
    with contextlib.ExitStack() as stack:
        parties = stack.enter_context(Consortium(tmp_path / "parties"))
        parties.mailbox, exchange = "flower:ours", tmp_path / "exchange"
        exchange.mkdir()
        link = "flower-superlink", port, "--disable-runtime-dependency-installation"
        stack.enter_context(flower(tmp_path / "link", *link))
        logs = {}
        for site in SITES:
            # Two answer inside Flower's processes; the third keeps Flower away from its home.
            home, folder = f'veilfit-home="{parties.home(site)}"', f'veilfit-folder="{exchange}"'
            config = "--node-config", folder if site == "s2" else home
            node = "flower-supernode", free_port(), "--superlink", f"127.0.0.1:{port}", *config
            logs[site] = stack.enter_context(flower(tmp_path / site, *node))
        until(lambda: all("SuperNode ID" in log.read_text() for log in logs.values()))
        parties.create(MASKS + PLAN)
        parties.approve("s1")
        parties.approve("s2")
        apart = parties.start("s2", *parties.run_command("s2"), "--mailbox", exchange)
        until(lambda: list(exchange.glob("*.veil")))

        parties.visit("lead", status=WAITING).says("s0")
        assert "veilfit: Error" in logs["s0"].read_text()

        parties.approve("s0")
        result = parties.do("lead", *parties.run_command("lead")).json
        assert result["analyses"] == parties.rehearsed()
        assert parties.printed("s2", apart).json == result
        for site in SITES:
            assert parties.visit(site, "--mailbox", exchange, status=0).json == result
            assert len(parties.log(site)) > 4

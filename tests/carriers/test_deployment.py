"""`veilfit relay` as an operator runs it, with the examples of docs/relay.md."""

import contextlib
import os
import re
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from carriers.certificates import issue
from carriers.rig import free_port, listens, rehearsed, relay_process, running, until
from support import ROOT, veilfit
from typer.testing import CliRunner

from veilfit.cli import app
from veilfit.common.errors import VeilfitError
from veilfit.mailbox.base import Full, MailboxError, Unavailable
from veilfit.relay.limits import MB


def example(language, **replacements):
    page = (ROOT / "docs" / "relay.md").read_text(encoding="utf-8")
    text = re.search(rf"```{language}\n(.*?)```", page, re.DOTALL)[1]
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def invoke(*arguments):
    return CliRunner().invoke(app, ["relay", *map(str, arguments)], catch_exceptions=False).stdout


def test_bad_options_name_the_next_step(cast, tmp_path):
    _, cert, key = issue(tmp_path / "a")
    (tmp_path / "damaged").mkdir()
    (tmp_path / "damaged" / "relay.sqlite").write_text("not a database, but long enough " * 9)
    store, lead = ["--store", tmp_path / "store"], ["--lead", cast.lead]
    with socket.create_server(("127.0.0.1", 0)) as taken:
        # Should a check fail to refuse, the port still keeps the relay from starting.
        port = ["--port", taken.getsockname()[1]]
        for arguments, message in [
            (store, "Name who may open studies"),
            ([*store, "--lead", cast.lead[:-1]], "mistyped"),
            ([*store, "--list"], "holds no relay's store"),
            ([*store, *lead], r"Port \d+ is in use"),
            ([*store, *lead, "--cert", cert], "both --cert and --cert-key"),
            ([*store, *lead, "--cert", key, "--cert-key", cert], "two PEM files"),
            ([*store, *lead, "--cert", cert, "--cert-key", tmp_path / "no"], "two PEM files"),
            (["--store", cert, *lead], "cannot be opened"),
            (["--store", tmp_path / "damaged", *lead], "cannot be opened"),
        ]:
            with pytest.raises(VeilfitError, match=message):
                invoke(*arguments, *port)


def test_the_operator_lists_and_deletes_while_the_relay_runs(cast, relay, tmp_path):
    _, site, *_ = cast.boxes(relay)
    store, fingerprint = ["--store", tmp_path / "store"], cast.study.fingerprint.hex()
    assert re.fullmatch(rf"{fingerprint} .* 0\.0 MB  {cast.lead}\n", invoke(*store, "--list"))
    for vague in ("", fingerprint[:7], "g" * 8):
        with pytest.raises(VeilfitError, match="does not name one"):
            invoke(*store, "--delete", vague)
    invoke(*store, "--delete", f"{fingerprint[:4]} {fingerprint[4:8]}".upper())
    assert invoke(*store, "--list") == ""
    with pytest.raises(Unavailable, match="deleted it"):
        site.receive(0)


def test_the_relay_loads_no_numerical_library():
    code = "import sys, veilfit.cli, veilfit.relay.server; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.slow
def test_the_systemd_unit(cast, tmp_path):
    port, path = free_port(), tmp_path / "veilfit-relay.service"
    replacements = {
        "8750": port,
        "KEY": cast.lead,
        "/opt/veilfit/bin/veilfit": f"{sys.executable} -m veilfit",
        "/var/lib/veilfit-relay": tmp_path / "store",
    }
    path.write_text(unit := example("ini", **replacements))
    checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert checked.returncode == 0 and path.name not in checked.stderr, checked.stderr
    command = shlex.split(re.search("ExecStart=(.*)", unit)[1])
    with running(*command, port=port, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as relay:
        assert httpx.get(f"http://127.0.0.1:{port}/health").json()["status"] == "ok"
        second = veilfit(*command[3:])
        assert second.returncode == 2 and "is in use" in second.stderr
        relay.terminate()
        said = f"The relay is listening at http://127.0.0.1:{port}\n".encode()
        assert relay.communicate() == (said, b"")


@contextlib.contextmanager
def nginx(folder, relay_port, **replacements):
    """The page's example. Yields the relay's address and the CA's certificate."""
    ca, port = issue(folder)[0], free_port()
    places = {":8750": f":{relay_port}", " 443 ": f" 127.0.0.1:{port} ", "/etc/ssl/veilfit": folder}
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {temporary}\n{example('nginx', **places | replacements)} }}"
    )
    with running(NGINX, "-e", folder / "log", "-c", folder / "nginx.conf", port=port):
        yield f"https://127.0.0.1:{port}/veilfit", ca


NGINX = "/usr/sbin/nginx"


@pytest.mark.slow
def test_a_study_through_tinyproxy_and_nginx_outlives_a_killed_relay(cast, tmp_path, monkeypatch):
    port, proxy_port, log = free_port(), free_port(), tmp_path / "proxy.log"
    settings = tmp_path / "tinyproxy.conf"
    settings.write_text(f"Port {proxy_port}\nListen 127.0.0.1\nBasicAuth steward hunter2\n")
    with contextlib.ExitStack() as stack:
        address, ca = stack.enter_context(nginx(tmp_path / "nginx", port))
        proxy = "tinyproxy", "-d", "-c", settings
        output = stack.enter_context(log.open("w"))
        stack.enter_context(running(*proxy, port=proxy_port, stdout=output))
        relay = stack.enter_context(relay_process(tmp_path / "store", cast.lead, port))
        for user in ("", "steward:wrong@"):
            monkeypatch.setenv("HTTPS_PROXY", f"http://{user}127.0.0.1:{proxy_port}")
            with pytest.raises(MailboxError, match="The proxy refuses"):
                cast.box(address, 0, ca=ca, patient=True).open_study()
        monkeypatch.setenv("HTTPS_PROXY", f"http://steward:hunter2@127.0.0.1:{proxy_port}")
        with pytest.raises(MailboxError, match="not trusted"):
            cast.box(address, 0).open_study()
        with pytest.raises(MailboxError, match="not as a veilfit relay"):
            cast.box(address.removesuffix("/veilfit"), 0, ca=ca).open_study()
        with pytest.raises(Unavailable, match="The proxy cannot reach"):
            cast.box(f"https://127.0.0.1:{free_port()}", 0).open_study()
        pool, restarts = stack.enter_context(ThreadPoolExecutor()), []

        def restart():
            until(lambda: any("HTTP 502" in text for text in cast.said))
            stack.enter_context(relay_process(tmp_path / "store", cast.lead, port))

        def kill(trip):
            if trip == 7:
                relay.kill()
                until(lambda: not listens(port))
                restarts.append(pool.submit(restart))

        boxes = cast.boxes(address, ca=ca, patient=True)
        assert cast.play(boxes, kill) == rehearsed()
        restarts[0].result()
        boxes[1].send(large := cast.letter(1, 99, body=os.urandom(100 * MB)))
        assert boxes[0].receive(0) == [large]
    assert f"CONNECT {address.split('/')[2]}" in log.read_text()
    assert not any("hunter2" in text for text in cast.said)


@pytest.mark.slow
def test_a_proxy_that_keeps_the_sub_path_and_takes_small_messages_only(cast, relay, tmp_path):
    port = relay.rpartition(":")[2]
    with nginx(tmp_path / "nginx", port, **{f"{port}/;": f"{port};", "256m": "1m"}) as found:
        lead, site, *_ = cast.boxes(found[0], ca=found[1])
        site.send(small := cast.letter(1))
        with pytest.raises(MailboxError, match=r"20\.0 MB is too large.*client_max_body_size"):
            site.send(cast.letter(1, 2, body=bytes(20 * MB)))
        assert lead.receive(0) == [small]


@pytest.mark.slow
@pytest.mark.parametrize("size", [MB // 2, 3 * MB], ids=["storing", "spooling"])
def test_a_full_disk_at_the_relay(cast, tmp_path, size):
    """A cap on the size of the relay's files stands in for the disk."""
    import resource

    port, (ca, cert, key) = free_port(), issue(tmp_path / "tls")
    tls = "--cert", cert, "--cert-key", key
    with relay_process(tmp_path, cast.lead, port, *tls, stderr=subprocess.PIPE) as relay:
        lead, one, two, _ = cast.boxes(f"https://127.0.0.1:{port}", ca=ca)
        one.send(kept := cast.letter(1))
        before = resource.prlimit(relay.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(relay.pid, resource.RLIMIT_FSIZE, (MB // 4, before[1]))
        with pytest.raises(Full, match="full or failing disk"):
            two.send(large := cast.letter(2, body=os.urandom(size)))
        assert lead.receive(0) == [kept]
        resource.prlimit(relay.pid, resource.RLIMIT_FSIZE, before)
        two.send(large)
        assert lead.receive(0) == [large]
        cast.close()
        relay.terminate()
        said = relay.communicate()[1].decode()
    assert "Make room" in said and "Traceback" not in said

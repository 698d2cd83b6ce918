"""The client against wrong addresses, certificates, outages and a relay that misbehaves."""

import contextlib
import http.server
import random
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from carriers.certificates import issue
from carriers.rig import free_port, rehearsed, serving, until

from veilfit.mailbox import is_folder
from veilfit.mailbox import relay as client
from veilfit.mailbox.base import MailboxError, Unavailable
from veilfit.relay import wire
from veilfit.relay.store import Store


@contextlib.contextmanager
def other_server(status, body=b"", headers=(), port=0):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(OSError):
                self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("address", ["box", "C:\\box", "c://box", "\\\\server\\share", "http"])
def test_folders(address):
    assert is_folder(address)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("http://relay.invalid", "has no TLS"),
        ("http://localhost.invalid", "has no TLS"),
        ("https://me:secret@relay.invalid", "no name or password"),
        ("https:/relay.invalid", "not a mailbox"),
        ("htps://relay.invalid", "not a mailbox"),
        ("https://relay.invalid:port", "not a mailbox"),
        ("https://relay.invalid:99999", "not a mailbox"),
        ("https://relay..invalid", "not a mailbox"),
        ("https://re lay.invalid", "not a mailbox"),
        ("https://relay.invalid/?x=1", "not a mailbox"),
    ],
)
def test_an_unusable_address_is_refused_before_any_contact(cast, address, message):
    with pytest.raises(MailboxError, match=message) as caught:
        cast.box(address, 1)
    assert "secret" not in str(caught.value)


def test_an_unusable_proxy_is_named_without_its_password(cast, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "ftp://me:secret@127.0.0.1:1")
    with pytest.raises(MailboxError, match="HTTPS_PROXY") as caught:
        cast.box("https://127.0.0.1:1", 1)
    assert "secret" not in str(caught.value)


def test_plain_http_never_goes_to_a_proxy(cast, relay, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{free_port()}")
    assert cast.box(relay.upper().replace("HTTP", " http") + "/", 0).receive(0) == []


RELAY = [(wire.RELAY_HEADER, "1")]


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        ((200, b"<html>"), MailboxError, "not as a veilfit relay"),
        ((404,), MailboxError, "HTTP 404"),
        ((302, b"", [("Location", "/login")]), MailboxError, "HTTP 302"),
        ((502,), Unavailable, "HTTP 502"),
        ((200, b"\xc1", RELAY), Unavailable, "damaged answer"),
        ((400, b'{"fault": "\\u001b[2J"}', RELAY), Unavailable, "damaged answer"),
        ((200, bytes(17 * 2**20), RELAY), Unavailable, "more than a relay may"),
    ],
)
def test_answers_that_are_no_relays(cast, answer, kind, message):
    with other_server(*answer) as address, pytest.raises(kind, match=message) as caught:
        cast.box(address, 1).receive(0)
    assert type(caught.value) is kind


@pytest.mark.parametrize(
    ("status", "kind", "message"),
    [
        (403, MailboxError, r"firewall.*HTTP 403"),
        (451, MailboxError, r"firewall.*HTTP 451"),
        (404, Unavailable, "not answering"),
        (429, Unavailable, "not answering"),
    ],
)
def test_a_firewall_that_steps_in_later_is_no_outage(cast, tmp_path, status, kind, message):
    port = free_port()
    with serving(tmp_path, cast.lead, port=port) as address:
        lead = cast.boxes(address)[0]
    with other_server(status, port=port), pytest.raises(kind, match=message) as caught:
        lead.receive(0)
    assert type(caught.value) is kind


def test_a_private_ca(cast, tmp_path):
    ca, *cert = issue(tmp_path / "tls")
    der = tmp_path / "ca.cer"
    der.write_bytes(ssl.PEM_cert_to_DER_cert(ca.read_text()))
    saved = tmp_path / "notepad.pem"
    saved.write_text(ca.read_text(), encoding="utf-8-sig", newline="\r\n")
    with serving(tmp_path, cast.lead, cert=cert) as address:
        for trusted in (ca, der, saved):
            box = cast.box(address, 0, ca=trusted)
            assert box.receive(0) == []
            box.close()
        for other in (None, issue(tmp_path / "other")[0]):
            with pytest.raises(MailboxError, match=r"not trusted.*--ca FILE"):
                cast.box(address, 0, ca=other, patient=True).receive(0)
        with pytest.raises(MailboxError, match="not trusted"):
            cast.box(address.replace("127.0.0.1", "localhost"), 0, ca=ca).receive(0)
    (tmp_path / "empty").touch()
    for unusable in (cert[1], tmp_path / "absent", tmp_path, tmp_path / "empty"):
        with pytest.raises(MailboxError, match="cannot be read as a certificate"):
            cast.box(address, 0, ca=unusable)


def test_https_to_a_plain_port(cast, relay):
    with pytest.raises(MailboxError, match="does not speak TLS"):
        cast.box(relay.replace("http", "https"), 0).receive(0)


def test_another_version(cast, relay, monkeypatch):
    monkeypatch.setattr(client, "wire", SimpleNamespace(**vars(wire) | {"VERSION": 2}))
    with pytest.raises(MailboxError, match=r"version 1, and this veilfit version 2.*upgrade"):
        cast.box(relay, 0).receive(0)


def test_a_wrong_clock_is_no_obstacle(cast, relay, monkeypatch):
    late = SimpleNamespace(**vars(time) | {"time": lambda: time.time() - 86_400})
    monkeypatch.setattr(client, "time", late)
    lead, site, *_ = cast.boxes(relay)
    site.send(letter := cast.letter(1))
    assert lead.receive(0) == [letter]


def test_a_site_waits_for_the_relay_then_for_the_lead_and_says_so(cast, tmp_path):
    port, letter = free_port(), cast.letter(1)
    address = f"http://127.0.0.1:{port}"
    with pytest.raises(Unavailable, match="cannot be reached"):
        cast.box(address, 1).send(letter)
    with ThreadPoolExecutor() as pool:
        sent = pool.submit(cast.box(address, 1, patient=True).send, letter)
        until(lambda: cast.said)
        with serving(tmp_path, cast.lead, port=port):
            until(lambda: "The lead has yet to" in cast.said[-1])
            assert cast.box(address, 0).receive(120) == [letter]
            sent.result()
    assert "cannot be reached" in cast.said[0]


def test_a_study_outlives_restarts_and_the_loss_of_the_store(cast, tmp_path):
    port = free_port()
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(serving(tmp_path / "0", cast.lead, port=port))
        boxes = cast.boxes(address, patient=True)

        def restart(trip):
            if trip in (2, 5, 8, 11):
                stack.close()
                stack.enter_context(serving(tmp_path / str(trip // 8), cast.lead, port=port))

        assert cast.play(boxes, restart) == rehearsed()


@pytest.mark.parametrize("seed", range(2))
def test_a_relay_that_drops_repeats_reorders_and_alters(cast, relay, monkeypatch, seed):
    rng, put, inbox, part = random.Random(seed), Store.put, Store.inbox, Store.part

    def shuffled(*arguments):
        found = [item for item in inbox(*arguments) * 2 if rng.random() < 0.6]
        return rng.sample(found, len(found))

    def altered(*arguments):
        data = bytearray(part(*arguments))
        if data and rng.random() < 0.2:
            data[rng.randrange(len(data))] ^= 1
        return bytes(data)

    monkeypatch.setattr(Store, "put", lambda *arguments: rng.random() < 0.3 or put(*arguments))
    monkeypatch.setattr(Store, "inbox", shuffled)
    monkeypatch.setattr(Store, "part", altered)
    assert cast.play(cast.boxes(relay)) == rehearsed()

"""Which proxy is chosen, and a real one that is itself reached over TLS."""

import asyncio
import contextlib
import ssl
import threading
import urllib.request

import pytest
from carriers.certificates import issue
from carriers.rig import free_port, serving

from veilfit.mailbox.base import MailboxError
from veilfit.mailbox.proxy import proxy_for

PROXY = "http://127.0.0.1:3128"


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("*", ["example.org", "::1"], []),
        ("", [], ["example.org", "localhost"]),
        ("Example.org", ["example.org", "a.b.example.org", "example.org."], ["anexample.org"]),
        (".example.org", ["a.example.org"], ["example.org", "a.example.org.uk"]),
        ("*.example.org", ["a.example.org", "a.b.example.org"], ["example.org", "anexample.org"]),
        ("10.0.0.0/8", ["10.0.0.0", "10.255.1.2"], ["11.0.0.1", "10.example.org", "::1"]),
        ("10.1.2.3", ["10.1.2.3"], ["10.1.2.30", "110.1.2.3"]),
        ("192.168.*", ["192.168.4.5"], ["192.169.4.5"]),
        ("a.test;b.test, c.test d.test;", ["a.test", "b.test", "c.test", "d.test"], ["e.test"]),
        ("[::1]", ["::1"], ["::2", "example.org"]),
        ("::1,fd00::/8,[2001:db8::1]:443", ["::1", "fd12::3", "2001:db8:0::1"], ["fe80::1"]),
        ("a.test:443,b.test:8443,https://c.test/", ["a.test", "c.test"], ["b.test"]),
        ("<local>", ["relay"], ["relay.test", "::1"]),
        ("[,:,/,.,10.0.0.0/99,a:b", [], ["example.org", "10.0.0.1"]),
    ],
)
def test_no_proxy(monkeypatch, no_proxy, exempt, proxied):
    monkeypatch.setenv("HTTPS_PROXY", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    expected = dict.fromkeys(exempt) | dict.fromkeys(proxied, PROXY)
    assert {host: proxy_for(host, 443) for host in expected} == expected


def test_the_system_s_proxy_comes_with_its_exceptions(monkeypatch):
    """These two functions read the registry on Windows."""
    monkeypatch.setattr(urllib.request, "getproxies_environment", dict)
    monkeypatch.setattr(urllib.request, "getproxies", lambda: {"https": "127.0.0.1:3128"})
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host == "inside.test")
    assert [proxy_for(host, 443) for host in ("inside.test", "outside.test")] == [None, PROXY]


def test_an_exempt_relay_is_reached_though_the_proxy_is_down(cast, tmp_path, monkeypatch):
    ca, *cert = issue(tmp_path / "tls")
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "[::1];127.0.0.0/8")
    with serving(tmp_path, cast.lead, cert=cert) as address:
        assert cast.box(address, 0, ca=ca).receive(0) == []
        cast.close()


@contextlib.contextmanager
def tls_proxy(cert, key):
    """Yields its address, and the ports on loopback to which it made a tunnel."""
    context, tunnels = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    context.load_cert_chain(cert, key)

    async def copy(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**16):
                writer.write(data)

    async def connect(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        tunnels.append(int(request.split()[1].rpartition(b":")[2]))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", tunnels[-1])
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0, ssl=context))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", tunnels
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            server.close()


def test_the_ca_is_trusted_for_a_proxy_too(cast, tmp_path, monkeypatch):
    ca, *cert = issue(tmp_path / "tls")
    with tls_proxy(*cert) as (proxy, tunnels), serving(tmp_path, cast.lead, cert=cert) as address:
        monkeypatch.setenv("HTTPS_PROXY", proxy)
        with pytest.raises(MailboxError, match=r"or the proxy is not trusted.*--ca FILE"):
            cast.box(address, 0).open_study()
        assert tunnels == []
        lead, site, *_ = cast.boxes(address, ca=ca)
        site.send(letter := cast.letter(1))
        assert lead.receive(0) == [letter]
        assert set(tunnels) == {int(address.rpartition(":")[2])}
        cast.close()


def test_a_plain_proxy_written_with_https(cast, relay, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", relay.replace("http", "https"))
    with pytest.raises(MailboxError, match="written http:// in HTTPS_PROXY"):
        cast.box(f"https://127.0.0.1:{free_port()}", 0).open_study()

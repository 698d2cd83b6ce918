"""HTTP from inside an institution: proxies, inspected TLS, and failures in plain words."""

import ipaddress
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path

import httpx
import truststore

from veilfit.mailbox.base import MailboxError, Unavailable
from veilfit.mailbox.proxy import proxy_for

_CHUNK_BYTES = 2**18
_TIMEOUT = httpx.Timeout(90, connect=15)
_CHECK = "Check the address with the lead."
PASSING_STATUSES = {408, 425, 429, *range(500, 600)}


def is_refusal(status: int) -> bool:
    """Whether a proxy or firewall that gives this status would give it again.

    One that is being set up anew answers 404 for a while.
    """
    return 400 <= status < 500 and status not in (404, *PASSING_STATUSES)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Connection:
    def __init__(self, address: str, ca: Path | None) -> None:
        url = _checked(address)
        self.address = str(url).rstrip("/")
        # Plain HTTP must not leave this machine, so it never goes through a proxy.
        chosen = proxy_for(url.host, url.port or 443) if url.scheme == "https" else None
        try:
            self._proxy = _proxy(chosen, ca) if chosen else None
            self._client = httpx.Client(
                verify=_trust(ca), proxy=self._proxy, timeout=_TIMEOUT, trust_env=False
            )
        except (ValueError, ImportError, httpx.InvalidURL):
            # The value may hold a password, so it is not shown.
            raise MailboxError(
                "HTTPS_PROXY or ALL_PROXY cannot be used as it is set. A proxy is written "
                "http://HOST:PORT or http://USER:PASSWORD@HOST:PORT."
            ) from None

    def close(self) -> None:
        self._client.close()

    def request(
        self, method: str, target: str, headers: Mapping[str, str], body: bytes, most: int
    ) -> tuple[httpx.Response, bytes]:
        """A response and its body, which is neither decompressed nor read past `most` bytes."""
        headers = {**headers, "Accept-Encoding": "identity", "Content-Length": str(len(body))}
        content = body if len(body) <= _CHUNK_BYTES else _chunks(body)
        url, chunks, size = self.address + target, [], 0
        try:
            with self._client.stream(method, url, headers=headers, content=content) as response:
                for chunk in response.iter_raw():
                    if (size := size + len(chunk)) > most:
                        raise Unavailable(f"{self.address} sends more than a relay may.")
                    chunks.append(chunk)
        except httpx.TransportError as error:
            raise self._explained(error) from None
        return response, b"".join(chunks)

    def _explained(self, error: httpx.TransportError) -> MailboxError:
        causes = list(_causes(error))
        # Nothing in the error tells which of two TLS handshakes failed.
        tls_proxy = self._proxy and self._proxy.url.scheme == "https"
        peer = f"{self.address} or the proxy" if tls_proxy else self.address
        if untrusted := [c for c in causes if isinstance(c, ssl.SSLCertVerificationError)]:
            reason = getattr(untrusted[0], "verify_message", untrusted[0])
            return MailboxError(
                f"The certificate of {peer} is not trusted ({reason}). {_CHECK} If your "
                "institution inspects TLS or a private CA signed it, give that CA's certificate "
                "with --ca FILE."
            )
        reasons = {getattr(cause, "reason", None) for cause in causes}
        if reasons & {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"}:
            advice = "Most proxies are written http:// in HTTPS_PROXY." if tls_proxy else _CHECK
            return MailboxError(f"{peer} does not speak TLS on that port. {advice}")
        if isinstance(error, httpx.ProxyError):
            status = str(error)[:3]
            if status.isdecimal() and is_refusal(int(status)):
                return MailboxError(
                    f"The proxy refuses to connect to {self.address} (HTTP {status}). Put your "
                    "name and password in HTTPS_PROXY, as http://USER:PASSWORD@HOST:PORT, or ask "
                    "for the address to be allowed."
                )
            return Unavailable(f"The proxy cannot reach the relay at {self.address}.")
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unavailable(
                f"The relay at {self.address} cannot be reached ({str(error) or 'timed out'}). "
                "If this lasts, check the address, HTTPS_PROXY and that the relay runs."
            )
        return Unavailable(f"The connection to the relay at {self.address} was lost.")


def _checked(address: str) -> httpx.URL:
    try:
        url = httpx.URL(address.strip())
        url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.userinfo or "@" in address:
        raise MailboxError("A relay's address holds no name or password: its requests are signed.")
    sound = url.host and "%" not in url.host and 0 < (url.port or 443) < 2**16
    if url.scheme not in ("http", "https") or not sound or "?" in address or "#" in address:
        raise MailboxError(
            f"{address!r} is not a mailbox. Give a folder, a relay as https://HOST[:PORT][/PATH] "
            "or flower:CONNECTION."
        )
    if url.scheme == "http" and not is_loopback(url.host):
        raise MailboxError(f"{address!r} has no TLS. Use https://; http:// is for loopback alone.")
    return url


def _proxy(address: str, ca: Path | None) -> httpx.Proxy:
    # httpx would check a proxy's certificate against its own list alone.
    return httpx.Proxy(
        address, ssl_context=_trust(ca) if httpx.URL(address).scheme == "https" else None
    )


def _trust(ca: Path | None) -> ssl.SSLContext:
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if ca and b"-----BEGIN" in (data := ca.read_bytes()):
            context.load_verify_locations(ca)
        elif ca:
            # DER, which Windows exports by default.
            context.load_verify_locations(cadata=data)
    except (OSError, ValueError) as error:
        raise MailboxError(
            f"{ca} cannot be read as a certificate ({getattr(error, 'strerror', error)}). "
            "Give --ca the CA's certificate, as PEM or DER."
        ) from None
    return context


def _chunks(body: bytes) -> Iterator[bytes]:
    # The write timeout holds for each chunk, so a slow line can carry a large message.
    for start in range(0, len(body), _CHUNK_BYTES):
        yield body[start : start + _CHUNK_BYTES]


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__

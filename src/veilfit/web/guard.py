"""Lets in only the steward's own browser tab.

The token is the first part of every path. A cookie would not do: browsers send it to every port
of a host, and another user of the machine may listen on one.
"""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

POLICY = "Content-Security-Policy"
_HEADERS = {
    POLICY: (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # With no-referrer, a form would not name its origin.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_REFUSED = (
    "This address does not open veilfit. Use the whole address that `veilfit site open` printed: "
    "it changes each time.\n"
)


class Guard:
    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self._app, self._token = app, token
        # Any other name could be an outsider's, pointed at this machine.
        self._hosts = {f"127.0.0.1:{port}", f"localhost:{port}"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        app = self._app if self._admits(scope) else PlainTextResponse(_REFUSED, 403)
        await app(scope, receive, with_headers)

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, origin = headers.get("host"), headers.get("origin")
        only_reads = origin is None and scope["method"] in ("GET", "HEAD")
        token = scope["path"].removeprefix("/").partition("/")[0]
        return (
            host in self._hosts
            and (only_reads or origin == f"http://{host}")
            and secrets.compare_digest(token.encode(errors="replace"), self._token.encode())
        )

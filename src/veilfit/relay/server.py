"""Puts a relay on a port."""

import errno
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn

from veilfit.common.errors import VeilfitError
from veilfit.relay.app import Relay


def quiet_config(app: Any, **options: Any) -> uvicorn.Config:
    """For a server that logs no request, and believes no proxy's headers."""
    return uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        **options,
    )


class Server(uvicorn.Server):
    def __init__(self, relay: Relay, cert: Path | None = None, key: Path | None = None) -> None:
        config = quiet_config(
            relay,
            # Longer than a client keeps an idle connection, so that the client closes it.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=5,
            ssl_certfile=cert,
            ssl_keyfile=key,
        )
        try:
            config.load()
        except OSError as error:
            raise VeilfitError(
                f"The certificate {cert} cannot be used with the key {key} ({error.strerror}). "
                "Give two PEM files that belong together, the key without a passphrase."
            ) from None
        super().__init__(config)
        self._relay = relay

    def serve_on(self, host: str, port: int, on_ready: Callable[[str], None]) -> None:
        """Runs until it is told to stop. `on_ready` gets the address; port 0 picks a free one."""
        with listen(host, port) as listener:
            scheme, name = "https" if self.config.is_ssl else "http", host
            if listener.family == socket.AF_INET6 and ":" in host:
                name = f"[{host}]"
            on_ready(f"{scheme}://{name}:{listener.getsockname()[1]}")
            self.run([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._relay.stop_waiting()
        await super().shutdown(sockets)
        self._relay.close()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            cause = f"Port {port} is in use. Stop the program that has it, or give another --port."
        elif code == errno.EACCES:
            cause = f"This user may not listen on port {port}. Give a --port above 1023."
        else:
            cause = f"{host!r} is not an address of this machine. Give one with --host."
        raise VeilfitError(cause) from None
    # Connections inherit this. Without it each small response waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

"""Puts the steward's pages on a port of this machine, and opens a browser on them."""

import secrets
import tempfile
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import uvicorn

from veilfit.relay.server import listen, quiet_config
from veilfit.web.app import StewardApp
from veilfit.web.guard import Guard

_LOOPBACK = "127.0.0.1"


def serve(
    home: Path, study: str | None, port: int, browser: bool, on_ready: Callable[[str], None]
) -> None:
    """Until it is interrupted. `study` is the one to show first, and port 0 picks a free one."""
    with listen(_LOOPBACK, port) as listener, tempfile.TemporaryDirectory() as private:
        token, port = secrets.token_urlsafe(24), listener.getsockname()[1]
        url = f"http://{_LOOPBACK}:{port}/{token}/" + (f"study/{study}/" if study else "")
        app = Guard(StewardApp(home, token).routes, token, port)
        config = quiet_config(app, timeout_graceful_shutdown=2)
        on_ready(url)
        if browser:
            _open_browser(url, Path(private))
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _open_browser(url: str, private: Path) -> None:
    """By way of a file, since every user of the machine can read a browser's command line."""
    page = private / "veilfit.html"
    link = f'<meta http-equiv="refresh" content="0; url={url}"><a href="{url}">Open veilfit</a>'
    page.write_text(f"<!DOCTYPE html><title>veilfit</title>{link}", encoding="utf-8")
    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()

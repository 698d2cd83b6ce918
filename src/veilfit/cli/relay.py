"""`veilfit relay`."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

import typer

from veilfit.cli.output import say
from veilfit.common.errors import VeilfitError

app = typer.Typer()

_SHORTEST_PREFIX = 8


@app.command("relay")
def relay(
    store: Annotated[Path, typer.Option(metavar="DIR", help="Keep messages here.")],
    lead: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY", help="A key that may open studies. Repeat for more leads."),
    ] = None,
    host: Annotated[str, typer.Option(metavar="H", help="Listen on this address.")] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(metavar="P", min=0, max=65535, help="0 picks a free port.")
    ] = 8750,
    cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Serve TLS with this PEM certificate chain.")
    ] = None,
    cert_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's PEM key.")
    ] = None,
    max_message: Annotated[
        int, typer.Option(metavar="MB", min=1, max=1024, help="The largest message.")
    ] = 256,
    max_storage: Annotated[
        int, typer.Option(metavar="MB", min=1, help="The most that all messages may take.")
    ] = 10_240,
    max_rate: Annotated[
        int, typer.Option(metavar="N", min=1, help="Requests a second from one party.")
    ] = 200,
    show: Annotated[bool, typer.Option("--list", help="List the stored studies and exit.")] = False,
    delete: Annotated[
        str | None, typer.Option(metavar="FINGERPRINT", help="Delete a stored study and exit.")
    ] = None,
) -> None:
    """Carry sealed messages between parties that can only dial out."""
    if show or delete is not None:
        return _manage(store, delete)

    from veilfit.protocol.identity import public_key
    from veilfit.relay.app import Relay
    from veilfit.relay.limits import MB, Limits
    from veilfit.relay.server import Server

    leads = {key.strip() for key in lead or []}
    if not leads:
        raise VeilfitError("Name who may open studies: --lead, with the lead's `veilfit key`.")
    for key in leads:
        public_key(key)
    if (cert is None) != (cert_key is None):
        raise VeilfitError("TLS needs both --cert and --cert-key.")

    def announce(address: str) -> None:
        from veilfit.mailbox.connection import is_loopback

        print(f"The relay is listening at {address}", flush=True)
        if not cert and not is_loopback(host):
            say("Warning", "Parties need TLS. Give --cert, or put a reverse proxy in front.")

    limits = Limits(max_message * MB, max_storage * MB, requests_per_second=max_rate)
    with contextlib.suppress(KeyboardInterrupt):
        Server(Relay(store, leads, limits), cert, cert_key).serve_on(host, port, announce)


def _manage(folder: Path, delete: str | None) -> None:
    from veilfit.relay.limits import MB
    from veilfit.relay.store import FILE_NAME, Store

    if not (folder / FILE_NAME).is_file():
        raise VeilfitError(f"{folder} holds no relay's store. Give the relay's own --store.")
    with contextlib.closing(Store(folder)) as store:
        if delete is None:
            for study in store.studies():
                day = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(study.active))
                print(f"{study.fingerprint}  {day}  {study.size / MB:.1f} MB  {study.lead}")
            return
        prefix = "".join(filter(str.isalnum, delete)).lower()
        found = [s.fingerprint for s in store.studies() if s.fingerprint.startswith(prefix)]
        if len(prefix) < _SHORTEST_PREFIX or len(found) != 1:
            raise VeilfitError(
                f"{delete!r} does not name one stored study. Give the first {_SHORTEST_PREFIX} or "
                "more characters of a fingerprint from --list."
            )
        store.delete_study(found[0])
        print(f"Deleted {found[0]}")

"""The relay's routes. A request is judged by its signed header before any of its body is read."""

import asyncio
import hashlib
import io
import itertools
import logging
import re
import secrets
import sqlite3
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from veilfit.common.errors import PlanError
from veilfit.protocol.identity import public_key
from veilfit.relay import wire
from veilfit.relay.limits import Limits, Throttle
from veilfit.relay.store import Store
from veilfit.relay.wire import Delivery, Fault, Label, Poll, Refused, Signer

T = TypeVar("T")
Handler = Callable[[Request, str, Signer], Awaitable[Response]]

_ROSTER_BYTES = 100 * wire.MAX_PARTIES
_SILENT_SENDER_SECONDS = 60
_BAD_INPUT = ValueError, msgspec.ValidationError, PlanError, ClientDisconnect, asyncio.TimeoutError
_STATUS = {
    Fault.BAD_REQUEST: 400,
    Fault.SIGNATURE: 403,
    Fault.CLOCK: 403,
    Fault.NOT_A_LEAD: 403,
    Fault.VERSION: 404,
    Fault.NO_STUDY: 404,
    Fault.NO_MESSAGE: 404,
    Fault.OTHER_ROSTER: 409,
    Fault.TOO_LARGE: 413,
    Fault.TOO_FAST: 429,
    Fault.TOO_MANY_STUDIES: 507,
    Fault.QUOTA: 507,
    Fault.DISK: 507,
}


class Relay:
    """An ASGI application."""

    def __init__(self, folder: Path, leads: Collection[str], limits: Limits) -> None:
        self._folder = folder
        self._leads = leads
        self._store = Store(folder, limits)
        self._disk = ThreadPoolExecutor(max_workers=1)
        self._turn = asyncio.Lock()
        self._throttle = Throttle(limits)
        # A cursor from before a restart is void, since the store may have been replaced.
        self._boot = secrets.token_hex(8)
        self._waiting: defaultdict[str, dict[asyncio.Event, int]] = defaultdict(dict)
        self._stopping = False
        study = f"/v{wire.VERSION}/studies/{{study}}"
        routes: list[tuple[str, str, Handler]] = [
            ("PUT", study, self._open),
            ("DELETE", study, self._delete),
            ("GET", f"{study}/messages", self._poll),
            ("GET", f"{study}/messages/{{digest}}", self._fetch),
            ("GET", f"{study}/offers/{{digest}}", self._offer),
            ("POST", f"{study}/messages", self._put),
        ]
        self._app = Starlette(
            routes=[
                Route("/health", _health),
                *(Route(path, self._guarded(do), methods=[verb]) for verb, path, do in routes),
            ],
            exception_handlers={404: _no_route},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A reverse proxy may leave its sub-path on the request or take it off.
        if own := re.search(r"/(health|v\d+/studies/[0-9a-f]{64}(/.*)?)$", scope["path"]):
            await self._app({**scope, "path": own[0]}, receive, send)
        else:
            await Response("No such route. Try /health.\n", 404)(scope, receive, send)

    def stop_waiting(self) -> None:
        """Answer every long poll now, so that a restart is quick."""
        self._stopping = True
        for study in self._waiting.values():
            for event in study:
                event.set()

    def close(self) -> None:
        self._disk.shutdown()
        self._store.close()

    def _guarded(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            try:
                study = request.path_params["study"]
                signer = await self._authorise(request, study)
                # Anyone named as a lead may try any fingerprint, so those tries share a bucket.
                party = signer.key if request.method == "PUT" else (study, signer.party)
                with self._throttle.admit(party):
                    return await handler(request, study, signer)
            except Refused as refusal:
                return _refusal(refusal)
            except _BAD_INPUT:
                return _refusal(Refused(Fault.BAD_REQUEST))
            except (OSError, sqlite3.Error) as error:
                logging.getLogger(__name__).error(
                    "The store in %s cannot be used (%s). Make room on its disk; studies go on "
                    "by themselves.",
                    self._folder,
                    error,
                )
                return _refusal(Refused(Fault.DISK))

        return endpoint

    async def _authorise(self, request: Request, study: str) -> Signer:
        query = request.scope["query_string"].decode("latin-1")
        target = request.scope["path"] + (f"?{query}" if query else "")
        header = request.headers.get(wire.SIGNATURE_HEADER, "")
        signer = wire.verify(header, request.method, target, time.time())
        if signer.party == 0 and signer.key not in self._leads:
            raise Refused(Fault.NOT_A_LEAD)
        if request.method in ("PUT", "DELETE") and signer.party != 0:
            raise Refused(Fault.NOT_A_LEAD)
        if request.method != "PUT":
            lead = await self._stored(self._store.lead_of, study, signer.party, signer.key)
            if lead not in self._leads:
                raise Refused(Fault.NO_STUDY)
        return signer

    async def _stored(self, action: Callable[..., T], *arguments: Any, slow: bool = False) -> T:
        # Handing a small query to a thread would cost more than the query.
        async with self._turn:
            if not slow:
                return action(*arguments)
            return await asyncio.get_running_loop().run_in_executor(self._disk, action, *arguments)

    async def _open(self, request: Request, study: str, signer: Signer) -> Response:
        body = io.BytesIO()
        await _read_body(request, signer, body, _ROSTER_BYTES)
        keys = wire.decode(body.read(), wire.Opening).keys
        if keys[0] != signer.key:
            raise Refused(Fault.NOT_A_LEAD)
        for key in keys:
            public_key(key)
        await self._stored(self._store.open_study, study, keys)
        return _response()

    async def _delete(self, request: Request, study: str, signer: Signer) -> Response:
        await self._stored(self._store.delete_study, study, slow=True)
        return _response()

    async def _offer(self, request: Request, study: str, signer: Signer) -> Response:
        digest, label = request.path_params["digest"], _query(request, Label)
        wanted = await self._stored(self._store.offer, study, signer.party, digest, label)
        return _response(msgspec.json.encode(wanted))

    async def _put(self, request: Request, study: str, signer: Signer) -> Response:
        label = _query(request, Label)
        message = study, signer.party, signer.digest, label
        if await self._stored(self._store.offer, *message):
            with tempfile.SpooledTemporaryFile(wire.PART_BYTES, dir=str(self._folder)) as body:
                if await _read_body(request, signer, body, label.size) != label.size:
                    raise Refused(Fault.BAD_REQUEST)
                await self._stored(
                    self._store.put, *message, body, slow=label.size > wire.PART_BYTES
                )
            for event, party in self._waiting[study].items():
                if party == label.to or (party and label.to == wire.EVERYONE):
                    event.set()
        return _response()

    async def _poll(self, request: Request, study: str, signer: Signer) -> Response:
        poll, store, party = _query(request, Poll), self._store, signer.party
        cursor = re.fullmatch(rf"{self._boot}\.([0-9]{{1,18}})", poll.after)
        after, event = int(cursor[1]) if cursor else 0, asyncio.Event()
        # Listen before looking, or a message could arrive between the two.
        self._waiting[study][event] = party
        try:
            found = await self._stored(store.inbox, study, party, after, True)
            if cursor and not found and poll.wait and not self._stopping:
                await _until(event, request, poll.wait)
                found = await self._stored(store.inbox, study, party, after, True)
        finally:
            del self._waiting[study][event]
        yours = None
        if not (cursor and found):
            found = found or await self._stored(store.inbox, study, party, 0, False)
            yours = await self._stored(store.outbox, study, party)
        last = max(after, found[-1][0]) if found else after
        delivery = Delivery(f"{self._boot}.{last}", [item[1:] for item in found], yours)
        return _response(msgspec.msgpack.encode(delivery))

    async def _fetch(self, request: Request, study: str, signer: Signer) -> Response:
        digest = request.path_params["digest"]
        message = await self._stored(self._store.find, study, signer.party, digest)

        async def parts() -> AsyncIterator[bytes]:
            for position in itertools.count():
                if not (part := await self._stored(self._store.part, message, position)):
                    return
                yield part

        return StreamingResponse(parts(), headers=_HEADERS)


_HEADERS = {
    wire.RELAY_HEADER: str(wire.VERSION),
    "Cache-Control": "no-store, no-transform",
    "Content-Type": "application/octet-stream",
}


def _response(body: bytes = b"", status: int = 200) -> Response:
    return Response(body, status, _HEADERS)


def _refusal(refusal: Refused) -> Response:
    return _response(msgspec.json.encode(refusal.problem), _STATUS[refusal.problem.fault])


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok", "version": wire.VERSION})


async def _no_route(request: Request, error: Exception) -> Response:
    ours = request.scope["path"].startswith(f"/v{wire.VERSION}/")
    return _refusal(Refused(Fault.BAD_REQUEST if ours else Fault.VERSION, wire.VERSION))


def _query(request: Request, kind: type[T]) -> T:
    return msgspec.convert(dict(request.query_params), kind, strict=False)


async def _read_body(request: Request, signer: Signer, into: IO[bytes], most: int) -> int:
    chunks, digest, size = request.stream(), hashlib.sha256(), 0
    while chunk := await asyncio.wait_for(anext(chunks), _SILENT_SENDER_SECONDS):
        if (size := size + len(chunk)) > most:
            raise Refused(Fault.TOO_LARGE, most)
        digest.update(chunk)
        into.write(chunk)
    if digest.hexdigest() != signer.digest:
        raise Refused(Fault.SIGNATURE)
    into.seek(0)
    return size


async def _until(event: asyncio.Event, request: Request, seconds: float) -> None:
    """Wait for the event, for the client to hang up, or for the time to pass."""

    async def hung_up() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass

    tasks = [asyncio.create_task(event.wait()), asyncio.create_task(hung_up())]
    try:
        await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()

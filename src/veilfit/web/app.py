"""The routes. A page only reads; every change is a POST, which the guard holds to this origin."""

import mimetypes
import re
import threading
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from veilfit.common.errors import VeilfitError
from veilfit.common.text import printable
from veilfit.parties.study_file import MAX_STUDY_BYTES
from veilfit.store.home import Home
from veilfit.web import after_approval as after
from veilfit.web import before_approval as before
from veilfit.web.answering import Answering
from veilfit.web.visit import Visit
from veilfit.web.wording import for_the_page

View = Callable[[Visit], Response]

_NO_MEMORY = (
    "This file is too large for this machine's memory. Export only the study's columns, or save it "
    "as Parquet."
)
_PAGES: dict[str, View] = {
    "": after.study,
    "data": before.data,
    "columns": before.columns,
    "budget": before.budget,
    "review": before.review,
    "request.html": before.page_to_forward,
    "progress": after.progress,
    "withdraw": after.ask_to_withdraw,
    "result/{name}": after.result_file,
    "result.zip": after.result_archive,
    "log": after.show_log,
    "record.html": after.stewards_copy,
}
# Each with the page that shows why it failed.
_ACTIONS: dict[str, tuple[View, View]] = {
    "data": (before.choose_data, before.data),
    "columns": (before.save_columns, before.columns),
    "budget": (before.save_budget, before.budget),
    "settings": (before.save_settings, before.review),
    "approve": (before.approve, before.review),
    "forget": (before.forget, after.start_page),
    "start": (after.start, after.study),
    "stop": (after.stop, after.study),
    "withdraw": (after.withdraw, after.study),
}


class StewardApp:
    def __init__(self, home: Path, token: str) -> None:
        self._home, self._root = home, f"/{token}"
        self._answering: dict[str, Answering] = {}
        # Two windows take turns.
        self._turn = threading.Lock()
        # Windows takes these from its registry, where other programs change them.
        mimetypes.add_type("text/javascript", ".js")
        mimetypes.add_type("text/css", ".css")
        study = "/study/{study}/"
        routes = [
            Route("/", self._endpoint(after.start_page)),
            Route("/open", self._endpoint(before.open_study, _as_text), methods=["POST"]),
            Mount("/static", StaticFiles(packages=[("veilfit.web", "static")])),
            *(Route(study + path, self._endpoint(view)) for path, view in _PAGES.items()),
            *(
                Route(study + path, self._endpoint(*views), methods=["POST"])
                for path, views in _ACTIONS.items()
            ),
        ]
        self.routes = Starlette(routes=[Mount(self._root, routes=routes)])

    def _endpoint(self, *views: View) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            if not re.fullmatch("[0-9a-f]{64}", request.path_params.get("study", "0" * 64)):
                return PlainTextResponse("Not Found", 404)
            try:
                body = await _body(request)
            except ClientDisconnect:
                return Response(status_code=400)
            is_form = "urlencoded" in request.headers.get("content-type", "")
            given = _fields(request.scope["query_string"]) | _fields(body if is_form else b"")
            return await run_in_threadpool(self._answer, views, given | request.path_params, body)

        return endpoint

    def _answer(self, views: tuple[View, ...], given: dict[str, str], body: bytes) -> Response:
        """By the first of `views` that does not fail. Each is told why the one before it did."""
        turn = nullcontext() if views == (after.progress,) else self._turn
        error = None
        for view in (*views, _problem):
            try:
                with turn, Home(self._home) as home:
                    return view(Visit(home, self._root, given, body, self._answering, error))
            except VeilfitError as failure:
                error = error or str(failure)
            except MemoryError:
                error = _NO_MEMORY
        return PlainTextResponse(printable(str(error)), 400)


def _problem(visit: Visit) -> Response:
    return visit.page("problem.html", study=visit.given.get("study"))


def _as_text(visit: Visit) -> Response:
    return PlainTextResponse(printable(for_the_page(str(visit.error))), 400)


async def _body(request: Request) -> bytes:
    """Up to just over the largest study file. The rest is read, so that the answer is heard."""
    body = bytearray()
    async for chunk in request.stream():
        if len(body) <= MAX_STUDY_BYTES:
            body += chunk
    return bytes(body)


def _fields(encoded: bytes) -> dict[str, str]:
    text = encoded.decode("latin-1")
    return dict(parse_qsl(text, keep_blank_values=True, errors="surrogateescape"))

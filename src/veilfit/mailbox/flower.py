"""The lead's end of a Flower federation. A site's end is its SuperNode: see flower_app.py."""

import base64
import contextlib
import hashlib
import re
import sys
import time
from collections.abc import Iterator
from importlib import resources
from typing import Any

import click
import httpx
from flwr.cli.build import build_fab_from_files
from flwr.cli.flower_config import read_superlink_connection
from flwr.cli.utils import flwr_cli_exc_handler, init_http_client_from_connection
from flwr.common.serde import user_config_to_proto
from flwr.proto.control_pb2 import StartRunRequest, StreamLogsRequest
from flwr.proto.fab_pb2 import Fab

from veilfit.mailbox.base import MailboxError, Patience, Unavailable
from veilfit.protocol import envelope
from veilfit.protocol.messages import Outcome
from veilfit.protocol.study import StudyRecord

# Every step is copied to every SuperNode, and kept by the SuperLink.
MAX_STEP_BYTES = 32 * 2**20
_PROJECT = b"""
[project]
name = "veilfit-mailbox"
version = "1.0.0"
description = "Carries veilfit's sealed envelopes"
license = "MIT"
dependencies = []

[tool.flwr.app]
publisher = "veilfit"
components = { serverapp = "veilfit_carrier:server", clientapp = "veilfit_carrier:client" }
config = { study = "", envelopes = "", reply = true }
"""


class FlowerMailbox:
    def __init__(self, name: str, study: StudyRecord, patience: Patience) -> None:
        self._study = study
        self._patience = patience
        self._link = f"The SuperLink {name!r}"
        with self._explained():
            self._connection = read_superlink_connection(name)
        self._client: Any = None
        self._step: dict[bytes, None] = {}
        self._header: envelope.Header | None = None
        self._unsent = False
        self._idle = False
        self._given: set[bytes] = set()
        self._said = ""

    def open_study(self) -> None:
        pass

    def send(self, data: bytes) -> None:
        """A step's messages leave together, on the next `receive` or on `close`."""
        header, last = envelope.parse(data).header, self._header
        if not last or (last.round, last.kind) != (header.round, header.kind):
            self._step = {}
        self._unsent |= data not in self._step
        self._step[data], self._header = None, header
        if sum(map(len, self._step)) > MAX_STEP_BYTES:
            self._unsent = False
            raise MailboxError(
                f"A step of over {MAX_STEP_BYTES // 2**20} MB is too large for Flower. Run the "
                "study again with --mailbox and a relay or a folder; it resumes there."
            )

    def receive(self, wait: float) -> list[bytes]:
        """Makes one whole trip, however long that takes."""
        if self._idle and not self._unsent:
            time.sleep(wait)
        found = {hashlib.sha256(data).digest(): data for data in self._patience.persist(self._trip)}
        new = [data for digest, data in found.items() if digest not in self._given]
        self._given.update(found)
        self._idle = not new
        return new

    def to_pass_on(self) -> list[str]:
        return []

    def delete_study(self) -> None:
        raise MailboxError(
            "A SuperLink keeps its runs, and the sealed messages in them. Ask its operator to "
            "remove those of the app veilfit-mailbox."
        )

    def close(self) -> None:
        try:
            if self._unsent:
                self._trip()
        except MailboxError as error:
            self._patience.say(f"{error} The last message has not left: run this again.")
        finally:
            if self._client:
                self._client.close()

    def _trip(self) -> list[bytes]:
        self._unsent = False
        config = {
            "study": self._study.fingerprint.hex(),
            "envelopes": " ".join(base64.b64encode(data).decode() for data in self._step),
            "reply": not self._header or self._header.kind != Outcome.__name__,
        }
        request = StartRunRequest(
            fab=_bundle(),
            override_config=user_config_to_proto(config),
            federation=self._connection.federation or "",
        )
        with self._explained():
            self._client = self._client or init_http_client_from_connection(self._connection)
            run = self._client.StartRun(request).run_id
            pieces = self._client.StreamLogs(StreamLogsRequest(run_id=run))
            log = "".join(piece.log_output for piece in pieces)
        if not (nodes := re.search(r"^veilfit-nodes (\d{1,9})$", log, re.MULTILINE)):
            raise Unavailable(f"{self._link} did not finish a run. See `flwr log {run}`.")
        said = f"{self._link} has {nodes[1]} SuperNodes online, for {len(self._study.sites)} sites."
        if int(nodes[1]) < len(self._study.sites) and said != self._said:
            self._patience.say(said)
        self._said = said
        lines = re.findall(r"^veilfit-envelope ([A-Za-z0-9+/]+=*)$", log, re.MULTILINE)
        found = []
        for line in lines:
            with contextlib.suppress(ValueError):
                found.append(base64.b64decode(line))
        return found

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        def outage(error: Exception) -> None:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise MailboxError(
                    f"{self._link} has a certificate that is not trusted. Name its CA as "
                    "root-certificates in Flower's config.toml."
                )
            if isinstance(error, httpx.RequestError) or status in (429, 502, 503, 504):
                raise Unavailable(
                    f"{self._link} cannot be reached at {self._connection.address}. If this "
                    "lasts, check that it runs, and its entry in Flower's config.toml."
                )

        try:
            # Flower talks on standard output, which is for results.
            with contextlib.redirect_stdout(sys.stderr), flwr_cli_exc_handler(outage):
                yield
        except click.ClickException as error:
            raise MailboxError(f"{self._link} cannot be used. {error.message}") from None


def _bundle() -> Any:
    source = resources.files("veilfit").joinpath("flower_app.py").read_bytes()
    content, _ = build_fab_from_files({"pyproject.toml": _PROJECT, "veilfit_carrier.py": source})
    return Fab(hash_str=hashlib.sha256(content).hexdigest(), content=content)

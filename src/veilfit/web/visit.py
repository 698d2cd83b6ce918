"""One request from the browser, and the ways to answer it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import jinja2
from starlette.responses import HTMLResponse, RedirectResponse, Response

from veilfit.common.text import printable
from veilfit.parties.study_file import StudyFile
from veilfit.store import approvals, log
from veilfit.store.approvals import Approval
from veilfit.store.home import Home
from veilfit.web import drafts
from veilfit.web.answering import Answering
from veilfit.web.drafts import Draft
from veilfit.web.guard import POLICY
from veilfit.web.wording import for_the_page

# Reports carry their own styles and figures, and need no script.
_DOCUMENT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"
)


@dataclass
class Visit:
    home: Home
    # The start of every path, with the token.
    root: str
    # The parts of the path, the query, and a form's fields.
    given: Mapping[str, str]
    body: bytes
    # By study. It is the server's, and outlives the visit.
    answering: dict[str, Answering]
    # Why the steward's last step failed.
    error: str | None = None

    @cached_property
    def _loaded(self) -> tuple[StudyFile, Draft]:
        return drafts.load(self.home, self.given["study"])

    @property
    def file(self) -> StudyFile:
        return self._loaded[0]

    @property
    def draft(self) -> Draft:
        return self._loaded[1]

    @property
    def site(self) -> str:
        return self.file.record.site_name(self.home.identity().public)

    @property
    def approval(self) -> Approval | None:
        return approvals.find(self.home, self.file.name)

    @property
    def sent(self) -> list[dict[str, Any]]:
        """The log's entries for all that has left in this study, notices included."""
        return [own for own in log.entries(self.home, self.file.name) if own["event"] == "sent"]

    def stop_answering(self) -> None:
        if running := self.answering.pop(self.file.name, None):
            running.stop()

    def page(self, template: str, **values: Any) -> Response:
        shared = {"root": self.root, "error": self.error, "step": template.removesuffix(".html")}
        text = _environment().get_template(template).render(shared | values)
        return HTMLResponse(text, 400 if self.error else 200)

    def study_page(self, template: str, **values: Any) -> Response:
        file, here = self.file, f"{self.root}/study/{self.file.name}"
        plan = file.record.raw_plan
        private = any(own.get("epsilon") for own in [plan, *plan.get("analysis", ())])
        about = {"file": file, "here": here, "draft": self.draft, "approval": self.approval}
        return self.page(template, private=private, site=self.site, **about, **values)

    def go(self, step: str = "") -> Response:
        """To one of the study's pages."""
        return RedirectResponse(f"{self.root}/study/{self.file.name}/{step}", 303)


def document(text: str | bytes, save_as: str | None = None) -> Response:
    saving = {"Content-Disposition": f'attachment; filename="{save_as}"'} if save_as else {}
    return HTMLResponse(text, headers={POLICY: _DOCUMENT_POLICY} | saving)


def _in_query(path: Path) -> str:
    return quote(os.fsencode(path), safe="")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(f"veilfit.{p}") for p in ("web", "report")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters |= {
        "plain": for_the_page,
        "in_query": _in_query,
        "file_name": lambda data: PurePath(data).name,
        "grouped": "{:,}".format,
    }
    return environment

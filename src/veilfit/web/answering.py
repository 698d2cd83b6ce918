"""`site run` in the background, which goes on when the browser is closed."""

import threading
from contextlib import suppress
from pathlib import Path

from veilfit.common.errors import VeilfitError
from veilfit.mailbox.base import Unavailable
from veilfit.parties.approval import StudyOver
from veilfit.parties.exchange import exchange
from veilfit.parties.parting import send_last_notice, site_route
from veilfit.parties.site import serving
from veilfit.parties.study_file import StudyFile
from veilfit.store.home import Home

_RETRY_SECONDS = 3


class Answering:
    """One study's. All that it has done is in the store, so it can end at any moment."""

    def __init__(self, home: Path, file: StudyFile) -> None:
        self._home, self._file = home, file
        self._stop = threading.Event()
        self.latest = "Starting."
        self.paused: str | None = None
        self.notes: dict[str, None] = {}
        self.error: str | None = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def is_running(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _tell(self, label: str, text: str) -> None:
        if label in ("Paused", "Resumed"):
            self.paused = text if label == "Paused" else None
        elif label in ("Note", "Passed over"):
            self.notes = self.notes | {text if label == "Note" else f"{label}: {text}": None}
        else:
            self.latest = f"Waiting {text[0].lower()}{text[1:]}" if text[:4] == "For " else text

    def _run(self) -> None:
        try:
            with Home(self._home) as home:
                with suppress(StudyOver):
                    self._answer(home)
                send_last_notice(home, self._file, self._tell)
        except VeilfitError as error:
            self.error = str(error)
        except MemoryError:
            self.error = (
                "This machine has run out of memory. Close other programs, and start again."
            )

    def _answer(self, home: Home) -> None:
        with serving(home, self._file, self._tell) as site:
            if site.finished:
                return
            site.tell_of_hold()
            me = self._file.record.site_number(home.identity().public)
            route = site_route(site.approval.terms)
            # A patient mailbox could not be stopped while it waits.
            with route.open(home, self._file, me, self._of_mailbox, patient=False) as box:
                while not (site.finished or self._stop.is_set()):
                    try:
                        exchange(site, box, stop=self._stop)
                    except Unavailable as error:
                        self.latest = f"{error} Trying again."
                        self._stop.wait(_RETRY_SECONDS)

    def _of_mailbox(self, text: str) -> None:
        # That the folder holds nothing yet is soon out of date.
        self._tell("Mailbox" if "nothing yet" in text else "Note", text)

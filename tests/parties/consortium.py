"""A lead and three sites, each with its own home, driven through the command line."""

import contextlib
import functools
import gc
import io
import json
import multiprocessing
import os
import socket
import sqlite3
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import typer.main
from support import cohort

from veilfit.cli import main

COX = """
[[analysis]]
name = "fit"
model = "cox"
formula = "Surv(time, event) ~ x + z"
"""
MASKS = 'scheme = "masks"\n'
SITES = ["s0", "s1", "s2"]
WAITING = 3
PATIENCE = 300
# Building the command line takes longer than most commands.
_built_once = functools.cache(typer.main.get_command)

# Forking a process that has imported everything makes a party's start nearly free.
if "forkserver" in multiprocessing.get_all_start_methods():
    PROCESSES = multiprocessing.get_context("forkserver")
    PROCESSES.set_forkserver_preload(
        [
            "pytest",
            "veilfit.cli",
            "veilfit.api.stage",
            "veilfit.api.rehearsal",
            "veilfit.analyses.regression",
            "veilfit.parties.lead",
            "veilfit.parties.site",
            "veilfit.mailbox.folder",
            "veilfit.report.reading",
            "veilfit.mailbox.relay",
            "veilfit.relay.server",
            "veilfit.sealing.threshold",
            "httpcore",
            "uvicorn.protocols.http.auto",
        ]
    )
else:
    PROCESSES = multiprocessing.get_context("spawn")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def says(self, *phrases):
        """Wherever the lines were wrapped."""
        said = " ".join((self.out + self.err).split())
        assert all(phrase in said for phrase in phrases), said
        return self


def command(home, arguments, typed=""):
    """`veilfit ARGUMENTS`, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.dict(os.environ, VEILFIT_HOME=str(home)),
        mock.patch.multiple(sys, argv=["veilfit", *map(str, arguments)], stdin=io.StringIO(typed)),
        mock.patch.object(typer.main, "get_command", _built_once),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            return Ran(stop.code or 0, out.getvalue(), err.getvalue())
    raise AssertionError("the command line returned")


def _child(home, arguments, log, prepare):
    # Collecting would copy every page that the fork shares.
    gc.freeze()
    os.environ["VEILFIT_HOME"] = str(home)
    sys.argv = ["veilfit", *map(str, arguments)]
    with (
        log.with_suffix(".out").open("w", encoding="utf-8") as sys.stdout,
        log.with_suffix(".err").open("a", encoding="utf-8", buffering=1) as sys.stderr,
    ):
        try:
            if prepare:
                prepare()
            main()
        finally:
            sys.stdout.flush()
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__


class Consortium:
    def __init__(self, folder, frames=None):
        self.folder = Path(folder)
        self.mailbox = self.folder / "mailbox"
        self.study = self.folder / "study.json"
        self.plan = self.folder / "plan.toml"
        self._processes = []
        self.folder.mkdir(exist_ok=True)
        for name, frame in (frames or cohort()).items():
            if not self.data(name).exists():
                frame.to_csv(self.data(name), index=False)
        self.keys = {name: self.do(name, "key").out.strip() for name in ["lead", *SITES]}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.join()
            process.close()

    def data(self, site):
        return self.folder / f"{site}.csv"

    def home(self, party):
        return self.folder / party

    def do(self, party, *arguments, status=0, typed=""):
        ran = command(self.home(party), arguments, typed)
        assert status is None or ran.status == status, ran
        return ran

    def sql(self, party, statement, *values):
        with contextlib.closing(sqlite3.connect(self.home(party) / "veilfit.sqlite")) as db, db:
            return db.execute(statement, values).fetchall()

    def create(self, plan=MASKS + COX, *more, status=0):
        self.plan.write_text(plan, encoding="utf-8")
        self.study.unlink(missing_ok=True)
        roster = [word for site in SITES for word in ("--site", f"{site}={self.keys[site]}")]
        where = "--mailbox", self.mailbox, "--out", self.study
        return self.do("lead", "study", "create", self.plan, *roster, *where, *more, status=status)

    def approve(self, site, *more, status=0):
        arguments = "site", "approve", self.study, self.data(site), "--yes", *more
        return self.do(site, *arguments, status=status)

    def begin(self, plan=MASKS + COX):
        self.create(plan)
        for site in SITES:
            self.approve(site)
        return self

    def run_command(self, party):
        return "study" if party == "lead" else "site", "run", self.study, "--json"

    def visit(self, party, *more, status=None):
        return self.do(party, *self.run_command(party), "--once", *more, status=status)

    def trips(self, count):
        """Each site visits the mailbox, then the lead."""
        for _ in range(count):
            for party in [*SITES, "lead"]:
                self.visit(party, status=WAITING)

    def finish(self):
        """The result, which every party must get."""
        for _ in range(100):
            ran = [self.visit(party) for party in [*SITES, "lead"]]
            assert {r.status for r in ran} <= {0, WAITING}, ran
            if all(r.status == 0 for r in ran):
                assert all(r.json == ran[0].json for r in ran)
                return ran[0].json
        raise AssertionError("the study does not end")

    def rehearsed(self, status=0):
        arguments = "try", self.plan, *map(self.data, SITES), "--json"
        return self.do("lead", *arguments, status=status).json["analyses"]

    def log(self, site):
        return self.do(site, "site", "log", "--verify", "--json").json["log"]

    def start(self, party, *arguments, prepare=None):
        """A command in a process of its own, which first calls `prepare`."""
        arguments = arguments or self.run_command(party)
        where = self.home(party), arguments, self.folder / party, prepare
        process = PROCESSES.Process(target=_child, args=where)
        process.start()
        self._processes.append(process)
        return process

    def printed(self, party, process=None):
        """What the party's process printed; if it is given, once it has ended."""
        if process:
            process.join(PATIENCE)
        out, err = (self.folder / f"{party}.{end}" for end in ("out", "err"))
        texts = (path.read_text(encoding="utf-8") if path.exists() else "" for path in (out, err))
        return Ran(process and process.exitcode, *texts)

    def start_relay(self):
        if not isinstance(self.mailbox, str):
            with socket.create_server(("127.0.0.1", 0)) as spare:
                self.port = spare.getsockname()[1]
            self.mailbox = f"http://127.0.0.1:{self.port}"
        where = "--store", self.folder / "relay-store", "--port", self.port
        return self.start("relay", "relay", "--lead", self.keys["lead"], *where)

    def run_everyone(self, prepare=lambda party: None):
        """The result of four processes, which all must get it."""
        processes = {p: self.start(p, prepare=prepare(p)) for p in [*SITES, "lead"]}
        ran = [self.printed(party, process) for party, process in processes.items()]
        assert all(r.status == 0 and r.json == ran[0].json for r in ran), ran
        return ran[0].json


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)

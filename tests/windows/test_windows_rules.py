"""What Windows does differently. .ci/run runs this folder under wine."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from carriers.rig import Cast
from parties.consortium import MASKS, SITES, Consortium, command
from support import cohort, veilfit

from veilfit.common.shell import quoted
from veilfit.mailbox.base import MailboxError, Unavailable

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows, or wine")
PLAN = MASKS + '[[analysis]]\nname = "{}"\nmodel = "table1"\nformula = "~ {}"\n'


@contextlib.contextmanager
def held(path):
    """Open as Excel or a sync tool has it: nobody else may read, write or delete it."""
    import _winapi

    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    try:
        yield
    finally:
        _winapi.CloseHandle(handle)


def denied(code, path):
    error = PermissionError(13, "Access is denied", str(path))
    error.winerror = code
    return error


@pytest.mark.parametrize("code", [5, 32, 33])
def test_a_held_message_is_sent_once_it_is_free(tmp_path, monkeypatch, code):
    cast, replace, refusals = Cast(), Path.replace, [code, code]

    def sometimes(path, target):
        if refusals:
            raise denied(refusals.pop(), path)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", sometimes)
    cast.box(tmp_path, 1).send(letter := cast.letter(1))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [letter]


def test_a_forbidden_mailbox_is_not_waited_for(tmp_path, monkeypatch):
    def forbidden(folder):
        raise denied(5, folder)

    box = Cast().box(tmp_path, 0)
    with monkeypatch.context() as patch, pytest.raises(MailboxError, match="the right") as caught:
        patch.setattr(os, "scandir", forbidden)
        box.receive(0)
    assert not isinstance(caught.value, Unavailable)


@on_windows
def test_a_sync_tool_that_really_holds_a_message(tmp_path):
    cast = Cast()
    site = cast.box(tmp_path, 1)
    site.send(letter := cast.letter(1))
    with held(*site.to_pass_on()), pytest.raises(Unavailable, match="Another program"):
        site.send(letter)
    site.send(letter)
    assert cast.box(tmp_path, 0).receive(0) == [letter]


def test_a_forbidden_out_folder_is_refused_at_once(tmp_path, monkeypatch):
    attempts = []

    def forbidden(path, *_):
        attempts.append(path)
        assert len(attempts) < 10, "it tries again and again"
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", forbidden)
        ran = command(tmp_path, ["demo", "--out", tmp_path])
    assert ran.says("Cannot write to", "Permission denied").status == 2


@on_windows
@pytest.mark.parametrize(
    ("name", "opened"),
    [("fit", "fit-table1.csv"), ("fit", "report.html"), ("new", "new-table1.csv")],
)
def test_an_open_export_leaves_the_folder_as_it_was(tmp_path, name, opened):
    group, out = Consortium(tmp_path), tmp_path / "out"
    rehearse = "lead", "try", group.plan, *map(group.data, SITES), "--out", out
    group.plan.write_text(PLAN.format("fit", "x"))
    group.do(*rehearse)
    for own in ("new-table1.csv", "my-notes.csv"):
        (out / own).write_text("mine")
    before = {path.name: path.read_bytes() for path in out.iterdir()}
    group.plan.write_text(PLAN.format(name, "z"))
    with held(out / opened):
        group.do(*rehearse, status=2).says(opened, "Close any program")
    assert {path.name: path.read_bytes() for path in out.iterdir()} == before
    with held(out / "my-notes.csv"):
        group.do(*rehearse)
    assert (out / f"{name}-table1.csv").read_bytes() != before[f"{name}-table1.csv"]


def write_sites(folder):
    for name, frame in cohort().items():
        frame.rename(columns={"z": "$OS"}).to_csv(folder / f"{name} [1].csv", index=False)


def test_a_pattern_that_no_shell_expanded(tmp_path):
    write_sites(tmp_path)
    model = "try", "--model", "table1", "--formula", "~ x"
    result = command(tmp_path, [*model, tmp_path / "s? [1]*.csv", "--json"]).json
    assert result["site_names"] == ["s0 [1]", "s1 [1]", "s2 [1]"]
    ran = command(tmp_path, [*model, tmp_path / "a*.csv", tmp_path / "s*.csv"])
    assert ran.says("cannot read", "a*.csv").status == 2


@on_windows
def test_a_formula_is_no_path(tmp_path):
    write_sites(tmp_path)
    formula = "~ x + `$OS`"
    done = veilfit(
        *("try", "--model", "table1", "--formula", formula, "~\\*.csv", "--json"),
        env=os.environ | {"USERPROFILE": str(tmp_path), "OS": "Windows_NT"},
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["plan"]["analysis"][0]["formula"] == formula


def test_the_system_s_shell_reads_a_quoted_argument_back():
    words = ["My studies", "R&D (new)", "O'Neill", "a;b,c^d", "dir name\\"]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    line = " ".join(map(quoted, [sys.executable, "-c", show, *words]))
    assert json.loads(subprocess.check_output(line, shell=True, timeout=60)) == words

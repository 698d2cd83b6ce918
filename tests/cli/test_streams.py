"""A full disk or a closed pipe under the command's output is no fault in veilfit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

FULL = Path("/dev/full")
LUNG = ROOT / "tests" / "data" / "lung.csv"
FIT = "try", LUNG, "--site-column", "inst", "--model", "linear", "--formula", "age ~ sex"
slow = pytest.mark.slow


def run(arguments, stdout, stderr=subprocess.PIPE):
    command = [sys.executable, "-m", "veilfit", *map(str, arguments)]
    return subprocess.run(command, stdout=stdout, stderr=stderr, text=True)


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.skipif(not FULL.exists(), reason="this system has no device that is always full")
@pytest.mark.parametrize(
    "arguments",
    [["--version"], pytest.param(["--help"], marks=slow), pytest.param(FIT, marks=slow)],
)
def test_a_full_disk_is_named(arguments):
    with FULL.open("w") as full:
        ran = run(arguments, full)
    assert ran.returncode == 2 and "Traceback" not in ran.stderr
    assert ran.stderr.splitlines()[-1].startswith(
        "Error: Cannot write to standard output: No space"
    )


def test_a_closed_pipe_is_passed_over(closed_pipe):
    ran = run(["--help"], closed_pipe)
    assert (ran.returncode, ran.stderr) == (0, "")


@slow
def test_a_closed_pipe_costs_neither_the_files_nor_the_status(closed_pipe, tmp_path):
    assert run([*FIT, "--out", tmp_path], closed_pipe, closed_pipe).returncode == 0
    assert (tmp_path / "report.html").exists()
    assert run(["report", tmp_path / "no", "--out", tmp_path], None, closed_pipe).returncode == 2

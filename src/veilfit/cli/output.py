"""Results go to standard output; warnings and refusals to standard error."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from veilfit.common.text import printable

REFUSED = 2

Out = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Write result.json, report.html and exports here."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]


def say(label: str, message: str) -> None:
    print(f"{label}: {printable(message)}", file=sys.stderr)


def write_out(result: Mapping[str, Any], out: Path) -> None:
    from veilfit.report.files import write_result

    for problem in write_result(result, out):
        say("Warning", problem)


def deliver(result: Mapping[str, Any], out: Path | None, as_json: bool) -> None:
    """Show and store a finished study. Exits with status 2 if an analysis was refused."""
    from rich.console import Console

    from veilfit.report import files, terminal

    refusals = {n: e["refused"] for n, e in result["analyses"].items() if "refused" in e}
    try:
        if out:
            write_out(result, out)
    finally:
        # A full disk under the files must not cost the result.
        if as_json:
            print(files.as_json(result))
        elif len(refusals) < len(result["analyses"]):
            # A file or a pipe has no edge at which to fold a table.
            Console(width=None if sys.stdout.isatty() else 160).print(terminal.result_view(result))
    for warning in terminal.warnings_of(result):
        say("Warning", warning)
    for name, reason in refusals.items():
        say("Refused", f"Analysis {name!r}: {reason}")
    if refusals:
        raise typer.Exit(REFUSED)

"""The command line. Commands import what they need when they run, so that help is instant.

Exit status: 0 done, 2 refused or bad input, 3 still waiting, 1 a fault of ours.
"""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

import veilfit
from veilfit.cli import check, demo, forecast, mock, parties, rehearse, relay, report
from veilfit.cli.output import REFUSED, say
from veilfit.cli.streams import guarded_stderr, guarded_stdout
from veilfit.common.errors import VeilfitError

_NO_MEMORY = (
    "This machine has run out of memory. Nothing stored is lost. Close other programs, or use "
    "fewer terms or levels, and run the command again."
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    # Typer's tracebacks can show local variables, and those hold rows and keys.
    pretty_exceptions_enable=False,
)
app.command("try")(rehearse.try_plan)
app.command("mock")(mock.mock)
app.command("demo")(demo.demo)
for commands in (check, forecast, report, parties, relay):
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"veilfit {veilfit.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit one statistical model across institutions without pooling their rows."""


def _arguments() -> list[str]:
    """Windows' shells leave a path's leading ~ to the program."""
    if sys.platform != "win32":
        return sys.argv[1:]
    return [str(Path(a).expanduser()) if a[:2] in ("~/", "~\\") else a for a in sys.argv[1:]]


def main() -> None:
    # Collections during imports and at exit find nothing, and cost a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    with guarded_stderr():
        try:
            with guarded_stdout():
                # Left to fetch them on Windows, Click reads the formula `~ age` as a user's folder.
                app(_arguments(), prog_name="veilfit")
        except VeilfitError as error:
            say("Error", str(error))
            sys.exit(REFUSED)
        except MemoryError:
            say("Error", _NO_MEMORY)
            sys.exit(REFUSED)

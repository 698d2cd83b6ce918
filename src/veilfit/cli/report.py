"""`veilfit report`."""

from pathlib import Path
from typing import Annotated

import typer

from veilfit.cli.output import write_out

app = typer.Typer()


@app.command()
def report(
    result: Annotated[Path, typer.Argument(metavar="RESULT.json", help="What --out wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the report and exports here.")],
) -> None:
    """Turn a result into report.html, with tables and figures for a manuscript."""
    from veilfit.report.reading import read_result

    write_out(read_result(result), out)
    print(out / "report.html")

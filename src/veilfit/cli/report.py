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
    from veilfit.report.files import prepare_folder
    from veilfit.report.reading import read_result

    document = read_result(result)
    prepare_folder(out)
    write_out(document, out)
    print(out / "report.html")

"""`veilfit check`."""

import typer

app = typer.Typer()

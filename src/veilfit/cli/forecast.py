"""`veilfit forecast`."""

import typer

app = typer.Typer()

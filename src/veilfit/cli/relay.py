"""`veilfit relay`."""

import typer

app = typer.Typer()

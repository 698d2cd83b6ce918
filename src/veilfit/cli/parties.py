"""`veilfit key`, `veilfit study` and `veilfit site`."""

import typer

app = typer.Typer()

"""`veilfit demo`."""

import enum
import importlib
from typing import Annotated

import typer

from veilfit.cli.output import AsJson, Out, write_out


class Demo(str, enum.Enum):
    """Each is a module of `veilfit.demos`."""

    dlbcl = "dlbcl"
    noise = "noise"
    spam = "spam"
    threats = "threats"


def demo(
    name: Annotated[Demo, typer.Argument(help="Which demo.")] = Demo.dlbcl,
    out: Out = None,
    as_json: AsJson = False,
) -> None:
    """Run an encrypted study on bundled data, beside the pooled fit."""
    from rich.console import Console

    from veilfit.report import files

    if out:
        files.prepare_for_result(out)
    module = importlib.import_module(f"veilfit.demos.{name.value}")
    result = module.run()
    if as_json:
        print(files.as_json(result))
    else:
        Console().print(module.view(result))
    if out:
        write_out(result, out)
        module.draw(result, out)

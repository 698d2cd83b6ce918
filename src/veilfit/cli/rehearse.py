"""`veilfit try`."""

from pathlib import Path
from typing import Annotated

import typer

from veilfit.cli.output import AsJson, Out, deliver
from veilfit.errors import VeilfitError


def try_plan(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="[PLAN] DATA...",
            help="The plan, then a file for each site, or one file with --site-column.",
        ),
    ],
    site_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that names each row's site.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="With --formula, in place of a plan.")] = None,
    formula: Annotated[str | None, typer.Option(help="As in R.")] = None,
    out: Out = None,
    as_json: AsJson = False,
    save_plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan, completed from the data.")
    ] = None,
) -> None:
    """Rehearse a plan on this machine, with the protocol of a real study."""
    from veilfit.plan.files import plan_text, read_plan
    from veilfit.rehearsal import perform, single_analysis_plan
    from veilfit.report import files
    from veilfit.tables.sites import site_tables

    if model is not None and formula is not None:
        plan = single_analysis_plan(model, {"formula": formula})
    elif model is None and formula is None and len(paths) > 1:
        plan = read_plan(paths.pop(0))
    else:
        raise VeilfitError("Give a plan and its data, or both --model and --formula and the data.")
    if out:
        files.prepare_folder(out)
    sites = site_tables(paths, site_column)
    plan = sites.complete(plan)
    if save_plan:
        files.write_whole(save_plan, plan_text(plan))
    deliver(perform(plan, sites), out, as_json)

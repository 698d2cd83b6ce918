"""`veilfit try`."""

import glob
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from veilfit.cli.output import AsJson, Out, deliver, say
from veilfit.common.errors import VeilfitError

_DRAFTED_FROM_MOCK_ROWS = (
    "The saved plan's new entries come from mock rows, so they are guesses. Correct them before "
    "you create a study."
)


def try_plan(
    paths: Annotated[
        list[str],
        typer.Argument(
            metavar="[PLAN] DATA...",
            help="The plan, then a file or database URL for each site, or one with --site-column.",
        ),
    ],
    site_column: Annotated[
        str | None, typer.Option(metavar="COL", help="The column that names each row's site.")
    ] = None,
    maps: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="[SITE=]FILE",
            help="How to read a site's data, or every site's: local names, codes, sheet.",
        ),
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
    from veilfit.analyses import read_plan
    from veilfit.api.rehearsal import perform, single_analysis_plan
    from veilfit.data.declared import without_private_drafts
    from veilfit.data.sites import named_sources, site_tables
    from veilfit.plan.files import plan_text
    from veilfit.report import files
    from veilfit.report.writing import write_whole

    if model is not None and formula is not None:
        plan = single_analysis_plan(model, {"formula": formula})
    elif model is None and formula is None and len(paths) > 1:
        plan = read_plan(Path(paths.pop(0)))
    else:
        raise VeilfitError("Give a plan and its data, or both --model and --formula and the data.")
    paths = [found for path in paths for found in _matching(path)]
    if out:
        files.prepare_for_result(out)
    sites = site_tables(paths, site_column, _by_site(maps or [], named_sources(paths)), plan)
    completed = without_private_drafts(plan, sites.complete(plan))
    if save_plan:
        write_whole(save_plan, plan_text(completed))
        if sites.mock and completed != plan:
            say("Warning", _DRAFTED_FROM_MOCK_ROWS)
    result = perform(completed, sites, tell=lambda note: say("Warning", note))
    deliver(result, out, as_json)


def _matching(data: str) -> list[str]:
    """The files that a pattern such as *.csv stands for. Windows' shells pass it on as it is."""
    if "://" in data or not {"*", "?"} & set(data):
        return [data]
    # Brackets are common in names, and no wildcard on Windows.
    return sorted(glob.glob(data.replace("[", "[[]"))) or [data]  # noqa: PTH207


def _by_site(maps: list[str], sites: Iterable[str]) -> dict[str, str]:
    """A map file without a site's name is for the sites that have none of their own."""
    given: dict[str, str] = {}
    for option in maps:
        site, file = "", option
        if "=" in option and not Path(option).is_file():
            site, file = option.split("=", 1)
        if site in given:
            whom = f"site {site!r}" if site else "all sites"
            raise VeilfitError(f"Two map files are for {whom}. Write --map SITE=FILE for each.")
        given[site] = file
    shared = given.pop("", None)
    return (dict.fromkeys(sites, shared) if shared else {}) | given

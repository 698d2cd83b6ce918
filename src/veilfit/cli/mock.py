"""`veilfit mock`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.cli.check import read_plan_or_study
from veilfit.cli.output import say
from veilfit.common.errors import VeilfitError, listing
from veilfit.common.shell import quoted
from veilfit.common.text import printable

if TYPE_CHECKING:
    from veilfit.data.mock.maker import Maker
    from veilfit.plan.schema import Plan

_MOST_GUESSES_SHOWN = 40


def mock(
    plan_file: Annotated[Path, typer.Argument(metavar="PLAN", help="A plan or a study file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write a CSV file for each site here.")],
    rows: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**6, help="At each site. By default 500, or what the plan needs."
        ),
    ] = None,
    sites: Annotated[
        int | None, typer.Option(min=1, max=1024, help="By default 3, or what the plan needs.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other rows.")] = 0,
) -> None:
    """Make up rows that fit a plan, to rehearse on and to send to stewards as a template."""
    from veilfit.data.mock import files, size
    from veilfit.data.mock.maker import Maker
    from veilfit.report.files import prepare_folder
    from veilfit.report.writing import require_replaceable, write_whole, writing

    plan, is_study = read_plan_or_study(plan_file)
    maker = Maker(plan, seed)
    _require_runnable(plan, maker)
    least = size.least_sites(maker.plan)
    sites = sites or least
    enough = size.enough_rows(maker, sites)
    rows = rows or enough
    if (cells := sites * rows * len(maker.header)) > size.MOST_CELLS:
        raise VeilfitError(
            f"That makes {cells:,} cells, and the limit is {size.MOST_CELLS:,}. Ask for fewer "
            "--rows or --sites."
        )
    prepare_folder(out)
    with writing(out):
        earlier = files.earlier_files(out)
    require_replaceable(earlier)
    made = {
        out / name: files.as_csv(maker.site(number, sites, rows), maker.texts)
        for number, name in enumerate(files.file_names(sites), 1)
    }
    for path, data in made.items():
        write_whole(path, data)
    # Or *.csv would take in the sites of a larger run.
    for path in set(earlier) - set(made):
        with writing(path):
            path.unlink(missing_ok=True)

    print(printable(f"Wrote {rows:,} mock rows to each of {listing(list(made), 4)}."))
    _print_guesses(maker)
    if sites < least:
        say("Warning", f"A rehearsal of this plan needs {least} sites. Give --sites {least}.")
    elif rows < enough:
        say("Note", f"If a rule refuses an analysis for too few rows, give --rows {enough}.")
    if not is_study:
        pattern = str(out / "mock-site*.csv")
        print(printable(f"Next: veilfit try {quoted(str(plan_file))} {quoted(pattern)}"))


def _require_runnable(plan: "Plan", maker: "Maker") -> None:
    """Raises the error that a rehearsal would, which names the line to add."""
    from veilfit.analyses import build_models
    from veilfit.data.declared import without_private_drafts

    build_models(without_private_drafts(plan, maker.plan))


def _print_guesses(maker: "Maker") -> None:
    from veilfit.data.declared import dictionary_line

    if maker.stand_ins:
        print(
            f"The plan names no column for `.`, so it stands for {listing(maker.stand_ins, 2)}. "
            "List your own under [columns], or as predictors = [...]."
        )
    if not maker.guesses:
        return
    print("The plan does not say what these columns hold, so these are guesses. To change one,")
    print("put the right line under [columns]:")
    for name, column in list(maker.guesses.items())[:_MOST_GUESSES_SHOWN]:
        print(printable(f"  {dictionary_line(name, column)}"))
    if (more := len(maker.guesses) - _MOST_GUESSES_SHOWN) > 0:
        print(f"  # and {more:,} more")

"""`veilfit check`."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from veilfit.common.errors import DataError

if TYPE_CHECKING:
    from veilfit.plan.schema import Plan

app = typer.Typer()


@app.command()
def check(
    plan_file: Annotated[Path, typer.Argument(metavar="PLAN", help="A plan or a study file.")],
    data: Annotated[str, typer.Argument(metavar="DATA", help="A file, or a database's URL.")],
    mapping: Annotated[
        Path | None,
        typer.Option("--map", metavar="FILE", help="How to read DATA: local names, codes, sheet."),
    ] = None,
    save_plan: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan, completed from the data.")
    ] = None,
) -> None:
    """Check one site's data against a plan. Nothing is sent."""
    from veilfit.analyses import build_models
    from veilfit.data.declared import without_private_drafts
    from veilfit.data.draft import complete_plan
    from veilfit.data.read import read_site, site_name
    from veilfit.parties import checking
    from veilfit.plan.files import plan_text
    from veilfit.privacy.bounds import clipping_problems
    from veilfit.report.writing import write_whole

    plan, is_study = read_plan_or_study(plan_file)
    unreadable: list[DataError] = []
    table = read_site(data, site_name(data), plan, mapping, problems=unreadable, in_study=is_study)
    if is_study:
        checked = checking.check(plan, build_models(plan), table)
        checked.problems += map(str, clipping_problems(plan, table))
    else:
        checked = checking.check_draft(plan, table)
    if marked := table.origin.mock_rows:
        checked.remarks.append(f"The data holds mock rows ({marked:,}), which no real study takes.")
    checked.problems[:0] = map(str, unreadable)
    checking.print_checked(checked)
    if count := len(checked.problems):
        unsaved = " The plan was not saved." if save_plan else ""
        raise DataError(f"{count:,} problem{'s' * (count > 1)} found. Nothing was sent.{unsaved}")
    print("No problem found. Nothing was sent.")
    if save_plan:
        completed = without_private_drafts(plan, complete_plan(plan, [table]))
        write_whole(save_plan, plan_text(completed))


def read_plan_or_study(path: Path) -> tuple["Plan", bool]:
    from veilfit.analyses import read_plan

    with suppress(OSError), path.open("rb") as file:
        # A study file is JSON, and no TOML starts with a brace.
        if file.read(4096).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
            from veilfit.parties.study_file import read_study

            return read_study(path).study.plan, True
    return read_plan(path), False

"""`veilfit forecast`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from veilfit.cli.output import AsJson, say
from veilfit.common.errors import VeilfitError

if TYPE_CHECKING:
    from veilfit.display.table import TextTable

app = typer.Typer()

_EPSILONS = (0.5, 1.0, 2.0, 4.0)
_ASSUMED = (
    "Each figure is the median error that noise adds; for curves and groups, the largest such. The "
    "rows were simulated from the plan: independent columns, levels equally common, and bounds 3 "
    "SD from the mean. Rare levels, correlated columns and skewed values all add error. For trees, "
    "the outcome follows up to six of the columns."
)
_TOO_SMALL = (
    "{:,} rows are too few for trees at epsilon {:g}: noise would take over a fifth of what they "
    'could find. Use model = "{}", which needs fewer rows, or raise epsilon.'
)


@app.command()
def forecast(
    plan_file: Annotated[Path, typer.Argument(metavar="PLAN", help="A plan with bounds.")],
    rows: Annotated[
        int | None,
        typer.Option(min=1, max=10**9, help="Pooled rows. By default, the plan's expected_rows."),
    ] = None,
    epsilon: Annotated[
        list[float] | None,
        typer.Option(help="May be repeated. By default 0.5, 1, 2, 4 and the plan's own."),
    ] = None,
    sites: Annotated[int, typer.Option(min=1, max=1024, help="How many sites.")] = 3,
    event_rate: Annotated[
        float, typer.Option(help="The share of rows with an event; for counts, their mean.")
    ] = 0.3,
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Runs at each epsilon.")] = 15,
    as_json: AsJson = False,
) -> None:
    """Show the error to expect at several epsilons. No site is asked, and no budget spent."""
    from rich.console import Console

    from veilfit.analyses import forecast as forecasting
    from veilfit.analyses import read_plan
    from veilfit.plan.budget import BudgetKeys
    from veilfit.plan.keys import FormulaKeys
    from veilfit.plan.schema import section
    from veilfit.report import files, terminal

    if not 0 < event_rate <= 1e6:
        raise VeilfitError(f"--event-rate must be above 0, such as 0.3, but is {event_rate:g}.")
    for value in epsilon or ():
        section(BudgetKeys, {"epsilon": value}, "--epsilon")
    plan, console, found = read_plan(plan_file), Console(), {}
    # In a plan without any epsilon, the lead is still deciding on one.
    for analysis in [a for a in plan.analysis if a.epsilon is not None] or plan.analysis:
        if analysis.model not in forecasting.MODELS or not isinstance(analysis, FormulaKeys):
            say("Warning", f"Analysis {analysis.name!r}: {analysis.model} has no forecast.")
            continue
        if (expected := rows or analysis.expected_rows) is None:
            raise VeilfitError("Say how many rows the sites hold in all, as in --rows 5000.")
        epsilons = sorted(set(epsilon or [*_EPSILONS, analysis.epsilon or 1.0]))
        guess = forecasting.ExpectedCohort(expected, sites, event_rate)
        entry = forecasting.forecast(plan, analysis, guess, epsilons, runs)
        found[analysis.name] = entry = {"rows": expected, **entry}
        if analysis.fraction is not None:
            entry["share"] = analysis.fraction
        if not as_json:
            console.print(terminal.table_view(_table(analysis.name, entry)))
        # The plan's own epsilon matters most, unless others were asked for.
        small = [e for e in entry.get("too_small_at", ()) if epsilon or e == analysis.epsilon]
        if small:
            entry["advice"] = _TOO_SMALL.format(expected, max(small), entry["instead"])
            say("Warning", f"Analysis {analysis.name!r}: {entry['advice']}")
    if not found:
        raise VeilfitError(f"Only these models have a forecast: {', '.join(forecasting.MODELS)}.")
    if as_json:
        whole = {"epsilon": plan.epsilon} if plan.epsilon else {}
        print(files.as_json({"sites": sites, "event_rate": event_rate, **whole, "analyses": found}))
    else:
        console.print(terminal.text(""), terminal.text(_ASSUMED), sep="\n")


def _table(name: str, entry: dict[str, Any]) -> "TextTable":
    from veilfit.display.table import TextTable

    header = ["Figure", *(f"epsilon {epsilon:g}" for epsilon in entry["epsilon"])]
    sampled = any("sampling_se" in figure for figure in entry["figures"].values())
    rows = []
    for label, figure in entry["figures"].items():
        values = [*figure["error"], *[figure.get("sampling_se")] * sampled]
        rows.append([label, *("withheld" if v is None else f"{v:.2g}" for v in values)])
    rows.append(["Runs that withheld a figure", *(f"{s:.0%}" for s in entry["withheld"])])
    if sampled:
        header.append("SE without noise")
        rows[-1].append("")
    title = f"{name}: {entry['rows']:,} rows"
    if "share" in entry:
        title += f", with {entry['share']:.0%} of the budget. Each epsilon is the whole plan's"
    return TextTable(header, rows, title=title)

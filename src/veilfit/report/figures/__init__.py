"""An analysis's figures. Matplotlib is loaded only when one is drawn."""

from dataclasses import replace
from pathlib import Path

from veilfit.errors import VeilfitError
from veilfit.report.figures import style
from veilfit.report.figures.balance import balance_chart
from veilfit.report.figures.fitting import solver_charts, training_charts
from veilfit.report.figures.forest import forest_charts, whole_forest
from veilfit.report.figures.style import Chart
from veilfit.report.figures.survival import baseline_charts, km_charts
from veilfit.report.subject import Subject

__all__ = ["Chart", "charts", "choose_chart", "save_chart", "style"]


def charts(subject: Subject) -> list[Chart]:
    """The main one comes first."""
    return [replace(chart, words=subject.characters) for chart in _charts(subject)]


def choose_chart(subject: Subject, kind: str | None) -> Chart:
    """For `fit.plot`, where a forest plot is not cut into pages."""
    found = {c.key: c for c in _charts(subject) if not c.key.startswith("forest-")}
    if "forest" in found or (subject.model == "fedavg" and subject.entry.get("coefficients")):
        found["forest"] = whole_forest(subject)
    if subject.model == "table1" and (balance := balance_chart(subject)):
        found[balance.key] = balance
    if not found:
        raise VeilfitError(f"Analysis {subject.name!r} has nothing to plot. Use summary().")
    if kind is not None and kind not in found:
        raise VeilfitError(f"This fit has no plot {kind!r}. It has {', '.join(found)}.")
    return replace(found[kind or next(iter(found))], words=subject.characters)


def _charts(subject: Subject) -> list[Chart]:
    if subject.refused or subject.model in ("table1", "custom"):
        return []
    if subject.model == "km":
        return list(km_charts(subject))
    if subject.model == "fedavg":
        return list(training_charts(subject))
    return [*forest_charts(subject), *baseline_charts(subject), *solver_charts(subject)]


def save_chart(chart: Chart, folder: Path) -> None:
    """For a demo's own figure: KEY.svg, KEY.pdf and KEY.png."""
    from veilfit.report.figures.render import render
    from veilfit.report.files import write_whole

    for format, data in render(chart).items():
        write_whole(folder / f"{chart.key}.{format}", data)

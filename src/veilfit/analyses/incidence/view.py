"""How cumulative incidence is shown."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from veilfit.analyses.incidence.result import Curve, IncidenceResult
from veilfit.analyses.km.chart import MOST_BANDS, mark_times, write_risk_table
from veilfit.analyses.km.view import KmView
from veilfit.display import numbers, style, survival
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import View, by_row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_STEP_KEYS = ("time", "at_risk", "events", "incidence", "se", "lower", "upper")


class IncidenceView(View[IncidenceResult]):
    title, result_type, disclosure = "Cumulative incidence", IncidenceResult, KmView.disclosure

    @property
    def causes(self) -> dict[str, str]:
        """Each with its label."""
        first = next(iter(self.result.curves.values()))
        return {cause: self.labels.level(self.result.cause, cause) for cause in first}

    def sentences(self) -> Iterator[str]:
        result = self.result
        yield (
            f"The cumulative incidence of each event ({', '.join(self.causes.values())}) was "
            "estimated by the Aalen-Johansen method, with the others as competing risks, "
            "delta-method variances and 95% intervals on the log scale."
        )
        yield f"Rows with {self.labels.bare(result.cause)} = {result.censoring} were censored."
        yield survival.grid_sentence(self)
        if result.merged:
            yield f"Steps with counts below {self.min_cell} were merged in the curves."

    def tables(self) -> list[TextTable]:
        return [self._by_time(), self._events()]

    def _by_time(self) -> TextTable:
        table = TextTable(
            [survival.time_label(self), "Still at risk"]
            + [f"{label} (95% CI)" for label in self.causes.values()],
            [],
            ["Still at risk: free of every event in the step that starts at that time."],
            key="incidence-by-time",
            title="Cumulative incidence and numbers at risk",
        )
        for group, curves in self.result.curves.items():
            table.add(survival.curve_label(self, group))
            for rows in zip(*(by_row(curve.at) for curve in curves.values()), strict=True):
                time, at_risk = rows[0]["time"], rows[0]["at_risk"]
                size = "" if at_risk is None else numbers.count(at_risk)
                cells = (
                    survival.percent_cell(row | {"survival": row["incidence"]}) for row in rows
                )
                table.add(numbers.plain(time), size, *cells, indent=True)
                for cause, row in zip(curves, rows, strict=True):
                    row["still_at_risk"] = row.pop("at_risk")
                    table.records.append({"curve": group, "cause": cause} | row)
        if any(numbers.WITHHELD in row for row in table.rows):
            table.notes.append(
                "Withheld: the curve has too few events or has ended, or the time lies within "
                "steps that were merged."
            )
        return table

    def _events(self) -> TextTable:
        end = survival.duration(self, self.keys["grid"]["end"])
        header = ["Group", "N", *self.causes.values()]
        table = TextTable(header, [], [f"Events within {end}."], "events", "Events by cause")
        for group, curves in self.result.curves.items():
            size = next(iter(curves.values())).n
            events = {cause: sum(own.events) if own.time else None for cause, own in curves.items()}
            counts = map(numbers.count, [size, *events.values()])
            table.add(survival.curve_label(self, group), *counts)
            table.records.extend(
                {"curve": group, "cause": cause, "n": size, "events": count}
                for cause, count in events.items()
            )
        return table

    def records(self) -> dict[str, list[Record]]:
        return {
            "curves": [
                {"curve": group, "cause": cause} | {key: row[key] for key in _STEP_KEYS}
                for group, curves in self.result.curves.items()
                for cause, curve in curves.items()
                for row in by_row(curve)
            ]
        }

    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        steps = pd.DataFrame(self.records()["curves"], columns=["curve", "cause", *_STEP_KEYS])
        return steps.astype(dict.fromkeys(_STEP_KEYS, float))

    def charts(self) -> list[Chart]:
        """One for each cause."""
        groups, charts = self.result.curves, []
        for number, (cause, label) in enumerate(self.causes.items(), 1):
            shown = [(group, own[cause]) for group, own in groups.items() if own[cause].time]
            curves = dict(shown[: survival.MOST_CURVES])
            caption = f"Aalen-Johansen estimate of the cumulative incidence of {label}"
            caption += ", with pointwise 95% confidence bands" * (len(curves) <= MOST_BANDS)
            caption += ". Those at risk are free of every event."
            caption += survival.MERGED_CAPTION.replace("survival", "it") * self.result.merged
            if len(curves) < len(groups):
                caption += f" Of {len(groups)} groups, {len(curves)} are drawn."
            if curves:
                draw = partial(self._draw, label, curves)
                charts.append(Chart(f"incidence-{number}", caption, draw))
        return charts

    def _draw(self, label: str, curves: dict[str, Curve], axes: "Axes") -> None:
        handles, longest = [], survival.longest_plain_step(self, self.result.merged)
        for index, curve in enumerate(curves.values()):
            # A curve ends with the last step at which anyone is at risk.
            times = curve.time[: len(list(filter(None, curve.at_risk)))]
            handles += survival.draw_curve(axes, times, curve.incidence, longest, index, start=0)
            if len(curves) <= MOST_BANDS:
                (x, low), (_, high) = (
                    survival.staircase(times, [y or 0 for y in limits], longest, start=0)
                    for limits in (curve.lower, curve.upper)
                )
                colour = style.series(index)["color"]
                axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
        end, tabulated = self.keys["grid"]["end"], {name: own.at for name, own in curves.items()}
        mark_times(next(iter(tabulated.values())).time, end, axes)
        axes.set(xlim=(-0.04 * end, 1.02 * end), ylim=(0, None))
        style.frame(axes, survival.time_label(self), f"Cumulative incidence of {label}")
        if len(self.result.curves) > 1:
            style.legend(axes, handles, [survival.curve_label(self, name) for name in curves])
        write_risk_table(self, curves, tabulated, axes)

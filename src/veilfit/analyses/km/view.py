"""How Kaplan-Meier curves are shown."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from veilfit.analyses.km import restricted_mean_view
from veilfit.analyses.km.chart import survival_chart
from veilfit.analyses.km.result import AtTimes, Curve, KmResult
from veilfit.display import causes, numbers, survival
from veilfit.display.numbers import WITHHELD
from veilfit.display.result import UNSET
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import by_row
from veilfit.display.weights import WeightedView
from veilfit.plan.grid import round_multiples

if TYPE_CHECKING:
    import pandas as pd

_STEP_KEYS = ("time", "at_risk", "events", "survival", "se", "lower", "upper")


class KmView(WeightedView[KmResult]):
    title, result_type = "Kaplan-Meier estimate", KmResult
    disclosure = (
        "Merging time steps protects the result alone. The lead has opened the count of every step."
    )

    @property
    def test_name(self) -> str:
        return "weighted log-rank test" if self.weights else "log-rank test"

    def particulars(self) -> list[str]:
        found = ["with the other causes censored"] * causes.censors_other_causes(self)
        return found + [f"weighted by {self.weights}"] * bool(self.weights)

    def sample_note(self) -> str:
        counts = "Counts are of people, unweighted." if self.weights else None
        return " ".join(filter(None, [super().sample_note(), counts, *causes.curve_notes(self)]))

    def sentences(self) -> Iterator[str]:
        result = self.result
        if self.private:
            yield f"Survival was estimated from noisy counts, by the {result.method}."
        elif self.weights:
            yield (
                f"Survival was estimated by the Kaplan-Meier method with {self.weights}, and its "
                "robust (infinitesimal jackknife) variance, which takes the weights as known."
            )
        else:
            yield "Survival was estimated by the Kaplan-Meier method, with Greenwood's variance."
        if count := result.pooled_imputations:
            yield (
                f"Curves were estimated within each of {count} imputations, and pooled by Rubin's "
                "rules. Any test was pooled by the D2 method."
            )
        yield from causes.sentences(self)
        if result.logrank:
            robust = " (the robust score test of a Cox model)" * bool(self.weights)
            yield f"Groups were compared by the {self.test_name}{robust}{self._strata_clause}."
        yield from restricted_mean_view.sentences(self)
        yield survival.grid_sentence(self)
        if result.merged:
            yield f"Steps with counts below {self.min_cell} were merged in the curves."
            if self.weights:
                yield "People in such steps took the mean weight of those merged with them."
        if result.late_entrants_left_out is not UNSET:
            yield survival.LATE_ENTRANTS

    @property
    def _strata_clause(self) -> str:
        strata = " and ".join(map(self.labels.bare, self.result.stratified_by))
        return f", stratified by {strata}" if strata else ""

    def tabulated(self) -> dict[str, AtTimes]:
        return {
            name: curve.at or self._near_round_times(curve)
            for name, curve in self.result.curves.items()
        }

    def _near_round_times(self, curve: Curve) -> AtTimes:
        """Version 0.1.0 merged steps without regard to any table."""
        step, end = self.keys["grid"]["step"], self.keys["grid"]["end"]
        wanted = round_multiples(step, round(end / step)) if curve.time else ()
        nearest = {min((abs(t - count * step), t) for t in curve.time)[1] for count in wanted}
        table = curve.tabulated(sorted(nearest))
        if self.result.merged and survival.has_late_entry(self):
            # Its numbers at risk took in those who entered later in a merged step.
            table.at_risk = [None] * len(table.time)
        return table

    def tables(self) -> list[TextTable]:
        tables = self._medians(), self._by_time(), restricted_mean_view.table(self)
        return [table for table in tables if table.rows]

    def charts(self) -> list[Chart]:
        return survival_chart(self, self.result, self.tabulated())

    def records(self) -> dict[str, list[Record]]:
        curves = self.result.curves.items()
        rows = ((name, row) for name, curve in curves for row in by_row(curve))
        return {
            "curves": [
                {"curve": name} | {key: row[key] for key in _STEP_KEYS} for name, row in rows
            ]
        }

    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        steps = pd.DataFrame(self.records()["curves"], columns=["curve", *_STEP_KEYS])
        return steps.set_index("curve").astype(float).reset_index()

    def _medians(self) -> TextTable:
        noisy, end = " (noisy)" * self.private, self.keys["grid"]["end"]
        header = ["Group", f"N{noisy}", f"Events{noisy}", "Median survival (95% CI)"]
        table = TextTable(header, [], key="medians", title="Events and median survival")
        for name, curve in self.result.curves.items():
            # A curve that stops short lists only some of its events.
            whole = curve.time and not (self.private and curve.time[-1] < end * (1 - 1e-9))
            events, median = sum(curve.events) if whole else None, curve.median
            sizes = numbers.count(curve.n), numbers.count(events)
            table.add(survival.curve_label(self, name), *sizes, _median(curve))
            table.records.append(
                {"curve": name, "n": curve.n, "events": events, "median": median.estimate}
                | {"lower": median.lower, "upper": median.upper}
            )
        column = survival.time_column(self)
        unit = self.labels.unit(column) or f"units of {self.labels.bare(column)}"
        table.notes.append(f"Medians are in {unit}.")
        if any("NR" in row[-1] for row in table.rows):
            table.notes[0] += " NR: not reached by the end of the curve."
        if (test := self.result.logrank) and test.chisq is not None:
            table.notes.append(
                f"{self.test_name.capitalize()}{self._strata_clause}: χ² = "
                f"{numbers.fixed(test.chisq, 2)} on {test.df} df, {numbers.p_clause(test.p)}."
            )
        return table

    def _by_time(self) -> TextTable:
        header = [survival.time_label(self), "Still at risk" + " (noisy)" * self.private]
        table = TextTable(
            [*header, "Survival (95% CI)"],
            [],
            ["Still at risk: at risk in the step that starts at that time."],
            key="survival-by-time",
            title="Survival and numbers at risk",
        )
        for name, at in self.tabulated().items():
            if any(share is not None for share in at.survival):
                table.add(survival.curve_label(self, name))
                for row in by_row(at):
                    size = "" if (at_risk := row.pop("at_risk")) is None else numbers.count(at_risk)
                    table.add(
                        numbers.plain(row["time"]), size, survival.percent_cell(row), indent=True
                    )
                    table.records.append(
                        {"curve": name, "time": row["time"], "still_at_risk": at_risk} | row
                    )
        if any(row[-1] == WITHHELD for row in table.rows):
            table.notes.append(
                "Withheld: the curve has ended, or the time lies within steps that were merged."
            )
        return table


def _median(curve: Curve) -> str:
    shown = ("NR" if t is None else numbers.plain(t) for t in msgspec.structs.astuple(curve.median))
    has_band = any(limit is not None for limit in curve.lower)
    return ("{} ({} to {})" if has_band else "{}").format(*shown) if curve.time else WITHHELD

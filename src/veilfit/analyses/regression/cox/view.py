"""How a Cox model is shown, and its predictions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from veilfit.analyses.regression.cox.result import Baseline, CoxResult
from veilfit.analyses.regression.tables import chi_squared_cells
from veilfit.analyses.regression.view import RegressionView
from veilfit.common.errors import PlanError, listing
from veilfit.display import causes, numbers, style, survival
from veilfit.display.result import UNSET, known
from veilfit.display.style import Chart
from veilfit.display.table import Record, TextTable
from veilfit.display.view import by_row

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class CoxView(RegressionView[CoxResult]):
    title, ratio, result_type = "Cox regression", "Hazard ratio", CoxResult

    @property
    def shares_baseline(self) -> bool:
        """A private fit does, whatever its plan says."""
        return self.private or self.keys.get("baseline") == "shared"

    @property
    def baselines(self) -> dict[str, Baseline]:
        return (
            {"all": self.result.baseline} if self.result.baseline else self.result.baselines or {}
        )

    def specification(self) -> list[str]:
        found, result = super().specification(), self.result
        if result.stratified_by:
            found.append(
                f"stratified by {' and '.join(map(self.labels.bare, result.stratified_by))}"
            )
        if self.shares_baseline:
            each = " in each stratum" * bool(result.stratified_by)
            found.append(f"with one baseline hazard for all sites{each}")
        return [*found, f"using {result.ties.title()}'s method for ties"] if result.ties else found

    def reasons_left_out(self) -> list[str]:
        on_grid = self.shares_baseline and survival.has_late_entry(self)
        return super().reasons_left_out() + ["no time at risk on the grid"] * on_grid

    def own_sentences(self) -> Iterator[str]:
        result = self.result
        yield from causes.sentences(self)
        if result.pieces:
            end = survival.duration(self, self.keys["grid"]["end"])
            pieces = numbers.counted(result.pieces, "constant piece")
            yield f"The baseline hazard had {pieces}, and follow-up was censored at {end}."
        elif self.keys.get("grid") and self.shares_baseline:
            yield survival.grid_sentence(self)
        if result.merged:
            yield f"Steps were merged until none covered fewer than {self.min_cell} people."
        if result.late_entrants_left_out is not UNSET:
            yield survival.LATE_ENTRANTS
        if result.proportional_hazards:
            yield "Proportional hazards were checked by a score test on untransformed time."

    def own_notes(self) -> Iterator[str]:
        if causes.censors_other_causes(self):
            yield "Hazard ratios are cause-specific: the other causes are censored."
        if (concordance := known(self.result.concordance)) is not None:
            name = (
                "Apparent concordance" if self.selected or self.result.validation else "Concordance"
            )
            yield f"{name} {concordance:.3f}, from pairs within a site and stratum."

    def own_tables(self) -> list[TextTable]:
        table = TextTable(
            ["Characteristic", "χ²", "df", "p"],
            [],
            ["A small p suggests that an effect changes with time, which is taken untransformed."],
            key="proportional-hazards",
            title="Test of proportional hazards",
        )
        for term, test in (self.result.proportional_hazards or {}).items():
            table.add(
                "Whole model" if term == "GLOBAL" else self.labels.term(term),
                *chi_squared_cells(test),
            )
            table.records.append({"term": term, **msgspec.to_builtins(test)})
        return [table]

    def records(self) -> dict[str, list[Record]]:
        curves = self.baselines.items()
        rows = [{"stratum": stratum, **row} for stratum, curve in curves for row in by_row(curve)]
        return super().records() | {"baseline": rows}

    def own_charts(self) -> list[Chart]:
        curves = list(self.baselines.values())
        if not any(curve.time for curve in curves):
            return []
        values = [f"{self.labels.term(term)} = {x:.4g}" for term, x in (curves[0].at or {}).items()]
        caption = f"The baseline survival curve{f' at {listing(values)}' if values else ''}."
        caption += " The other causes are censored." * causes.censors_other_causes(self)
        caption += survival.MERGED_CAPTION * any(curve.merged for curve in curves)
        return [Chart("baseline", caption, self._draw_baselines)]

    def _draw_baselines(self, axes: "Axes") -> None:
        handles, curves = [], dict(list(self.baselines.items())[: survival.MOST_CURVES])
        for index, curve in enumerate(curves.values()):
            longest = survival.longest_plain_step(self, curve.merged)
            handles += survival.draw_curve(axes, curve.time, curve.survival, longest, index)
        axes.set(xlim=(0, None), ylim=(0, 1.02))
        style.frame(axes, survival.time_label(self), "Baseline survival")
        if len(curves) > 1:
            style.legend(axes, handles, [survival.curve_label(self, name) for name in curves])

    def predict(self, rows: "pd.DataFrame", type: str | None, times: Any) -> Any:
        import pandas as pd

        from veilfit.analyses.regression.predict import checked_times, linear_predictor

        kind = self.prediction_type(type, times, "link", "risk", "survival")
        eta, strata, layout = linear_predictor(self, self.result, rows, kind == "survival")
        if kind != "survival":
            return pd.Series(eta if kind == "link" else np.exp(eta), rows.index, name=kind)
        if self.result.separated:
            raise PlanError(
                f"Without an estimate of {listing(self.result.separated)} there is no survival."
            )
        curves = [self.baselines.get(name or "all") for name in layout.stratum_names]
        if not (known_curves := [curve for curve in curves if curve and curve.at is not None]):
            raise PlanError(
                'This fit has no baseline to predict from. Fit it with baseline = "shared".'
            )
        listed = sorted({time for curve in known_curves for time in curve.time})
        wanted = checked_times(listed if times is None else times)
        predicted = np.full((len(eta), len(wanted)), np.nan)
        for stratum, curve in enumerate(curves):
            if curve is None or curve.at is None:
                continue
            own = (strata == stratum) & ~np.isnan(eta)
            terms = ((self.coefficients[name].estimate or 0) * x for name, x in curve.at.items())
            risk = np.exp(eta[own, None] - (curve.offset or 0) - sum(terms))
            predicted[own] = self._baseline_at(curve, wanted) ** risk
        return pd.DataFrame(predicted, rows.index, pd.Index(wanted, name="time"))

    def _baseline_at(self, curve: Baseline, times: Any) -> Any:
        """The study saw nothing past the last follow-up, and no time inside a merged step."""
        values = np.array([1, *curve.survival, 0], np.float64)
        steps = np.searchsorted(curve.time, times + 1e-9 * np.abs(times), side="right")
        unknown = times > max(curve.time, default=-np.inf) * (1 + 1e-9)
        if curve.merged:
            since = times - np.append(0, curve.time)[steps]
            unknown |= (np.diff(values)[steps] < 0) & (
                since >= self.keys["grid"]["step"] * (1 - 1e-9)
            )
        return np.where(unknown, np.nan, values[steps])
